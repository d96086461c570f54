"""Decode and resample audio."""

import os
import zipfile
import zlib
from collections.abc import Iterator

import numpy as np
import soundfile
import soxr

from earmark.base.arrays import Array
from earmark.base.config import Features
from earmark.data.sources import Source

MAX_CLIP_SECONDS = 3_600
MAX_AMPLITUDE = 1e12  # louder samples would overflow float32 in a power spectrum
BLOCK_FRAMES = 2**21
UNKNOWN_FRAMES = 2**62  # a header may give more than this to say that it does not know


class BadAudioError(Exception):
    """A file that holds no usable audio. The message is the reason."""


def read_audio(source: Source, *, if_too_long: str = "split it") -> tuple[Array, int]:
    """Float32 [samples, channels], and their rate. `if_too_long` is the cure to offer for a clip past the limit."""
    blocks, seconds = [], 0.0
    for block, rate in stream_audio(source, if_too_long=if_too_long):
        blocks.append(block)
        seconds += len(block) / rate
        check_length(seconds, if_too_long)
    if not blocks:
        raise BadAudioError("it holds no samples")
    return blocks[0] if len(blocks) == 1 else np.concatenate(blocks), rate


def stream_audio(source: Source, *, if_too_long: str = "") -> Iterator[tuple[Array, int]]:
    """Blocks of float32 [samples, channels], each with its rate. soundfile reads what it can, and PyAV the rest.

    With `if_too_long`, a header that promises too long a clip is refused before anything is decoded.
    """
    if not os.path.isfile(source.path):
        raise BadAudioError("the file is missing")
    delivered = 0
    try:
        with soundfile.SoundFile(source.open()) as file:
            if if_too_long and file.frames < UNKNOWN_FRAMES:
                check_length(file.frames / file.samplerate, if_too_long)
            # numpy turns 16-bit samples into floats four times as fast as libsndfile does.
            whole = file.subtype == "PCM_16"
            while len(block := file.read(BLOCK_FRAMES, dtype="int16" if whole else "float32", always_2d=True)):
                delivered += len(block)
                if whole:
                    block = block.astype(np.float32)
                    block *= 2**-15
                yield block if file.subtype.startswith("PCM") else checked(block), file.samplerate
    except (zipfile.BadZipFile, zlib.error) as error:
        raise BadAudioError(f"its archive is damaged: {error}") from error
    except soundfile.SoundFileError:
        for block, rate in _stream_with_pyav(source):
            if len(block) > delivered:
                yield checked(block[delivered:]), rate
            delivered = max(0, delivered - len(block))


def checked(samples: Array) -> Array:
    if not max(samples.max(), -samples.min()) < MAX_AMPLITUDE:
        raise BadAudioError("it has samples that are NaN, infinite or absurdly large")
    return samples


def conform(samples: Array, rate: int, config: Features) -> Array:
    """[samples, channels] at any rate to [channels, samples] as configured."""
    samples = mix_channels(samples, config.channels)
    if rate != config.sample_rate:
        samples = soxr.resample(samples, rate, config.sample_rate, quality="HQ")
    return np.ascontiguousarray(samples.T) if samples.shape[1] == config.channels else samples.T.repeat(2, axis=0)


def mix_channels(samples: Array, channels: int) -> Array:
    """At most `channels` of [samples, channels]: their mean for one, else the first ones."""
    found = samples.shape[1]
    if channels == 1 and found > 1:
        return np.asarray(samples @ np.full((found, 1), 1 / found, np.float32))
    return samples[:, :channels]


def check_length(seconds: float, cure: str) -> None:
    if seconds > MAX_CLIP_SECONDS:
        raise BadAudioError(f"it is longer than the limit of {MAX_CLIP_SECONDS // 60} minutes; {cure}")


def _stream_with_pyav(source: Source) -> Iterator[tuple[Array, int]]:
    import av

    opened = source.open()
    try:
        # A file object, and no protocols, so that a playlist named like audio can never open anything else.
        with (
            open(opened, "rb") if isinstance(opened, str) else opened as file,
            av.open(file, "r", options={"protocol_whitelist": "none"}) as container,
        ):
            if not container.streams.audio:
                raise BadAudioError("it has no audio track")
            to_float = av.AudioResampler(format="flt")
            for packed in container.decode(audio=0):
                for frame in to_float.resample(packed):
                    yield frame.to_ndarray().reshape(frame.samples, -1), frame.sample_rate
    except (av.FFmpegError, ValueError) as error:
        raise BadAudioError("it is not audio in a format that can be read, or is damaged") from error
    except OSError as error:
        raise BadAudioError(f"it cannot be read: {error.strerror}") from error
