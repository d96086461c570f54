"""Which stretches of each clip to run through a network, and which windows to read from each."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from earmark.base.arrays import Array

LENGTH_STEP = 16  # the networks' total stride: shared stretches are multiples of it
# In a shared stretch a window's edges see their neighbours. Pooling this share of it makes up for the wider view.
POOLED_SHARE = 7 / 8


@dataclass(frozen=True)
class Stretches:
    """Stretches of one length, so that they stack into batches."""

    length: int
    window: int  # frames that are pooled
    clips: Array  # [stretches]
    starts: Array  # [stretches]: the first frame, within the clip
    windows: Array  # [stretches, windows]: each window's first frame, within the stretch
    shares: Array  # [stretches]: each one's part in its clip's mean


def window_starts(lengths: Array, window: int, chunks: int, *, sparse: bool = False) -> Array:
    """[clips, chunks] evenly spaced from each clip's start to its end. One chunk is centred.

    If `sparse`, each moves to the nearest of the fewest windows that cover the clip.
    """
    positions = np.linspace(0, 1, chunks) if chunks > 1 else np.array([0.5])
    if sparse:
        gaps = ((lengths - 1) // window).clip(min=1)[:, None]
        positions = (positions * gaps).round() / gaps
    return np.asarray(((lengths - window).clip(min=0)[:, None] * positions).round().astype(np.int64))


def plan_stretches(
    lengths: Array, window: int, chunks: int, *, share: bool, sparse: bool = False
) -> Iterator[Stretches]:
    """Identical windows run once. With `share`, a clip whose windows overlap runs whole, once."""
    starts = window_starts(lengths, window, chunks, sparse=sparse)
    whole = -(-lengths // LENGTH_STEP) * LENGTH_STEP
    distinct = 1 + (np.diff(starts, axis=1) > 0).sum(axis=1)
    shared = share & (distinct > 1) & (whole < distinct * window)

    alone = np.flatnonzero(~shared)
    if len(alone):
        pairs = np.stack([alone.repeat(chunks), starts[alone].ravel()], axis=1)
        pairs, repeats = np.unique(pairs, axis=0, return_counts=True)
        yield Stretches(window, window, pairs[:, 0], pairs[:, 1], np.zeros((len(pairs), 1), np.int64), repeats / chunks)
    for length in np.unique(whole[shared]):
        clips = np.flatnonzero(shared & (whole == length))
        pooled = round(POOLED_SHARE * window)
        windows = window_starts(lengths[clips], pooled, chunks)
        yield Stretches(int(length), pooled, clips, np.zeros_like(clips), windows, np.ones(len(clips)))
