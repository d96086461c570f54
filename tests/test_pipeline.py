"""The six stages together: their results, what they reuse, and what they refuse."""

import re
import shutil

import numpy as np
import pandas as pd
import pytest
from helpers import features, write_noise
from sklearn.metrics import label_ranking_average_precision_score

from earmark.base.errors import UserError
from earmark.data.packs import Pack


def test_six_stages_learn_and_write_a_submission_in_the_samples_order(project):
    project.edit("sample_submission.csv", lambda table: table.iloc[::-1, [0, *range(8, 0, -1)]])
    before = {path: path.stat().st_mtime_ns for path in project.input.rglob("*")}
    printed = project.run(epochs=12, learning_rate=0.01, n_mels=32, width=8, time_masks=0, frequency_masks=0)
    assert before == {path: path.stat().st_mtime_ns for path in project.input.rglob("*")}

    sample, submission = pd.read_csv(project.input / "sample_submission.csv"), project.table("submission.csv")
    assert (list(submission.columns), list(submission.fname)) == (list(sample.columns), list(sample.fname))
    assert submission.iloc[:, 1:].map(lambda value: 0 <= value <= 1).all(axis=None)

    def lwlrap(scores, labels):
        scores = scores.set_index("fname")
        truth = (
            pd.read_csv(project.input / labels, index_col="fname")
            .labels.str.get_dummies(",")
            .loc[scores.index, scores.columns]
        )
        return label_ranking_average_precision_score(truth, scores, sample_weight=truth.sum(axis=1).to_numpy())

    metrics = project.json("metrics.json")
    assert metrics["cv"] == pytest.approx(lwlrap(project.table("oof.csv"), "train_curated.csv"))
    assert min(metrics["cv"], metrics["cv_before_choice"], lwlrap(submission, "test.csv")) > 0.6
    assert f"CV lwlrap {metrics['cv']:.4f} +/- " in printed


def test_a_rerun_does_nothing_and_an_old_setting_finds_its_weights(project):
    project.run()
    first = (project.output / "submission.csv").read_bytes()
    printed = project.run()
    assert "epoch 1/" not in printed
    assert "0 clips computed" in printed
    assert "already predicted" in printed

    assert "epoch 1/" in project.run(mixup=0.2)
    assert (project.output / "submission.csv").read_bytes() != first
    assert "epoch 1/" not in project.run()
    assert (project.output / "submission.csv").read_bytes() == first
    assert project.table("experiments.csv").changed_settings[1:].tolist() == ["mixup=0.2"]
    assert len(list((project.output / "submissions").glob("*.csv"))) == 2


@pytest.mark.parametrize(
    "flags",
    [
        {"chunks": 2},
        {"exact_windows": True},
        {"best_window": True},
        {"warps": [1.1]},
        {"rounds": 0},
        {"n": 5},
        {"n_mels": 20},
        {"fold_seed": 1},
    ],
    ids=str,
)
def test_a_changed_setting_changes_the_submission(project, flags):
    tuning = {"finetune_learning_rate": 0.01, "round_length": 2}
    project.run(**tuning)
    first = project.table("submission.csv")
    project.run(**tuning, **flags)
    assert not project.table("submission.csv").equals(first)


def test_what_does_not_shape_weights_retrains_nothing(project):
    project.run()
    assert "epoch 1/" not in project.run("1", n=20, cap=1)
    assert project.table("selections/n5000.csv").groupby(["fold", "labels"]).size().max() == 1
    assert "epoch 1/" not in project.run("2", run="m3_curated", dropout_samples=9, receptive_field=23)

    write_noise(project.input / "test/new.wav", seed=0)
    project.edit("sample_submission.csv", lambda table: pd.concat([table, table[:1].assign(fname="new.wav")]))
    project.edit("train_curated.csv", lambda table: table[::-1])
    printed = project.run()
    assert "1 clips computed" in printed
    assert "epoch 1/" not in printed
    assert len(project.table("submission.csv")) == 13

    shutil.copytree(project.input, project.folder / "moved")
    assert "epoch 1/" not in project.run(input_dir="moved")


def test_clips_keep_their_folds_when_others_are_added_or_relabelled(project):
    project.run("0")
    before = project.table("folds.csv").set_index("fname").fold
    write_noise(project.input / "train_curated/0.wav", seed=0)
    project.edit(
        "train_curated.csv",
        lambda table: pd.concat([table[:1].assign(fname="0.wav"), table.assign(labels=table.labels[::-1].to_numpy())]),
    )
    project.run("0")
    assert project.table("folds.csv").set_index("fname").fold[before.index].equals(before)


def test_replaced_audio_is_computed_again(project):
    project.run("02", run="m3_curated")
    write_noise(next((project.input / "train_curated").iterdir()), seed=1)
    printed = project.run("02", run="m3_curated")
    assert "1 clips computed" in printed
    assert "epoch 1/" in printed


@pytest.mark.parametrize(
    ("done", "stage", "cure"),
    [
        ("", "2", "00_"),
        ("0", "2", "01_"),
        ("0", "3", "02_"),
        ("0", "4", "02_"),
        ("0", "5", "02_"),
        ("012", "4", "03_"),
        ("0123", "5", "04_"),
    ],
)
def test_a_stage_out_of_order_names_the_script_to_run(project, done, stage, cure):
    if done:
        project.run(done)
    with pytest.raises(UserError, match=f"Run {cure}"):
        project.run(stage)


