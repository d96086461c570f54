import json
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import soundfile
import torch

from earmark.base.config import Features, Model
from earmark.base.scripts import SCRIPTS, load_scripts
from earmark.base.settings import Settings
from earmark.launch import run_stages
from earmark.models.blueprint import Blueprint
from earmark.models.network import Network

ROOT = Path(__file__).resolve().parents[1]
SHARED = ROOT.parent / "shared" / "data"
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="the outside data in ../shared is not here")

# Small enough that a fold trains in a fraction of a second.
TINY = {
    "n_folds": 2,
    "n_mels": 16,
    "pad_seconds": 0.5,
    "crop_seconds": 0.5,
    "width": 4,
    "epochs": 2,
    "batch_size": 8,
    "n": 12,
    "rounds": 1,
    "report": False,
    "device": "cpu",
    "precision": "float32",
}


class Project:
    def __init__(self, folder, capsys):
        self.folder, self.capsys = folder, capsys
        self.input, self.output = folder / "input", folder / "output"

    def run(self, stages="012345", **flags):
        """Run stages by number with tiny settings, and return what they print."""
        self.capsys.readouterr()
        run_stages([SCRIPTS[int(number)] for number in stages], load_scripts(), TINY | flags)
        return self.capsys.readouterr().out

    def json(self, name):
        return json.loads((self.output / name).read_text())

    def table(self, name):
        return pd.read_csv(self.output / name, keep_default_na=False)

    def unit_folder(self, row, fold=0):
        return self.output / "models" / self.json("manifests/02_pretrain.json")["units"][row][fold]

    def weights(self, row, fold=0):
        return (self.unit_folder(row, fold) / "last.safetensors").read_bytes()

    def edit(self, name, change):
        table = pd.read_csv(self.input / name, dtype=str, keep_default_na=False)
        change(table).to_csv(self.input / name, index=False)


@cache
def defaults():
    return Settings(load_scripts(), {})


def features(**changes):
    return replace(defaults().get(Features), **changes)


def model(**changes):
    return replace(defaults().get(Model), **changes)


def network(*, classes=80, window=256, n_mels=64, channels=1, **changes):
    torch.manual_seed(0)
    names = tuple(map(str, range(classes)))
    return Network(Blueprint(model(**changes), features(n_mels=n_mels, channels=channels), names, window))


def write_noise(path, *, seed, seconds=0.6, rate=44_100, channels=1):
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, np.random.default_rng(seed).uniform(-0.5, 0.5, (int(seconds * rate), channels)), rate)


def write_tau(folder, *, devices="a", channels=2):
    """Two scenes at eight locations. The last two locations are held out."""
    rows = []
    for location in range(8):
        for segment, scene in enumerate(["park", "bus", "park", "bus"], start=4 * location):
            for device in devices if segment % 4 < 2 else "a":
                name = f"audio/{scene}-lyon-{location}-{segment}-{device}.wav"
                write_noise(folder / name, seed=len(rows), rate=48_000, channels=channels)
                rows.append((name, scene, f"lyon-{location}", device))
    meta = pd.DataFrame(rows, columns=["filename", "scene_label", "identifier", "source_label"])
    held_out = meta.identifier.isin(["lyon-6", "lyon-7"])
    (folder / "evaluation_setup").mkdir()
    meta.to_csv(folder / "meta.csv", sep="\t", index=False)
    for name, part in [
        ("train", meta[~held_out].iloc[:, :2]),
        ("evaluate", meta[held_out].iloc[:, :2]),
        ("test", meta[held_out].iloc[:, :1]),
    ]:
        part.to_csv(folder / "evaluation_setup" / f"fold1_{name}.csv", sep="\t", index=False)
    return meta
