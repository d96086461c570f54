import re

import numpy as np
import pandas as pd
import pytest

from earmark.base.errors import UserError
from earmark.base.tables import read_table
from earmark.cli import main


def teammate(project, name, noise, seed=0):
    """Predictions that are the truth plus noise, with rows and columns in another order."""
    (project.folder / name).mkdir()
    for labels, file in [("train_curated.csv", "oof.csv"), ("test.csv", "test.csv")]:
        truth = pd.read_csv(project.input / labels, index_col="fname").labels.str.get_dummies(",")
        scores = 1 / (1 + np.exp(-truth - noise * np.random.default_rng(seed).normal(size=truth.shape)))
        scores.iloc[::-1, ::-1].to_csv(project.folder / name / file)
    return scores


def test_a_teammates_files_alone_make_a_submission(project):
    scores = teammate(project, "friend", 0.5)
    project.run("05", extra_predictions="friend/oof.csv,friend/test.csv", rescale="none")
    np.testing.assert_allclose(project.table("submission.csv").set_index("fname"), scores, atol=1e-6)


def test_the_floor_drops_weak_models_and_a_copy_adds_least(project):
    for name, noise, seed in [("a", 0.1, 0), ("copy", 0.1, 0), ("b", 0.1, 1), ("weak", 3, 2)]:
        teammate(project, name, noise, seed)
    printed = project.run("05", extra_predictions="a,copy,b,weak", max_members=2)
    assert project.json("metrics.json")["members"] == ["a", "b"]
    assert "under the floor" in printed
    project.run("5", extra_predictions="a,weak", members="weak")
    assert project.json("metrics.json")["members"] == ["weak"]


def test_rank_is_the_default_until_it_costs(project):
    teammate(project, "friend", 0.1)
    for file in ("oof.csv", "test.csv"):
        scores = pd.read_csv(project.folder / "friend" / file, index_col="fname")
        (scores ** np.array([1, 40] * 4)).to_csv(project.folder / "friend" / file)  # each class on its own scale
    project.run("05", extra_predictions="friend")
    assert project.json("metrics.json")["rescale"] == "rank"

    project.edit("train_curated.csv", lambda table: table.assign(labels=table.labels + ",Siren"))
    teammate(project, "calibrated", 0.01)
    assert "because rank costs" in project.run("05", extra_predictions="calibrated")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda scores: scores[1:], "has no row for"),
        (lambda scores: scores.drop(columns="Bell"), "has no column for Bell"),
        (lambda scores: scores * 5, "line .* not a number from 0 to 1"),
        (lambda scores: pd.concat([scores, scores[:1]]), "two rows for"),
    ],
)
def test_a_teammates_faulty_file_is_named(project, change, message):
    change(teammate(project, "friend", 0.5)).to_csv(project.folder / "friend/test.csv")
    with pytest.raises(UserError, match=f"test.csv.*{message}"):
        project.run("05", extra_predictions="friend")


def test_models_are_collected_over_runs_and_trials_stay_out(project):
    flags = {"models": "{a = {}, b = {seed = 1}, trial = {seed = 2}}", "rounds": 0, "quality_margin": 1}
    project.run("0234", run="a", **flags)
    project.run("234", run="b", **flags)
    assert "fewer folds or none: trial" in project.run("2345", run="trial", folds=0, **flags)
    assert project.json("metrics.json")["members"] == ["a", "b"]
    assert "trial on 1 of 2 folds" in project.run("5", members="trial")
    assert "other folds" in project.run(run="a", fold_seed=1, **flags)
    assert project.json("metrics.json")["members"] == ["a"]


def test_the_users_edits_of_the_log_survive(project):
    teammate(project, "=friend", 0.5)
    project.run("05", extra_predictions="=friend", rescale="none")
    edited = "My runs\r\n" + project.table("experiments.csv").assign(leaderboard="0,71", note="mine").to_csv(
        sep=";", index=False
    )
    (project.output / "experiments.csv").write_bytes(edited.encode())
    project.run("5", extra_predictions="=friend", rescale="rank")
    assert (project.output / "experiments.csv").read_bytes().startswith(edited.encode())
    sheet = read_table(project.output / "experiments.csv", {"submission": ()})
    assert sheet.column("changed_settings")[1] == "rescale=rank"
    assert sheet.column("members") == ["'=friend"] * 2


def test_compare_tells_a_real_gain_from_noise(project):
    for name, noise, seed in [("weak", 1.5, 0), ("twin", 1.5, 1), ("strong", 0.3, 2)]:
        teammate(project, name, noise, seed)
        project.run("05", extra_predictions=name, rescale="none")
    weak, _, strong = project.table("experiments.csv").cv
    main(["compare", "1", "strong/oof.csv"])
    printed = project.capsys.readouterr().out
    assert float(re.search(r"Difference (\S+),", printed)[1]) == pytest.approx(strong - weak, abs=1e-4)
    assert "strong/oof.csv is better" in printed
    assert sum(map(float, re.findall(r"  ([+-]\S+)\n", printed))) == pytest.approx(strong - weak, abs=1e-3)
    main(["compare", "001", "002"])
    assert "could be noise" in project.capsys.readouterr().out
    with pytest.raises(SystemExit, match="m9 is not a predicted row"):
        main(["compare", "1", "m9"])


def test_last_run_names_the_rows_of_the_last_run(project):
    flags = {"models": "{a = {}, b = {seed = 1}, c = {seed = 2}}", "rounds": 0}
    project.run("0234", run="a", **flags)
    project.run("2345", run="b,c", members="last_run", **flags)
    assert project.json("metrics.json")["members"] == ["b", "c"]
