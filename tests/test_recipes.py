"""Every shipped recipe, narrow and short."""

import shutil

import pandas as pd
import pytest
from helpers import ROOT, write_tau

from earmark.base.errors import UserError
from earmark.base.recipes import load_recipe

SHORT = {"epochs": 1, "width": 2}


@pytest.mark.parametrize("recipe", sorted(path.stem for path in (ROOT / "recipes").glob("*.toml")))
def test_recipe_runs(project, recipe):
    if recipe.startswith("cpjku") and recipe != "cpjku-task2":
        shutil.rmtree(project.input)
        write_tau(project.input, devices="abc", channels=1)
    offline = {"pretrained": False, "depth": 1, "n_mels": 80} if recipe == "pretrained" else {}
    project.run(recipe=recipe, folds=0, **SHORT, **offline)
    assert 0 <= project.json("metrics.json")["cv"] <= 1
    assert {path.name for path in (project.output / "predictions").iterdir()} == set(
        load_recipe(recipe).get("run", ["m3"])
    )
    assert (project.output / "sweep.png").exists() == (recipe == "cpjku-receptive-field")


def test_shugaevs_ensemble_has_15_members():
    assert len(set(load_recipe("shugaev")["run"])) == 15


def test_later_stages_inherit_the_recipe_and_refuse_one_with_other_features(project):
    project.run("0", recipe="demo")
    assert "Set by recipe demo: LEARNING_RATE=0.004" in project.run("1")
    with pytest.raises(UserError, match="Run 00_preprocess.py --recipe=.*cpjku"):
        project.run("1", recipe="cpjku")


def test_scenes_are_scored_by_accuracy_and_submitted_in_both_formats(project):
    meta = write_tau(project.folder / "mobile", devices="abc").set_index("filename")
    printed = project.run(recipe="cpjku-task1b", input_dir="mobile", run="shake_fa,shake_fa_best", rounds=0, **SHORT)
    assert printed.count("epoch 1/1") == 2  # the two rows share their training
    folds = project.table("folds.csv").set_index("fname").fold
    assert folds.groupby(meta.identifier).nunique().max() == 1

    metrics, scores = project.json("metrics.json"), project.table("submission.csv").set_index("fname")
    assert set(scores.index).isdisjoint(folds.index)
    labels = pd.read_csv(project.output / "submission_dcase.csv", sep="\t", header=None, index_col=0)[1]
    assert labels.to_dict() == scores.idxmax(axis=1).to_dict()
    right = (labels == meta.scene_label[labels.index]).astype(float)
    assert metrics["metric"] == "accuracy"
    assert metrics["test"]["per_device"] == pytest.approx(right.groupby(meta.source_label).mean().to_dict())
    assert metrics["test"]["per_class"] == pytest.approx(right.groupby(meta.scene_label).mean().to_dict())


def test_the_official_split_validates_on_its_evaluation_part(project):
    meta = write_tau(project.folder / "scenes")
    project.run(recipe="cpjku-task1a", input_dir="scenes", official_split=True, **SHORT)
    assert set(project.table("oof.csv").fname) == set(meta.filename[meta.identifier.isin(["lyon-6", "lyon-7"])])


def test_mmd_on_one_device_says_so(project):
    write_tau(project.folder / "scenes")
    with pytest.raises(UserError, match="only one.*--mmd=0"):
        project.run(recipe="cpjku-task1b", input_dir="scenes")
