"""The sections about the clips: what there is, where score is lost, and which labels are probably wrong."""

from typing import Any

import numpy as np
import pandas as pd

from earmark.base.arrays import Array
from earmark.data.clips import CURATED, NOISY, TEST
from earmark.methods.diagnosis import confusions, lost_scores
from earmark.methods.suspects import rank_suspects
from earmark.report import figures
from earmark.report.cards import Card, Deck
from earmark.runs.corrections import Row
from earmark.runs.dataset import Dataset
from earmark.runs.result import Result

MAX_CLASSES, MAX_CONFUSIONS, MAX_WORST = 600, 20, 24
WORST_A_CLASS = 3  # or one failing class would fill the list
MAX_SUSPECTS = {CURATED: 50, NOISY: 100}
Section = dict[str, Any]


def data(dataset: Dataset) -> Section:
    splits = {split: clips for split, clips in dataset.clips.items() if len(clips)}
    counts = {split: dataset.truth[split].sum(axis=0) for split in (CURATED, NOISY)}
    order = np.lexsort((-counts[NOISY], -counts[CURATED]))[:MAX_CLASSES]
    return {
        "splits": {
            split: {
                "clips": len(clips),
                "seconds": clips.seconds.sum(),
                "median": clips.seconds.median(),
                "range": (clips.seconds.min(), clips.seconds.max()),
                "several": None if split == TEST else (dataset.truth[split].sum(axis=1) > 1).mean(),
                "unreadable": int((dataset.table.split == split).sum()) - len(clips),
            }
            for split, clips in splits.items()
        },
        "figure": figures.durations({split: clips.seconds.to_numpy() for split, clips in splits.items()}),
        "classes": [(dataset.classes[c], int(counts[CURATED][c]), int(counts[NOISY][c])) for c in order],
        "most": int(max(values.max() for values in counts.values())),
        "rare": [name for name, n in zip(dataset.classes, counts[CURATED], strict=True) if n < dataset.n_folds],
    }


def losses(deck: Deck, result: Result, probabilities: Array) -> Section:
    """`probabilities` are for showing beside a clip: a blend's own scores may be ranks."""
    dataset, rows = deck.dataset, np.flatnonzero(result.scored)
    truth, names = dataset.truth[CURATED][rows], dataset.classes
    by_clip, by_class = lost_scores(dataset.metric, truth, result.oof)
    labels, pairs = truth.sum(axis=0), confusions(truth, result.oof).most_common()
    rival = {label: names[other] for (label, other), _ in reversed(pairs)}
    ranks = (result.oof >= np.where(truth, result.oof, np.inf).min(axis=1, keepdims=True)).sum(axis=1)
    order = np.lexsort((-ranks, -by_clip / truth.sum(axis=1)))[: np.count_nonzero(by_clip)]
    first = truth[order].argmax(axis=1)
    worst = order[pd.Series(first).groupby(first).cumcount().to_numpy() < WORST_A_CLASS][:MAX_WORST]
    return {
        "classes": [
            {"name": names[c], "labels": int(labels[c]), "lost": by_class[c], "rival": rival.get(int(c), "")}
            | {"score": 1 - by_class[c] * labels.sum() / labels[c]}
            for c in np.argsort(-by_class, kind="stable")[:MAX_CLASSES]
            if labels[c]
        ],
        "confusions": [(names[a], names[b], n, n / labels[a]) for (a, b), n in pairs[:MAX_CONFUSIONS]],
        "worst": [
            deck.card(CURATED, rows[clip], probabilities[clip], f"label ranked {ranks[clip]} of {len(names)}")
            for clip in worst
        ],
    }


def suspects(deck: Deck, split: str, clips: Array, probabilities: Array, applied: list[Row]) -> Section:
    """The most doubtful of `clips`, but for those that someone has already heard and ruled on."""
    dataset, heard = deck.dataset, {row["fname"] for row in applied if row["split"] == split}
    names = dataset.clips[split].fname.to_numpy()[clips]
    ranking = [at for at in rank_suspects(dataset.truth[split][clips], probabilities) if names[at] not in heard]
    cards: list[Card] = [deck.card(split, clips[at], probabilities[at]) for at in ranking[: MAX_SUSPECTS[split]]]
    return {"cards": cards, "doubted": len(ranking), "scored": len(clips)}
