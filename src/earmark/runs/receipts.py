"""A receipt for each stage that ran to its end, from which `earmark status` tells what has been edited since."""

from dataclasses import fields
from pathlib import Path
from typing import Any

import msgspec

from earmark.base.artifacts import Manifest, fingerprint, read_manifest, write_manifest
from earmark.base.config import Machine
from earmark.base.flags import accepted_names
from earmark.base.scripts import ENSEMBLE, PREDICT
from earmark.base.settings import Settings
from earmark.runs.folder import stage_manifest

# Where and how a stage runs, not what it makes.
INCIDENTAL = {"output_dir", "recipe", *(field.name for field in fields(Machine))}


def write_receipt(stage: str, settings: Settings) -> None:
    receipt = {"recipe": settings.recipe_name, "flags": settings.flags, "settings": stage_settings(stage, settings)}
    if stage == ENSEMBLE:  # the other stages' own manifests say what they were made from
        receipt["predictions"] = predictions_fingerprint(settings.output)
    write_manifest(_path(settings.output, stage), receipt)


def read_receipt(output: Path, stage: str) -> Manifest:
    return read_manifest(_path(output, stage))


def stage_settings(stage: str, settings: Settings) -> dict[str, Any]:
    """The values of the stage's constants, as a manifest holds them."""
    values, names = settings.resolved(), set(accepted_names(stage, settings.scripts)) - INCIDENTAL
    return dict(msgspec.json.decode(msgspec.json.encode({name: values[name] for name in sorted(names)})))


def predictions_fingerprint(output: Path) -> str:
    return fingerprint(read_manifest(stage_manifest(output, PREDICT)))


def _path(output: Path, stage: str) -> Path:
    return output / "manifests" / "finished" / f"{Path(stage).stem}.json"
