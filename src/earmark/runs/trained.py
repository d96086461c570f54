"""What stages 02 and 03 leave: the rows of the last run, and whether their weights are still current."""

from dataclasses import asdict
from functools import cache, partial
from typing import Any

import msgspec

from earmark.base.arrays import is_whole
from earmark.base.artifacts import damaged, file_fingerprint, fingerprint, read_manifest, write_manifest
from earmark.base.config import FineTune, Model, Predict
from earmark.base.errors import UserError, some
from earmark.base.scripts import FINETUNE, PRETRAIN
from earmark.base.settings import Settings
from earmark.engine.scoring import Request
from earmark.engine.units import ALL_DATA, Unit
from earmark.runs.dataset import Dataset
from earmark.runs.folder import stage_manifest
from earmark.runs.planner import Planner
from earmark.runs.selections import kept_clips

Rows = dict[str, list[Unit]]


class UnfinishedError(UserError):
    """Work that is current as far as it goes."""


def stored_planner(dataset: Dataset, models: dict[str, Model]) -> Planner:
    """A planner that takes stage 01's selections as they are."""
    return Planner(dataset, models, cache(partial(kept_clips, dataset)))


def record_run(settings: Settings, planner: Planner, rows: Rows, folds: list[int]) -> None:
    """Written before training, so that later stages cannot mistake an interrupted run for the one before it."""
    manifest = {
        "recipe": settings.recipe_name,
        "folds": folds,
        "models": {name: asdict(model) for name, model in planner.models.items()},
        "rows": {name: settings.row("models", name) for name in rows},
        "units": {name: [unit.folder.name for unit in units] for name, units in rows.items()},
    }
    write_manifest(stage_manifest(settings.output, PRETRAIN), manifest)


class LastRun:
    """The rows of stage 02's last run. Making one checks that they are trained, on today's data and code."""

    def __init__(self, settings: Settings, dataset: Dataset) -> None:
        self.settings, self.dataset = settings, dataset
        self.manifest = read_manifest(stage_manifest(settings.output, PRETRAIN))
        if not self.manifest:
            raise UserError(f"No model has been trained yet. Run {PRETRAIN} first.")
        self.planner = stored_planner(dataset, msgspec.convert(self.manifest["models"], dict[str, Model]))
        folds = [fold for fold in self.manifest["folds"] if fold < dataset.n_folds]
        self.pretrained = {name: self.planner.units(name, folds) for name in self.manifest["units"]}
        for name, units in self.pretrained.items():
            if [unit.folder.name for unit in units] != self.manifest["units"][name]:
                raise UserError(
                    f"The data, features, selection or code of {name} has changed since it was trained. "
                    f"Run {PRETRAIN} again."
                )
            _require_done(units, PRETRAIN)

    def row(self, name: str) -> dict[str, Any]:
        """The row's overrides of stages 03 and 04: as they stand today, or as they stood if the row is gone."""
        if name in self.settings.resolved()["models"]:
            return self.settings.row("models", name)
        return dict(self.manifest["rows"][name])

    def tuned(self, name: str, tuning: FineTune) -> list[Unit]:
        """The row's units after fine-tuning. With no rounds, or no validation clips, they are unchanged."""
        return [
            self.planner.finetuned(unit, tuning) if tuning.rounds and unit.fold != ALL_DATA else unit
            for unit in self.pretrained[name]
        ]

    def record_tuning(self, tunings: dict[str, FineTune]) -> None:
        rows = {name: asdict(tuning) for name, tuning in tunings.items()}
        write_manifest(
            stage_manifest(self.settings.output, FINETUNE), {"run": fingerprint(self.manifest), "rows": rows}
        )

    def final(self, name: str) -> list[Unit]:
        """The row's units as stage 03 left them."""
        manifest = read_manifest(stage_manifest(self.settings.output, FINETUNE))
        if manifest.get("run") == fingerprint(self.manifest):
            return _require_done(self.tuned(name, msgspec.convert(manifest["rows"][name], FineTune)), FINETUNE)
        units = self.tuned(name, self.settings.get(FineTune, self.row(name)))
        if units[0].tuning:
            raise UserError(f"{name} has not been fine-tuned. Run {FINETUNE} first, with --rounds=0 to go without.")
        return units

    def before_choice(self, name: str) -> list[Request]:
        """Out-of-fold scores of the last stage-02 weights, which no validation label has shaped."""
        config = self.settings.get(Predict, self.row(name))
        return [Request(u, u.validation, "last", config) for u in self.pretrained[name]]


def trainings_fingerprint(units: list[Unit]) -> str:
    """Changes whenever one of the units is trained again, even with the same settings."""
    return fingerprint([file_fingerprint(unit.manifest_path) for unit in units])


def _require_done(units: list[Unit], script: str) -> list[Unit]:
    if waiting := [unit.title for unit in units if not unit.done]:
        raise UnfinishedError(f"Training has not finished for {some(waiting)}. Run {script} again; it resumes.")
    for unit in units:  # now, or stored scores would hide the damage until the bundle is opened
        if not all(map(is_whole, unit.folder.glob("[!.]*.safetensors"))):
            raise damaged(unit.folder)
    return units
