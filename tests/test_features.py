import librosa
import numpy as np
import pytest
import soundfile
from helpers import SHARED, features, needs_shared
from hypothesis import given
from hypothesis import strategies as st

from earmark.base.errors import UserError
from earmark.data.audio import BadAudioError, conform, read_audio
from earmark.data.sources import Source
from earmark.methods.spectrogram import a_weighting, mel_filters, spectrogram, trim

FLOAT16_DB = 0.035  # half a step of float16 between 64 and 128
PERCEPTUAL = {
    "trim_db": 0,
    "pad_seconds": 0,
    "n_fft": 2048,
    "hop_length": 512,
    "n_mels": 256,
    "min_frequency": 0,
    "perceptual": True,
}


def librosa_log_mel(samples):
    samples, _ = librosa.effects.trim(samples, top_db=60)
    missing = max(0, 4 * 44_100 - len(samples))
    samples = np.pad(samples, (missing // 2, missing - missing // 2))
    power = librosa.feature.melspectrogram(y=samples, sr=44_100, n_fft=1920, hop_length=690, n_mels=64, fmin=20)
    return librosa.power_to_db(power).T


def burst(seed, length):
    rng = np.random.default_rng(seed)
    envelope = np.exp(-(((np.arange(length) / length - rng.random()) / rng.uniform(0.05, 1)) ** 2))
    return (rng.normal(size=length) * envelope * 10 ** rng.uniform(-3, 0)).astype(np.float32)


@given(seed=st.integers(0, 999), length=st.one_of(st.integers(1, 3_000), st.integers(3_000, 260_000)))
def test_log_mels_equal_librosas(seed, length):
    samples = burst(seed, length)
    np.testing.assert_allclose(spectrogram(samples[None], features())[:, 0], librosa_log_mel(samples), atol=FLOAT16_DB)


@needs_shared
@pytest.mark.parametrize(
    "name",
    ["fsdkaggle2019/clips/00c4e82c.wav", "formats/41 - 6 channels (5.1).flac", "formats/21 - samplerate 22050Hz.flac"],
)
def test_real_files_equal_librosas(name):
    ours = spectrogram(conform(*read_audio(Source(str(SHARED / name))), features()), features())[:, 0]
    np.testing.assert_allclose(ours, librosa_log_mel(librosa.load(SHARED / name, sr=44_100)[0]), atol=FLOAT16_DB)


@pytest.mark.filterwarnings("ignore:divide by zero")
@pytest.mark.parametrize("rate", [22_050, 44_100])
def test_perceptual_features_equal_librosas_for_each_channel(rate):
    samples = np.stack([burst(1, 30_000), burst(2, 30_000)])
    ours = spectrogram(samples, features(sample_rate=rate, channels=2, **PERCEPTUAL))
    for channel, signal in enumerate(samples):
        power = np.abs(librosa.stft(signal, n_fft=2048, hop_length=512)) ** 2
        weighted = librosa.perceptual_weighting(power, librosa.fft_frequencies(sr=rate, n_fft=2048))
        expected = librosa.feature.melspectrogram(S=weighted, sr=rate, n_mels=256).T
        np.testing.assert_allclose(ours[:, channel], expected, atol=0.002, rtol=0.001)


@given(seed=st.integers(0, 999), length=st.integers(1, 60_000), depth=st.integers(10, 80))
def test_trimming_equals_librosas(seed, length, depth):
    samples = np.stack([burst(seed, length), burst(seed + 1, length)])
    np.testing.assert_array_equal(trim(samples, depth), librosa.effects.trim(samples, top_db=depth)[0])


def test_four_seconds_are_256_frames():
    assert spectrogram(burst(0, 500)[None], features()).shape == (256, 1, 64)
    assert features().frames(4) == 256


@pytest.mark.parametrize("config", [features(), features(**PERCEPTUAL)])
@pytest.mark.parametrize("samples", [np.zeros(9_000), np.ones(1), burst(0, 9_000) * 1e9])
def test_silent_tiny_and_huge_clips_stay_finite(samples, config):
    assert np.isfinite(spectrogram(samples[None].astype(np.float32), config)).all()


def test_a_weighting_is_zero_at_1_khz_and_finite_at_0_hz():
    np.testing.assert_allclose(a_weighting(np.array([0.0, 100, 1000])), [-80, -19.1, 0], atol=0.05)


def test_empty_mel_filters_are_refused():
    with pytest.raises(UserError, match="Lower N_MELS or raise N_FFT"):
        mel_filters(features(n_fft=256, n_mels=128))


def test_a_mono_file_feeds_both_channels():
    samples = burst(0, 5_000)
    np.testing.assert_array_equal(conform(samples[:, None], 44_100, features(channels=2)), [samples, samples])


def test_nan_samples_are_a_bad_clip(tmp_path):
    soundfile.write(tmp_path / "a.wav", np.array([0, np.nan, 0]), 8_000, "FLOAT")
    with pytest.raises(BadAudioError, match="NaN"):
        read_audio(Source(str(tmp_path / "a.wav")))


@needs_shared
def test_formats_that_trip_loaders():
    files = [path for path in (SHARED / "formats").iterdir() if path.suffix != ".txt"]
    assert len(files) > 5
    for path in files:
        if path.name == "test1_empty.wav":
            with pytest.raises(BadAudioError, match="no samples"):
                read_audio(Source(str(path)))
        else:
            samples, rate = read_audio(Source(str(path)))
            assert 0.2 < len(samples) / rate < 60, path
            assert samples.std() > 1e-4, path
