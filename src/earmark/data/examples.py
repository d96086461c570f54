"""Clips that are ready for a network: where their spectrograms are, and what is known about them."""

from dataclasses import dataclass, fields, replace
from pathlib import Path

from earmark.base.arrays import Array
from earmark.base.artifacts import fingerprint


@dataclass(frozen=True)
class Examples:
    pack: Path
    offsets: Array
    lengths: Array
    audio: Array  # a fingerprint of each clip's samples
    truth: Array  # boolean [clips, classes]
    devices: Array  # a number for each recording device, or -1 where none is given
    parallel: Array  # whether every device recorded this sound

    def __len__(self) -> int:
        return len(self.offsets)

    def __getitem__(self, rows: Array) -> "Examples":
        return replace(self, **{f.name: getattr(self, f.name)[rows] for f in fields(self) if f.name != "pack"})

    def fingerprint(self) -> str:
        return fingerprint(self.audio, self.truth) if len(self) else ""
