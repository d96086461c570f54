"""The predictions that an ensemble may be made of."""

from dataclasses import replace

from earmark.base.artifacts import read_manifest
from earmark.base.config import Ensemble
from earmark.base.console import say
from earmark.base.errors import UserError, some, suggest
from earmark.base.scripts import PREDICT, PRETRAIN
from earmark.base.settings import Settings
from earmark.runs.dataset import Dataset
from earmark.runs.folder import stage_manifest
from earmark.runs.predictions import Member, catalogue, is_current, load_member, read_extra_members
from earmark.runs.trained import LastRun, trainings_fingerprint


def load_candidates(settings: Settings, dataset: Dataset) -> list[Member]:
    """The named members, or else every row with predictions on today's folds and test set, and a teammate's."""
    config, known = settings.get(Ensemble), catalogue(dataset)
    last_rows = read_manifest(stage_manifest(settings.output, PRETRAIN)).get("units", {})
    if config.members == ("last_run",):
        config = replace(config, members=tuple(last_rows))
    if rows := [name for name in last_rows if not config.members or name in config.members]:
        run = LastRun(settings, dataset)
        for name in rows:
            trainings = trainings_fingerprint(run.final(name))
            if name not in known or known[name]["trainings"] != trainings or not is_current(dataset, known[name]):
                raise UserError(f"{name} has no predictions from its newest weights on today's data. Run {PREDICT}.")
    current = {name: facts for name, facts in known.items() if is_current(dataset, facts)}
    if not config.members and len(current) < len(known):
        say(f"Left out, as predicted on other folds or test clips: {some(set(known) - set(current))}.")
    wanted = [name for name in current if not config.members or name in config.members]
    members = [member for name in wanted if (member := load_member(dataset, name, current[name]))]
    extras = read_extra_members(dataset, config.extra_predictions)
    # Extras join named rows, unless some of them are named too.
    members += [extra for extra in extras if extra.name in config.members] or extras
    if not members and not current:
        raise UserError(f"There are no predictions to blend. Run {PREDICT if last_rows else PRETRAIN} first.")
    for name in config.members or rows:
        if name not in [member.name for member in members]:
            hint = f" {suggest(name, current)}" if current and name not in current else ""
            raise UserError(
                f"There are no predictions named {name} for today's folds and test set. Run {PREDICT}.{hint}"
            )
    return members if config.members else _comparable(members)


def _comparable(members: list[Member]) -> list[Member]:
    """Those that cover the most folds. Scores on different clips cannot be compared or blended."""
    if not members:
        raise UserError(f"The prediction files have been deleted. Run {PREDICT} again.")
    folds = max(reversed([member.folds for member in members]), key=len)
    if others := [member.name for member in members if member.folds != folds]:
        say(f"Left out, as scored on fewer folds or none: {some(others)}. Name them in MEMBERS to use them.")
    return [member for member in members if member.folds == folds]
