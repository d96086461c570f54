"""What the shortcuts of prediction cost in out-of-fold score: python benchmarks/shortcuts.py OUTPUT_DIR ROW

Scores each fold's validation clips, and long clips joined from two to six of them, against exact windows in float32.
"""

import sys
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np
import torch

from earmark.base.config import Reading
from earmark.base.memory import keep_freed_memory
from earmark.data.audio import conform, read_audio
from earmark.data.batches import Spectrograms
from earmark.data.sources import Source
from earmark.engine.checkpoints import load_network
from earmark.engine.inference import Predictor
from earmark.engine.runtime import Runtime
from earmark.methods.metrics import paired_bootstrap, score
from earmark.methods.spectrogram import spectrogram
from earmark.models import winograd
from earmark.runs.dataset import Dataset
from earmark.runs.predictions import catalogue

CPU, LONG_CLIPS_A_FOLD = torch.device("cpu"), 200
# Each way's runtime, and whether its windows are exact.
WAYS = {
    "exact, float32": (Runtime(CPU, torch.float32), True),
    "exact, bfloat16 and Winograd": (Runtime(CPU, torch.bfloat16, winograd=True), True),
    "shared, bfloat16 and Winograd": (Runtime(CPU, torch.bfloat16, winograd=True), False),
}


def main(output: Path, row: str) -> None:
    keep_freed_memory()
    winograd.BREAK_EVEN[torch.bfloat16] = 20  # so that a narrow M3 uses it in as many layers as a full one
    dataset, rng = Dataset(output), np.random.default_rng(0)
    facts, clips = catalogue(dataset)[row], dataset.clips["curated"]
    reading, truths, scores = msgspec.convert(facts["settings"], Reading), {}, {}
    for fold, file in zip(facts["folds"], facts["weights"], strict=True):
        network, rows = load_network(output / file), np.flatnonzero(dataset.folds() == fold)
        features = network.blueprint.features
        sounds = {r: conform(*read_audio(Source(clips.path[r], clips.member[r])), features) for r in rows}
        joined = [rng.choice(rows, rng.integers(2, 7), replace=False) for _ in range(LONG_CLIPS_A_FOLD)]
        for kind, groups in [("short", rows[:, None]), ("long", joined)]:
            frames = [torch.from_numpy(spectrogram(np.hstack([sounds[r] for r in g]), features)) for g in groups]
            lengths = torch.tensor([len(clip) for clip in frames])
            batch = Spectrograms(torch.cat(frames), lengths.cumsum(0) - lengths, lengths, CPU)
            truths.setdefault(kind, []).extend(dataset.truth["curated"][group].any(axis=0) for group in groups)
            for way, (runtime, exact) in WAYS.items():
                result = Predictor(network, runtime)(batch, replace(reading, exact_windows=exact))
                scores.setdefault((kind, way), []).extend(result.scores)
    for (kind, way), values in scores.items():
        truth, exact = np.array(truths[kind]), np.array(scores[kind, "exact, float32"])
        low, high = np.quantile(paired_bootstrap("lwlrap", truth, exact, np.array(values)), [0.025, 0.975])
        lwlrap = score("lwlrap", truth, np.array(values))
        print(f"{len(truth):>5} {kind:<6}{way:<31}{lwlrap:.4f}  95% of the change: {low:+.4f} to {high:+.4f}")


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(Path(sys.argv[1]), sys.argv[2])
