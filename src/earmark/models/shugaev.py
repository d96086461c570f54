"""M0 to M4 of Shugaev et al., Table 2."""

from typing import NamedTuple

from torch import Tensor, nn
from torch.nn import functional

from earmark.models.backbone import Backbone, receptive_field
from earmark.models.layers import ConvUnit, concatenate


class Shape(NamedTuple):
    blocks: int
    dense: bool  # concatenation inside the blocks, and of max and mean pooling
    pyramid: bool  # pool every block from the second on, not just the last
    pool_last: bool
    hidden: int


SHAPES = {
    "m0": Shape(4, dense=False, pyramid=False, pool_last=True, hidden=128),
    "m1": Shape(4, dense=True, pyramid=False, pool_last=True, hidden=128),
    "m2": Shape(4, dense=True, pyramid=True, pool_last=False, hidden=256),
    "m3": Shape(5, dense=True, pyramid=True, pool_last=False, hidden=256),
    "m4": Shape(5, dense=True, pyramid=False, pool_last=False, hidden=256),
}


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int, *, dense: bool, pool: bool) -> None:
        super().__init__()
        self.dense, self.pool = dense, pool
        self.first = ConvUnit(inputs, outputs)
        self.second = ConvUnit(outputs + dense * inputs, outputs)

    def forward(self, inputs: Tensor) -> Tensor:
        hidden = self.first(inputs)
        outputs: Tensor = self.second(concatenate([inputs, hidden]) if self.dense else hidden)
        return functional.avg_pool2d(outputs, 2) if self.pool else outputs


class ShugaevNet(Backbone):
    def __init__(self, name: str, channels: int, classes: int, width: int) -> None:
        super().__init__()
        shape = SHAPES[name]
        widths = [width * 2**depth for depth in range(shape.blocks)]
        self.blocks = nn.ModuleList(
            Block(inputs, outputs, dense=shape.dense, pool=shape.pool_last or outputs != widths[-1])
            for inputs, outputs in zip([channels, *widths], widths, strict=False)
        )
        self.first_pooled = 1 if shape.pyramid else shape.blocks - 1
        self.pooling = ("max", "mean") if shape.dense else ("max",)
        features = sum(widths[self.first_pooled :]) * len(self.pooling)
        self.head = nn.Sequential(
            nn.BatchNorm1d(features),
            nn.Linear(features, shape.hidden),
            nn.PReLU(),
            nn.BatchNorm1d(shape.hidden),
            nn.Linear(shape.hidden, classes),
        )

    def maps(self, inputs: Tensor) -> list[Tensor]:
        maps = []
        for block in self.blocks:
            inputs = block(inputs)
            maps.append(inputs)
        return maps[self.first_pooled :]

    def receptive_field(self) -> int:
        return receptive_field([layer for b in self.blocks for layer in [(3, 1), (3, 1), (2, 2)][: 3 if b.pool else 2]])
