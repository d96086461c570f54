"""Kills, the time limit, a full disk, damaged files, no memory and NaN: each is survived with the same result."""

import re
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest
from helpers import ROOT

from earmark.base.deadline import OutOfTime, allowed_seconds, time_limit
from earmark.base.errors import UserError
from earmark.engine.training import Training
from earmark.launch import plain_errors

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="these need fork, /dev/full and resource limits")
SHORT = {"run": "m3_curated", "rounds": 0, "folds": 0}


def submission(project, folder="output"):
    return (project.folder / folder / "submission.csv").read_bytes()


def ending(project, stages="012345", **flags):
    """The message, or else the status, that the command would exit with."""
    with pytest.raises(SystemExit) as stopped, plain_errors():
        project.run(stages, **flags)
    return stopped.value.code


@contextmanager
def capped(name, value):
    import resource

    kind = getattr(resource, name)
    before = resource.getrlimit(kind)
    resource.setrlimit(kind, (value, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(kind, before)


def stop_after_an_epoch(project, monkeypatch, **flags):
    save = Training._save_progress
    with monkeypatch.context() as patch:
        patch.setattr(Training, "_save_progress", lambda self: (save(self), sys.exit(1)))
        ending(project, **flags)
    return next(project.output.glob("models/*/resume.safetensors"))


def test_a_kill_in_each_stage_changes_no_byte():
    result = subprocess.run([sys.executable, ROOT / "benchmarks/kills.py", "--kills=6"], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert re.findall(r"killed (\d\d)", result.stdout) == ["00", "01", "02", "03", "04", "05"]


@pytest.mark.parametrize(
    "place",
    [
        "earmark.stages.preprocess.folds_for",
        "earmark.engine.training.Training._save_result",
        "earmark.stages.predict.save_member",
        "earmark.stages.ensemble.log_experiment",
    ],
)
def test_the_time_limit_stops_any_stage_and_the_next_run_goes_on(project, monkeypatch, place):
    def hang(*_):
        for _ in range(1_000):
            time.sleep(0.01)

    project.run(output_dir="undisturbed", **SHORT)
    with monkeypatch.context() as patch:
        patch.setattr(place, hang)
        assert ending(project, time_limit=0.03, **SHORT) == 75
    assert "Stopped before the time limit" in project.capsys.readouterr().err
    project.run(time_limit=60, **SHORT)
    assert submission(project) == submission(project, "undisturbed")


def test_the_time_limit_outlasts_a_handler_that_swallows_it_and_spares_tidying_up():
    def work():
        with suppress(BaseException):
            for _ in range(1_000):
                time.sleep(0.01)
        try:
            for _ in range(1_000):
                time.sleep(0.01)
        finally:
            time.sleep(0.25)
            tidied.append(True)

    tidied = []
    with pytest.raises(OutOfTime), time_limit(0.001):
        work()
    assert tidied
    assert [allowed_seconds(minutes) for minutes in (0.1, 10, 540)] == pytest.approx([3, 589, 32_071])


@pytest.mark.parametrize("file", ["manifests/02_pretrain.json", "predictions/m3_curated/test.csv", "submission.csv"])
def test_a_full_disk_is_named_and_damages_nothing(project, file):
    project.run(**SHORT)
    first, path = submission(project), project.output / file
    path.with_name(f".partial-{path.name}").symlink_to("/dev/full")
    assert "The disk is full" in ending(project, seed=1, **SHORT)
    assert submission(project) == first
    assert "epoch 1/" not in project.run(**SHORT)
    assert submission(project) == first


def test_features_and_checkpoints_that_do_not_fit_damage_nothing(project, monkeypatch):
    project.run(output_dir="undisturbed", **SHORT)
    with capped("RLIMIT_FSIZE", 30_000):
        assert "The disk is full" in ending(project, **SHORT)
    checkpoint = stop_after_an_epoch(project, monkeypatch, **SHORT)
    with capped("RLIMIT_FSIZE", checkpoint.stat().st_size // 4):
        assert "The disk is full" in ending(project, "2", **SHORT)
    assert "resumes after epoch 1" in project.run(**SHORT)
    assert submission(project) == submission(project, "undisturbed")


def test_any_file_cut_short_is_mended_or_named(project, monkeypatch):
    """Whatever the message says to delete is deleted, and then the result must be the same."""

    def cut_and_mend(file):
        whole = file.read_bytes()
        file.write_bytes(whole[: len(whole) // 2])
        try:
            project.run(**flags)
            if file.exists() and file.stat().st_size < len(whole) and "models" in file.parts:
                file.write_bytes(whole)  # nothing read it, so it must not be blamed on the next file
        except UserError as error:
            named = Path(re.fullmatch("(.*) is damaged or cut short. Delete it.*", str(error))[1]).resolve()
            assert named in (file, file.parent) or (named / "last.safetensors").samefile(file)
            shutil.rmtree(named) if named.is_dir() else named.unlink()
            project.run(**flags)
        assert submission(project) == submission(project, "undisturbed"), file

    flags = SHORT | {"run": "m3"}
    project.run(output_dir="undisturbed", **flags)
    cut_and_mend(stop_after_an_epoch(project, monkeypatch, **flags))
    stored = [file for file in project.output.rglob("*") if file.suffix in (".json", ".npy", ".safetensors")]
    kinds = {re.sub("[0-9a-f]{16}|noisy|test|curated", "", str(file)): file for file in sorted(stored)}
    assert len(kinds) > 15
    for file in kinds.values():
        if file.exists() and "finished" not in file.parts:
            cut_and_mend(file)
    weights = project.unit_folder("m3") / "last.safetensors"
    weights.write_bytes(weights.read_bytes()[:-1])
    assert "is damaged or cut short" in ending(project, "5")


def test_running_out_of_memory_is_named_and_damages_nothing(project):
    project.run(**SHORT)
    first = submission(project)
    with capped("RLIMIT_AS", psutil.Process().memory_info().vms + 10**9):
        assert "Out of memory" in ending(project, image_size="9000,9000", **SHORT)
    assert "epoch 1/" not in project.run(**SHORT)
    assert submission(project) == first


def test_a_loss_that_becomes_nan_is_named_and_damages_nothing(project):
    project.run(**SHORT)
    first = submission(project)
    assert "diverged in epoch" in ending(project, learning_rate=1e9, optimiser="adamw", weight_decay=1e9, **SHORT)
    assert "Training has not finished" in ending(project, "4")
    assert "epoch 1/" not in project.run(**SHORT)
    assert submission(project) == first
