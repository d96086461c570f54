"""Choose an ensemble's members, and rescale and average their scores. Scores are [clips, classes] in [0, 1]."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from earmark.base.arrays import Array

RESCALINGS = ("rank", "none", "geometric", "minmax")
MAX_KNOTS = 1_000
TAIL = 1e-3  # the room left at each end for scores beyond the fitted range


@dataclass(frozen=True)
class Blend:
    """A fitted blend. A clip's result depends on that clip's scores alone."""

    rescale: str
    knots: Array  # [members, knots, classes]: the scores that map to evenly spaced levels

    @classmethod
    def fit(cls, rescale: str, members: Sequence[Array]) -> "Blend":
        clips = len(members[0])
        knots = {"rank": min(clips, MAX_KNOTS), "minmax": 2}.get(rescale, 0)
        positions = np.linspace(0, clips - 1, knots).round().astype(int)
        return cls(rescale, np.stack([np.sort(scores, axis=0)[positions] for scores in members]))

    def __call__(self, members: Sequence[Array]) -> Array:
        if self.rescale == "geometric":
            return np.asarray(np.exp(np.mean([np.log(s.astype(float).clip(min=1e-30)) for s in members], axis=0)))
        if self.rescale != "none":
            members = [_rescaled(scores, knots) for scores, knots in zip(members, self.knots, strict=True)]
        return np.asarray(np.mean(members, axis=0, dtype=float))


def correlations(members: Sequence[Array]) -> Array:
    return np.atleast_2d(np.corrcoef(np.stack([scores.ravel() for scores in members]), dtype=np.float32))


def least_correlated(correlation: Array, first: int, limit: int) -> list[int]:
    """Start from `first`, and keep adding the member with the lowest mean correlation to those chosen."""
    chosen = [first]
    while len(chosen) < min(limit, len(correlation)):
        closeness = np.nan_to_num(correlation[chosen], nan=1).mean(axis=0)
        closeness[chosen] = np.inf
        chosen.append(int(closeness.argmin()))
    return chosen


def _rescaled(scores: Array, knots: Array) -> Array:
    """Piecewise linear through (0, 0), the knots and (1, 1), so that order survives beyond the knots."""
    levels = np.concatenate([[0], np.linspace(TAIL, 1 - TAIL, len(knots)), [1]])
    columns = []
    for values, class_knots in zip(scores.T, knots.T, strict=True):
        points, tie = np.unique(np.concatenate([[0], class_knots, [1]]), return_inverse=True)
        columns.append(np.interp(values, points, np.bincount(tie, levels) / np.bincount(tie)))
    return np.stack(columns, axis=1)
