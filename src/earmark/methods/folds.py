"""Folds that balance every class and never split a group."""

from collections.abc import Sequence

import numpy as np

from earmark.base.arrays import Array

NO_FOLD = -1


def link_groups(*keys: Sequence[str]) -> Array:
    """A group number for each clip. Clips that share any key, directly or through others, share a group.

    An empty key links nothing.
    """
    parents = list(range(len(keys[0])))

    def root(clip: int) -> int:
        while parents[clip] != clip:
            parents[clip] = clip = parents[parents[clip]]
        return clip

    for column in keys:
        first: dict[str, int] = {}
        for clip, key in enumerate(column):
            if key:
                parents[root(clip)] = root(first.setdefault(key, clip))
    return np.unique([root(clip) for clip in range(len(parents))], return_inverse=True)[1]


def assign_folds(truth: Array, groups: Array, n_folds: int, *, seed: int, fixed: Array | None = None) -> Array:
    """A fold for each clip. A group with a clip whose `fixed` fold is not NO_FOLD goes to the first such fold.

    The other groups are dealt out, large ones and those with rare labels first, each to the fold that has least of
    its labels.
    """
    sizes = np.bincount(groups)
    labels = np.zeros((len(sizes), truth.shape[1]), np.float32)
    np.add.at(labels, groups, truth)
    folds = np.full(len(sizes), NO_FOLD)
    if fixed is not None:
        placed = np.flatnonzero(fixed != NO_FOLD)[::-1]
        folds[groups[placed]] = fixed[placed]
    held = np.stack([labels[folds == fold].sum(axis=0) for fold in range(n_folds)])
    filled = np.array([sizes[folds == fold].sum() for fold in range(n_folds)])
    totals = labels.sum(axis=0).clip(min=1)
    rarest = np.where(labels > 0, totals, np.inf).min(axis=1)
    shuffled = np.random.RandomState(seed).permutation(len(sizes))  # RandomState's stream is frozen for good
    for group in np.lexsort((shuffled, rarest, -labels.sum(axis=1))):
        if folds[group] == NO_FOLD:
            crowding = (held @ (labels[group] / totals.astype(float))).round(9)
            fold = folds[group] = np.lexsort((filled, crowding))[0]
            held[fold] += labels[group]
            filled[fold] += sizes[group]
    return folds[groups]
