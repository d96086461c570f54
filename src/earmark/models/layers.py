"""Layers that the architectures share."""

import torch
from torch import Tensor, nn


class ConvUnit(nn.Module):
    """Convolution and batch normalisation, then ReLU if `activate`."""

    def __init__(self, inputs: int, outputs: int, kernel: int = 3, *, stride: int = 1, activate: bool = True) -> None:
        super().__init__()
        self.conv: nn.Module = convolution(inputs, outputs, kernel, stride=stride)
        self.norm: nn.Module = nn.BatchNorm2d(outputs)
        self.activation = nn.ReLU(inplace=True) if activate else nn.Identity()

    def forward(self, inputs: Tensor) -> Tensor:
        outputs: Tensor = self.activation(self.norm(self.conv(inputs)))
        return outputs


class FrequencyChannel(nn.Module):
    """Appends a channel that holds 2f/F - 1 in row f of F."""

    def forward(self, inputs: Tensor) -> Tensor:
        clips, _, height, width = inputs.shape
        rows = (2 * torch.arange(height, device=inputs.device) / height - 1).to(inputs.dtype)
        return concatenate([inputs, rows[:, None].expand(clips, 1, height, width)])


def convolution(inputs: int, outputs: int, kernel: int, *, stride: int = 1) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, kernel, stride, padding=kernel // 2, bias=False)


def concatenate(maps: list[Tensor]) -> Tensor:
    """Join along channels, and stay channels-last even if a part has one channel and so no layout of its own."""
    return torch.cat([part.to(maps[-1].dtype).permute(0, 2, 3, 1) for part in maps], dim=3).permute(0, 3, 1, 2)