@pytest.mark.parametrize(
    ("stages", "flags", "cure"),
    [
        ("0", {"n_mels": 20}, "02_"),
        ("0", {"fold_seed": 3}, "01_"),
        ("1", {"n": 4}, "02_"),
        ("2", {"seed": 1}, "03_"),
        ("3", {"rounds": 2}, "04_"),
        ("23", {"force": True}, "04_"),
    ],
)
def test_a_stale_input_stops_the_last_stage(project, stages, flags, cure):
    project.run()
    project.run(stages, **flags)
    with pytest.raises(UserError, match=f"Run {cure}"):
        project.run("5")


def test_edited_labels_stop_later_stages(project):
    project.run("0")
    project.edit("train_curated.csv", lambda table: table[1:])
    with pytest.raises(UserError, match=r"train_curated.csv has changed.*Run 00_"):
        project.run("1")


def test_forcing_the_fine_tuning_keeps_the_pretrained_weights(project):
    project.run("0123")
    written = (project.unit_folder("m3") / "last.safetensors").stat().st_mtime_ns
    assert "epoch 1/" in project.run("3", force=True)
    assert (project.unit_folder("m3") / "last.safetensors").stat().st_mtime_ns == written


def test_without_noisy_or_test_clips_there_is_still_a_cv(project):
    for name in ("train_noisy", "test"):
        shutil.rmtree(project.input / name)
        (project.input / f"{name}.csv").unlink()
    (project.input / "sample_submission.csv").unlink()
    printed = project.run()
    assert "Nothing to select" in printed
    assert "no submission" in printed
    assert 0 < project.json("metrics.json")["cv"] < 1


def test_bad_clips_are_reported_and_a_bad_test_clip_gets_the_priors(project):
    curated, test = (sorted((project.input / name).iterdir()) for name in ("train_curated", "test"))
    curated[0].unlink()
    test[0].write_text("not audio")
    printed = project.run(run="m3_curated", rounds=0)
    assert project.table("bad_clips.csv").fname.tolist() == [curated[0].name, test[0].name]
    assert f"class priors: {test[0].name}" in printed
    priors = pd.read_csv(project.input / "train_curated.csv").labels[1:].str.get_dummies(",").mean()
    np.testing.assert_allclose(project.table("submission.csv").iloc[0, 1:].astype(float), priors, atol=1e-6)

    for path in curated[1:20]:
        path.unlink()
    with pytest.raises(UserError, match="20 of 48 curated clips cannot be used"):
        project.run("0")


def test_truncated_files_name_their_cure(project):
    project.run("02", run="m3_curated")
    (pack,) = project.output.glob("features/*/curated-*.npy")
    pack.write_bytes(pack.read_bytes()[:999])
    with pytest.raises(UserError, match="cut short. Run 00_"):
        project.run("3")
    assert "epoch 1/" not in project.run("02", run="m3_curated")
    (project.unit_folder("m3_curated") / "last.safetensors").write_bytes(project.weights("m3_curated")[:999])
    with pytest.raises(UserError, match="is damaged or cut short. Delete it"):
        project.run("3")


def test_interrupted_preprocessing_keeps_what_it_committed(project, monkeypatch):
    project.run("0234", output_dir="undisturbed", run="m3_curated", rounds=0)
    commit = Pack.commit

    def commit_once(pack):
        if pack.index.exists():
            raise KeyboardInterrupt  # with more data appended, and not yet indexed
        commit(pack)

    with monkeypatch.context() as patch:
        patch.setattr("earmark.data.store.COMMIT_SECONDS", 0)
        patch.setattr(Pack, "commit", commit_once)
        with pytest.raises(KeyboardInterrupt):
            project.run("0")
    assert 0 < int(re.search(r"(\d+) already cached", project.run("0234", run="m3_curated", rounds=0))[1]) < 48
    file = "predictions/m3_curated/test.csv"
    assert (project.output / file).read_bytes() == (project.folder / "undisturbed" / file).read_bytes()


@pytest.mark.parametrize("processes", [False, True])
def test_a_pack_that_is_mostly_forgotten_clips_shrinks(project, monkeypatch, processes):
    def stored():
        pack = Pack(next(project.output.glob("features/*/curated.json")), features(n_mels=16))
        return {name: np.load(pack.path)[e.offset : e.offset + e.frames].tolist() for name, e in pack.entries.items()}

    if processes:
        monkeypatch.setattr("earmark.data.store.PROCESSES_FROM_BYTES", 0)
    project.run("0")
    before = stored()
    project.edit("train_curated.csv", lambda table: table[::4])
    assert "0 clips computed" in project.run("0")
    after = stored()
    assert after == {name: before[name] for name in sorted(before)[::4]}
    (file,) = project.output.glob("features/*/curated-*.npy")
    assert len(np.load(file)) == sum(map(len, after.values()))


def test_force_spares_parents_and_the_order_of_keep_retrains_nothing(project):
    flags = {"run": "child", "models": '{child = {init_from = "m3_curated"}}', "folds": 0}
    project.run("02", keep="swa,best", **flags)
    assert "epoch 1/" not in project.run("2", keep="best,swa", **flags)
    printed = project.run("2", keep="best,swa", force=True, **flags)
    assert "child fold 0  epoch 1/" in printed
    assert "m3_curated fold 0" not in printed


def test_a_mistyped_selection_run_forgets_nothing(project):
    project.run()
    with pytest.raises(UserError, match="no fold 7"):
        project.run("1", folds=7)
    assert "Upload" in project.run("5")
