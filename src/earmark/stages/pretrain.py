"""Stage 02: train the rows in RUN."""

import numpy as np

from earmark.base.config import FineTune, Job, Predict
from earmark.base.console import count, say
from earmark.base.settings import Settings
from earmark.runs.dataset import Dataset
from earmark.runs.planner import resolve_folds, resolve_models
from earmark.runs.trained import Rows, record_run, stored_planner


def plan(settings: Settings, dataset: Dataset) -> Rows:
    """A unit for each row and fold."""
    job = settings.get(Job)
    for name in job.run:  # better to refuse a later stage's setting now than after hours of training
        settings.get(FineTune, settings.row("models", name))
        settings.get(Predict, settings.row("models", name))
    planner, folds = stored_planner(dataset, resolve_models(settings, job.run)), resolve_folds(job, dataset)
    rows = {name: planner.units(name, folds) for name in job.run}
    record_run(settings, planner, rows, folds)
    return rows


def summarise(rows: Rows) -> None:
    for name, units in rows.items():
        manifests = [unit.manifest() for unit in units]
        first, facts = units[0], manifests[0]
        field = f", receptive field {facts['receptive_field']} px" if facts["receptive_field"] else ""
        line = f"{name}: {first.blueprint.model.network}, {facts['parameters'] / 1e6:.2f} M parameters{field}, "
        line += f"{len(first.curated):,} curated and {len(first.noisy):,} noisy clips. "
        if first.has_cv:
            score = np.mean([manifest["history"][-1]["score"] for manifest in manifests])
            say(
                f"{line}Validation {first.metric} {score:.4f} over {count(len(units), 'fold')}, from one window a clip."
            )
        else:
            say(f"{line}It saw all the data, so it has no CV.")
