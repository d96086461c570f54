"""Frozen layers give one answer for one window, whichever epoch, fold or row asks. So a process computes it once."""

from collections.abc import Callable, Hashable

import torch
import xxhash
from torch import Tensor

MAX_BYTES = 3e9  # the pretrained recipe over 100 hours of audio. Past this, new windows are not kept
_known: dict[tuple[Hashable, bytes], Tensor] = {}


def memoised(function: Callable[[Tensor], Tensor], identity: Hashable, windows: Tensor) -> Tensor:
    """`function` of a batch on the CPU. `identity` must change with anything else that the result depends on."""
    results = []
    for window in windows.split(1):  # one at a time, so that no result depends on the batch that it first came in
        key = (identity, xxhash.xxh3_128_digest(window.contiguous().numpy().data))
        if (result := _known.get(key)) is None:
            result = function(window)
            if len(_known) * result.nbytes < MAX_BYTES:
                _known[key] = result
        results.append(result)
    return torch.cat(results)


def forget_windows() -> None:
    _known.clear()
