"""Where a score is lost, and what each member of a blend adds to it."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from earmark.base.arrays import Array
from earmark.methods.blending import Blend
from earmark.methods.metrics import label_scores


def lost_scores(metric: str, truth: Array, scores: Array) -> tuple[Array, Array]:
    """What each clip and each class takes off a perfect score. Both sum to one minus the score."""
    clips, classes, values = label_scores(metric, truth, scores)
    lost = (1 - values) / len(values)
    return np.bincount(clips, lost, len(truth)), np.bincount(classes, lost, truth.shape[1])


def confusions(truth: Array, scores: Array) -> Counter[tuple[int, int]]:
    """For each label that a wrong class outranks or ties: the label, and the wrong class that scored highest."""
    clips, labels = np.nonzero(truth)
    wrong = np.where(truth, -np.inf, scores)
    beaten = wrong.max(axis=1)[clips] >= scores[clips, labels]
    return Counter(zip(labels[beaten].tolist(), wrong.argmax(axis=1)[clips][beaten].tolist(), strict=True))


def contributions(metric: str, truth: Array, members: Sequence[Array], blend: Blend) -> list[tuple[float, float]]:
    """For each of several members: the blend's score minus its score without that one, and the standard error."""
    # Each member is rescaled once, so that the work grows with the number of members and not with its square.
    parts = [Blend.fit(blend.rescale, [scores])([scores]) for scores in members]
    if blend.rescale in ("geometric", "weighted"):
        shares = blend.weights if len(blend.weights) else np.ones(len(parts))
        parts = [share * np.log(part) for share, part in zip(shares, parts, strict=True)]
    total = sum(parts[1:], start=parts[0])
    clips, _, whole = label_scores(metric, truth, total)
    found = []
    for part in parts:
        gains = whole - label_scores(metric, truth, total - part)[2]
        residuals = np.bincount(clips, gains - gains.mean())
        found.append((float(gains.mean()), float(np.linalg.norm(residuals) / len(gains))))
    return found
