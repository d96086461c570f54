"""The scripts and the command as separate processes, from a checkout and from a wheel."""

import json
import os
import shutil
import subprocess
import sys
import zipfile

import pytest
from filelock import FileLock
from helpers import ROOT, TINY, features, model, network

from earmark.base.artifacts import fingerprint
from earmark.base.errors import UserError
from earmark.base.revisions import TOLERANCE
from earmark.base.scripts import SCRIPTS
from earmark.cli import main
from earmark.engine.probe import probe

FLAGS = [f"--{name.replace('_', '-')}={value}" for name, value in TINY.items()]


def python(*arguments, **environment):
    return subprocess.run(
        [sys.executable, *map(str, arguments)], capture_output=True, text=True, env=os.environ | environment
    )


@pytest.mark.parametrize("script", SCRIPTS)
def test_help_lists_the_constants_without_heavy_imports(script):
    result = python("-X", "importtime", ROOT / script, "--help")
    assert "--output-dir" in result.stdout
    assert "everything that the six scripts write" in " ".join(result.stdout.split())
    assert " numpy" not in result.stderr


def test_errors_have_no_traceback(project):
    result = python(ROOT / SCRIPTS[3])
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert "Run 00_preprocess.py first" in result.stderr


def test_a_label_that_the_terminal_cannot_show_stops_nothing(project):
    (project.input / "sample_submission.csv").unlink()
    (project.input / "test.csv").unlink()
    project.edit("train_curated.csv", lambda table: table.assign(labels=["\u72ac", *table.labels[1:]]))
    result = python(ROOT / SCRIPTS[0], PYTHONIOENCODING="cp1252")
    assert (result.returncode, "\\u72ac" in result.stdout) == (0, True)


def test_finished_stages_rerun_without_torch(project):
    project.run()
    result = python("-X", "importtime", "-m", "earmark", "run", *FLAGS)
    assert "Upload submission.csv" in result.stdout
    assert " torch" not in result.stderr


def test_a_second_run_on_one_folder_is_refused(project):
    project.run("0")
    with FileLock(project.output / ".lock"), pytest.raises(UserError, match="Another run"):
        project.run("0")


def test_an_edited_script_in_the_working_directory_wins_and_is_never_overwritten(project):
    main(["init", "."])
    script = project.folder / SCRIPTS[0]
    script.write_text(script.read_text().replace("N_FFT = 1920", "N_FFT = 1024"))
    project.run("0")
    assert project.json("manifests/00_preprocess.json")["settings"]["n_fft"] == 1024
    with pytest.raises(SystemExit, match="may hold your edits"):
        main(["init", "."])
    with pytest.raises(SystemExit, match="not empty"):
        main(["demo", "input"])


def test_the_wheel_runs_outside_the_checkout(project):
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", project.folder], cwd=ROOT, check=True
    )
    zipfile.ZipFile(next(project.folder.glob("*.whl"))).extractall(project.folder / "site")
    installed = {"PYTHONPATH": str(project.folder / "site")}
    assert "site" in python("-c", "from earmark.base.scripts import HOME; print(HOME)", **installed).stdout
    assert python("-m", "earmark", "run", "--recipe=demo", *FLAGS, **installed).returncode == 0
    assert len(project.table("submission.csv")) == 12
    python("-m", "earmark", "init", "mine", **installed)
    assert (project.folder / "mine" / SCRIPTS[2]).read_bytes() == (ROOT / SCRIPTS[2]).read_bytes()


def test_an_edited_loss_retrains_but_a_refactoring_does_not(project):
    def pretrain():
        flags = ["--run=m3_curated", "--width=2", "--epochs=1", "--folds=0", "--compile=off", "--device=cpu"]
        return python(project.folder / SCRIPTS[2], *flags).stdout

    main(["init", "."])
    shutil.copytree(ROOT / "src", project.folder / "src")
    losses = project.folder / "src/earmark/methods/losses.py"
    original = losses.read_text()
    project.run("0")
    assert "epoch 1/1" in pretrain()
    losses.write_text("# A comment.\n" + original.replace("terms", "parts"))
    assert "computes the same" in (printed := pretrain())
    assert "Already trained" in printed
    losses.write_text(original.replace("targets.expand_as(logits)", "0.9 * targets.expand_as(logits)"))
    assert "epoch 1/1" in pretrain()
    losses.write_text(original)
    learner = project.folder / "src/earmark/engine/learner.py"
    learner.write_text(learner.read_text().replace("logits, targets,", "logits, targets * 0.99,"))
    assert "epoch 1/1" in pretrain()
    shutil.copyfile(ROOT / "src/earmark/engine/learner.py", learner)
    assert "Already trained" in pretrain()


def test_stored_weights_keep_their_fingerprint_and_their_probe():
    """If this fails, an upgrade would make users retrain. A new setting must be off by default, and draw nothing."""
    released = json.loads((ROOT / "tests/released.json").read_text())
    assert fingerprint(model().effective(), features().effective()) == released["settings"]
    for found, known in zip(probe(network(width=4).blueprint), released["probe"], strict=True):
        assert found == pytest.approx(known, abs=TOLERANCE * max(map(abs, known)))
