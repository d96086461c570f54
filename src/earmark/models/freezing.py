"""A copy of a network that can only predict, and does so faster."""

import copy

import torch
from torch import nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from earmark.models.layers import ConvUnit
from earmark.models.network import Network


def frozen(network: Network, device: torch.device, dtype: torch.dtype) -> Network:
    """Batch normalisation is folded into the convolutions, whose weights are cast once."""
    network = copy.deepcopy(network).to(device).eval().requires_grad_(False)
    for unit in network.modules():
        if isinstance(unit, ConvUnit) and isinstance(unit.conv, nn.Conv2d) and isinstance(unit.norm, nn.BatchNorm2d):
            unit.conv, unit.norm = fuse_conv_bn_eval(unit.conv, unit.norm), nn.Identity()
    in_head = set(network.backbone.head.modules())
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d) and layer not in in_head:
            layer.to(dtype=dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]
    return network
