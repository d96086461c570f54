"""Which noisy clips to trust, and how far."""

import numpy as np

from earmark.base.arrays import Array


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


def relabel(truth: Array, probabilities: Array, *, iterations: int = 30, prior_clips: float = 10) -> Array:
    """Soft labels: a teacher's belief in each class, times the chance of the given label if that class were true.

    How often each given label is right is estimated from the same numbers by expectation-maximisation. Each class's
    rate is drawn towards the overall one as if by `prior_clips` more clips. A clip with several labels gets the
    sum over them, cut at one.
    """
    clips, given = np.nonzero(truth)
    classes, labels = truth.shape[1], np.arange(len(clips))
    belief = probabilities[clips].astype(float).clip(min=1e-9)
    belief /= belief.sum(axis=1, keepdims=True)
    believed, counts = belief[labels, given], np.bincount(given, minlength=classes)
    right = np.full(classes, 0.5)
    for _ in range(iterations):
        odds = (right / (1 - right) * max(classes - 1, 1))[given]
        is_right = odds * believed / (odds * believed + 1 - believed)
        right = (np.bincount(given, is_right, classes) + prior_clips * is_right.mean()) / (counts + prior_clips)
        right = right.clip(0.01, 0.99)
    belief[labels, given] *= odds
    soft = np.zeros(truth.shape)
    np.add.at(soft, clips, belief / belief.sum(axis=1, keepdims=True))
    return soft.clip(max=1).astype(np.float32)
