"""Score clips with a unit's stored weights. Results are kept beside the weights, so nothing is scored twice."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from earmark.base.arrays import Array, load_arrays, save_arrays
from earmark.base.artifacts import fingerprint, lock
from earmark.base.config import Machine, Reading
from earmark.base.console import progress
from earmark.base.revisions import source_fingerprint
from earmark.data.examples import Examples
from earmark.engine.line import News, Tell
from earmark.engine.units import Unit

INFERENCE_SOURCE = (
    "engine/inference.py",
    "models/*.py",
    *(f"methods/{n}.py" for n in ("augment", "losses", "windows")),
)
# Selectors and teachers always read clips this way, so that no setting of stage 04 can change what is trained on.
TEACHING = Reading(chunks=8)


@dataclass(frozen=True, eq=False)
class Request:
    unit: Unit
    examples: Examples
    weights: str = "last"
    reading: Reading = TEACHING
    for_training: bool = False

    def path(self, machine: Machine) -> Path:
        # What models were trained on must not move with an upgrade or another machine.
        how = [] if self.for_training else [machine.precision, machine.winograd, source_fingerprint(*INFERENCE_SOURCE)]
        reading = self.reading
        pooling = [reading.best_window, reading.warps] if reading.best_window or reading.warps else []
        key = fingerprint(self.examples.audio, self.weights, reading.chunks, reading.exact_windows, how, *pooling)
        return self.unit.folder / "scores" / f"{key}.safetensors"


def scores_for(requests: Sequence[Request], machine: Machine, title: str) -> list[Array]:
    """[clips, classes] for each request: the mean over its weight files."""
    pending = {path: request for request in requests if not (path := request.path(machine)).exists()}
    if pending:
        _compute(pending, machine, title)
    return [load_arrays(request.path(machine))["scores"] for request in requests]


def _compute(pending: dict[Path, Request], machine: Machine, title: str) -> None:
    from earmark.engine.jobs import run_jobs

    by_unit: dict[Path, dict[Path, Request]] = {}
    for path, request in pending.items():
        by_unit.setdefault(request.unit.folder, {})[path] = request
    total = sum(len(request.examples) * len(request.unit.weight_files(request.weights)) for request in pending.values())
    with progress(title, total, "clips") as bar:

        def hear(news: News) -> None:
            bar.update(min(news.done, total - bar.n))  # a job that is run again counts twice

        run_jobs(_score_unit, list(by_unit.values()), machine, output_of(next(iter(pending.values())).unit), hear)


def _score_unit(requests: dict[Path, Request], machine: Machine, tell: Tell) -> None:
    from earmark.data.batches import Spectrograms
    from earmark.engine.checkpoints import load_network
    from earmark.engine.inference import Predictor
    from earmark.engine.runtime import choose_runtime

    runtime, loaded, predictor = choose_runtime(machine), None, None
    for path, request in requests.items():
        with lock(path.parent):  # two students may ask one teacher at once
            if path.exists():
                continue
            clips = Spectrograms.open(request.examples, runtime.device)
            files, scores = request.unit.weight_files(request.weights), np.zeros(request.examples.truth.shape)
            for file in files if len(clips) else []:
                if predictor is None or file != loaded:
                    loaded, predictor = file, Predictor(load_network(file), runtime)
                scores += predictor(clips, request.reading, lambda done: tell(News(done))).scores
            save_arrays(path, {"scores": (scores / len(files)).astype(np.float32)})


def output_of(unit: Unit) -> Path:
    return unit.folder.parents[2 if unit.tuning else 1]
