"""Choose an ensemble's members, and rescale and average their scores. Scores are [clips, classes] in [0, 1]."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from earmark.base.arrays import Array

RESCALINGS = ("rank", "none", "geometric", "minmax")
MAX_KNOTS = 1_000
TAIL = 1e-3  # the room left at each end for scores beyond the fitted range
NEWTON_STEPS, PULL_TO_EQUAL = 30, 1.0


@dataclass(frozen=True)
class Blend:
    """A fitted blend. A clip's result depends on that clip's scores alone."""

    rescale: str
    knots: Array  # [members, knots, classes]: the scores that map to evenly spaced levels
    weights: Array = field(default_factory=lambda: np.empty(0))  # [members] of a geometric mean; none if equal

    @classmethod
    def fit(cls, rescale: str, members: Sequence[Array]) -> "Blend":
        clips = len(members[0])
        knots = {"rank": min(clips, MAX_KNOTS), "minmax": 2}.get(rescale, 0)
        positions = np.linspace(0, clips - 1, knots).round().astype(int)
        return cls(rescale, np.stack([np.sort(scores, axis=0)[positions] for scores in members]))

    def __call__(self, members: Sequence[Array]) -> Array:
        if self.rescale in ("geometric", "weighted"):
            return np.asarray(np.exp(np.average(_logs(members), 0, self.weights if len(self.weights) else None)))
        if self.rescale != "none":
            members = [_rescaled(scores, knots) for scores, knots in zip(members, self.knots, strict=True)]
        return np.asarray(np.mean(members, axis=0, dtype=float))


def cross_fit(rescale: str, members: Sequence[Array], truth: Array, folds: Array) -> tuple[Blend, Array]:
    """The blend of these out-of-fold scores, and its own. No clip's labels shape the weights that score it."""
    blend = Blend.fit(rescale, members)
    scores = blend(members)
    if rescale != "weighted":
        return blend, scores

    def fitted(rows: Array) -> Blend:
        return replace(blend, weights=fit_weights([member[rows] for member in members], truth[rows]))

    for fold in np.unique(folds):
        scores[folds == fold] = fitted(folds != fold)([member[folds == fold] for member in members])
    return fitted(np.arange(len(truth))), scores


def fit_weights(members: Sequence[Array], truth: Array) -> Array:
    """Shares of a geometric mean that make the true labels likeliest. A timid member's share makes up for it."""
    logs = _logs(members).transpose(1, 0, 2)  # [clips, members, classes]
    observed, labels = np.einsum("nmk,nk->m", logs, truth), truth.sum(axis=1)
    equal = np.full(len(members), 1 / len(members))

    def loss(weights: Array) -> float:
        normalisers = np.logaddexp.reduce(weights @ logs, axis=1)
        return labels @ normalisers - observed @ weights + PULL_TO_EQUAL / 2 * np.square(weights - equal).sum()

    weights = equal
    for _ in range(NEWTON_STEPS):
        blended = weights @ logs
        belief = np.exp(blended - np.logaddexp.reduce(blended, axis=1, keepdims=True))[:, None]
        expected = (logs * belief).sum(axis=2)
        spread = (logs - expected[..., None]) * np.sqrt(belief * labels[:, None, None])
        gradient = labels @ expected - observed + PULL_TO_EQUAL * (weights - equal)
        hessian = np.tensordot(spread, spread, ((0, 2), (0, 2))) + PULL_TO_EQUAL * np.eye(len(weights))
        free, step = (weights > 0) | (gradient < 0), np.zeros(len(weights))
        step[free] = np.linalg.solve(hessian[np.ix_(free, free)], gradient[free])
        previous = weights
        weights = min(((previous - size * step).clip(min=0) for size in (1, 0.3, 0.1, 0.01)), key=loss)
        if np.abs(weights - previous).max() < 1e-4:
            break
    return weights / weights.sum() if weights.any() else equal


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


def _logs(members: Sequence[Array]) -> Array:
    return np.log(np.asarray(members, float).clip(min=1e-30))


def _rescaled(scores: Array, knots: Array) -> Array:
    """Piecewise linear through (0, 0), the knots and (1, 1), so that order survives beyond the knots."""
    levels = np.concatenate([[0], np.linspace(TAIL, 1 - TAIL, len(knots)), [1]])
    columns = []
    for values, class_knots in zip(scores.T, knots.T, strict=True):
        points, tie = np.unique(np.concatenate([[0], class_knots, [1]]), return_inverse=True)
        columns.append(np.interp(values, points, np.bincount(tie, levels) / np.bincount(tie)))
    return np.stack(columns, axis=1)
