"""Write report.html, unless nothing that it shows has changed."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from earmark.base.artifacts import file_fingerprint, fingerprint, read_manifest, write_manifest, write_text
from earmark.base.config import Ensemble
from earmark.base.console import count, say
from earmark.base.scripts import ENSEMBLE, PACKAGE, SCRIPTS
from earmark.base.settings import Settings
from earmark.data.sources import Source
from earmark.runs.dataset import Dataset
from earmark.runs.folder import stage_manifest
from earmark.runs.result import Result

SOURCE = ("report/*.py", "report/templates/*", "methods/suspects.py", "methods/diagnosis.py", "runs/opinions.py")


def write_report(settings: Settings, dataset: Dataset, result: Result, metrics: dict[str, Any]) -> None:
    path, record = dataset.output / "report.html", dataset.output / "manifests" / "report.json"
    if not settings.get(Ensemble).report:
        path.unlink(missing_ok=True)  # it would describe another submission
        return
    key, known = _key(settings, dataset, result, metrics), read_manifest(record)
    current = path.exists() and known.get("key") == key and known["page"] == file_fingerprint(path)
    if current and known["silent"] == _signatures(known["silent"]):
        say(f"{path} is up to date.")
        return
    from earmark.report.rendering import render  # matplotlib takes a while to import

    page, silent = render(settings, dataset, result, metrics)
    write_text(path, page)
    write_manifest(record, {"key": key, "page": file_fingerprint(path), "silent": _signatures(silent)})
    say(f"Wrote {path}: {path.stat().st_size / 1e6:.1f} MB. Open it in a browser.")
    if silent:
        say(f"  It cannot play {count(len(silent), 'clip')}: audio such as {silent[0]} has moved or changed since 00.")


def _key(settings: Settings, dataset: Dataset, result: Result, metrics: dict[str, Any]) -> str:
    files = [stage_manifest(dataset.output, script) for script in SCRIPTS if script != ENSEMBLE]
    files += sorted(path for pattern in SOURCE for path in PACKAGE.glob(pattern))
    digests = [file_fingerprint(path) for path in files if path.is_file()]
    scores = [result.oof, *(member.oof for member in result.members)]
    config = [asdict(settings.get(Ensemble)), Path(settings.recipe_name).stem]
    return fingerprint(digests, scores, metrics, config, (dataset.output / "features").exists())


def _signatures(paths: list[str]) -> dict[str, list[int]]:
    """These change when audio that the page lacks is put back."""
    return {path: Source(path).signature() for path in paths}
