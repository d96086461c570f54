"""Turn blended scores into probabilities, and probabilities into decisions. Both are [clips, classes]."""

from dataclasses import dataclass

import numpy as np

from earmark.base.arrays import Array

BINS = 20
CANDIDATES = np.arange(1, 100) / 100
PRIOR_LABELS = 5  # each class's threshold also sees this many labels' worth of the average class


@dataclass(frozen=True)
class Calibration:
    """One strictly rising curve for all classes, so that each clip's ranking is unchanged, and a threshold a class."""

    scores: Array  # [points], from 0 to 1
    probabilities: Array  # [points], from 0 to 1
    thresholds: Array  # [classes]: the probability from which a class counts as present

    @classmethod
    def fit(cls, truth: Array, scores: Array) -> "Calibration":
        """Without clips, scores stay as they are and every threshold is a half."""
        if not truth.any():
            return cls(np.array([0.0, 1.0]), np.array([0.0, 1.0]), np.full(truth.shape[1], 0.5))
        points, levels = _rising_curve(truth.ravel(), scores.ravel().astype(float))
        return cls(points, levels, _thresholds(truth, np.interp(scores, points, levels)))

    def __call__(self, scores: Array) -> Array:
        return np.asarray(np.interp(scores, self.scores, self.probabilities))


def _rising_curve(truth: Array, scores: Array) -> tuple[Array, Array]:
    """Isotonic regression, with lines between the centres of its steps: flat steps would tie classes."""
    # Edges among the true labels resolve the top of the range, where all but a few scores lie below.
    shares = np.linspace(0, 1, BINS + 1)[1:-1]
    edges = np.unique([np.quantile(values, shares) for values in (scores, scores[truth])])
    bins = np.searchsorted(edges, scores)
    totals = np.stack([np.bincount(bins, weights) for weights in (None, truth, scores)], axis=1)

    def rate(step: Array) -> float:
        return float((step[1] + 0.5) / (step[0] + 1))  # never quite 0 or 1

    steps: list[Array] = []
    for step in totals[totals[:, 0] > 0]:
        while steps and rate(steps[-1]) >= rate(step):
            step = step + steps.pop()
        steps.append(step)
    centres = np.array([step[2] / step[0] for step in steps])
    inside = (centres > 0) & (centres < 1)
    return np.r_[0, centres[inside], 1], np.r_[0, np.array([rate(step) for step in steps])[inside], 1]


def _thresholds(truth: Array, probabilities: Array) -> Array:
    """Those with the best F1. A rare class leans on the others, and one without labels follows them."""
    labels = truth.sum(axis=0)
    hits, claims = np.zeros((2, len(CANDIDATES), len(labels)))
    for row, threshold in enumerate(CANDIDATES):
        claimed = probabilities >= threshold
        hits[row], claims[row] = (claimed & truth).sum(axis=0), claimed.sum(axis=0)
    hits, claims = (part + PRIOR_LABELS * part.sum(axis=1, keepdims=True) / labels.sum() for part in (hits, claims))
    f1 = 2 * hits / (claims + labels + PRIOR_LABELS)
    best = [np.flatnonzero(column >= column.max() - 1e-12) for column in f1.T]
    return CANDIDATES[[ties[len(ties) // 2] for ties in best]]
