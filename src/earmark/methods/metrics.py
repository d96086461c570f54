"""lwlrap and accuracy. `truth` is boolean [clips, classes], and `scores` has the same shape."""

import numpy as np

from earmark.base.arrays import Array


def label_scores(metric: str, truth: Array, scores: Array) -> tuple[Array, Array, Array]:
    """The clip, the class and the score of every true label. The metric is the mean of those scores.

    A tie takes the worst rank, in both metrics.
    """
    clips, classes = np.nonzero(truth)
    ranked_above = scores[clips] >= scores[clips, classes][:, None]
    precision = (ranked_above & truth[clips]).sum(axis=1) / ranked_above.sum(axis=1)
    return clips, classes, precision if metric == "lwlrap" else (precision == 1).astype(float)


def score(metric: str, truth: Array, scores: Array) -> float:
    return float(label_scores(metric, truth, scores)[2].mean())


def standard_error(metric: str, truth: Array, scores: Array) -> float:
    """The standard error of the score, with clips as the independent draws."""
    clips, _, values = label_scores(metric, truth, scores)
    residuals = np.bincount(clips, values - values.mean())
    labelled = len(np.unique(clips))
    return float(np.sqrt(np.square(residuals).sum() * labelled / max(labelled - 1, 1)) / len(values))


def paired_bootstrap(metric: str, truth: Array, first: Array, second: Array, draws: int = 4_000) -> Array:
    """The second's score minus the first's, on `draws` resamplings of the clips."""
    clips, _, before = label_scores(metric, truth, first)
    gains = np.bincount(clips, label_scores(metric, truth, second)[2] - before, len(truth))
    labels, rng = truth.sum(axis=1), np.random.default_rng(0)
    samples = (rng.integers(len(truth), size=len(truth)) for _ in range(draws))
    return np.array([gains[sample].sum() / labels[sample].sum() for sample in samples])


def class_totals(metric: str, truth: Array, scores: Array) -> tuple[Array, Array]:
    """For each class, the sum of its labels' scores and their number."""
    _, classes, values = label_scores(metric, truth, scores)
    return np.bincount(classes, values, truth.shape[1]), np.bincount(classes, minlength=truth.shape[1])


def inverse_lwlrap_weights(truth: Array, scores: Array) -> Array:
    """Class weights with a mean of one. Each class gets one label at the overall score, which tames rare classes."""
    sums, counts = class_totals("lwlrap", truth, scores)
    weights = (counts + 1) / (sums + sums.sum() / counts.sum())
    return np.asarray(weights / weights.mean())


def log_loss(truth: Array, probabilities: Array) -> Array:
    """Each clip's binary cross-entropy, summed over classes."""
    given = np.where(truth, probabilities, 1 - probabilities.astype(float))
    return np.asarray(-np.log(given.clip(min=1e-15)).sum(axis=1))


def cross_entropy(truth: Array, probabilities: Array) -> Array:
    """Each clip's categorical cross-entropy, with its labels sharing one unit of probability."""
    logs = np.log(probabilities.astype(float).clip(min=1e-15))
    return np.asarray(-(truth * logs).sum(axis=1) / truth.sum(axis=1).clip(min=1))
