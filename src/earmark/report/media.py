"""A clip's sound and spectrogram, small enough to go inside the page."""

import base64
import io
from pathlib import Path

import numpy as np

from earmark.base.arrays import Array
from earmark.base.artifacts import atomic
from earmark.base.errors import UserError
from earmark.data.audio import BadAudioError, mix_channels, read_audio
from earmark.data.identity import audio_fingerprint
from earmark.data.sources import Source

# A sound is at most 45 kB, and a page holds at most 190. That is what keeps it under 15 MB.
EXCERPT_SECONDS, BIT_RATE, RATE = 15, 24_000, 24_000
PICTURE_SIZE = (288, 72)
PEAK, MAX_GAIN = 0.5, 30


def data_url(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"


def sound(cache: Path, source: Source, audio: str) -> str:
    """The clip as Ogg Opus. It is empty if the file is gone, or no longer the recording with that fingerprint."""
    path = cache / f"{audio}-{EXCERPT_SECONDS}s-{BIT_RATE}.ogg"
    if not path.exists():
        try:
            samples, rate = read_audio(source)
        except (BadAudioError, UserError, KeyError):  # the last two: its archive is damaged, or lacks it
            return ""
        if audio_fingerprint(samples, rate) != audio:
            return ""
        with atomic(path) as partial:
            partial.write_bytes(_opus(loudest(mix_channels(samples, 1)[:, 0], EXCERPT_SECONDS * rate), rate))
    return data_url("audio/ogg", path.read_bytes())


def loudest(samples: Array, length: int) -> Array:
    if len(samples) <= length:
        return samples
    energy = np.cumsum(np.square(samples, dtype=float))
    return samples[1 + (energy[length:] - energy[:-length]).argmax() :][:length]


def picture(frames: Array) -> str:
    """Decibels [frames, channels, mels] as an image, with time to the right and pitch upwards."""
    from matplotlib import colormaps
    from PIL import Image

    decibels = frames.mean(axis=1, dtype=np.float32).T[::-1]
    shrunk = np.asarray(Image.fromarray(decibels).resize(PICTURE_SIZE, Image.Resampling.BILINEAR))
    colours = colormaps["magma"]((shrunk - shrunk.min()) / max(np.ptp(shrunk), 1e-3), bytes=True)
    Image.fromarray(colours[..., :3]).save(file := io.BytesIO(), "JPEG", quality=60, optimize=True)
    return data_url("image/jpeg", file.getvalue())


def _opus(samples: Array, rate: int) -> bytes:
    import av
    import soxr

    samples = samples * min(MAX_GAIN, PEAK / max(float(np.abs(samples).max()), 1e-9))
    samples = np.pad(soxr.resample(samples, rate, RATE), (0, 1))  # so that it is never empty
    frame = av.AudioFrame.from_ndarray(samples[None], format="flt", layout="mono")
    frame.sample_rate = RATE
    options = {"b": str(BIT_RATE), "vbr": "off", "compression_level": "2", "frame_duration": "60"}
    with av.open(file := io.BytesIO(), "w", format="ogg") as container:
        stream = container.add_stream("libopus", rate=RATE, layout="mono", options=options)
        container.mux([*stream.encode(frame), *stream.encode(None)])
    return file.getvalue()
