"""A Kaggle notebook, and the data set to attach to it: the bundle, earmark's own code, and wheels."""

import json
import shutil
import subprocess
import sys
from pathlib import Path
from string import Template

from earmark.base.artifacts import file_fingerprint
from earmark.base.config import CPJKU_NETWORKS, SHUGAEV_NETWORKS, WHISPER_NETWORKS
from earmark.base.console import count, say
from earmark.base.errors import UserError
from earmark.base.scripts import HOME, PACKAGE
from earmark.deploy.bundle import MANIFEST, Bundle
from earmark.deploy.export.expected_time import expected_time

# What tagging imports, less torch and what torch itself needs.
PACKAGES = ("numpy", "soundfile", "soxr", "av", "safetensors", "threadpoolctl", "tqdm", "msgspec", "xxhash")
PYTHONS = ("3.11", "3.12", "3.13")  # Kaggle's image changes, so the data set serves several
PLATFORMS = ("manylinux_2_28_x86_64", "manylinux_2_27_x86_64", "manylinux_2_26_x86_64", "manylinux2014_x86_64")

INTRODUCTION = """# earmark submission

This notebook tags the competition's test clips with $networks and writes `submission.csv`. It needs no internet.
Attach the competition's data, and the data set that was exported with this notebook.

$notes
"""
SET_UP = """import os
import subprocess
import sys
from pathlib import Path

INPUT = Path("../input")  # /kaggle/input
MARKER = "$marker"  # only the data set that was exported with this notebook has it

found = next((path for depth in range(1, 6) for path in INPUT.glob("*/" * depth + MARKER)), None)
if found is None:
    raise FileNotFoundError(f"No input holds {MARKER}. Attach the data set that was exported with this notebook.")
data = found.parent


def python(*arguments):
    # A new process, so that it sees what pip installs.
    environment = {**os.environ, "PYTHONPATH": str(data / "code")}
    command = [sys.executable, *map(str, arguments)]
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as run:
        for line in run.stdout:
            print(line, end="")
    if run.returncode:
        raise RuntimeError("This step failed. Its own message is above.")


# Only what this image lacks, or has too old, is installed.
python("-m", "pip", "install", "--quiet", "--no-index", "--no-deps", "--find-links", data / "wheels", "-r", found)
"""
TAG = 'python("-m", "earmark.deploy.submission", data / "bundle", INPUT, "submission.csv")\n'


def write_kaggle(bundle: Bundle, folder: Path) -> str:
    data, rows = folder / "dataset", bundle.contents.members
    uses_timm = any(row.network not in SHUGAEV_NETWORKS + CPJKU_NETWORKS + WHISPER_NETWORKS for row in rows)
    marker = f"earmark-{file_fingerprint(bundle.folder / MANIFEST)}.txt"  # and the list of requirements
    (data / "wheels").mkdir(parents=True)
    (data / marker).write_text("".join(f"{line}\n" for line in _requirements([*PACKAGES, *["timm"] * uses_timm])))
    download_wheels(data / marker, data / "wheels")
    shutil.copytree(PACKAGE, data / "code" / "earmark", ignore=shutil.ignore_patterns("__pycache__", "packaged"))
    copy = Bundle(data / "bundle", bundle.contents, bundle.blend, bundle.calibration)
    copy.save({name: bundle.folder / name for row in rows for name in row.weights})

    notes = [expected_time(bundle), *bundle.caveats()]
    if any(row.pretrained for row in rows):
        notes.append("A member started from pretrained weights, which Freesound Audio Tagging 2019 does not allow.")
    networks = count(sum(len(row.weights) for row in rows), "network")
    introduction = Template(INTRODUCTION).substitute(networks=networks, notes="\n\n".join(map(_literal, notes)))
    cells = [("markdown", introduction), ("code", Template(SET_UP).substitute(marker=marker)), ("code", TAG)]
    (folder / "notebook.ipynb").write_text(_notebook(cells))
    say("\n".join(note for note in notes if note not in bundle.caveats()))
    return "Upload its dataset folder as a Kaggle data set, import notebook.ipynb, and attach both that and the data."


def download_wheels(requirements: Path, folder: Path) -> None:
    for version in PYTHONS:
        say(f"Downloading wheels for Python {version}.")
        options = ["--quiet", "--no-deps", "--only-binary=:all:", f"--python-version={version}", f"--dest={folder}"]
        options += [f"--platform={platform}" for platform in PLATFORMS]
        command = [sys.executable, "-m", "pip", "download", *options, "-r", str(requirements)]
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode:
            reasons = [line for line in done.stderr.splitlines() if line.strip() and "[notice]" not in line]
            raise UserError(
                f"pip could not download the wheels that the notebook needs: {' '.join(reasons[-1:])}. "
                "Export with pip installed and the internet in reach."
            )


def _requirements(names: list[str]) -> list[str]:
    """With earmark's own lower bounds. soundfile needs the other two."""
    lines = (HOME / "requirements.txt").read_text().split()
    return [line for line in lines if line.partition(">=")[0] in names] + ["cffi", "pycparser"]


def _literal(text: str) -> str:
    """Markdown in which a member's name stays text."""
    return "".join(f"&#{ord(mark)};" if mark in "<>&[]*_`$\\" else mark for mark in text)


def _notebook(cells: list[tuple[str, str]]) -> str:
    unrun: dict[str, object] = {"execution_count": None, "outputs": []}
    notebook = {
        "nbformat": 4,
        "nbformat_minor": 4,
        "metadata": {"kernelspec": {"name": "python3", "display_name": "Python 3", "language": "python"}},
        "cells": [
            {"cell_type": kind, "metadata": {}, "source": text.strip().splitlines(keepends=True)}
            | (unrun if kind == "code" else {})
            for kind, text in cells
        ],
    }
    return json.dumps(notebook, indent=1) + "\n"
