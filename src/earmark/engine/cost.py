"""What training will cost on this machine, before it starts."""

import time
from functools import cache

import torch
from torch.utils.flop_counter import FlopCounterMode

from earmark.engine.runtime import Runtime
from earmark.models.blueprint import Blueprint
from earmark.models.network import Network

# The share of the matrix-product rate that training reaches, roughly.
EFFICIENCY = {"cpu": 0.7, "mps": 0.4, "cuda": 0.3}


def training_seconds(blueprint: Blueprint, crops: int, runtime: Runtime) -> float:
    """An estimate. A training step costs about three forward passes."""
    rate = matrix_product_rate(runtime.device, runtime.dtype) * EFFICIENCY[runtime.device.type]
    return 3 * forward_flops(blueprint) * crops / rate


@cache
def forward_flops(blueprint: Blueprint) -> float:
    """The floating-point operations of one window, with convolutions computed directly."""
    network = Network(blueprint).to("meta").eval()
    with torch.no_grad(), FlopCounterMode(display=False) as counter:
        features = blueprint.features
        network.backbone.maps(
            torch.empty(
                1,
                features.channels,
                *(blueprint.model.image_size or (features.n_mels, blueprint.window)),
                device="meta",
            )
        )
    return float(counter.get_total_flops())


@cache
def matrix_product_rate(device: torch.device, dtype: torch.dtype, repeats: int = 4) -> float:
    """Floating-point operations a second."""
    size = 1024 if device.type == "cpu" else 4096
    matrix = torch.ones(size, size, device=device, dtype=dtype)
    seconds = []
    for _ in range(repeats):
        started = time.perf_counter()
        (matrix @ matrix)[0, 0].item()
        seconds.append(time.perf_counter() - started)
    return 2 * size**3 / min(seconds)
