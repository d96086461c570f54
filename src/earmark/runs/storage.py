"""What takes up space in an output folder, and what nothing refers to any more.

Only what bears one of our own names is ever listed, so a user's files in the folder are safe.
"""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import msgspec

from earmark.base.artifacts import PARTIAL, is_locked, read_manifest
from earmark.base.config import Features
from earmark.base.scripts import PREDICT, PRETRAIN
from earmark.data.store import known_keys
from earmark.engine.line import WORKERS_FOLDER
from earmark.engine.scheduler import latest_units, unit_slot
from earmark.engine.units import ALL_DATA
from earmark.runs.folder import preprocessed, stage_manifest

KEY = "[0-9a-f]" * 16
TUNED = f"finetuned-{KEY}"


@dataclass(frozen=True)
class Unused:
    path: Path
    description: str
    weights: bool = False  # trained, so costly to get back


def disk_use(paths: Iterable[Path]) -> dict[Path, int]:
    """The bytes under each path. A file with several hard links counts where it comes first."""
    seen, sizes = set(), {}
    for path in paths:
        sizes[path] = 0
        for status in _statuses(path):
            sizes[path] += 0 if (status.st_dev, status.st_ino) in seen else status.st_size
            seen.add((status.st_dev, status.st_ino))
    return sizes


def unused(output: Path) -> list[Unused]:
    features = {entry["key"] for entry in read_manifest(preprocessed(output))["feature_sets"].values()}
    units = _folders(output, f"models/{KEY}") + _folders(output, f"models/{KEY}/{TUNED}")
    kept = _with_parents(output, _referred_units(output, units))
    for unit in kept:
        if facts := read_manifest(unit / "model.json"):
            features |= known_keys(output / "features", msgspec.convert(facts["blueprint"]["features"], Features))
    found = [
        *(Unused(path, "cached features") for path in _folders(output, f"features/{KEY}") if path.name not in features),
        *(Unused(unit, _description(unit), weights=True) for unit in units if unit not in kept),
        *(Unused(path, "left by an interrupted run") for path in _leftovers(output)),
    ]
    paths = {entry.path for entry in found}
    return [entry for entry in found if paths.isdisjoint(entry.path.parents)]


def _referred_units(output: Path, units: list[Path]) -> set[Path]:
    latest = latest_units(output)
    last_run = read_manifest(stage_manifest(output, PRETRAIN)).get("units", {})
    predicted = read_manifest(stage_manifest(output, PREDICT)).get("rows", {})
    referred = {output / folder for folder in latest.values()}
    referred |= {output / "models" / key for keys in last_run.values() for key in keys}
    referred |= {(output / file).parent for facts in predicted.values() for file in facts["weights"]}
    for unit in units:
        facts = read_manifest(unit / "model.json")
        # Weights that were copied in have no record, and may be the only ones of their row.
        unrecorded = facts and unit_slot(facts["name"], facts["fold"], tuned=bool(facts["tuning"])) not in latest
        in_a_bundle = any(file.stat().st_nlink > 1 for file in unit.glob("*.safetensors"))
        if unrecorded or in_a_bundle or is_locked(unit):
            referred.add(unit)
    return referred


def _with_parents(output: Path, units: set[Path]) -> set[Path]:
    """And all that they started from or were taught by, since stages check a unit through its parents."""
    kept, waiting = set(), list(units)
    while waiting:
        if (unit := waiting.pop()) not in kept:
            kept.add(unit)
            waiting += [unit.parent] if unit.match(TUNED) else []
            waiting += [output / "models" / key for key in read_manifest(unit / "model.json").get("parents", [])]
    return kept


def _description(unit: Path) -> str:
    date = datetime.fromtimestamp(unit.stat().st_mtime)
    if not (facts := read_manifest(unit / "model.json")):
        return f"an unfinished training, {date:%Y-%m-%d %H:%M}"
    part = "on all data" if facts["fold"] == ALL_DATA else f"fold {facts['fold']}"
    kind = "fine-tuned weights" if facts["tuning"] else "weights"
    return f"older {kind} of {facts['name']} {part}, {date:%Y-%m-%d %H:%M}"


def _leftovers(output: Path) -> list[Path]:
    # safetensors writes under a temporary name of its own.
    halves = [*output.rglob(f"{PARTIAL}*"), *output.glob(f"models/{KEY}/**/.tmp??????")]
    return sorted(halves) + _folders(output, f"{WORKERS_FOLDER}/*")


def _folders(output: Path, pattern: str) -> list[Path]:
    return sorted(path for path in output.glob(pattern) if path.is_dir() and not path.is_symlink())


def _statuses(path: Path) -> Iterator[os.stat_result]:
    files = [Path(folder, name) for folder, _, names in os.walk(path) for name in names] if path.is_dir() else [path]
    for file in files:
        try:
            yield file.lstat()
        except FileNotFoundError:  # a run has just renamed it
            continue
