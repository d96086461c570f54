"""Waveforms to spectrograms. The values are librosa's; blocks of frames that fit the CPU's cache make them faster."""

from functools import cache

import numpy as np
import torch

from earmark.base.arrays import Array
from earmark.base.config import Features
from earmark.base.errors import UserError

DB_RANGE = 80
MIN_POWER = 1e-10
BLOCK_SAMPLES = 80 * 2048
TRIM_HOP, TRIM_HOPS_A_FRAME = 512, 4
FILTERS_A_BAND = 8


def spectrogram(samples: Array, config: Features) -> Array:
    """Float32 [channels, samples] at the configured rate to float16 decibels [frames, channels, mels]."""
    if config.trim_db:
        samples = trim(samples, config.trim_db)
    missing = max(0, round(config.pad_seconds * config.sample_rate) - samples.shape[1])
    channels = [_decibels(channel, missing, config) for channel in samples]
    return torch.from_numpy(np.stack(channels, axis=1)).half().numpy()


def trim(samples: Array, below_peak_db: float) -> Array:
    """Cut the quiet ends off [channels, samples]."""
    channels, length = samples.shape
    whole, half = length // TRIM_HOP, TRIM_HOPS_A_FRAME // 2
    hops = samples[:, : whole * TRIM_HOP].reshape(channels, whole, TRIM_HOP)
    energy = np.zeros((channels, whole + TRIM_HOPS_A_FRAME))
    energy[:, half : half + whole] = np.vecdot(hops, hops)
    energy[:, half + whole] = np.square(samples[:, whole * TRIM_HOP :]).sum(axis=1)
    frames = sum(energy[:, hop : hop + whole + 1] for hop in range(TRIM_HOPS_A_FRAME))
    power = np.maximum(np.max(frames, axis=0) / (TRIM_HOP * TRIM_HOPS_A_FRAME), MIN_POWER)
    loud = np.flatnonzero(power > power.max() * 10 ** (-below_peak_db / 10))
    return samples[:, loud[0] * TRIM_HOP : (loud[-1] + 1) * TRIM_HOP]


@cache
def mel_filters(config: Features) -> Array:
    """Slaney's triangles of equal area, [FFT bins, mels]."""
    nyquist, step = config.sample_rate / 2, np.log(6.4) / 27
    if config.min_frequency >= nyquist:
        raise UserError(f"MIN_FREQUENCY is {config.min_frequency:g}. Set it below half the sample rate, {nyquist:g}.")
    ends = [hz * 3 / 200 if hz < 1000 else 15 + np.log(hz / 1000) / step for hz in (config.min_frequency, nyquist)]
    mels = np.linspace(ends[0], ends[1], config.n_mels + 2)
    edges = np.where(mels < 15, mels * 200 / 3, 1000 * np.exp(step * (mels - 15)))
    low, centre, high = edges[:-2], edges[1:-1], edges[2:]
    hertz = np.fft.rfftfreq(config.n_fft, 1 / config.sample_rate)[:, None]
    triangles = np.minimum((hertz - low) / (centre - low), (high - hertz) / (high - centre)).clip(min=0)
    if empty := int((triangles.max(axis=0) == 0).sum()):
        raise UserError(
            f"{empty} of {config.n_mels} mel filters are empty with an FFT of {config.n_fft}. "
            "Lower N_MELS or raise N_FFT."
        )
    return np.asarray(triangles * 2 / (high - low), dtype=np.float32)


def a_weighting(hertz: Array) -> Array:
    """The gain of IEC 61672's A curve in decibels, with a floor for 0 Hz."""
    square = hertz**2
    low, lower_mid, upper_mid, high = np.array([20.598997, 107.65265, 737.86223, 12194.217]) ** 2
    poles = (square + low) * (square + high) * np.sqrt((square + lower_mid) * (square + upper_mid))
    return np.maximum(2 + 20 * np.log10(np.maximum(high * square**2 / poles, 1e-10)), -DB_RANGE)


@cache
def _bands(config: Features) -> list[tuple[slice, slice, Array]]:
    """The filter bank cut into its blocks that are not zero: FFT bins, mels and weights."""
    # A filter that acts on power takes each bin twice, and so adds the squared real and imaginary parts itself.
    filters, bands = mel_filters(config).repeat(1 if config.perceptual else 2, axis=0), []
    for first in range(0, config.n_mels, FILTERS_A_BAND):
        mels = slice(first, first + FILTERS_A_BAND)
        used = np.flatnonzero(filters[:, mels].any(axis=1))
        bins = slice(used[0], used[-1] + 1)
        bands.append((bins, mels, np.asfortranarray(filters[bins, mels])))
    return bands


@cache
def _hann(size: int) -> torch.Tensor:
    return torch.hann_window(size, dtype=torch.float64).float()


def _to_mels(spectra: Array, config: Features) -> Array:
    out = np.empty((len(spectra), config.n_mels), np.float32)
    for bins, mels, weights in _bands(config):
        np.matmul(spectra[:, bins], weights, out=out[:, mels])
    return out


def _to_decibels(power: Array) -> Array:
    decibels = 10 * np.log10(np.maximum(power, MIN_POWER, out=power), out=power)
    return np.maximum(decibels, decibels.max() - DB_RANGE, out=decibels)


def _decibels(samples: Array, padding: int, config: Features) -> Array:
    size, hop = config.n_fft, config.hop_length
    start = size // 2 + padding // 2
    frames = 1 + max(0, len(samples) + padding - size % 2) // hop
    power = np.zeros((frames, size // 2 + 1 if config.perceptual else config.n_mels), np.float32)
    # Frames that lie wholly in the padding have no power, and need no FFT.
    first, last = max(0, (start - size) // hop), min(frames, (start + len(samples)) // hop + 1)
    block = max(1, BLOCK_SAMPLES // size)
    for at in range(first, last, block):
        end = min(at + block, last)
        stretch = _excerpt(samples, at * hop - start, (end - 1) * hop + size - start)
        spectra = torch.fft.rfft(torch.from_numpy(stretch).unfold(0, size, hop) * _hann(size))
        squares = spectra.numpy().view(np.float32)
        squares *= squares
        power[at:end] = squares[:, ::2] + squares[:, 1::2] if config.perceptual else _to_mels(squares, config)
    if not config.perceptual:
        return _to_decibels(power)
    weighting = a_weighting(np.fft.rfftfreq(size, 1 / config.sample_rate)).astype(np.float32)
    return _to_mels(_to_decibels(power) + weighting, config)


def _excerpt(samples: Array, start: int, end: int) -> Array:
    """`samples[start:end]`, with zeros beyond either end."""
    if start >= 0 and end <= len(samples):
        return samples[start:end]
    excerpt, inside = np.zeros(end - start, np.float32), samples[max(start, 0) : max(end, 0)]
    excerpt[max(-start, 0) :][: len(inside)] = inside
    return excerpt
