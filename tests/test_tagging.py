"""Tagging and export, with a bundle whose members differ in features, crops and network."""

import csv
import io
import json
import os
import shutil
import subprocess
import sys
import tracemalloc
import weakref

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import soundfile
import torch
from helpers import TINY, features, write_noise
from hypothesis import given, settings
from hypothesis import strategies as st

from earmark import Tagger
from earmark.base.errors import UserError
from earmark.base.scripts import SCRIPTS, load_scripts
from earmark.cli import main
from earmark.data import audio
from earmark.deploy import scorer
from earmark.deploy.export import kaggle
from earmark.deploy.export.onnx_features import features_model
from earmark.deploy.featurising import Batch
from earmark.launch import run_stages
from earmark.methods.spectrogram import spectrogram

RECIPE = """
run = ["m3_curated", "other"]
members = ["m3_curated", "other"]
rescale = "minmax"
report = false
crop_seconds = 0.5
[feature_sets]
stereo = { channels = 2, sample_rate = 22050, perceptual = true, n_fft = 512, hop_length = 256 }
[models]
m3_curated = { best_window = true, warps = [0.9] }
other = { features = "stereo", network = "test_resnet", crop_seconds = 0.4, loss = "softmax" }
"""


@pytest.fixture(scope="module")
def trained(competition, tmp_path_factory):
    """The bundle, moved away from its run, and the submission."""
    folder = tmp_path_factory.mktemp("trained")
    (folder / "recipe.toml").write_text(RECIPE)
    flags = {name: value for name, value in TINY.items() if name != "crop_seconds"}
    flags |= {"input_dir": competition, "output_dir": folder / "output", "recipe": folder / "recipe.toml", "rounds": 0}
    run_stages([SCRIPTS[0], *SCRIPTS[2:]], load_scripts(), flags)
    shutil.copytree(folder / "output" / "bundle", folder / "moved")
    submission = pd.read_csv(folder / "output" / "submission.csv", index_col=0)
    shutil.rmtree(folder / "output")
    return folder / "moved", submission


@pytest.fixture(scope="module")
def small(competition, tmp_path_factory):
    """The bundle of one row that has learned the tiny competition."""
    output = tmp_path_factory.mktemp("small")
    row = {"run": "m3_curated", "network": "m1", "width": 2, "epochs": 25, "learning_rate": 0.01, "rounds": 0}
    folders = {"input_dir": str(competition), "output_dir": str(output)}
    run_stages(SCRIPTS, load_scripts(), TINY | row | folders | {"rescale": "rank"})
    return output / "bundle"


@pytest.fixture(scope="module")
def tagger(small):
    return Tagger(small)


@pytest.fixture
def tag(small):
    return lambda *arguments, bundle=small: main(["tag", *map(str, arguments), f"--bundle={bundle}"])


def test_the_test_folder_matches_the_submission(tag, trained, competition, tmp_path, monkeypatch):
    bundle, submission = trained
    tag(competition / "test", f"--output={tmp_path}/scores.csv", bundle=bundle)
    # As for an ensemble too large to stay in memory, over several batches.
    monkeypatch.setattr(scorer, "RESIDENT_BYTES", 0)
    monkeypatch.setattr(scorer, "LARGE_BATCH_BYTES", 1)
    tag(competition / "test", f"--output={tmp_path}/raw.csv", "--raw", bundle=bundle)
    scores, raw = (
        pd.read_csv(tmp_path / name, index_col=0).loc[submission.index] for name in ("scores.csv", "raw.csv")
    )
    pd.testing.assert_frame_equal(raw, submission, atol=1e-4)
    pd.testing.assert_frame_equal(scores.rank(axis=1), submission.rank(axis=1))
    assert not np.allclose(scores, raw, atol=0.01)


@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-4), ("bfloat16", 0.02)])
def test_a_clip_scores_the_same_in_any_company(small, competition, precision, tolerance):
    tagger, paths = Tagger(small, precision=precision), sorted((competition / "test").iterdir())
    together = tagger.tag(paths)
    pd.testing.assert_frame_equal(pd.concat(map(tagger.tag, paths)), together, atol=tolerance)
    assert together.std().min() > tolerance


def test_arrays_in_any_usual_form_score_as_their_file(small, tagger, tmp_path):
    write_noise(tmp_path / "a.wav", seed=0, rate=48_000, channels=2)
    floats, whole = (soundfile.read(tmp_path / "a.wav", dtype=kind)[0] for kind in ("float64", "int16"))
    forms = [floats, floats.T, floats.mean(axis=1), whole, whole.astype(np.int32) << 16, torch.tensor(floats.T)]
    state = torch.get_rng_state()
    expected = Tagger(small).tag(pd.Series([str(tmp_path / "a.wav")] * len(forms)))
    np.testing.assert_allclose(tagger.tag(forms, 48_000), expected, atol=1e-4)
    assert torch.equal(torch.get_rng_state(), state)
    for array, rate, message in [
        (floats, None, "needs a sample_rate"),
        (whole.astype(np.int64), 48_000, "full scale"),
        (np.zeros((100, 100)), 48_000, "not one clip"),
    ]:
        with pytest.raises(UserError, match=message):
            tagger.tag(array, rate)


