"""An ensemble's figures, for metrics.json and the screen."""

from typing import Any

import numpy as np
import pandas as pd

from earmark.base.arrays import Array
from earmark.base.console import say
from earmark.methods.metrics import class_totals, score, standard_error

MAX_PRINTED_CLASSES = 20


def evaluate(metric: str, classes: tuple[str, ...], clips: pd.DataFrame, truth: Array, scores: Array) -> dict[str, Any]:
    """The score overall, for each class, and for each fold, device and leaderboard where there are several."""
    sums, counts = class_totals(metric, truth, scores)
    figures: dict[str, Any] = {
        "score": score(metric, truth, scores),
        "standard_error": standard_error(metric, truth, scores),
        "per_class": {name: float(total / n) for name, total, n in zip(classes, sums, counts, strict=True) if n},
    }
    for column in ("fold", "device", "usage"):
        values = clips[column].to_numpy()
        parts = {str(value): (values == value) & truth.any(axis=1) for value in np.unique(values) if value != ""}
        if len(parts) > 1:
            figures[f"per_{column}"] = {
                name: score(metric, truth[rows], scores[rows]) for name, rows in parts.items() if rows.any()
            }
    return figures


def print_figures(title: str, metric: str, figures: dict[str, Any]) -> None:
    say(f"{title} {metric} {figures['score']:.4f} +/- {figures['standard_error']:.4f} (standard error)")
    for part in ("fold", "device", "usage", "class"):
        values = figures.get(f"per_{part}", {})
        if values and (part != "class" or (metric == "accuracy" and len(values) <= MAX_PRINTED_CLASSES)):
            say(f"  by {part}: " + ", ".join(f"{name} {value:.3f}" for name, value in values.items()))
