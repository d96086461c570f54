"""What training will cost, before it starts."""

import time
from dataclasses import dataclass
from functools import cache

import torch
from torch import nn

from earmark.engine.runtime import Runtime
from earmark.models.blueprint import Blueprint
from earmark.models.network import Network
from earmark.models.winograd import gains_from_winograd

WINOGRAD_SHARE = 0.45  # of a direct convolution's time, transforms included
# Rough figures for each device: the share of its matrix-product rate that training reaches, the further seconds that
# each activation costs, and the activations a layer from which compiling that layer is repaid.
EFFICIENCY = {"cpu": 1.0, "mps": 0.4, "cuda": 0.3}
ACTIVATION_SECONDS = {"cpu": 3e-9, "mps": 0, "cuda": 0}
COMPILE_FROM_ACTIVATIONS = {"cpu": 1e9, "mps": float("inf"), "cuda": 1e11}


@dataclass(frozen=True)
class Layer:
    flops: int
    activations: int


def training_seconds(blueprint: Blueprint, crops: int, runtime: Runtime) -> float:
    """An estimate. A training step costs about three forward passes."""
    kind, layers = runtime.device.type, _layers(blueprint, runtime)
    if blueprint.model.frozen:  # one forward pass, in the first epoch
        crops //= 3 * blueprint.model.epochs
    arithmetic = 3 * sum(layer.flops for layer in layers) / EFFICIENCY[kind] / _matrix_product_rate(runtime)
    return crops * (arithmetic + ACTIVATION_SECONDS[kind] * sum(layer.activations for layer in layers))


def compiling_pays(blueprint: Blueprint, crops: int, runtime: Runtime) -> bool:
    """Compiling takes seconds a layer, and saves passes over memory. No clock decides, so a rerun decides alike."""
    layers = _layers(blueprint, runtime)
    activations = crops * sum(layer.activations for layer in layers)
    return activations > COMPILE_FROM_ACTIVATIONS[runtime.device.type] * len(layers)


@cache
def _layers(blueprint: Blueprint, runtime: Runtime) -> list[Layer]:
    """The cost of each convolution and linear layer, for one crop."""
    layers = []

    def record(layer: nn.Conv2d | nn.Linear, _inputs: object, outputs: torch.Tensor) -> None:
        share = WINOGRAD_SHARE if runtime.winograd and gains_from_winograd(layer, runtime.dtype) else 1
        layers.append(Layer(round(2 * outputs.numel() * layer.weight[0].numel() * share), outputs.numel()))

    backbone = Network(blueprint).backbone.to("meta").eval()
    for layer in backbone.modules():
        if isinstance(layer, nn.Conv2d | nn.Linear):
            layer.register_forward_hook(record)
    size = blueprint.model.image_size or (blueprint.features.n_mels, blueprint.window)
    with torch.no_grad():
        backbone.maps(torch.empty(1, blueprint.features.channels, *size, device="meta"))
    return layers


@cache
def _matrix_product_rate(runtime: Runtime) -> float:
    """Floating-point operations a second."""
    size = 1024 if runtime.device.type == "cpu" else 4096
    matrix = torch.ones(size, size, device=runtime.device, dtype=runtime.dtype)
    seconds = []
    for _ in range(4):
        started = time.perf_counter()
        (matrix @ matrix)[0, 0].item()
        seconds.append(time.perf_counter() - started)
    return 2 * size**3 / min(seconds)
