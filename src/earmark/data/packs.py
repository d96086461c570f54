"""A pack: the float16 [frames, channels, mels] of many clips end to end in one .npy, and an index of offsets.

A pack only grows, and its index is written after its data. So an interruption leaves every indexed clip whole.
"""

import os
from pathlib import Path
from typing import NamedTuple

import numpy as np

from earmark.base.arrays import Array
from earmark.base.artifacts import read_manifest, write_manifest
from earmark.base.config import Features

HEADER_BYTES = 128  # numpy leaves room in it for the first axis to grow


class Entry(NamedTuple):
    signature: list[int]  # of the file that it was computed from
    audio: str = ""  # a fingerprint of the decoded samples
    seconds: float = 0
    offset: int = 0
    frames: int = 0
    problem: str = ""


class Pack:
    def __init__(self, index: Path, config: Features) -> None:
        """The pack that `index` describes, which is empty if its data is missing or cut short."""
        self.index, self.frame_shape = index, (config.channels, config.n_mels)
        manifest = read_manifest(index)
        self.generation: int = manifest.get("generation", 0)
        self.frames: int = manifest.get("frames", 0)
        self.entries = {name: Entry(*entry) for name, entry in manifest.get("clips", {}).items()}
        if not self.path.exists() or self.path.stat().st_size < self.size:
            self.generation, self.frames, self.entries = self.generation + 1, 0, {}

    @property
    def path(self) -> Path:
        return self.index.with_name(f"{self.index.stem}-{self.generation}.npy")

    @property
    def size(self) -> int:
        return HEADER_BYTES + 2 * self.frames * self.frame_shape[0] * self.frame_shape[1]

    def append(self, clips: list[tuple[str, Entry, Array]]) -> None:
        """Add clips, which count once they are committed."""
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.path.touch()
        # Plain writes, because a full disk under a memory map kills the process without a message.
        with self.path.open("rb+") as file:
            file.seek(self.size)
            for name, entry, frames in clips:
                file.write(frames.data)
                self.frames += len(frames)  # first, so that a commit after Ctrl-C indexes nothing past the end
                self.entries[name] = entry._replace(offset=self.frames - len(frames), frames=len(frames))

    def commit(self) -> None:
        self.append([])
        with self.path.open("rb+") as file:
            header = {"descr": "<f2", "fortran_order": False, "shape": (self.frames, *self.frame_shape)}
            np.lib.format.write_array_header_1_0(file, header)
            file.flush()
            os.fsync(file.fileno())
        write_manifest(self.index, {"generation": self.generation, "frames": self.frames, "clips": self.entries})
        for outdated in set(self.index.parent.glob(f"{self.index.stem}-*.npy")) - {self.path}:
            outdated.unlink()

    def keep_only(self, names: set[str]) -> None:
        """Forget the other clips. Once they hold most of the file, what remains moves to a new one."""
        self.entries = {name: entry for name, entry in self.entries.items() if name in names}
        if 2 * sum(entry.frames for entry in self.entries.values()) < self.frames:
            old = np.load(self.path, mmap_mode="r")
            clips = [(name, e, old[e.offset : e.offset + e.frames]) for name, e in self.entries.items()]
            self.generation, self.frames = self.generation + 1, 0
            self.append(clips)
