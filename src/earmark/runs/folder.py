"""The output folder: its lock, and where each stage records its last run."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from earmark.base.artifacts import lock
from earmark.base.errors import UserError
from earmark.base.scripts import PREPROCESS


def stage_manifest(output: Path, script: str) -> Path:
    return output / "manifests" / f"{Path(script).stem}.json"


def preprocessed(output: Path) -> Path:
    """Stage 00's manifest, without which nothing else in the folder can be used."""
    if not (path := stage_manifest(output, PREPROCESS)).exists():
        raise UserError(f"{output} holds no preprocessed data. Run {PREPROCESS} first, or set --output-dir.")
    return path


@contextmanager
def sole_use(output: Path) -> Iterator[None]:
    try:
        # Not at once: `earmark status` takes the lock for an instant, to see whether a run has it.
        held = lock(output).acquire(timeout=0.2)
    except TimeoutError as error:
        raise UserError(f"Another run is using {output}. Wait for it, or set another --output-dir.") from error
    with held:
        yield
