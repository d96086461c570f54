"""How many of the most suspect labels are wrong, beside cleanlab: python benchmarks/suspects.py OUTPUT_DIR [ANSWERS]

Without ANSWERS, labels of curated clips are changed at random, and found again from the last row's out-of-fold scores.
ANSWERS is a CSV of the noisy clips with the columns fname and true_labels. Install cleanlab first.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from cleanlab.multilabel_classification.rank import get_label_quality_scores as multilabel_quality
from cleanlab.rank import get_label_quality_scores

from earmark.base.scripts import load_scripts
from earmark.base.settings import Settings
from earmark.methods.suspects import label_doubts, match_label_shares
from earmark.runs.dataset import Dataset, truth_matrix
from earmark.runs.opinions import noisy_opinions
from earmark.runs.predictions import catalogue, load_member
from earmark.runs.trained import LastRun

TOP, DRAWS, WRONG_SHARE = 100, 20, 0.2


def doubts(given, scores):
    """Each method's doubt of each clip. All but the last of cleanlab's take one label a clip."""
    found = {
        "earmark, as for curated clips": label_doubts(given, scores),
        "earmark, as for noisy clips": label_doubts(given, match_label_shares(given, scores)),
    }
    labels, shares = given.argmax(axis=1), scores / scores.sum(axis=1, keepdims=True)
    for method in ("self_confidence", "normalized_margin", "confidence_weighted_entropy"):
        found[f"cleanlab, {method}"] = -get_label_quality_scores(labels, shares, method=method)
    found["cleanlab, self_confidence, adjusted"] = -get_label_quality_scores(labels, shares, adjust_pred_probs=True)
    found["cleanlab, multi-label"] = -multilabel_quality([np.flatnonzero(row).tolist() for row in given], scores)
    return found


def precisions(given, true, scores):
    single = given.sum(axis=1) == 1
    wrong, found = (given & ~true).any(axis=1)[single], doubts(given[single], scores[single])
    best = {name: wrong[np.argsort(-values, kind="stable")[:TOP]].mean() for name, values in found.items()}
    return {"at random": wrong.mean()} | best


def injected(dataset):
    """With the scores as they are, and with a random bias for each class, as on audio of another kind."""
    member = load_member(dataset, *list(catalogue(dataset).items())[-1])
    rows = np.isin(dataset.folds(), member.folds) & (dataset.truth["curated"].sum(axis=1) == 1)
    true, scores, rng = dataset.truth["curated"][rows], member.oof[rows], np.random.default_rng(0)
    results = {"as they are": [], "biased": []}
    for _ in range(DRAWS):
        shifts = rng.integers(1, true.shape[1], len(true)) * (rng.random(len(true)) < WRONG_SHARE)
        given = np.array([np.roll(row, shift) for row, shift in zip(true, shifts, strict=True)])
        biased = scores * np.exp(1.5 * rng.normal(size=true.shape[1]))
        results["as they are"].append(precisions(given, true, scores))
        results["biased"].append(precisions(given, true, biased / biased.sum(axis=1, keepdims=True)))
    return pd.DataFrame({name: pd.DataFrame(draws).mean() for name, draws in results.items()})


def answered(dataset, path):
    opinions = noisy_opinions(LastRun(Settings(load_scripts(), {"output_dir": str(dataset.output)}), dataset))
    answers = pd.read_csv(path, index_col="fname").true_labels[dataset.clips["noisy"].fname[opinions.clips]]
    true = truth_matrix(pd.DataFrame({"labels": answers.str.split(",")}), dataset.classes)
    title = f"{', '.join(opinions.rows)} on {len(true):,} clips"
    return pd.DataFrame({title: precisions(dataset.truth["noisy"][opinions.clips], true, opinions.scores)})


if __name__ == "__main__":
    data = Dataset(Path(sys.argv[1]))
    print(f"Precision of the {TOP} most suspect labels")
    print((answered(data, sys.argv[2]) if sys.argv[2:] else injected(data)).round(3).to_string())
