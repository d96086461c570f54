"""A model's fold: the unit of work. Describing one needs no torch, so that finished stages rerun quickly."""

from dataclasses import dataclass
from pathlib import Path

from earmark.base.artifacts import Manifest, read_manifest
from earmark.base.config import FineTune
from earmark.data.examples import Examples
from earmark.methods.schedules import averaging_epochs
from earmark.models.blueprint import Blueprint

ALL_DATA = -1  # in place of a fold


@dataclass(frozen=True, eq=False)
class Unit:
    name: str
    fold: int
    folder: Path  # named by a fingerprint of everything that shapes the weights
    blueprint: Blueprint
    metric: str
    curated: Examples
    noisy: Examples
    validation: Examples
    start: "Unit | None" = None
    teachers: tuple["Unit", ...] = ()
    lessons: tuple[Examples, ...] = ()  # the noisy clips, in each teacher's own features
    tuning: FineTune | None = None

    @property
    def title(self) -> str:
        return f"{self.name} on all data" if self.fold == ALL_DATA else f"{self.name} fold {self.fold}"

    @property
    def manifest_path(self) -> Path:
        return self.folder / "model.json"

    @property
    def done(self) -> bool:
        return self.manifest_path.exists()

    @property
    def parents(self) -> list["Unit"]:
        return [*self.teachers, *([self.start] if self.start else [])]

    @property
    def has_cv(self) -> bool:
        """Whether the validation clips are unseen, by this unit and by all that it learned from."""
        return self.fold != ALL_DATA and all(parent.has_cv for parent in self.parents)

    @property
    def round_epochs(self) -> int:
        epochs = self.blueprint.model.epochs
        return max(1, round(self.tuning.round_length * epochs)) if self.tuning else epochs

    @property
    def epochs(self) -> int:
        """At most: a round of fine-tuning may end early."""
        return self.round_epochs * (self.tuning.rounds if self.tuning else 1)

    @property
    def crops(self) -> int:
        return self.epochs * (len(self.curated) + len(self.noisy))

    def manifest(self) -> Manifest:
        return read_manifest(self.manifest_path)

    def weight_files(self, kind: str) -> list[Path]:
        """The files of `last`, `best`, `swa` or `snapshots`."""
        if kind != "snapshots":
            return [self.folder / f"{kind}.safetensors"]
        epochs = averaging_epochs(kind, self.epochs, self.blueprint.model.average_from)
        return [self.folder / f"epoch{epoch}.safetensors" for epoch in epochs]
