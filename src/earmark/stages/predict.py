"""Stage 04: out-of-fold and test predictions for the rows of stage 02's last run."""

from dataclasses import asdict, replace
from typing import Any

import numpy as np

from earmark.base.arrays import Array
from earmark.base.artifacts import fingerprint
from earmark.base.config import Machine, Predict
from earmark.base.console import count, say
from earmark.base.errors import UserError
from earmark.data.clips import CURATED, TEST
from earmark.engine.scoring import Request, scores_for
from earmark.engine.units import Unit
from earmark.methods.metrics import score, standard_error
from earmark.runs.predictions import Member, catalogue, is_current, load_member, save_member
from earmark.runs.selections import selection_entries
from earmark.runs.trained import LastRun, trainings_fingerprint


def predict_row(run: LastRun, name: str) -> Member:
    """The row's predictions, computed and saved unless they are there already."""
    dataset, machine, config = run.dataset, run.settings.get(Machine), run.settings.get(Predict, run.row(name))
    units, weights = _choose_weights(run, name, config.weights)
    test = dataset.examples(units[0].blueprint.model.features, TEST)
    on_test = [Request(unit, test, weights, config) for unit in units]
    out_of_fold = [replace(request, examples=request.unit.validation) for request in on_test if request.unit.has_cv]
    before = run.before_choice(name) if weights == "best" and out_of_fold else []
    # In this order each fold's weights are loaded once.
    requests = sorted(out_of_fold + on_test, key=lambda request: request.unit.fold) + before

    trainings = trainings_fingerprint(run.final(name))
    key = fingerprint(trainings, [request.path(machine).name for request in requests])
    known = catalogue(dataset).get(name)
    if machine.force:
        for request in requests:
            request.path(machine).unlink(missing_ok=True)
    elif known and known["key"] == key and is_current(dataset, known) and (member := load_member(dataset, name, known)):
        say(f"{name} is already predicted with these settings.")
        return member

    scores = dict(zip(requests, scores_for(requests, machine, name), strict=True))

    def assembled(parts: list[Request]) -> Array:
        oof = np.full(dataset.truth[CURATED].shape, np.nan, np.float32)
        for request in parts:
            oof[dataset.folds() == request.unit.fold] = scores[request]
        return oof

    member = Member(
        name,
        folds=tuple(request.unit.fold for request in out_of_fold),
        oof=assembled(out_of_fold),
        test=np.mean([scores[request] for request in on_test], axis=0),
        oof_before_choice=assembled(before) if before else None,
        facts={"key": key, "trainings": trainings} | _facts(run, name, units, config, weights),
    )
    save_member(dataset, member)
    return member


def summarise(run: LastRun, member: Member) -> None:
    dataset = run.dataset
    line = f"{member.name}: {count(len(member.test), 'test clip')}. "
    if not member.folds:
        say(f"{line}It saw all the data, so it has no CV.")
        return
    scored = np.isin(dataset.folds(), member.folds)
    metric, truth = dataset.metric, dataset.truth[CURATED][scored]
    line += f"Out-of-fold {metric} {score(metric, truth, member.oof[scored]):.4f}"
    line += f" +/- {standard_error(metric, truth, member.oof[scored]):.4f} on {count(len(member.folds), 'fold')}"
    if member.oof_before_choice is not None:
        line += f", {score(metric, truth, member.oof_before_choice[scored]):.4f} before checkpoints were chosen on them"
    say(f"{line}.")


def _choose_weights(run: LastRun, name: str, wanted: str) -> tuple[list[Unit], str]:
    units = run.final(name)
    if wanted == "auto":
        return units, (*units[0].blueprint.model.keep, "last")[0]
    for candidates in (units, run.pretrained[name]):
        if wanted in (*candidates[0].blueprint.model.keep, *([] if candidates[0].tuning else ["last"])):
            return candidates, wanted
    raise UserError(
        f"{name} has no {wanted} weights. Add {wanted} to its KEEP and train it again, or set WEIGHTS to auto."
    )


def _facts(run: LastRun, name: str, units: list[Unit], config: Predict, weights: str) -> dict[str, Any]:
    """Where the predictions came from, for the log of experiments and for whoever uses the weights later."""
    blueprint, tuning = run.pretrained[name][0].blueprint, units[0].tuning
    selection = selection_entries(run.dataset).get(blueprint.model.selection, {}).get("settings", {})
    manifests, machine = [unit.manifest() for unit in run.pretrained[name]], run.settings.get(Machine)
    return {
        "settings": asdict(blueprint.features)
        | selection
        | asdict(blueprint.model)
        | (asdict(tuning) if tuning else {"rounds": 0})
        | asdict(config),
        "weights": [
            path.relative_to(run.dataset.output).as_posix() for unit in units for path in unit.weight_files(weights)
        ],
        "precision": machine.precision,
        "winograd": machine.winograd,
        "receptive_field": manifests[0]["receptive_field"],
        "validation_losses": [
            [epoch["validation_loss"] for epoch in m["history"] if "score" in epoch] for m in manifests
        ],
    }
