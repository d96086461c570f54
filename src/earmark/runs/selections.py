"""What stage 01 leaves: for each selection and fold, which noisy clips are kept."""

from dataclasses import asdict, dataclass

import numpy as np

from earmark.base.arrays import Array, load_arrays, save_arrays
from earmark.base.artifacts import Manifest, fingerprint, read_manifest, write_manifest
from earmark.base.config import Selection
from earmark.base.errors import UserError
from earmark.base.scripts import SELECT
from earmark.base.tables import write_sheet
from earmark.data.clips import NOISY
from earmark.engine.units import ALL_DATA
from earmark.runs.dataset import Dataset
from earmark.runs.folder import stage_manifest

SCORE_NAMES = {"log_loss": "log_loss", "adaptive": "weight", "all": "score"}


@dataclass(frozen=True)
class Choice:
    """One selection. Each dict maps a fold to a value for every noisy clip."""

    config: Selection
    kept: dict[int, Array]
    scores: dict[int, Array]


def forget_selections(dataset: Dataset) -> None:
    stage_manifest(dataset.output, SELECT).unlink(missing_ok=True)


def save_selections(dataset: Dataset, choices: dict[str, Choice]) -> None:
    folder, entries = dataset.output / "selections", {}
    for name, choice in choices.items():
        arrays = {"kept": np.stack(list(choice.kept.values())), "scores": np.stack(list(choice.scores.values()))}
        file = folder / f"{name}-{fingerprint(arrays, list(choice.kept), dataset.fingerprints['training'])}.safetensors"
        if not (file.exists() and (folder / f"{name}.csv").exists()):
            for outdated in folder.glob(f"{name}-{'?' * 16}.safetensors"):
                outdated.unlink()
            _write_sheet(dataset, name, choice)
            save_arrays(file, arrays)
        entries[name] = {"settings": asdict(choice.config), "folds": list(choice.kept), "file": file.name}
    write_manifest(stage_manifest(dataset.output, SELECT), {"data": dataset.fingerprints["training"], "rows": entries})


def selection_entries(dataset: Dataset) -> dict[str, Manifest]:
    return dict(read_manifest(stage_manifest(dataset.output, SELECT)).get("rows", {}))


def kept_clips(dataset: Dataset, name: str, fold: int) -> Array:
    """A mask over the noisy clips, as stage 01 last left it."""
    manifest = read_manifest(stage_manifest(dataset.output, SELECT))
    if not manifest:
        raise UserError(f"The selection {name} has not been made. Run {SELECT} first.")
    if manifest["data"] != dataset.fingerprints["training"]:
        raise UserError(f"The clips, labels or folds have changed since noisy clips were selected. Run {SELECT} again.")
    entry = manifest["rows"].get(name)
    if not entry or fold not in entry["folds"]:
        where = "all data" if fold == ALL_DATA else f"fold {fold}"
        raise UserError(
            f"The selection {name} has not been made for {where}. Run {SELECT} with the same --run and --folds."
        )
    file = dataset.output / "selections" / entry["file"]
    if not file.exists():
        raise UserError(f"{file} is missing. Run {SELECT} again.")
    return np.asarray(load_arrays(file)["kept"][entry["folds"].index(fold)])


def _write_sheet(dataset: Dataset, name: str, choice: Choice) -> None:
    """The kept clips, fold by fold and best first."""
    clips, method = dataset.clips[NOISY], choice.config.method
    names, labels = clips.fname.tolist(), [",".join(labels) for labels in clips.labels]
    rows = [
        ("all" if fold == ALL_DATA else fold, names[clip], labels[clip], round(float(choice.scores[fold][clip]), 5))
        for fold, kept in choice.kept.items()
        for clip in np.argsort(choice.scores[fold] * (-1 if method == "adaptive" else 1), kind="stable")
        if kept[clip]
    ]
    columns = 3 if method == "all" else 4
    header = ["fold", "fname", "labels", SCORE_NAMES[method]]
    write_sheet(dataset.output / "selections" / f"{name}.csv", header[:columns], (row[:columns] for row in rows))
