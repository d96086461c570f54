"""Which noisy clips to trust, and how far."""

from collections.abc import Sequence

import numpy as np

from earmark.base.arrays import Array

SHARPNESSES = 2 ** np.linspace(-2, 3, 21)
EM_STEPS = 30
PRIOR_CLIPS = 10  # each class's rate of right labels is drawn towards the overall one as if by this many clips


def best_by_loss(truth: Array, losses: Array, *, n: float, cap: int) -> Array:
    """A mask of the `n` single-label clips with the lowest loss, cut to at most `cap` a class.

    An `n` below one is a share of all the clips. A `cap` of zero is no cap.
    """
    candidates = np.flatnonzero((truth.sum(axis=1) == 1) & np.isfinite(losses))
    best = candidates[np.argsort(losses[candidates], kind="stable")][: round(n * len(truth) if n < 1 else n)]
    if cap:
        best = best[np.cumsum(truth[best], axis=0)[truth[best]] <= cap]
    return np.isin(np.arange(len(truth)), best)


def above_threshold(weights: Array, threshold: float) -> Array:
    """A mask of the clips whose weight is at least `threshold` times the mean weight. NaN means never seen."""
    return np.asarray(weights >= threshold * np.nanmean(weights))


def relabel(truth: Array, opinions: Sequence[Array]) -> Array:
    """Soft labels: the teachers' belief in each class, times the chance of the given label if that class were true.

    `opinions` holds each teacher's probabilities. How far to sharpen them, and how often each given label is right,
    are those that make the given labels likeliest. A clip with several labels gets the sum over them, cut at one.
    """
    clips, given = np.nonzero(truth)
    logs = [_calibrated(np.log(opinion[clips].astype(float).clip(min=1e-12)), given)[0] for opinion in opinions]
    combined, odds = _calibrated(np.mean(logs, axis=0), given)
    belief = np.exp(combined)
    belief[np.arange(len(clips)), given] *= odds
    soft = np.zeros(truth.shape)
    np.add.at(soft, clips, belief / belief.sum(axis=1, keepdims=True))
    return soft.clip(max=1).astype(np.float32)


def _calibrated(logs: Array, given: Array) -> tuple[Array, Array]:
    """Log-probabilities at the best sharpness, and the odds that each given label adds to its class."""
    classes, best = logs.shape[1], (-np.inf, logs, np.ones(len(given)))
    logs = logs - logs.max(axis=1, keepdims=True)
    for sharpness in SHARPNESSES:
        sharpened = sharpness * logs - np.log(np.exp(sharpness * logs).sum(axis=1, keepdims=True))
        believed = np.exp(sharpened[np.arange(len(given)), given])
        right = _rates_of_right_labels(believed, given, classes)[given]
        wrong = (1 - right) / max(classes - 1, 1)
        if (likelihood := np.log(right * believed + wrong * (1 - believed)).sum()) > best[0]:
            best = (likelihood, sharpened, right / wrong)
    return best[1], best[2]


def _rates_of_right_labels(believed: Array, given: Array, classes: int) -> Array:
    """For each class, by expectation-maximisation."""
    right, counts = np.full(classes, 0.5), np.bincount(given, minlength=classes)
    for _ in range(EM_STEPS):
        odds = (right / (1 - right) * max(classes - 1, 1))[given]
        is_right = odds * believed / (odds * believed + 1 - believed)
        right = (np.bincount(given, is_right, classes) + PRIOR_CLIPS * is_right.mean()) / (counts + PRIOR_CLIPS)
        right = right.clip(0.01, 0.99)
    return right
