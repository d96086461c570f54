"""Choose the device, the precision and whether to compile."""

import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
from torch import Tensor

from earmark.base.config import Machine
from earmark.base.console import say
from earmark.base.errors import UserError
from earmark.base.memory import keep_freed_memory


@dataclass(frozen=True)
class Runtime:
    device: torch.device
    dtype: torch.dtype
    winograd: bool = False
    compile: bool = False

    def __str__(self) -> str:
        place = torch.cuda.get_device_name(self.device) if self.device.type == "cuda" else self.device.type.upper()
        return f"{place} in {self.precision}"

    @property
    def precision(self) -> str:
        return str(self.dtype).removeprefix("torch.")

    def autocast(self) -> AbstractContextManager[Any]:
        mixed = self.dtype != torch.float32
        return torch.autocast(self.device.type, self.dtype if mixed else None, enabled=mixed)


def choose_runtime(machine: Machine) -> Runtime:
    keep_freed_memory()
    device = _device(machine.device)
    dtype = _native_dtype(device) if machine.precision == "auto" else getattr(torch, machine.precision)
    # GPUs and AMX multiply so fast that moving tiles about would cost more than it saves.
    limited_by_arithmetic = device.type == "cpu" and not (
        dtype == torch.bfloat16 and torch.cpu._is_amx_tile_supported()
    )
    return Runtime(device, dtype, winograd=machine.winograd and limited_by_arithmetic and dtype != torch.float16)


@cache
def can_compile(device: torch.device) -> bool:
    """Compiling needs a C++ compiler and Python's headers, or Triton. Trying is the only sure test."""
    try:
        with warnings.catch_warnings(action="ignore"):
            torch.compile(lambda values: values.sin() + 1)(torch.zeros(8, device=device))
    except Exception as error:  # every missing piece has its own error
        say(f"torch.compile does not work here, so training runs without it: {str(error).strip().splitlines()[0]}")
        return False
    return True


Forward = Callable[[Tensor], tuple[Tensor, Tensor]]
_compiled_shapes: set[str] = set()


def compiled(network: torch.nn.Module, architecture: str) -> Forward:
    """torch reuses the code for every network of one architecture, so only the first fold waits for it."""
    if architecture not in _compiled_shapes and len(_compiled_shapes) >= 2:
        torch.compiler.reset()  # past a few variants of one function, torch silently stops compiling it
        _compiled_shapes.clear()
    _compiled_shapes.add(architecture)
    return torch.compile(network, dynamic=False)


def _device(name: str) -> torch.device:
    available = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    known = [kind for kind, present in available.items() if present]
    known += [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    if name not in ("auto", *known):
        raise UserError(f"This machine has no device {name}. Set DEVICE to auto or one of {', '.join(known)}.")
    return torch.device(known[0] if name == "auto" else name)


def _native_dtype(device: torch.device) -> torch.dtype:
    """Half precision only where the hardware has it: emulated, it is slower than float32."""
    if device.type == "cuda":
        major, _ = torch.cuda.get_device_capability(device)
        return torch.bfloat16 if major >= 8 else torch.float16 if major == 7 else torch.float32
    native = device.type == "cpu" and torch.backends.mkldnn.is_available() and torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if native else torch.float32