def test_bad_clips_keep_their_rows_in_python(tagger, competition):
    good = next((competition / "test").iterdir())
    clips = [np.full(9, np.nan), "missing.wav", good, np.zeros(0), np.zeros(1), "caf\udce9.wav"]
    for method in (tagger.tag, tagger.embed):
        with pytest.warns(UserWarning, match="cannot be tagged"):
            table = method(clips, 16_000)
        assert table.notna().all(axis=1).tolist() == [False, False, True, False, True, False]
        assert list(table.attrs["problems"]) == [0, "missing.wav", 3, "caf\udce9.wav"]
        assert "rename it" in table.attrs["problems"]["caf\udce9.wav"]
        np.testing.assert_allclose(table.iloc[2], method(good).iloc[0], atol=1e-4)


def test_a_bad_file_is_reported_and_the_others_are_tagged(tag, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for seed, name in enumerate(["a/x.wav", "b/deep/x.WAV", "=1+1.flac"]):
        write_noise(tmp_path / name, seed=seed)
    (tmp_path / "a" / "broken.wav").write_text("not audio")
    (tmp_path / "a" / "notes.txt").write_text("not meant as audio")
    with pytest.raises(SystemExit, match="1"):
        tag("a", "b", "a/x.wav", "=1+1.flac", "../absent.wav", "--output=scores.csv")
    errors = capsys.readouterr().err.splitlines()
    assert len(errors) == 2
    assert "absent.wav does not exist" in errors[0]
    assert "broken.wav: it is not audio" in errors[1]
    scores = pd.read_csv("scores.csv", index_col="fname")
    assert scores.index.tolist() == ["a/x.wav", "b/deep/x.WAV", "'=1+1.flac"]

    tag("a/x.wav", "--top=1", "--threshold=0.001")
    assert capsys.readouterr().out.split() == ["x.wav", scores.iloc[0].idxmax(), f"{scores.iloc[0].max():.2f}*"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--output=a.wav"], "left alone"),
        (["--output=."], "is a folder"),
        (["--step=9"], "no longer than the window"),
        (["--window=nan"], "Keep both from"),
        (["b.wav", "--format=raven"], "Name a folder"),
        (["--precision=int8"], "Choose from"),
    ],
)
def test_wrong_options_are_refused(tag, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    for name in ("a.wav", "b.wav"):
        write_noise(tmp_path / name, seed=0)
    with pytest.raises(SystemExit, match=message):
        tag("a.wav", *arguments)


def test_a_timeline_holds_each_windows_own_tags(tag, tagger, competition, tmp_path, monkeypatch, capsys):
    clips = [soundfile.read(path) for path in sorted((competition / "test").iterdir())[:4]]
    rate = clips[0][1]
    samples = np.concatenate([np.resize(clip, rate) for clip, _ in clips] + [np.zeros(rate * 5 // 4)])
    (tmp_path / "in").mkdir()
    soundfile.write(path := tmp_path / "in" / "long.wav", samples, rate)
    monkeypatch.setattr(audio, "BLOCK_FRAMES", 10_000)
    timeline = tagger.timeline(path, window=1, step=1)
    assert timeline.index.tolist() == [(0, 1), (1, 2), (2, 3), (3, 4), (4, 4.625), (4.625, 5.25)]
    np.testing.assert_allclose(timeline[:4], tagger.tag(np.split(samples[: 4 * rate], 4), rate), atol=1e-3)
    assert not timeline[4:].to_numpy().any()  # silence

    events = tagger.events(tagger.timeline(samples, rate))
    assert len(events) > 1
    tag(path, "--timeline")
    pd.testing.assert_frame_equal(pd.read_csv(io.StringIO(capsys.readouterr().out)).iloc[:, 1:], events, atol=1e-3)
    tag(path, "--format=audacity", f"--output={tmp_path}/labels.txt")
    labels = pd.read_csv(tmp_path / "labels.txt", sep="\t", names=["start", "end", "label"], quoting=csv.QUOTE_NONE)
    pd.testing.assert_frame_equal(labels, events.iloc[:, :3], atol=1e-3)
    (tmp_path / "in" / "empty.wav").touch()
    with pytest.raises(SystemExit, match="1"):
        tag(path.parent, "--format=raven", f"--output={tmp_path}/raven")
    raven = pd.read_csv(tmp_path / "raven" / "long.wav.selections.txt", sep="\t")
    assert raven.Selection.tolist() == list(range(1, len(events) + 1))
    assert raven.Annotation.tolist() == events.label.tolist()
    np.testing.assert_allclose(raven[["Begin Time (s)", "End Time (s)"]], events[["start", "end"]], atol=1e-3)


def test_a_damaged_recording_keeps_its_timeline_up_to_the_damage(tagger, tmp_path):
    write_noise(path := tmp_path / "cut.flac", seed=0, seconds=4)
    whole = tagger.timeline(path)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.warns(UserWarning, match=r"only in part: from [12]\.\d s on"):
        pd.testing.assert_frame_equal(tagger.timeline(path)[:4], whole[:4], atol=1e-3)


def test_a_batch_keeps_no_array_of_any_clip():
    """Each would pin the freed audio around it in the allocator: 2 GB over ten hours."""
    batch, frames = Batch([config := features(n_mels=4)]), np.arange(12, dtype=np.float16).reshape(3, 1, 4)
    expected, kept = frames.tolist(), weakref.ref(frames.base)
    batch.add({config: frames})
    del frames
    assert kept() is None
    assert batch.spectrograms(config, torch.device("cpu")).frames.tolist() == expected


def test_a_timeline_streams(tagger, tmp_path, monkeypatch):
    write_noise(tmp_path / "long.wav", seed=0, seconds=120)
    monkeypatch.setattr(audio, "BLOCK_FRAMES", 2**15)
    threads = min(torch.get_num_threads(), 2)
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
    tracemalloc.start()
    timeline = tagger.timeline(tmp_path / "long.wav", step=0.5)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert timeline.index[-1][1] == 120
    assert peak < 120 * 44_100 * 4 / 3


@settings(max_examples=12)
@given(
    st.integers(1, 30_000), st.booleans(), st.sampled_from([0, 30]), st.sampled_from([0, 0.5]), st.integers(255, 256)
)
def test_the_onnx_spectrogram_is_earmarks(length, perceptual, trim_db, pad_seconds, n_fft):
    changes = {"perceptual": perceptual, "trim_db": trim_db, "pad_seconds": pad_seconds, "n_fft": n_fft}
    config = features(channels=2, n_mels=16, sample_rate=16_000, hop_length=100, **changes)
    samples = (np.random.default_rng(length).standard_normal((2, length)) * np.hanning(length) ** 4).astype(np.float32)
    graph = onnxruntime.InferenceSession(features_model(config).SerializeToString())
    found = graph.run(None, {"samples": samples})[0].transpose(2, 0, 1)
    np.testing.assert_allclose(found, spectrogram(samples, config), atol=0.04)


def test_the_onnx_example_matches_torch_without_torch_or_earmark(trained, competition, tmp_path):
    main(["export", "onnx", f"--bundle={trained[0]}", f"--output={tmp_path}/onnx"])
    for name in ("torch", "earmark"):
        (tmp_path / "onnx" / f"{name}.py").write_text("raise ImportError")
    paths = sorted((competition / "test").iterdir())
    run = subprocess.run([sys.executable, tmp_path / "onnx" / "example.py", *paths], capture_output=True, check=True)
    scores = pd.read_csv(io.BytesIO(run.stdout), index_col=0)
    pd.testing.assert_frame_equal(scores, Tagger(trained[0]).tag(paths), atol=2e-3)
    with pytest.raises(SystemExit, match="is not empty"):
        main(["export", "onnx", f"--bundle={trained[0]}", f"--output={tmp_path}/onnx"])


def test_the_notebook_submits_a_hidden_test_set(small, tagger, competition, tmp_path, monkeypatch):
    monkeypatch.setattr(kaggle, "download_wheels", lambda *_: None)  # this environment lacks nothing
    main(["export", "kaggle", f"--bundle={small}", f"--output={tmp_path}/export"])
    cells = json.loads((tmp_path / "export" / "notebook.ipynb").read_text())["cells"]
    assert "hidden test set of 36 clips" in "".join(cells[0]["source"])

    hidden = tmp_path / "input" / "competitions" / "freesound"
    shutil.copytree(competition / "train_noisy", tmp_path / "clips")
    names = sorted(os.listdir(tmp_path / "clips"), reverse=True)
    expected = tagger.tag(tmp_path / "clips", raw=True).loc[names, tagger.classes[::-1]]
    (tmp_path / "clips" / names[0]).write_text("not audio")
    expected.iloc[0] = json.loads((small / "bundle.json").read_text())["priors"][::-1]
    shutil.make_archive(hidden / "test", "zip", tmp_path / "clips")
    (0 * expected).to_csv(hidden / "sample_submission.csv")
    (tmp_path / "working").mkdir()
    monkeypatch.chdir(tmp_path / "working")
    code = "\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code")
    with pytest.raises(FileNotFoundError, match="Attach the data set"):
        exec(code, {})
    shutil.move(tmp_path / "export" / "dataset", tmp_path / "input" / "my-model")
    exec(code, {})
    pd.testing.assert_frame_equal(pd.read_csv("submission.csv", index_col=0), expected, atol=1e-4)


def test_a_clip_past_the_limit_is_sent_to_the_timeline_whether_file_or_array(tagger, tmp_path, monkeypatch):
    monkeypatch.setattr(audio, "MAX_CLIP_SECONDS", 1)
    samples = np.random.default_rng(0).uniform(-0.1, 0.1, 16_000)
    soundfile.write(path := tmp_path / "long.wav", samples, 8_000)
    with pytest.warns(UserWarning, match="longer than the limit.*timeline"):
        scores = tagger.tag([path, samples, samples[:4_000]], 8_000)
    assert scores.isna().all(axis=1).tolist() == [True, True, False]
    assert len(set(scores.attrs["problems"].values())) == 1
    assert len(tagger.timeline(path)) > 1
