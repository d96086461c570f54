"""The ONNX export: graphs, their settings, and an example that is checked against torch before it is handed over."""

import csv
import json
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime  # noqa: F401  (the example needs it, and its absence should show before the work)
import soundfile

from earmark.base.artifacts import FORMAT
from earmark.base.console import say
from earmark.base.errors import UserError
from earmark.base.scripts import PACKAGE
from earmark.data.sources import Source
from earmark.deploy.bundle import Bundle
from earmark.deploy.export.onnx_features import features_model
from earmark.deploy.export.onnx_networks import export_networks
from earmark.deploy.scorer import Scorer

TOLERANCE = 0.02  # of a probability. Rounding stays far below, even where ranks magnify it; a wrong graph does not


def write_onnx(bundle: Bundle, folder: Path) -> str:
    rows, members = bundle.contents.members, []
    configs = dict.fromkeys(row.features for row in rows)
    feature_files = {config: f"features-{number}.onnx" for number, config in enumerate(configs)}
    for config, file in feature_files.items():
        onnx.save(features_model(config), folder / file)
    for number, row in enumerate(rows):
        say(f"Exporting {row.name}.")
        targets = [folder / f"member-{number}-network-{index}.onnx" for index in range(len(row.weights))]
        windows = export_networks([bundle.folder / name for name in row.weights], targets, row)
        members.append(
            {"name": row.name, "sample_rate": row.features.sample_rate, "channels": row.features.channels}
            | {"features": feature_files[row.features], "networks": [target.name for target in targets]}
            | {"windows": windows | {"chunks": row.chunks}, "best_window": row.best_window}
        )
    plain, arrays = bundle.fitted()
    for part, named in arrays.items():
        np.savez(folder / f"{part}.npz", **named)  # type: ignore[arg-type]
    settings = {"format": FORMAT, "classes": bundle.contents.classes, "members": members, **plain}
    (folder / "model.json").write_text(json.dumps(settings | {"notes": bundle.caveats()}, indent=1) + "\n")
    (folder / "requirements.txt").write_text("numpy>=2.0\nonnxruntime>=1.18\nsoundfile\nsoxr\n")
    shutil.copyfile(Path(__file__).with_name("example.py"), folder / "example.py")
    _copy_methods(folder / "earmark_methods", {"blending", "calibration", "windows"})
    difference = _difference_from_torch(bundle, folder)
    if not difference <= TOLERANCE:
        raise UserError(f"The graphs differ from torch by {difference:.3f}, so none is kept. Undo any edit to src/.")
    return f"On test sounds it is within {difference:.0e} of torch. Try it with its example.py."


def _copy_methods(folder: Path, names: set[str]) -> None:
    """earmark's own modules, which need only numpy, and those that they import."""
    folder.mkdir(exist_ok=True)
    for name in names:
        source = (PACKAGE / "methods" / f"{name}.py").read_text(encoding="utf-8")
        text = source.replace("from earmark.base.arrays import Array", "from numpy import ndarray as Array")
        (folder / f"{name}.py").write_text(text.replace("from earmark.methods.", "from ."), encoding="utf-8")
        _copy_methods(folder, set(re.findall(r"^from earmark\.methods\.(\w+)", source, re.MULTILINE)))


def _difference_from_torch(bundle: Bundle, folder: Path) -> float:
    """On a clip shorter than a window, one whose windows overlap, and one whose windows do not."""
    row = max(bundle.contents.members, key=lambda row: row.crop_seconds)
    rate, rng = row.features.sample_rate, np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as scratch:
        paths = [str(Path(scratch, f"{number}.wav")) for number in range(3)]
        for path, crops in zip(paths, (0.4, 1.7, 9), strict=True):
            time = np.arange(round(crops * row.crop_seconds * rate))[:, None] / rate
            sweep = np.sin(2 * np.pi * 300 * time**1.5) * np.sin(5 * time) ** 2
            soundfile.write(path, 0.4 * sweep + 0.02 * rng.standard_normal((len(time), 2)), rate)
        command = [sys.executable, "-B", "-X", "utf8", str(folder / "example.py"), *paths]
        printed = subprocess.run(command, stdout=subprocess.PIPE, encoding="utf-8", check=True).stdout
        expected = bundle.calibration(Scorer(bundle, "cpu", "float32").scores(map(Source, paths)).values)
    found = np.array([cells[1:] for cells in csv.reader(printed.splitlines()[-len(paths) :])], float)
    return float(np.abs(found - expected).max())
