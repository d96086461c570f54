"""A bundle's networks, ready to run: sounds in, blended scores out. The commands and Tagger all go through it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch

from earmark.base.arrays import Array
from earmark.base.config import Machine
from earmark.base.errors import UserError
from earmark.deploy.bundle import Bundle, Row
from earmark.deploy.featurising import Batch, Sound, featurise
from earmark.engine.checkpoints import load_network
from earmark.engine.inference import Prediction, Predictor
from earmark.engine.runtime import choose_runtime
from earmark.models.memo import forget_windows

PRECISIONS = ("auto", "float32", "bfloat16", "float16")
RESIDENT_BYTES = 400e6  # of weight files. Those beyond are loaded anew for each batch, which is then larger
BATCH_BYTES, LARGE_BATCH_BYTES = 2**24, 2**27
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
        self._resident = {(row.name, name): self._load(row, name) for row, name, _ in files[:fitting]}
        self._batch_bytes = BATCH_BYTES if fitting == len(files) else LARGE_BATCH_BYTES

    def _load(self, row: Row, name: str) -> Predictor:
        with torch.random.fork_rng(devices=[]):  # building a network draws numbers, and the caller may have seeded
            return Predictor(load_network(self.bundle.folder / name), self.runtimes[row.name])

    def scores(self, sounds: Iterable[Sound], advance: Advance = lambda _: None) -> Scored:
        """[sounds, classes] as in the submission, before calibration."""
        return self._run(sounds, partial(self._blended, advance=advance), len(self.bundle.contents.classes))

    def embeddings(self, sounds: Iterable[Sound]) -> Scored:
        """Those of each member's first network, side by side. Another fold's units mean other things."""

        def embedded(batch: Batch) -> Array:
            return np.hstack([self._predict(row, next(iter(row.weights)), batch).embeddings for row in self.rows])

        return self._run(sounds, embedded, 0)

    def _run(self, sounds: Iterable[Sound], compute: Callable[[Batch], Array], width: int) -> Scored:
        parts, problems = [], []
        for batch in featurise(sounds, list({row.features for row in self.rows}), self._batch_bytes):
            problems += batch.problems
            if batch.size:
                parts.append(compute(batch))
                forget_windows()  # every fold has heard them, and new audio will not repeat them
        found = np.concatenate(parts) if parts else np.empty((0, width))
        values = np.full((len(problems), found.shape[1]), np.nan, found.dtype)
        values[[not problem for problem in problems]] = found
        return Scored(values, {row: problem for row, problem in enumerate(problems) if problem})

    def _blended(self, batch: Batch, advance: Advance) -> Array:
        networks, members = sum(len(row.weights) for row in self.rows), []
        for row in self.rows:
            folds = [self._predict(row, name, batch, lambda clips: advance(clips / networks)) for name in row.weights]
            members.append(np.mean([fold.scores for fold in folds], axis=0))
        return self.bundle.blend(members)

    def _predict(self, row: Row, name: str, batch: Batch, advance: Advance = lambda _: None) -> Prediction:
        predictor = self._resident.get((row.name, name)) or self._load(row, name)
        clips = batch.spectrograms(row.features, predictor.runtime.device)
        return predictor(clips, row, advance)
