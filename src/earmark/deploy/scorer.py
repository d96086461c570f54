"""A bundle's networks, ready to run: sounds in, blended scores out. The commands and Tagger all go through it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch

from earmark.base.arrays import Array
from earmark.base.config import Machine
from earmark.base.errors import UserError
from earmark.data.batches import Spectrograms
from earmark.deploy.bundle import Bundle, Row
from earmark.deploy.featurising import Frames, Sound, featurise
from earmark.engine.checkpoints import load_network
from earmark.engine.inference import Prediction, Predictor
from earmark.engine.runtime import choose_runtime

PRECISIONS = ("auto", "float32", "bfloat16", "float16")
RESIDENT_BYTES = 400e6  # of weight files. Those beyond are loaded anew for each batch, which is then larger
BATCH_BYTES, LARGE_BATCH_BYTES = 2**25, 2**28
Advance = Callable[[float], object]


@dataclass(frozen=True)
class Scored:
    values: Array  # a row for each sound, which is NaN if it could not be read
    problems: dict[int, str]  # the reasons, by row


class Scorer:
    def __init__(self, bundle: Bundle, device: str = "auto", precision: str = "auto") -> None:
        if precision not in PRECISIONS:
            raise UserError(f"There is no precision {precision}. Choose from {', '.join(PRECISIONS)}.")
        self.bundle, self.rows = bundle, bundle.contents.members
        self.runtimes = {}
        for row in self.rows:
            wanted = row.precision if precision == "auto" else precision
            machine = Machine(device=device, precision=wanted, compile="off", winograd=row.winograd)  # type: ignore[arg-type]
            self.runtimes[row.name] = choose_runtime(machine)
        files = [(row, name, size) for row in self.rows for name, size in row.weights.items()]
        fitting = int((np.cumsum([size for _, _, size in files]) <= RESIDENT_BYTES).sum())
        self._resident = {(row.name, name): self.load(row, name) for row, name, _ in files[:fitting]}
        self._batch_bytes = BATCH_BYTES if fitting == len(files) else LARGE_BATCH_BYTES

    def load(self, row: Row, name: str) -> Predictor:
        with torch.random.fork_rng(devices=[]):  # building a network draws numbers, and the caller may have seeded
            return Predictor(load_network(self.bundle.folder / name), self.runtimes[row.name])

    def scores(self, sounds: Iterable[Sound], advance: Advance = lambda _: None) -> Scored:
        """[sounds, classes] as in the submission, before calibration."""
        return self._run(sounds, partial(self._blended, advance=advance), len(self.bundle.contents.classes))

    def embeddings(self, sounds: Iterable[Sound]) -> Scored:
        """Those of each member's first network, side by side. Another fold's units mean other things."""

        def embedded(clips: list[Frames]) -> Array:
            parts = [self._predict(row, next(iter(row.weights)), self._packed(row, clips)) for row in self.rows]
            return np.hstack([part.embeddings for part in parts])

        return self._run(sounds, embedded, 0)

    def _run(self, sounds: Iterable[Sound], compute: Callable[[list[Frames]], Array], width: int) -> Scored:
        parts, problems = [], {}
        usable: list[bool] = []
        for batch in featurise(sounds, list({row.features for row in self.rows}), self._batch_bytes):
            for clip in batch:
                if isinstance(clip, str):
                    problems[len(usable)] = clip
                usable.append(not isinstance(clip, str))
            if clips := [clip for clip in batch if not isinstance(clip, str)]:
                parts.append(compute(clips))
        found = np.concatenate(parts) if parts else np.empty((0, width))
        values = np.full((len(usable), found.shape[1]), np.nan, found.dtype)
        values[np.array(usable, bool)] = found
        return Scored(values, problems)

    def _blended(self, clips: list[Frames], advance: Advance) -> Array:
        networks, members = sum(len(row.weights) for row in self.rows), []
        for row in self.rows:
            packed = self._packed(row, clips)
            folds = [self._predict(row, name, packed, lambda done: advance(done / networks)) for name in row.weights]
            members.append(np.mean([fold.scores for fold in folds], axis=0))
        return self.bundle.blend(members)

    def _packed(self, row: Row, clips: list[Frames]) -> Spectrograms:
        device = self.runtimes[row.name].device
        frames = torch.from_numpy(np.concatenate([clip[row.features] for clip in clips])).to(device)
        lengths = torch.tensor([len(clip[row.features]) for clip in clips], device=device)
        return Spectrograms(frames, lengths.cumsum(0) - lengths, lengths, device)

    def _predict(self, row: Row, name: str, clips: Spectrograms, advance: Advance = lambda _: None) -> Prediction:
        predictor = self._resident.get((row.name, name)) or self.load(row, name)
        return predictor(clips, chunks=row.chunks, exact=row.exact_windows, advance=advance)
