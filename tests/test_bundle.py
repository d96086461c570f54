import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT
from released_bundle import PINNED, write_released_bundle

from earmark import Tagger
from earmark.base.errors import UserError
from earmark.deploy.bundle import Bundle


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    write_released_bundle(folder := tmp_path_factory.mktemp("released"))
    return folder


def sweep():
    time = np.arange(30_000) / 22_050
    return np.sin(3_000 * time**2) * np.cos(4 * time)


def tagged(project):
    submission = project.table("submission.csv").set_index("fname")
    return Tagger(project.output / "bundle").tag(project.input / "test", raw=True).loc[submission.index], submission


def test_a_bundle_of_the_first_release_still_gives_its_scores(released):
    """Never change this bundle. A new format adds another beside it."""
    tagger, expected = Tagger(released), PINNED["expected"]
    assert tagger.tag(sweep(), 22_050).iloc[0].to_dict() == pytest.approx(expected["probabilities"], abs=2e-3)
    assert tagger.thresholds.tolist() == expected["thresholds"]


@pytest.mark.parametrize(
    ("pattern", "change", "message"),
    [
        ("weights-*", lambda path: path.write_bytes(path.read_bytes()[:-9]), "cut short. Copy the whole bundle"),
        ("weights-*", Path.unlink, "is missing"),
        ("fitted-*", Path.unlink, "is damaged"),
        ("bundle.json", Path.unlink, "is not a bundle"),
        ("bundle.json", lambda path: path.write_text('{"format": 1}'), "is damaged"),
        ("bundle.json", lambda path: path.write_text('{"format": 99}'), "Upgrade earmark"),
        ("bundle.json", lambda path: path.write_text(path.read_text().replace('"weights-', '"../w-')), "is damaged"),
    ],
)
def test_a_broken_bundle_is_refused_with_the_cause(released, tmp_path, pattern, change, message):
    folder = shutil.copytree(released, tmp_path / "bundle")
    change(next(folder.glob(pattern)))
    with pytest.raises(UserError, match=message):
        Bundle.open(folder)


def test_replacing_a_bundle_leaves_a_whole_one_at_every_step(released, project, monkeypatch):
    project.run("0234", run="m3_curated", rounds=0)
    folder = shutil.copytree(released, project.output / "bundle")
    (folder / "expected.json").write_text("{}")
    old, seen = Bundle.open(folder).contents, []

    def watched(change):
        def call(*arguments, **options):
            seen.append(Bundle.open(folder).contents == old)  # what a kill at this moment would leave
            return change(*arguments, **options)

        return call

    with monkeypatch.context() as patch:
        for name in ("replace", "unlink", "link"):
            patch.setattr(os, name, watched(getattr(os, name)))
        project.run("5", report=False)
    assert seen == sorted(seen, reverse=True)
    assert set(seen) == {True, False}
    weights = list(folder.glob("weights-*"))
    assert [path.stat().st_nlink for path in weights] == [2, 2]
    assert all(path.stat().st_mode == (folder / "bundle.json").stat().st_mode for path in weights)
    assert (folder / "expected.json").exists()  # not the bundle's to delete

    before = {path.name: path.read_bytes() for path in folder.iterdir()}
    command = [sys.executable, "-X", "importtime", ROOT / "05_ensemble.py", "--report=false"]
    assert " torch\n" not in subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert {path.name: path.read_bytes() for path in folder.iterdir()} == before


def test_a_bundle_never_holds_other_weights_than_those_that_predicted(project, monkeypatch):
    def unsupported(*_):
        raise OSError("no hard links here")

    monkeypatch.setattr(os, "link", unsupported)
    project.run("02345", run="m3_curated", rounds=0, report=False)
    unit = project.unit_folder("m3_curated")
    project.run("234", run="other", models="{other = {like = 'm3_curated', seed = 9}}", rounds=0)
    (unit / "model.json").write_text((unit / "model.json").read_text() + "\n")  # as training it again would
    shutil.copyfile(project.unit_folder("other") / "last.safetensors", unit / "last.safetensors")
    project.run("5", members="m3_curated", report=False)
    np.testing.assert_allclose(*tagged(project), atol=1e-3)

    shutil.rmtree(project.output / "bundle")
    assert "There is no bundle" in project.run("5", members="m3_curated", report=False)


@pytest.mark.parametrize("rescale", ["rank", "weighted"])
def test_members_without_weights_are_left_out_openly(project, rescale):
    project.run("02345", run="m3_curated", rounds=0, rescale=rescale, report=False)
    alone, blend = project.table("submission.csv").set_index("fname"), Bundle.open(project.output / "bundle").blend
    (project.folder / "mate").mkdir()
    for name in ("oof.csv", "submission.csv"):
        (1 - pd.read_csv(project.output / name, index_col=0)).to_csv(project.folder / "mate" / name)
    flags = {"extra_predictions": "mate", "rescale": rescale, "report": False}
    assert "it lacks mate" in project.run("5", members="m3_curated", **flags)
    with pytest.warns(UserWarning, match="it lacks mate"):
        np.testing.assert_allclose(tagged(project)[0], alone, atol=1e-3)
    np.testing.assert_array_equal(Bundle.open(project.output / "bundle").blend.weights, blend.weights)

    assert "There is no bundle" in project.run("5", members="mate", **flags)
    assert not list((project.output / "bundle").iterdir())


def test_without_out_of_fold_scores_nothing_is_calibrated(project):
    assert "not calibrated" in project.run("02345", run="m3_curated", all_data=True, rounds=0, report=False)
    with pytest.warns(UserWarning, match="not calibrated"):
        tagger = Tagger(project.output / "bundle")
    submission = project.table("submission.csv").set_index("fname")
    np.testing.assert_allclose(tagger.tag(project.input / "test").loc[submission.index], submission, atol=1e-5)
