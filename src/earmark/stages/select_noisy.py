"""Stage 01: train the selectors, and let each fold's choose that fold's noisy clips."""

import numpy as np

from earmark.base.arrays import Array, load_arrays
from earmark.base.config import Job, Machine, Selection
from earmark.base.console import say
from earmark.base.errors import UserError
from earmark.base.settings import Settings
from earmark.data.clips import NOISY
from earmark.engine.scheduler import train
from earmark.engine.scoring import Request, scores_for
from earmark.engine.units import ALL_DATA, Unit
from earmark.methods.metrics import log_loss
from earmark.methods.selection import above_threshold, best_by_loss
from earmark.runs.dataset import Dataset
from earmark.runs.planner import Planner, resolve_folds, resolve_models
from earmark.runs.selections import Choice, forget_selections, save_selections


def wanted_selections(settings: Settings, dataset: Dataset) -> dict[str, Selection]:
    """Those that the rows in RUN need, in an order that works, then those that cost no more training."""
    job = settings.get(Job)
    configs = {name: settings.get(Selection, settings.row("selections", name)) for name in job.selections}
    resolve_folds(job, dataset)
    needed = _needed(settings, configs, job.run, ())
    forget_selections(dataset)  # so that stage 02 cannot take the old ones if this run is interrupted
    if not len(dataset.clips[NOISY]) or not needed:
        reason = "no row in RUN uses noisy clips" if len(dataset.clips[NOISY]) else "there are no noisy clips"
        say(f"Nothing to select: {reason}.")
        return {}
    scored = {(configs[name].method, configs[name].selectors) for name in needed}
    free = [name for name, c in configs.items() if c.method == "all" or (c.method, c.selectors) in scored]
    return {name: configs[name] for name in [*needed, *free]}


def choose(settings: Settings, dataset: Dataset, name: str, config: Selection, earlier: dict[str, Choice]) -> Choice:
    folds, truth = _folds(settings, dataset), dataset.truth[NOISY]
    scores = _score_clips(settings, dataset, config, folds, earlier)
    # A model on all the data has no validation labels to protect, so it may use every fold's opinion.
    scores[ALL_DATA] = _mean_of_known(list(scores.values()))
    kept = {}
    for fold, values in scores.items():
        values = np.where((dataset.folds(NOISY) == fold) & (fold != ALL_DATA), np.nan, values)
        if config.method == "log_loss":
            kept[fold] = best_by_loss(truth, values, n=config.n, cap=config.cap)
        else:
            kept[fold] = above_threshold(values, config.threshold) if config.method == "adaptive" else values == 0
    sizes = ", ".join(str(kept[fold].sum()) for fold in folds)
    say(f"Selection {name} keeps {sizes} of {len(truth):,} noisy clips, by fold.")
    return Choice(config, kept, scores)


def save(dataset: Dataset, choices: dict[str, Choice]) -> None:
    save_selections(dataset, choices)
    if choices:
        say(f"The kept clips are listed in {dataset.output / 'selections'}.")


def _folds(settings: Settings, dataset: Dataset) -> list[int]:
    """Those in FOLDS, unless a row on all the data builds on others, for it learns from every fold of them."""
    job = settings.get(Job)
    if any(m.all_data and (m.init_from or m.teachers) for m in resolve_models(settings, job.run).values()):
        return list(range(dataset.n_folds))
    return resolve_folds(job, dataset)


def _needed(
    settings: Settings, configs: dict[str, Selection], rows: tuple[str, ...], path: tuple[str, ...]
) -> list[str]:
    order = []
    for model in resolve_models(settings, rows).values():
        if name := model.selection:
            settings.row("selections", name)  # refuses a misspelt name
            if name in path:
                raise UserError(f"The selection {name} is made by a model that trains on it. Give it other SELECTORS.")
            selectors = () if configs[name].method == "all" else configs[name].selectors
            order += [*_needed(settings, configs, selectors, (*path, name)), name]
    return list(dict.fromkeys(order))


def _score_clips(
    settings: Settings, dataset: Dataset, config: Selection, folds: list[int], earlier: dict[str, Choice]
) -> dict[int, Array]:
    if config.method == "all":
        return {fold: np.zeros(len(dataset.clips[NOISY])) for fold in folds}
    models, machine = resolve_models(settings, config.selectors), settings.get(Machine)
    planner = Planner(dataset, models, lambda name, fold: earlier[name].kept[fold])
    units = [unit for name in config.selectors for unit in planner.units(name, folds)]
    for unit in units:
        if not unit.has_cv:
            raise UserError(f"The selector {unit.name} saw every fold, so it would leak. Name one without ALL_DATA.")
        if config.method == "adaptive" and not (unit.blueprint.model.adaptive_weights and len(unit.noisy)):
            raise UserError(
                f"The selector {unit.name} has no adaptive weights. Give it ADAPTIVE_WEIGHTS and a SELECTION."
            )
    if not any(
        choice.config.selectors == config.selectors and choice.config.method != "all" for choice in earlier.values()
    ):
        train(units, machine)
    if config.method == "adaptive":
        results = [_adaptive_weights(dataset, unit) for unit in units]
    else:
        requests = [Request(u, dataset.examples(u.blueprint.model.features, NOISY), for_training=True) for u in units]
        results = scores_for(requests, machine, "scoring noisy clips")
    by_fold = {
        fold: _mean_of_known([r for r, u in zip(results, units, strict=True) if u.fold == fold]) for fold in folds
    }
    if config.method == "adaptive":
        return by_fold
    return {fold: log_loss(dataset.truth[NOISY], scores) for fold, scores in by_fold.items()}


def _adaptive_weights(dataset: Dataset, unit: Unit) -> Array:
    stored = load_arrays(unit.folder / "adaptive.safetensors")
    weights = dict(zip(stored["audio"].tolist(), stored["weights"].tolist(), strict=True))
    return np.array([weights.get(int(audio, 16), np.nan) for audio in dataset.clips[NOISY].audio])


def _mean_of_known(arrays: list[Array]) -> Array:
    return np.asarray(np.ma.masked_invalid(np.stack(arrays)).mean(axis=0).filled(np.nan))
