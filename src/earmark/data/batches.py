"""Cut batches out of packed spectrograms, with no work a sample in Python and no loader processes."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from earmark.data.examples import Examples

GPU_SHARE = 0.4  # of free memory: the most that one pack may take


@dataclass(frozen=True)
class Spectrograms:
    frames: Tensor  # float16 [frames, channels, mels], of all clips end to end
    offsets: Tensor
    lengths: Tensor
    device: torch.device  # where batches go, which is where the frames are if they fit

    @classmethod
    def open(cls, examples: Examples, device: torch.device) -> "Spectrograms":
        frames = (
            _frames(examples.pack.resolve(), examples.pack.stat().st_mtime_ns, device)
            if len(examples)
            else torch.empty(0)
        )
        offsets, lengths = (torch.from_numpy(array).to(device) for array in (examples.offsets, examples.lengths))
        return cls(frames, offsets, lengths, device)

    def __len__(self) -> int:
        return len(self.offsets)

    def gather(self, clips: Tensor, positions: Tensor) -> Tensor:
        """Float32 [clips, channels, mels, frames] from the [clips, frames] positions. Short clips repeat."""
        rows = self.offsets[clips, None] + positions % self.lengths[clips, None]
        frames = self.frames.index_select(0, rows.flatten().to(self.frames.device)).to(self.device)
        return frames.unflatten(0, rows.shape).permute(0, 2, 3, 1).float().contiguous()


@lru_cache(maxsize=3)
def _frames(path: Path, _modified: int, device: torch.device) -> Tensor:
    frames = torch.from_numpy(np.load(path, mmap_mode="c"))
    if device.type == "cuda" and frames.nbytes < GPU_SHARE * torch.cuda.mem_get_info(device)[0]:
        return frames.to(device)
    return frames
