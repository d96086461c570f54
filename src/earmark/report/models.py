"""The sections about the models: did training work, and why these members."""

from typing import Any

import numpy as np

from earmark.base.arrays import Array
from earmark.base.artifacts import Manifest, read_manifest
from earmark.data.clips import CURATED
from earmark.methods.blending import correlations
from earmark.methods.diagnosis import contributions
from earmark.methods.metrics import score, standard_error
from earmark.report import figures
from earmark.runs.dataset import Dataset
from earmark.runs.predictions import Member, catalogue, is_current, load_member
from earmark.runs.result import Result

MAX_DETAILED, MAX_LEFT_OUT = 15, 10
Section = dict[str, Any]


def best_first(dataset: Dataset, result: Result, members: list[Member]) -> dict[Member, float | None]:
    """Each one's score on the clips that the blend is scored on."""
    if not result.scored.any():
        return dict.fromkeys(members)
    truth = dataset.truth[CURATED][result.scored]
    scores = {member: score(dataset.metric, truth, member.oof[result.scored]) for member in members}
    return dict(sorted(scores.items(), key=lambda entry: -entry[1]))


def training(dataset: Dataset, result: Result, members: list[Member]) -> Section:
    shown, truth, folds = members[:MAX_DETAILED], dataset.truth[CURATED][result.scored], dataset.folds()[result.scored]
    parts = {f"Fold {fold}": folds == fold for fold in np.unique(folds)}
    parts |= {"All": np.ones(len(folds), bool)} if len(parts) > 1 else {}

    def cells(oof: Array) -> list[tuple[float, float]]:
        metric = dataset.metric
        return [(score(metric, truth[p], oof[p]), standard_error(metric, truth[p], oof[p])) for p in parts.values()]

    rows = [("The blend", result.oof)] * (len(members) > 1) + [(m.name, m.oof[result.scored]) for m in shown]
    return {
        "columns": list(parts),
        "rows": [(name, cells(oof)) for name, oof in rows] if len(truth) else [],
        "curves": [_curves(dataset, member) for member in shown],
        "hidden": len(members) - len(shown),
    }


def ensemble(dataset: Dataset, result: Result, scores: dict[Member, float | None]) -> Section:
    oofs = [member.oof[result.scored] for member in scores]
    rows = [{"name": member.name, "score": value} for member, value in scores.items()]
    if not result.scored.any():
        return {"rows": rows, "compared": False, "left_out": []}
    section: Section = {"rows": rows, "compared": len(rows) > 1, "left_out": _left_out(dataset, result, oofs)}
    if len(rows) > 1:
        truth = dataset.truth[CURATED][result.scored]
        with np.errstate(invalid="ignore", divide="ignore"):  # constant scores correlate with nothing
            matrix = np.nan_to_num(correlations(oofs))
        closeness = (matrix.sum(axis=1) - matrix.diagonal()) / (len(rows) - 1)
        blended = [member.oof[result.scored] for member in result.members]  # in the order of the blend's shares
        by_member = dict(zip(result.members, contributions(dataset.metric, truth, blended, result.blend), strict=True))
        gains = [by_member[member] for member in scores]
        section["rows"] = [r | {"gain": g, "correlation": c} for r, g, c in zip(rows, gains, closeness, strict=True)]
        section["figure"] = figures.correlation(matrix)
    return section


def _left_out(dataset: Dataset, result: Result, oofs: list[Array]) -> list[Section]:
    """The best of the other rows that were predicted on the same clips."""
    chosen, folds = {member.name for member in result.members}, set(dataset.folds()[result.scored].tolist())
    others = [
        member
        for name, facts in catalogue(dataset).items()
        if name not in chosen and is_current(dataset, facts) and folds <= set(facts["folds"])
        if (member := load_member(dataset, name, facts))
    ]
    mean = np.mean(oofs, axis=0)
    return [
        {"name": member.name, "score": value, "correlation": correlations([mean, member.oof[result.scored]])[0, 1]}
        for member, value in list(best_first(dataset, result, others).items())[:MAX_LEFT_OUT]
    ]


def _curves(dataset: Dataset, member: Member) -> Section:
    """Stage two, where there is one, goes on from stage one. A teammate's scores have neither."""
    histories: dict[int, list[Manifest]] = {}
    tuned_from, parameters = None, 0
    for folder in dict.fromkeys((dataset.output / path).parent for path in member.facts.get("weights", [])):
        if unit := read_manifest(folder / "model.json"):
            first = read_manifest(folder.parent / "model.json").get("history", []) if unit["tuning"] else []
            histories[unit["fold"]], tuned_from, parameters = first + unit["history"], len(first), unit["parameters"]
    return {
        "name": member.name,
        "figure": figures.curves(dataset.metric, dict(histories), tuned_from) if histories else "",
        "network": member.facts.get("settings", {}).get("network"),
        "parameters": parameters,
        "seconds": sum(epoch["seconds"] for history in histories.values() for epoch in history),
    }
