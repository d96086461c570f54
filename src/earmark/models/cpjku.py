"""RN1, RN2 and DN1 of Koutini et al.: networks whose receptive field is a setting."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from earmark.base.config import Model
from earmark.models.backbone import Backbone, receptive_field
from earmark.models.layers import ConvUnit, FrequencyChannel, concatenate, convolution

# Each block's channels, in multiples of the width, and whether max pooling follows it.
LAYOUTS = {
    "rn1": [(1, True), (1, True), (1, False), (2, True), (4, False)],
    "rn2": [(1, True), (1, True), (1, False), (1, True), *[(2, False)] * 4, *[(4, False)] * 4],
    "dn1": [(1, True), (1, True), (1, False), (1, True), (1, False), (1, False)],
}
STEM_KERNEL, STEM_STRIDE = 5, 2


class Stage(NamedTuple):
    scale: int
    kernels: tuple[int, int]
    pool: bool


def stages_for(name: str, pixels: int) -> list[Stage]:
    """The layout whose receptive field is nearest: after block one, a run of 3x3 convolutions, then only 1x1."""
    layout = LAYOUTS[name]

    def with_wide(wide: int) -> list[Stage]:
        kernels = [3, 1, *[3] * wide, *[1] * (2 * len(layout))]
        return [Stage(scale, (kernels[2 * i], kernels[2 * i + 1]), pool) for i, (scale, pool) in enumerate(layout)]

    return min(map(with_wide, range(2 * len(layout) - 1)), key=lambda stages: abs(_field(stages) - pixels))


def shake(first: Tensor, second: Tensor, training: bool) -> Tensor:
    """Mix two branches with one random share a clip going forwards, and an independent one going backwards."""
    if not training:
        return (first + second) / 2
    forward, backward = torch.rand(2, len(first), 1, 1, 1, device=first.device).to(first.dtype)
    difference = first - second
    return second + backward * difference + (forward - backward) * difference.detach()


class ResidualBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, kernels: tuple[int, int], config: Model) -> None:
        super().__init__()
        self.preact = config.block == "preact"
        aware = config.frequency_aware

        def branch() -> nn.Module:
            if self.preact:
                first = _preactivated(inputs, outputs, kernels[0], aware)
                return nn.Sequential(first, _preactivated(outputs, outputs, kernels[1], aware))
            return nn.Sequential(
                _told_frequency(inputs, aware, lambda n: ConvUnit(n, outputs, kernels[0])),
                _told_frequency(outputs, aware, lambda n: ConvUnit(n, outputs, kernels[1], activate=False)),
            )

        self.branches = nn.ModuleList(branch() for _ in range(2 if config.block == "shake" else 1))
        self.shortcut = nn.Identity() if inputs == outputs else ConvUnit(inputs, outputs, 1, activate=False)

    def forward(self, inputs: Tensor) -> Tensor:
        results = [branch(inputs) for branch in self.branches]
        residual = shake(results[0], results[1], self.training) if len(results) == 2 else results[0]
        total: Tensor = self.shortcut(inputs) + residual
        return total if self.preact else total.relu_()


class DenseLayer(nn.Module):
    def __init__(self, inputs: int, growth: int, kernel: int, frequency_aware: bool) -> None:
        super().__init__()
        self.bottleneck = _preactivated(inputs, 4 * growth, 1, False)
        self.grow = _preactivated(4 * growth, growth, kernel, frequency_aware)

    def forward(self, inputs: Tensor) -> Tensor:
        return concatenate([inputs, self.grow(self.bottleneck(inputs))])


class ClassMap(nn.Module):
    """1x1 convolution, batch normalisation and the global mean. Out of training, pooling first gives the same."""

    def __init__(self, inputs: int, classes: int) -> None:
        super().__init__()
        self.unit = ConvUnit(inputs, classes, 1, activate=False)
        # Start at the odds of one class in `classes`. Under BCE, thousands of steps would go into getting there.
        nn.init.constant_(self.unit.get_parameter("norm.bias"), -math.log(max(classes - 1, 1)))

    def forward(self, inputs: Tensor) -> Tensor:
        logits: Tensor = self.unit(inputs if inputs.ndim == 4 else inputs[:, :, None, None]).mean(dim=(2, 3))
        return logits


class CpjkuNet(Backbone):
    head_takes_map = True

    def __init__(self, config: Model, channels: int, classes: int) -> None:
        super().__init__()
        self.stages = stages_for(config.network, config.receptive_field)
        width, growth = config.width, max(1, config.width // 2)
        layers: list[nn.Module] = [ConvUnit(channels, width, STEM_KERNEL, stride=STEM_STRIDE)]
        for stage in self.stages:
            if config.network == "dn1":
                for kernel in stage.kernels:
                    layers.append(DenseLayer(width, growth, kernel, config.frequency_aware))
                    width += growth
            else:
                layers.append(ResidualBlock(width, config.width * stage.scale, stage.kernels, config))
                width = config.width * stage.scale
            if stage.pool:
                layers.append(nn.MaxPool2d(2))
        if config.network == "dn1" or config.block == "preact":
            layers += [nn.BatchNorm2d(width), nn.ReLU(inplace=True)]
        self.body = nn.Sequential(*layers)
        self.head = ClassMap(width, classes)

    def maps(self, inputs: Tensor) -> list[Tensor]:
        return [self.body(inputs)]

    def receptive_field(self) -> int:
        return _field(self.stages)


def _field(stages: list[Stage]) -> int:
    layers = [(STEM_KERNEL, STEM_STRIDE)]
    for stage in stages:
        layers += [(kernel, 1) for kernel in stage.kernels] + [(2, 2)] * stage.pool
    return receptive_field(layers)


def _told_frequency(inputs: int, aware: bool, layer: Callable[[int], nn.Module]) -> nn.Module:
    return nn.Sequential(FrequencyChannel(), layer(inputs + 1)) if aware else layer(inputs)


def _preactivated(inputs: int, outputs: int, kernel: int, aware: bool) -> nn.Module:
    conv = _told_frequency(inputs, aware, lambda n: convolution(n, outputs, kernel))
    return nn.Sequential(nn.BatchNorm2d(inputs), nn.ReLU(inplace=True), conv)
