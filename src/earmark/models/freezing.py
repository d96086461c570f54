"""A copy of a network that can only predict, and does so faster."""

import copy

import torch
from torch import nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from earmark.models.layers import ConvUnit
from earmark.models.network import Network
from earmark.models.winograd import WinogradConv, use_winograd


def frozen(network: Network, device: torch.device, dtype: torch.dtype, *, winograd: bool) -> Network:
    """Batch normalisation is folded into the convolutions, whose weights are cast or transformed once."""
    network = copy.deepcopy(network).to(device).eval().requires_grad_(False)
    for unit in network.modules():
        if isinstance(unit, ConvUnit):
            unit.conv, unit.norm = fuse_conv_bn_eval(unit.conv, unit.norm), nn.Identity()  # type: ignore[type-var,arg-type]
    if winograd:
        use_winograd(network, dtype)
    in_head = set(network.backbone.head.modules())
    for layer in network.modules():
        if isinstance(layer, WinogradConv):
            layer.freeze()
        elif isinstance(layer, nn.Conv2d) and layer not in in_head:
            layer.to(dtype=dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]
    return network
