"""What every architecture provides."""

from typing import ClassVar

from torch import Tensor, nn


class Backbone(nn.Module):
    """Feature maps, which are pooled over frequency and time, and a head that turns them into logits."""

    pooling: tuple[str, ...] = ("mean",)
    head_takes_map: ClassVar[bool] = False  # in training: the last map, unpooled
    shares_windows: ClassVar[bool] = True  # whether a long input's maps can be pooled window by window
    statistics: ClassVar[tuple[float, float] | None] = None  # the mean and deviation that its weights expect
    head: nn.Module

    def maps(self, inputs: Tensor) -> list[Tensor]:
        """[clips, channels, mels, frames] to the [clips, features, height, width] maps that are pooled."""
        raise NotImplementedError

    def receptive_field(self) -> int | None:
        """The side, in pixels, of the square that one position of the last map sees."""
        return None


def receptive_field(layers: list[tuple[int, int]]) -> int:
    """From the kernel size and the stride of each layer in turn."""
    size, jump = 1, 1
    for kernel, stride in layers:
        size, jump = size + (kernel - 1) * jump, jump * stride
    return size
