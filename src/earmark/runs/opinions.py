"""What models make of the noisy clips, where possible without having learned their labels."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from earmark.base.arrays import Array, load_arrays
from earmark.base.artifacts import Manifest, read_manifest
from earmark.base.config import Machine
from earmark.data.clips import CURATED, NOISY
from earmark.engine.scoring import Request, scores_for
from earmark.engine.units import Unit
from earmark.runs.trained import LastRun

SAMPLE_SECONDS = 2 * 3_600  # of audio. Scoring all of the competition's would take several times as long as stage 04


@dataclass(frozen=True)
class Opinions:
    clips: Array  # the noisy clips that were scored
    scores: Array  # [those clips, classes]
    rows: list[str]  # the models behind the scores
    unbiased: bool  # whether those never trained on these clips


def noisy_opinions(run: LastRun) -> Opinions:
    """Selectors' and teachers' stored scores, which cost nothing. Without any, one model scores a sample."""
    units = [ancestor for units in run.pretrained.values() for unit in units for ancestor in _lineage(unit)]
    return _stored(run, units[0]) or _sampled(run, units)


def _stored(run: LastRun, any_unit: Unit) -> Opinions | None:
    """The mean over the folds of the best validated model that learned today's curated clips and nothing else."""
    dataset, features, machine = run.dataset, any_unit.blueprint.model.features, run.settings.get(Machine)
    noisy, curated = dataset.examples(features, NOISY), dataset.examples(features, CURATED)
    totals, votes, rows = np.zeros(noisy.truth.shape), np.zeros(len(noisy)), set()
    for fold in range(dataset.n_folds):
        inputs = {"curated": curated[dataset.folds() != fold].fingerprint(), "noisy": ""}
        found: list[tuple[Manifest, Path, Array]] = []
        # A selector scores every clip, and a teacher those that its fold may train on.
        for clips in (np.arange(len(noisy)), np.flatnonzero(dataset.folds(NOISY) != fold)):
            file = Request(any_unit, noisy[clips], for_training=True).path(machine).relative_to(any_unit.folder)
            for folder in sorted(any_unit.folder.parent.iterdir()):
                facts = read_manifest(folder / "model.json") if (folder / file).exists() else {}
                usable = facts.get("inputs") == inputs and tuple(facts["blueprint"]["classes"]) == dataset.classes
                if usable and _never_saw_noisy(folder):
                    found.append((facts, folder / file, clips))
        if found:
            facts, path, clips = max(found, key=lambda entry: entry[0]["history"][-1].get("score", 0))
            totals[clips] += load_arrays(path)["scores"]
            votes[clips] += 1
            rows.add(facts["name"])
    clips = np.flatnonzero(votes)
    return Opinions(clips, totals[clips] / votes[clips, None], sorted(rows), unbiased=True) if rows else None


def _sampled(run: LastRun, units: list[Unit]) -> Opinions:
    """One fold of the model that has seen the fewest noisy clips, on those that it has not seen if there are any."""

    def unseen(unit: Unit) -> Array:
        learned = np.concatenate([ancestor.noisy.audio for ancestor in _lineage(unit)])
        return np.flatnonzero(~np.isin(run.dataset.examples(unit.blueprint.model.features, NOISY).audio, learned))

    unit = max(units, key=lambda unit: (len(unseen(unit)), unit.manifest()["history"][-1].get("score", 0)))
    noisy, fresh = run.dataset.examples(unit.blueprint.model.features, NOISY), unseen(unit)
    clips = fresh if len(fresh) else np.arange(len(noisy))
    clips = clips[np.argsort(noisy.audio[clips], kind="stable")]  # fingerprints are as good as random
    clips = np.sort(clips[run.dataset.clips[NOISY].seconds.to_numpy()[clips].cumsum() <= SAMPLE_SECONDS])
    [scores] = scores_for([Request(unit, noisy[clips])], run.settings.get(Machine), "scoring noisy clips")
    return Opinions(clips, scores, [unit.title], unbiased=bool(len(fresh)))


def _lineage(unit: Unit) -> list[Unit]:
    return [unit, *(ancestor for parent in unit.parents for ancestor in _lineage(parent))]


def _never_saw_noisy(folder: Path) -> bool:
    facts = read_manifest(folder / "model.json")
    parents = (_never_saw_noisy(folder.with_name(name)) for name in facts.get("parents", []))
    return bool(facts) and not facts["inputs"]["noisy"] and all(parents)
