"""Audio that trips pipelines, made here, so that these run without outside data."""

import json

import av
import numpy as np
import pytest
import soundfile
import torch
from helpers import features, write_noise

from earmark.data.audio import BadAudioError, read_audio
from earmark.data.packs import Pack
from earmark.data.sources import Source
from earmark.engine.feed import Feed

RATE = 48_000
TONE = (0.5 * np.sin(2 * np.pi * 1_000 * np.arange(RATE) / RATE)).astype(np.float32)


def assert_is_the_tone(path):
    samples, rate = read_audio(Source(str(path)))
    assert len(samples) / rate == pytest.approx(1, abs=0.06)
    assert np.abs(np.fft.rfft(samples[:, 0], rate)).argmax() == 1_000
    assert samples.std() == pytest.approx(TONE.std(), rel=0.1)


@pytest.mark.parametrize(
    ("suffix", "codec"),
    [("m4a", "aac"), ("webm", "libopus"), ("opus", "libopus"), ("ogg", "flac"), ("mp3", "libmp3lame")],
)
def test_compressed_formats_decode(tmp_path, suffix, codec):
    frame = av.AudioFrame.from_ndarray(TONE[None], format="flt", layout="mono")
    frame.sample_rate = RATE
    with av.open(tmp_path / f"a.{suffix}", "w") as container:
        stream = container.add_stream(codec, rate=RATE, layout="mono")
        container.mux([packet for packet in [*stream.encode(frame), *stream.encode(None)] if packet.size])
    assert_is_the_tone(tmp_path / f"a.{suffix}")


def test_a_flac_file_that_does_not_know_its_length_decodes(tmp_path):
    soundfile.write(path := tmp_path / "a.flac", TONE, RATE)
    path.write_bytes(path.read_bytes()[:22] + bytes(4) + path.read_bytes()[26:])
    assert soundfile.info(path).frames == 2**63 - 1
    assert_is_the_tone(path)


def test_a_clip_past_the_limit_is_a_bad_clip(tmp_path):
    soundfile.write(tmp_path / "a.wav", np.zeros(3_601 * 100), 100)
    with pytest.raises(BadAudioError, match="limit of 60 minutes"):
        read_audio(Source(str(tmp_path / "a.wav")))


def test_silent_clips_and_clips_shorter_than_the_networks_stride_train_and_predict(project):
    for folder in ("train_curated", "test"):
        for path, samples in zip(
            sorted((project.input / folder).iterdir()), [[0.5], TONE[:900], 0 * TONE], strict=False
        ):
            soundfile.write(path, samples, RATE)
    project.run("02345", run="m3_curated", pad_seconds=0, rounds=0)
    assert not (project.output / "bad_clips.csv").exists()
    assert np.isfinite(project.table("predictions/m3_curated/test.csv").iloc[:, 1:]).all(axis=None)


def test_a_loud_neighbour_does_not_move_a_quiet_clips_floor(project):
    def quiet_features(output):
        project.run("0", output_dir=output)
        pack = Pack(next((project.folder / output).glob("features/*/test.json")), features(n_mels=16))
        entry = pack.entries[quiet.name]
        return np.load(pack.path)[entry.offset : entry.offset + entry.frames]

    quiet, neighbour, *_ = sorted((project.input / "test").iterdir())
    soundfile.write(quiet, TONE * 1e-3, RATE, "FLOAT")
    before = quiet_features("before")
    soundfile.write(neighbour, TONE * 1e4, RATE, "FLOAT")
    np.testing.assert_array_equal(quiet_features("after"), before)


def test_no_two_folds_or_epochs_share_a_seed(project, monkeypatch):
    steps, seeds = Feed.steps, []
    monkeypatch.setattr(Feed, "steps", lambda *given: (seeds.append(torch.initial_seed()), steps(*given))[1])
    project.run("02", run="m3_curated", epochs=3)
    assert len(seeds) == len(set(seeds)) == 6


def test_a_hundred_new_clips_are_all_that_is_computed(project):
    project.run("0")
    names = [f"new{number}.wav" for number in range(100)]
    for seed, name in enumerate(names):
        write_noise(project.input / "train_noisy" / name, seed=seed, seconds=0.05)
    label = json.dumps(project.json("manifests/00_preprocess.json")["classes"][0])
    with (project.input / "train_noisy.csv").open("a") as table:
        table.writelines(f"{name},{label}\n" for name in names)
    assert "100 clips computed, 92 already cached" in project.run("0")


def test_a_clip_past_the_limit_is_refused_before_it_is_decoded(tmp_path, monkeypatch):
    soundfile.write(tmp_path / "long.flac", np.zeros(3_601_000, np.int16), 1_000)
    monkeypatch.delattr(soundfile.SoundFile, "read")
    with pytest.raises(BadAudioError, match="limit of 60 minutes"):
        read_audio(Source(str(tmp_path / "long.flac")))
