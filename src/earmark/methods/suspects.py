"""Which labels are probably wrong: labels and probabilities in, a ranking out. Both are [clips, classes]."""

import numpy as np

from earmark.base.arrays import Array

FLOOR = 1e-9


def label_doubts(truth: Array, probabilities: Array) -> Array:
    """For each clip, the log of how many times likelier its best other class is than its least likely label.

    A ratio, because a model that is unsure of everything gives a right label a low probability too.
    """
    logs = np.log(probabilities.astype(float).clip(min=FLOOR))
    return np.asarray(np.where(truth, -np.inf, logs).max(axis=1) - np.where(truth, logs, np.inf).min(axis=1))


def rank_suspects(truth: Array, probabilities: Array) -> Array:
    """The clips in which another class outranks a label, the most doubtful first."""
    doubts = label_doubts(truth, probabilities)
    return np.argsort(-doubts, kind="stable")[: np.count_nonzero(doubts > 0)]


def match_label_shares(truth: Array, probabilities: Array, *, iterations: int = 10) -> Array:
    """Probabilities that sum to one in each clip, with each class scaled to be predicted as often as it is given.

    On audio unlike its training clips a model favours some classes and shuns others, and would doubt all their labels.
    """
    beliefs = probabilities.astype(float).clip(min=FLOOR)
    given = truth.sum(axis=0) + 1
    for _ in range(iterations):
        beliefs /= beliefs.sum(axis=1, keepdims=True)
        beliefs *= given / beliefs.sum(axis=0)
    return np.asarray(beliefs / beliefs.sum(axis=1, keepdims=True))
