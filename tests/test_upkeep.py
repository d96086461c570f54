"""`earmark status` and `earmark clean`."""

import os
import shutil

import pytest
from helpers import write_noise

from earmark.base.artifacts import lock
from earmark.cli import main
from earmark.engine.training import Training


def command(project, *arguments):
    project.capsys.readouterr()
    main(arguments)
    return project.capsys.readouterr().out


def verdicts(project):
    return [line[20:32].strip() for line in command(project, "status").splitlines()[:6]]


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def interrupted(project, monkeypatch, stages, row, **flags):
    def save_or_stop(training):
        save(training)
        if training.unit.name == row:
            raise KeyboardInterrupt

    save = Training._save_progress
    with monkeypatch.context() as patch:
        patch.setattr(Training, "_save_progress", save_or_stop)
        with pytest.raises(KeyboardInterrupt):
            project.run(stages, **flags)


def test_status_follows_a_run_and_says_why_a_stage_is_stale(project, monkeypatch):
    project.run("0")
    assert verdicts(project) == ["done"] + ["not run"] * 5
    interrupted(project, monkeypatch, "1", "m3_curated")
    assert verdicts(project)[:3] == ["done", "unfinished", "not run"]
    interrupted(project, monkeypatch, "12", "m3")
    assert verdicts(project)[:4] == ["done", "done", "unfinished", "not run"]
    assert "Next: 02_pretrain.py" in command(project, "status")
    project.run("2345")
    before = files(project.output)
    assert verdicts(project) == ["done"] * 6
    assert f"CV lwlrap {project.json('metrics.json')['cv']:.4f}" in command(project, "status")
    assert files(project.output) == before
    size = sum(map(len, files(project.output / "features").values()))
    assert f"{size / 1e3:.1f} kB  features/" in command(project, "status")

    project.run("4", chunks=2)
    assert verdicts(project) == ["done"] * 5 + ["stale"]
    project.run("1", n=4)
    assert verdicts(project) == ["done"] * 2 + ["stale"] * 4
    assert "selection or code of m3 has changed" in command(project, "status")
    with lock(project.output):
        assert "A run is using output" in command(project, "status")


def test_status_sees_edited_scripts_audio_and_tables(project):
    main(["init", "."])
    project.run("02", run="m3_curated", folds=0)
    assert verdicts(project)[:3] == ["done", "not needed", "done"]
    script = project.folder / "02_pretrain.py"
    script.write_text(script.read_text().replace("SEED = 0 ", "SEED = 7 "))
    assert "stale       Edited since it ran: SEED (from 0 to 7)" in command(project, "status")
    write_noise(clip := next((project.input / "test").iterdir()), seed=0)
    assert f"Audio has changed since it was preprocessed: {clip.name}" in command(project, "status")
    project.edit("train_curated.csv", lambda table: table[1:])
    assert "train_curated.csv has changed" in command(project, "status")


def test_status_sees_a_clip_added_to_a_class_folder(project):
    for seed in range(8):
        write_noise(project.folder / f"pets/{['cat', 'dog'][seed % 2]}/{seed}.wav", seed=seed)
    project.run("0", input_dir="pets")
    write_noise(project.folder / "pets/cat/new.wav", seed=9)
    assert "stale       Clips have been added" in command(project, "status")


def test_clean_deletes_only_what_it_is_told_to_and_nothing_is_computed_again(project):
    project.run("0", n_mels=24)
    project.run("0123", seed=1)
    project.run("0123", finetune_learning_rate=0.01)
    project.run()
    theirs = [project.output / name for name in ("notes.txt", "models/mine/a.safetensors", "features/0123.npy")]
    for path in [*theirs, half := project.output / "manifests/.partial-old.json"]:
        path.parent.mkdir(exist_ok=True)
        path.write_text("text")
    before, listed = files(project.output), command(project, "clean")
    assert files(project.output) == before
    assert [listed.count(words) for words in ("cached features", "older weights", "older fine-tuned")] == [1, 4, 2]

    models = files(project.output / "models")
    command(project, "clean", "--delete")
    assert files(project.output / "models") == models
    assert not half.exists()
    assert len(list(project.output.glob("features/*/curated.json"))) == 1
    command(project, "clean", "--delete-weights")
    assert len(list(project.output.glob("models/**/model.json"))) == 6
    assert "Everything in output is in use" in command(project, "clean")
    assert all(path.exists() for path in theirs)
    printed = project.run()
    assert "0 clips computed" in printed
    assert "epoch 1/" not in printed


def test_clean_keeps_what_predictions_a_bundle_or_an_unfinished_run_need(project, monkeypatch):
    flags = {"run": "child", "models": '{child = {init_from = "m3_curated"}}', "folds": 0, "rounds": 0}
    project.run("0234", seed=1, **flags)
    project.run("2", seed=2, **flags)
    (project.output / "bundle").mkdir()
    os.link(project.unit_folder("child") / "last.safetensors", project.output / "bundle/0.safetensors")
    interrupted(project, monkeypatch, "02", "child", n_mels=24, **flags)
    assert "Everything in output is in use" in command(project, "clean", "--delete", "--delete-weights")
    shutil.rmtree(project.output / "bundle")
    assert command(project, "clean").count("older weights") == 2


def test_clean_refuses_a_folder_in_use_or_one_that_it_cannot_read(project):
    project.run("02", run="m3_curated", folds=0)
    with lock(project.output), pytest.raises(SystemExit, match="Another run"):
        main(["clean", "--delete"])
    (project.output / "manifests/02_pretrain.json").write_text("{")
    with pytest.raises(SystemExit, match="damaged"):
        main(["clean", "--delete-weights"])
    with pytest.raises(SystemExit, match="holds no preprocessed data"):
        main(["clean", "--delete", "--output-dir=input"])
