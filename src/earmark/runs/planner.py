"""Turn rows of the model table into units of work, each named by a fingerprint of what shapes its weights."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cache

import numpy as np

from earmark.base.arrays import Array
from earmark.base.artifacts import fingerprint
from earmark.base.config import FineTune, Job, Model
from earmark.base.errors import UserError
from earmark.base.revisions import revision, source_fingerprint
from earmark.base.settings import Settings
from earmark.data.clips import CURATED, NOISY
from earmark.data.examples import Examples
from earmark.engine.units import ALL_DATA, Unit
from earmark.models.blueprint import MIN_SIDE, Blueprint
from earmark.runs.dataset import Dataset

TRAINING_SOURCE = (
    "models/*.py",
    *(f"methods/{name}.py" for name in ("augment", "losses", "optimisers", "schedules", "selection")),
    *(f"engine/{name}.py" for name in ("distillation", "feed", "learner", "training")),
)
# What a row learns from. As flags, these are meant for the rows in RUN, not for their selectors and parents.
SOURCES = ("selection", "curated", "all_data", "init_from", "teachers", "distil")


class Planner:
    def __init__(self, dataset: Dataset, models: dict[str, Model], kept: Callable[[str, int], Array]) -> None:
        """`kept` gives a selection's mask over the noisy clips, for one fold."""
        self.dataset, self.models, self.kept = dataset, models, kept
        self.unit = cache(self._unit)

    def units(self, name: str, folds: Iterable[int]) -> list[Unit]:
        return [self.unit(name, fold) for fold in ([ALL_DATA] if self.models[name].all_data else folds)]

    def finetuned(self, unit: Unit, tuning: FineTune) -> Unit:
        """Stage two of `unit`: curated clips only, with MixUp but without SpecAugment."""
        model = replace(
            unit.blueprint.model,
            curated=True,
            selection="",
            teachers=(),
            distil=0,
            frequency_masks=0,
            time_masks=0,
            keep=("best",),
            adaptive_weights=False,
            class_weights=False,
        )
        curated = self.dataset.examples(model.features, CURATED)[self.dataset.folds() != unit.fold]
        key = fingerprint(tuning.effective(), curated.fingerprint(), unit.validation.fingerprint())
        return replace(
            unit,
            folder=unit.folder / f"finetuned-{key}",
            blueprint=replace(unit.blueprint, model=model),
            curated=curated,
            noisy=unit.noisy[np.arange(0)],
            start=unit,
            teachers=(),
            lessons=(),
            tuning=tuning,
        )

    def _unit(self, name: str, fold: int) -> Unit:
        dataset, model = self.dataset, self.models[name]
        everything = dataset.examples(model.features, CURATED)
        validating = (dataset.folds() == fold) & (fold != ALL_DATA)
        selected = self._selected(model, fold)
        curated = everything[~validating & model.curated]
        noisy = dataset.examples(model.features, NOISY)[selected]
        _check_trainable(name, model, curated, noisy)
        model = replace(model, epochs=model.epochs_for(len(curated) + len(noisy)), fewer_epochs_past=0)

        features = dataset.features(model.features)
        window = min(features.frames(model.crop_seconds), max(int(everything.lengths.max()), MIN_SIDE))
        blueprint = Blueprint(model, features, dataset.classes, window)
        start = self._parents(model.init_from, fold)[0] if model.init_from else None
        taught = len(noisy) or model.distil
        teachers = tuple(unit for row in model.teachers if taught for unit in self._parents(row, fold))
        if model.distil and all(teacher.blueprint.features != features for teacher in teachers):
            raise UserError(f"{name} cannot distil teachers that have other features. Give it those of one of them.")
        key = fingerprint(
            model.effective(),
            self._revision(blueprint, name),
            [dataset.feature_key(model.features), dataset.classes, window, fold],
            [curated.fingerprint(), noisy.fingerprint()],
            [curated.devices, curated.parallel] if model.mmd else [],
            everything[validating].fingerprint() if "best" in model.keep else "",
            [start and start.folder.name, [teacher.folder.name for teacher in teachers]],
        )
        lessons = tuple(dataset.examples(teacher.blueprint.model.features, NOISY)[selected] for teacher in teachers)
        folder = dataset.output / "models" / key
        return Unit(
            name,
            fold,
            folder,
            blueprint,
            dataset.metric,
            curated,
            noisy,
            everything[validating],
            start,
            teachers,
            lessons,
        )

    def _selected(self, model: Model, fold: int) -> Array:
        folds = self.dataset.folds(NOISY)
        if not model.selection or not len(folds):
            return np.zeros(len(folds), bool)
        return np.asarray(self.kept(model.selection, fold) & ((folds != fold) | (fold == ALL_DATA)))

    def _parents(self, name: str, fold: int) -> list[Unit]:
        """Fold k learns from fold k. A model on all the data may learn from every fold."""
        return self.units(name, range(self.dataset.n_folds) if fold == ALL_DATA else [fold])

    def _revision(self, blueprint: Blueprint, name: str) -> int:
        def probe() -> list[list[float]]:
            from earmark.engine.probe import probe

            return probe(blueprint)

        shape = [blueprint.features.channels, blueprint.features.n_mels, len(blueprint.classes)]
        key = fingerprint(blueprint.model.effective(), bool(blueprint.model.teachers), shape)
        record = self.dataset.output / "models" / "revisions" / f"{key}.json"
        return revision(record, source_fingerprint(*TRAINING_SOURCE), probe, f"the training of {name}")


def resolve_models(settings: Settings, names: Iterable[str], needed_by: tuple[str, ...] = ()) -> dict[str, Model]:
    """The settings of these rows and of every row that they build on."""
    models: dict[str, Model] = {}
    for name in names:
        if name in needed_by:
            raise UserError(f"The row {name} builds on itself: {' needs '.join([*needed_by, name])}. Break the circle.")
        model = settings.get(Model, settings.row("models", name), () if name in settings.get(Job).run else SOURCES)
        parents = filter(None, [model.init_from, *model.teachers])
        models |= resolve_models(settings, parents, (*needed_by, name)) | {name: model}
    return models


def resolve_folds(job: Job, dataset: Dataset) -> list[int]:
    if wrong := [fold for fold in job.folds if fold >= dataset.n_folds]:
        raise UserError(f"There is no fold {wrong[0]}. Give FOLDS from 0 to {dataset.n_folds - 1}.")
    return sorted(set(job.folds or range(dataset.n_folds)))


def _check_trainable(name: str, model: Model, curated: Examples, noisy: Examples) -> None:
    if not len(curated) + len(noisy):
        raise UserError(
            f"The row {name} trains on noisy clips alone, and there are none. Add some, or run another row."
        )
    if model.mmd and len(set(curated.devices) - {-1}) < 2:
        raise UserError(
            f"The row {name} uses MMD, which aligns recording devices, but its training clips come from only one. "
            "Use data with several (TAU Mobile, or a device column), or set --mmd=0."
        )
