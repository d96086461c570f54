"""Where each stage records its last run."""

from pathlib import Path

from earmark.base.errors import UserError
from earmark.base.scripts import PREPROCESS


def stage_manifest(output: Path, script: str) -> Path:
    return output / "manifests" / f"{Path(script).stem}.json"


def not_preprocessed(output: Path) -> UserError:
    return UserError(f"{output} holds no preprocessed data. Run {PREPROCESS} first, or set --output-dir.")
