"""Weights and training state as safetensors, which hold no code."""

import errno
import json
import re
from dataclasses import asdict
from pathlib import Path
from typing import Any

import msgspec
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from earmark.base.artifacts import FORMAT, atomic, damaged
from earmark.base.errors import UserError
from earmark.models.blueprint import Blueprint
from earmark.models.network import Network

Tensors = dict[str, Tensor]


def save_tensors(path: Path, tensors: Tensors, facts: dict[str, Any]) -> None:
    plain = {name: tensor.detach().contiguous().cpu() for name, tensor in tensors.items()}
    with atomic(path) as partial:
        try:
            save_file(plain, partial, {"earmark": json.dumps({"format": FORMAT, **facts})})
        except SafetensorError as error:
            number = re.search(r"os error (\d+)", str(error))
            raise OSError(int(number[1]) if number else errno.EIO, str(error), str(path)) from error


def load_tensors(path: Path) -> tuple[Tensors, dict[str, Any]]:
    try:
        with safe_open(path, "pt") as file:
            names = file.keys()
            # Copies, because Windows cannot replace a file that is still mapped.
            return {name: file.get_tensor(name).clone() for name in names}, json.loads(file.metadata()["earmark"])
    except (SafetensorError, FileNotFoundError) as error:
        raise damaged(path if path.name == "resume.safetensors" else path.parent) from error


def save_network(path: Path, network: Network) -> None:
    """The file describes its own network, so it can be rebuilt from nothing else."""
    save_tensors(path, network.state_dict(), {"blueprint": asdict(network.blueprint)})


def load_network(path: Path) -> Network:
    weights, facts = load_tensors(path)
    network = Network(msgspec.convert(facts["blueprint"], Blueprint))
    load_weights(network, weights, path)
    return network


def load_weights(network: Network, weights: Tensors, origin: object) -> None:
    try:
        network.load_state_dict(weights)
    except RuntimeError as error:
        raise UserError(
            f"The weights of {origin} do not fit the network. Give both the same network, width and feature set."
        ) from error


def with_prefix(prefix: str, tensors: Tensors) -> Tensors:
    return {f"{prefix}/{name}": tensor for name, tensor in tensors.items()}


def under_prefix(prefix: str, tensors: Tensors) -> Tensors:
    return {name.removeprefix(f"{prefix}/"): t for name, t in tensors.items() if name.startswith(f"{prefix}/")}


def optimiser_tensors(optimiser: torch.optim.Optimizer) -> Tensors:
    state = optimiser.state_dict()["state"]
    return {f"{index}/{name}": tensor for index, slots in state.items() for name, tensor in slots.items()}


def restore_optimiser(optimiser: torch.optim.Optimizer, tensors: Tensors) -> None:
    parameters = [parameter for group in optimiser.param_groups for parameter in group["params"]]
    for key, tensor in tensors.items():
        index, name = key.split("/")
        parameter = parameters[int(index)]
        # Fused steps walk memory in order, so the state needs its parameter's layout.
        restored = torch.empty_like(parameter).copy_(tensor) if tensor.ndim else tensor.to(parameter.device, copy=True)
        optimiser.state[parameter][name] = restored
