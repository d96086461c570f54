"""Where each stage records its last run."""

from pathlib import Path


def stage_manifest(output: Path, script: str) -> Path:
    return output / "manifests" / f"{Path(script).stem}.json"
