"""The bundle's format: bundle.json, and beside it the safetensors files that it names."""

import os
import re
import shutil
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Any

import msgspec
import numpy as np

from earmark.base.arrays import Array, load_arrays, save_arrays
from earmark.base.artifacts import atomic, fingerprint, read_manifest, write_manifest
from earmark.base.config import Features, Reading
from earmark.base.errors import UserError
from earmark.base.scripts import ENSEMBLE
from earmark.methods.blending import Blend
from earmark.methods.calibration import Calibration

MANIFEST = "bundle.json"
STORED = r"(weights|fitted)-[0-9a-f]{16}\.safetensors"
FileName = Annotated[str, msgspec.Meta(pattern=f"^{STORED}$")]


@dataclass(frozen=True, kw_only=True)
class Row(Reading):
    """A member of the blend. Its score is the mean over its weight files."""

    name: str
    weights: dict[FileName, int]  # each file's size
    network: str
    features: Features
    crop_seconds: float
    precision: str
    winograd: bool
    pretrained: bool


@dataclass(frozen=True, kw_only=True)
class Contents:
    classes: tuple[str, ...]
    members: tuple[Row, ...]
    left_out: tuple[str, ...]  # members of the submission that have no weights
    metric: str
    cv: float | None  # of this blend. Without it nothing was calibrated
    priors: tuple[float, ...]  # what a submission holds for a clip that cannot be read
    test_clips: int
    typical_seconds: tuple[float, ...]  # evenly spaced quantiles of the test clips' lengths


@dataclass(frozen=True)
class Bundle:
    folder: Path
    contents: Contents
    blend: Blend
    calibration: Calibration

    @classmethod
    def open(cls, folder: Path) -> "Bundle":
        if not (folder / MANIFEST).is_file():
            hint = f"Did you mean {folder / 'bundle'}?" if (folder / "bundle" / MANIFEST).is_file() else ""
            raise UserError(
                f"{folder} is not a bundle: it has no {MANIFEST}. {hint or f'{ENSEMBLE} writes one to output/bundle.'}"
            )
        manifest = read_manifest(folder / MANIFEST)
        try:
            contents = msgspec.convert(manifest, Contents)
            for row in contents.members:
                for name, size in row.weights.items():
                    if not (folder / name).is_file() or (folder / name).stat().st_size != size:
                        raise UserError(f"{folder / name} is missing or cut short. Copy the whole bundle again.")
            arrays = load_arrays(folder / msgspec.convert(manifest["fitted"], FileName))
            blend, calibration = (manifest[part] | _under(part, arrays) for part in ("blend", "calibration"))
            return cls(folder, contents, Blend(**blend), Calibration(**calibration))
        except (msgspec.ValidationError, KeyError, TypeError, FileNotFoundError) as error:
            raise UserError(
                f"{folder} is damaged, or from a newer earmark ({error}). Copy it again, or upgrade earmark."
            ) from error

    def save(self, origin: dict[str, Path]) -> None:
        """Files are named by what they hold and the manifest is replaced last, so a bundle is always whole."""
        plain, by_part = self.fitted()
        arrays = {f"{part}.{name}": array for part, named in by_part.items() for name, array in named.items()}
        fitted = f"fitted-{fingerprint(arrays)}.safetensors"
        save_arrays(self.folder / fitted, arrays)
        for name, source in origin.items():
            _link(source, self.folder / name)
            # safetensors writes files that only their owner can read, and a bundle is for handing on.
            shutil.copymode(self.folder / fitted, self.folder / name)
        write_manifest(self.folder / MANIFEST, asdict(self.contents) | plain | {"fitted": fitted})
        _sweep(self.folder, keep={fitted, *origin})

    def fitted(self) -> tuple[dict[str, dict[str, Any]], dict[str, dict[str, Array]]]:
        """The fields of the blend and of the calibration: those that JSON holds, and the arrays."""
        parts = {"blend": asdict(self.blend), "calibration": asdict(self.calibration)}
        plain, arrays = (
            {
                part: {k: v for k, v in named.items() if isinstance(v, np.ndarray) == kind}
                for part, named in parts.items()
            }
            for kind in (False, True)
        )
        return plain, arrays

    def caveats(self) -> list[str]:
        """What its user would not expect."""
        notes = []
        if left_out := ", ".join(self.contents.left_out):
            notes.append(f"The bundle differs from the submission: it lacks {left_out}, for want of weights.")
        if self.contents.cv is None:
            notes.append("The bundle has no out-of-fold scores, so it is not calibrated and every threshold is 0.5.")
        return notes


def remove_bundle(folder: Path) -> None:
    (folder / MANIFEST).unlink(missing_ok=True)
    _sweep(folder, keep=set())


def _under(part: str, arrays: dict[str, Array]) -> dict[str, Array]:
    return {name.removeprefix(f"{part}."): array for name, array in arrays.items() if name.startswith(f"{part}.")}


def _link(source: Path, target: Path) -> None:
    if target.exists() and target.stat().st_size == source.stat().st_size:
        return
    with atomic(target) as partial:
        partial.unlink(missing_ok=True)  # one left by a kill is itself a link to weights, and must not be written to
        try:
            os.link(source, partial)
        except OSError:  # another disk, or one without hard links
            shutil.copyfile(source, partial)


def _sweep(folder: Path, keep: set[str]) -> None:
    """Delete the files of earlier bundles, and none of the user's."""
    for path in folder.glob("*"):
        if re.fullmatch(rf"(\.partial-)?{STORED}", path.name) and path.name not in keep:
            path.unlink()
