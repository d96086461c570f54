"""The section about the noisy clips that stage 01 kept."""

import numpy as np

from earmark.base.arrays import Array, load_arrays
from earmark.base.artifacts import Manifest, read_manifest
from earmark.base.scripts import SELECT
from earmark.data.clips import NOISY
from earmark.report import figures
from earmark.report.cards import Card, Deck
from earmark.report.clips import MAX_CLASSES, Section
from earmark.runs.folder import stage_manifest
from earmark.runs.predictions import Member
from earmark.runs.selections import SCORE_NAMES

MAX_PAIRS = 8  # of clips on either side of a cut, shared among the selections


def selections(deck: Deck, members: list[Member], beliefs: dict[int, Array]) -> Section:
    """Those that the members name, as stage 01 last left them. `beliefs` has probabilities for some noisy clips."""
    dataset, users = deck.dataset, dict[str, list[str]]()
    for member in members:
        if name := member.facts.get("settings", {}).get("selection"):
            users.setdefault(name, []).append(member.name)
    manifest, folder = read_manifest(stage_manifest(dataset.output, SELECT)), dataset.output / "selections"
    known = manifest["rows"] if manifest.get("data") == dataset.fingerprints["training"] else {}
    entries = {name: known[name] for name in users if name in known and (folder / known[name]["file"]).exists()}
    cuts = [name for name, entry in entries.items() if entry["settings"]["method"] != "all"]
    return {
        "users": users,
        "whole": [name for name in entries if name not in cuts],
        "gone": [name for name in users if name not in entries],
        "cuts": {name: _cut(deck, entries[name], beliefs, MAX_PAIRS // len(cuts)) for name in cuts},
    }


def _cut(deck: Deck, entry: Manifest, beliefs: dict[int, Array], pairs: int) -> Section:
    dataset, method = deck.dataset, entry["settings"]["method"]
    stored, truth = load_arrays(dataset.output / "selections" / entry["file"]), dataset.truth[NOISY]
    by_fold, values = stored["kept"][:-1], stored["scores"][0]  # the last row serves models on all the data
    kept, known, measure = by_fold[0], np.isfinite(values), SCORE_NAMES[method].replace("_", " ")
    given, counts = truth.sum(axis=0), np.array([truth[mask].sum(axis=0) for mask in by_fold])
    badness = -values if method == "adaptive" else values
    eligible = known & ((truth.sum(axis=1) == 1) | (method == "adaptive"))

    def card(clip: int, side: str) -> Card:
        return deck.card(NOISY, clip, beliefs.get(clip), f"{side}, {measure} {values[clip]:.3g}")

    # A cap cuts each class at another loss, so the two sides are compared within a class.
    inside, outside = truth & (eligible & kept)[:, None], truth & (eligible & ~kept)[:, None]
    examples = []
    for column in [c for c in np.argsort(-given, kind="stable") if inside[:, c].any() and outside[:, c].any()][:pairs]:
        examples.append(card(int(np.where(inside[:, column], badness, -np.inf).argmax()), "last kept"))
        examples.append(card(int(np.where(outside[:, column], badness, np.inf).argmin()), "first left out"))
    return {
        "settings": entry["settings"],
        "fold": entry["folds"][0],
        "sizes": by_fold.sum(axis=1).tolist(),
        "always": int(by_fold.all(axis=0).sum()),
        "figure": figures.cut(values[known], kept[known], measure),
        "classes": [
            (dataset.classes[c], float(counts[:, c].mean()), int(given[c]))
            for c in np.argsort(counts.mean(axis=0), kind="stable")[:MAX_CLASSES]
            if given[c]
        ],
        "most": int(given.max()),
        "examples": examples,
    }
