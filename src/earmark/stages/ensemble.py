"""Stage 05: choose the members, blend them, and write the submission."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from earmark.base.arrays import Array
from earmark.base.artifacts import write_manifest, write_text
from earmark.base.config import Ensemble
from earmark.base.console import say
from earmark.base.errors import UserError, some
from earmark.base.recipes import setting_name
from earmark.base.settings import Settings, as_text
from earmark.data.clips import CURATED, TEST
from earmark.methods.blending import RESCALINGS, Blend, correlations, cross_fit, least_correlated
from earmark.methods.metrics import score, standard_error
from earmark.runs.dataset import Dataset, truth_matrix
from earmark.runs.evaluation import evaluate, print_figures
from earmark.runs.experiments import log_experiment
from earmark.runs.predictions import Member
from earmark.runs.result import Result
from earmark.runs.score_tables import check_submission, format_scores
from earmark.runs.sweep import draw_sweep


def choose_members(settings: Settings, dataset: Dataset, candidates: list[Member]) -> list[Member]:
    """Those above the quality floor that are least correlated, unless MEMBERS names them."""
    config, scored = settings.get(Ensemble), _scored(dataset, candidates)
    if config.sweep:
        draw_sweep(settings.output / "sweep.png", candidates, setting_name(config.sweep))
        say(f"Drew {settings.output / 'sweep.png'}.")
    if not scored.any():
        return candidates if config.members else candidates[-config.max_members :]
    truth, oofs = dataset.truth[CURATED][scored], [member.oof[scored] for member in candidates]
    scores = np.array([score(dataset.metric, truth, oof) for oof in oofs])
    chosen, floor = list(range(len(candidates))), 0.0
    if not config.members:
        best = int(scores.argmax())
        floor = scores[best] - max(config.quality_margin, standard_error(dataset.metric, truth, oofs[best]))
        good = np.flatnonzero(scores >= floor).tolist()
        order = least_correlated(correlations([oofs[i] for i in good]), good.index(best), config.max_members)
        chosen = [good[index] for index in order]
    width = max(len(member.name) for member in candidates)
    for index in np.argsort(-scores, kind="stable"):
        verdict = (
            "member"
            if index in chosen
            else f"under the floor of {floor:.4f}"
            if scores[index] < floor
            else "more correlated"
        )
        say(f"  {candidates[index].name:<{width}}  {scores[index]:.4f}  {verdict}")
    return [candidates[index] for index in sorted(chosen, key=lambda index: candidates[index].name)]


def blend_members(settings: Settings, dataset: Dataset, members: list[Member]) -> Result:
    scored = _scored(dataset, members)
    oofs = [member.oof[scored] for member in members]
    blend, oof = _fit_blend(settings.get(Ensemble).rescale, dataset, scored, oofs)
    if len(blend.weights):
        say("Shares: " + ", ".join(f"{m.name} {share:.2f}" for m, share in zip(members, blend.weights, strict=True)))
    tests = dataset.table[dataset.table.split == TEST]
    test = np.tile(dataset.truth[CURATED].mean(axis=0), (len(tests), 1))
    test[(tests.problem == "").to_numpy()] = blend([member.test for member in members])
    if unusable := tests.fname[tests.problem != ""].tolist():
        say(f"These test clips could not be read, so their rows hold the class priors: {some(unusable, 10)}.")
    return Result(members, blend, scored, oof, test)


def report_scores(dataset: Dataset, result: Result) -> dict[str, Any]:
    """Print the scores, and write metrics.json and oof.csv."""
    metric, scored, output = dataset.metric, result.scored, dataset.output
    metrics: dict[str, Any] = {"metric": metric, "cv": None, "standard_error": None}
    metrics |= {"members": [member.name for member in result.members], "rescale": result.blend.rescale}
    if scored.any():
        clips, truth = dataset.clips[CURATED][scored], dataset.truth[CURATED][scored]
        figures = evaluate(metric, dataset.classes, clips, truth, result.oof)
        print_figures("CV", metric, figures)
        metrics |= {"cv": figures.pop("score"), "folds": sorted(set(clips.fold.tolist())), **figures}
        if len(metrics["folds"]) < dataset.n_folds:
            say(f"  This is a trial on {len(metrics['folds'])} of {dataset.n_folds} folds.")
        if any(member.oof_before_choice is not None for member in result.members):
            oofs = [(m.oof if m.oof_before_choice is None else m.oof_before_choice)[scored] for m in result.members]
            metrics["cv_before_choice"] = before = score(
                metric, truth, _cross_fit(result.blend.rescale, dataset, scored, oofs)[1]
            )
            say(f"  Checkpoints were chosen on these folds, which flatters CV. Before that choice: {before:.4f}")
        write_text(output / "oof.csv", _oof_table(dataset, result))
    else:
        say("No CV: a member saw all the data, or the members have no fold in common.")
        (output / "oof.csv").unlink(missing_ok=True)
    tests = dataset.table[dataset.table.split == TEST]
    if (answers := truth_matrix(tests, dataset.classes)).any():
        metrics["test"] = evaluate(metric, dataset.classes, tests, answers, result.test)
        print_figures("Test", metric, metrics["test"])
    write_manifest(output / "metrics.json", metrics)
    return metrics


def write_submission(dataset: Dataset, result: Result) -> str:
    """Write submission.csv, and for scenes the challenge's own format too. Returns the first one's text."""
    names = dataset.table.fname[dataset.table.split == TEST].tolist()
    files = dict.fromkeys(["submission.csv", "submission_dcase.csv"], "")
    if names:
        check_submission(names, dataset.classes, result.test, dataset.manifest["sample_submission"])
        files["submission.csv"] = format_scores(names, dataset.classes, result.test, dataset.manifest["name_column"])
    else:
        say("There is no test set, so there is no submission.")
    if dataset.metric == "accuracy":
        winners = zip(names, result.test.argmax(axis=1), strict=True)
        files["submission_dcase.csv"] = "".join(f"{name}\t{dataset.classes[best]}\n" for name, best in winners)
    for file, text in files.items():
        if text:
            write_text(dataset.output / file, text)
            say(f"Wrote {dataset.output / file}: {len(names):,} rows.")
        else:
            (dataset.output / file).unlink(missing_ok=True)
    return files["submission.csv"]


def log_run(settings: Settings, dataset: Dataset, result: Result, metrics: dict[str, Any], submission: str) -> None:
    row = {name: "" if metrics[name] is None else round(metrics[name], 5) for name in ("cv", "standard_error")}
    row |= {"members": " ".join(metrics["members"]), "recipe": Path(settings.recipe_name).stem}
    defaults = {name: as_text(value) for name, value in settings.constants.items()}
    used = _settings_used(settings, dataset, result.members)
    stored = log_experiment(settings.output, submission, _oof_table(dataset, result), row, used, defaults)
    say(f"Logged as {stored} in {settings.output / 'experiments.csv'}." + " Upload submission.csv." * bool(submission))


def _oof_table(dataset: Dataset, result: Result) -> str:
    return format_scores(dataset.clips[CURATED].fname[result.scored].tolist(), dataset.classes, result.oof)


def _scored(dataset: Dataset, members: list[Member]) -> Array:
    return np.asarray(np.all([np.isin(dataset.folds(), member.folds) for member in members], axis=0))


def _cross_fit(rescale: str, dataset: Dataset, scored: Array, oofs: list[Array]) -> tuple[Blend, Array]:
    return cross_fit(rescale, oofs, dataset.truth[CURATED][scored], dataset.folds()[scored])


def _fit_blend(rescale: str, dataset: Dataset, scored: Array, oofs: list[Array]) -> tuple[Blend, Array]:
    """The blend, and its out-of-fold scores."""
    if not scored.any():
        if rescale in ("rank", "minmax", "weighted"):
            raise UserError(f"RESCALE={rescale} is fitted on out-of-fold scores, and there are none. Set it to auto.")
        rescale = "none" if rescale == "auto" else rescale
    if rescale != "auto":
        return _cross_fit(rescale, dataset, scored, oofs)
    blends = {name: _cross_fit(name, dataset, scored, oofs) for name in RESCALINGS}
    scores = {name: score(dataset.metric, dataset.truth[CURATED][scored], oof) for name, (_, oof) in blends.items()}
    best = max(scores, key=lambda name: round(scores[name], 9))
    reason = "" if best == "rank" else ", because rank costs score out of fold"
    say(f"Rescaling: {best}{reason} ({', '.join(f'{name} {value:.4f}' for name, value in scores.items())}).")
    return blends[best]


def _settings_used(settings: Settings, dataset: Dataset, members: list[Member]) -> dict[str, str]:
    """Every setting behind the submission. Where members differ, their values are joined by slashes."""
    shared = dataset.manifest["settings"] | asdict(settings.get(Ensemble))
    values: dict[str, set[str]] = {}
    for member in members:
        for name, value in (shared | member.facts.get("settings", {})).items():
            values.setdefault(name, set()).add(as_text(value))
    return {name: "/".join(sorted(found)) for name, found in values.items()}
