"""What each stage has done, and whether it still holds. The checks are those that the stages themselves make."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from earmark.base.artifacts import read_manifest
from earmark.base.config import Job
from earmark.base.console import count
from earmark.base.errors import UserError, some
from earmark.base.scripts import ENSEMBLE, FINETUNE, PREDICT, PREPROCESS, PRETRAIN, SELECT, Script
from earmark.base.settings import Settings, as_text
from earmark.data.clips import NOISY, SPLITS
from earmark.data.layouts import read_layout
from earmark.data.packs import Pack
from earmark.data.sources import Source
from earmark.engine.scheduler import latest_units
from earmark.engine.units import ALL_DATA
from earmark.runs.dataset import Dataset
from earmark.runs.folder import stage_manifest
from earmark.runs.planner import resolve_models
from earmark.runs.predictions import catalogue, is_current, load_member
from earmark.runs.receipts import predictions_fingerprint, read_receipt, stage_settings
from earmark.runs.selections import kept_clips, selection_entries
from earmark.runs.trained import LastRun, UnfinishedError, trainings_fingerprint

DONE, STALE, UNFINISHED, NOT_RUN, NOT_NEEDED = "done", "stale", "unfinished", "not run", "not needed"


@dataclass(frozen=True)
class State:
    verdict: str
    detail: str = ""


def stage_states(output: Path, scripts: dict[str, Script]) -> dict[str, State]:
    return {stage: _state(stage, output, scripts) for stage in CHECKS}


def _state(stage: str, output: Path, scripts: dict[str, Script]) -> State:
    if not stage_manifest(output, PREPROCESS).exists():
        return State(UNFINISHED if stage == PREPROCESS and (output / "features").exists() else NOT_RUN)
    try:
        dataset, receipt = Dataset(output), read_receipt(output, stage)
        # As the stage's last command would read today.
        settings = Settings(scripts, receipt.get("flags", {}) | {"output_dir": str(output)})
        earlier = read_manifest(stage_manifest(output, PRETRAIN)) if stage >= PRETRAIN else {}
        settings.use_recipe((receipt or earlier or dataset.manifest)["recipe"])
        if not (receipt or stage_manifest(output, stage).exists()):
            return _not_run(stage, settings, dataset)
        summary = CHECKS[stage](settings, dataset)
    except UserError as error:
        return State(UNFINISHED if isinstance(error, UnfinishedError) else STALE, str(error))
    today = stage_settings(stage, settings)
    edits = [
        name.upper() + ("" if isinstance(old, dict) else f" (from {as_text(old)} to {as_text(today[name])})")
        for name, old in receipt.get("settings", {}).items()
        if today.get(name, old) != old
    ]
    return State(STALE, f"Edited since it ran: {some(edits)}.") if edits else State(DONE, summary)


def _not_run(stage: str, settings: Settings, dataset: Dataset) -> State:
    """Stages 01 and 03 may be skipped where no row needs them."""
    if stage == ENSEMBLE and (dataset.output / "metrics.json").exists():
        return State(UNFINISHED)
    if stage == SELECT:
        last = read_manifest(stage_manifest(dataset.output, PRETRAIN)).get("models", {})
        planned = resolve_models(settings, settings.get(Job).run).values()
        selections = [model["selection"] for model in last.values()] or [model.selection for model in planned]
        if not (len(dataset.clips[NOISY]) and any(selections)):
            return State(NOT_NEEDED)
        if latest_units(dataset.output) and not last:  # nothing else can have begun to train
            return State(UNFINISHED)
    if stage == FINETUNE:
        with suppress(UserError):
            _finetuned(settings, dataset)
            return State(NOT_NEEDED)
    return State(NOT_RUN)


def _preprocessed(settings: Settings, dataset: Dataset) -> str:
    dataset.check_tables()
    manifest = dataset.manifest
    for name in manifest["feature_sets"]:
        for split in SPLITS:
            dataset.examples(name, split)
    summary = f"{count(len(dataset.table), 'clip')}, {count(len(dataset.classes), 'class')}, {dataset.n_folds} folds"
    if not (found := manifest.get("input")):
        return summary
    if not Path(found["folder"]).is_dir():
        return f"{summary}; {found['folder']} is not here to compare with"
    official_split = manifest["settings"].get("official_split", False)
    if read_layout(Path(found["folder"]), official_split=official_split).listing != found["listing"]:
        raise UserError(f"Clips have been added to {found['folder']}, or taken out of it.")
    if changed := _changed_audio(dataset):
        raise UserError(f"Audio has changed since it was preprocessed: {some(changed)}.")
    return summary


def _changed_audio(dataset: Dataset) -> list[str]:
    name = next(iter(dataset.manifest["feature_sets"]))
    folder = dataset.output / "features" / dataset.feature_key(name)
    entries = {split: Pack(folder / f"{split}.json", dataset.features(name)).entries for split in SPLITS}
    clips = dataset.table[["split", "fname", "path", "member"]].to_numpy().tolist()
    return [
        fname
        for split, fname, path, member in clips
        if fname in entries[split] and entries[split][fname].signature != Source(path, member).signature()
    ]


def _selected(settings: Settings, dataset: Dataset) -> str:
    if not stage_manifest(dataset.output, SELECT).exists():
        raise UnfinishedError(f"Its last run did not finish. Run {SELECT} again; it resumes.")
    kept = [f"{name} ({kept_clips(dataset, name, ALL_DATA).sum():,} clips)" for name in selection_entries(dataset)]
    return some(kept) or "nothing to select"


def _pretrained(settings: Settings, dataset: Dataset) -> str:
    rows = LastRun(settings, dataset).pretrained
    return some(f"{name} ({count(len(units), 'fold')})" for name, units in rows.items())


def _finetuned(settings: Settings, dataset: Dataset) -> str:
    run = _trained_run(settings, dataset)
    return some(name for name in run.pretrained if run.final(name)[0].tuning) or "nothing to fine-tune"


def _predicted(settings: Settings, dataset: Dataset) -> str:
    run, known = _trained_run(settings, dataset), catalogue(dataset)
    _wait_for(FINETUNE, lambda: [run.final(name) for name in run.pretrained])
    for name in run.pretrained:
        if name not in known or not load_member(dataset, name, known[name]):
            raise UnfinishedError(f"{name} has no predictions.")
        if known[name]["trainings"] != trainings_fingerprint(run.final(name)):
            raise UserError(f"{name} has been trained again since it was predicted.")
        if not is_current(dataset, known[name]):
            raise UserError(f"The folds or the test clips have changed since {name} was predicted.")
    return some((name for name, facts in known.items() if is_current(dataset, facts)), 8)


def _blended(settings: Settings, dataset: Dataset) -> str:
    if stage_manifest(dataset.output, PRETRAIN).exists():
        _wait_for(PREDICT, lambda: _predicted(settings, dataset))
    if read_receipt(dataset.output, ENSEMBLE)["predictions"] != predictions_fingerprint(dataset.output):
        raise UserError("There are newer predictions than those that it blended.")
    if not (metrics := read_manifest(dataset.output / "metrics.json")):
        raise UserError("metrics.json has been deleted.")
    score = "no CV" if metrics["cv"] is None else f"CV {metrics['metric']} {metrics['cv']:.4f}"
    return f"{score}, from {some(metrics['members'])}"


def _trained_run(settings: Settings, dataset: Dataset) -> LastRun:
    _wait_for(PRETRAIN, lambda: LastRun(settings, dataset))
    return LastRun(settings, dataset)


def _wait_for(stage: str, check: Callable[[], object]) -> None:
    """The reason stands once, beside the stage that has to run first."""
    try:
        check()
    except UserError as error:
        raise UserError(f"It waits for {stage}.") from error


CHECKS = {
    PREPROCESS: _preprocessed,
    SELECT: _selected,
    PRETRAIN: _pretrained,
    FINETUNE: _finetuned,
    PREDICT: _predicted,
    ENSEMBLE: _blended,
}
