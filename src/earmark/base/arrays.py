"""Named arrays in one safetensors file, which holds no code."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.numpy import load_file, save

from earmark.base.artifacts import atomic, damaged

Array = NDArray[Any]


def save_arrays(path: Path, arrays: dict[str, Array]) -> None:
    with atomic(path) as partial:
        partial.write_bytes(save({name: np.ascontiguousarray(array) for name, array in arrays.items()}))


def is_whole(path: Path) -> bool:
    """Whether the file is as long as its header says, which costs no reading."""
    try:
        with safe_open(path, "np"):
            return True
    except SafetensorError:
        return False


def load_arrays(path: Path) -> dict[str, Array]:
    try:
        return load_file(path)
    except SafetensorError as error:
        raise damaged(path) from error
