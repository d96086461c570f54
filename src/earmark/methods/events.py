"""Cut a long recording into windows, and join the windows' decisions into events."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from earmark.base.arrays import Array


class Event(NamedTuple):
    start: float
    end: float
    label: int
    score: float  # the highest within the event


def sliding_windows(blocks: Iterable[Array], size: int, step: int) -> Iterator[tuple[int, Array]]:
    """Each window's first sample and its [samples, channels]. The last one ends where the recording does."""
    held: Array | None = None
    offset = start = covered = 0  # offset is where `held` begins in the recording
    for block in blocks:
        held = block if held is None else np.concatenate([held, block])
        while start + size <= offset + len(held):
            yield start, held[start - offset :][:size]
            covered, start = start + size, start + step
        done = max(0, len(held) - size)
        held, offset = held[done:], offset + done
    if held is not None and offset + len(held) > covered:
        yield offset, held


def boundaries(spans: Array) -> Array:
    """[windows + 1] times from the [windows, 2] spans. Each moment belongs to the window whose centre is nearest."""
    centres = spans.mean(axis=1)
    return np.r_[spans[0, 0], (centres[:-1] + centres[1:]) / 2, spans[-1, 1]]


def find_events(times: Array, scores: Array, thresholds: Array) -> list[Event]:
    """Each run of [windows, classes] scores that reach their threshold, in order of time."""
    present = np.pad(scores >= thresholds, ((1, 1), (0, 0))).astype(np.int8)
    labels, changes = np.nonzero(np.diff(present, axis=0).T)
    return sorted(
        Event(float(times[first]), float(times[after]), int(label), float(scores[first:after, label].max()))
        for label, first, after in zip(labels[::2], changes[::2], changes[1::2], strict=True)
    )
