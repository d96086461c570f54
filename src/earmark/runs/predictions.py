"""What stage 04 leaves: the newest predictions of every row. A teammate's files are read into the same form."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from earmark.base.arrays import Array, load_arrays, save_arrays
from earmark.base.artifacts import Manifest, read_manifest, write_manifest, write_text
from earmark.base.errors import UserError
from earmark.base.scripts import PREDICT
from earmark.data.clips import CURATED, TEST
from earmark.methods.folds import NO_FOLD
from earmark.runs.dataset import Dataset
from earmark.runs.folder import stage_manifest
from earmark.runs.score_tables import format_scores, read_scores


@dataclass(frozen=True, eq=False)
class Member:
    name: str
    folds: tuple[int, ...]  # those with out-of-fold scores: none for a model that saw all the data
    oof: Array  # [curated clips, classes], and NaN outside those folds
    test: Array  # [usable test clips, classes]
    oof_before_choice: Array | None = None  # where validation labels chose the weights: the scores before that
    facts: Manifest = field(default_factory=dict)


def catalogue(dataset: Dataset) -> dict[str, Manifest]:
    """What is known of each row's newest predictions, oldest row first."""
    return dict(read_manifest(stage_manifest(dataset.output, PREDICT)).get("rows", {}))


def is_current(dataset: Dataset, facts: Manifest) -> bool:
    return all(facts["data"][part] == dataset.fingerprints[part] for part in ("folds", "test"))


def save_member(dataset: Dataset, member: Member) -> None:
    manifest, folder = stage_manifest(dataset.output, PREDICT), dataset.output / "predictions" / member.name
    others = {name: facts for name, facts in catalogue(dataset).items() if name != member.name}
    write_manifest(manifest, {"rows": others})  # an interruption must not leave old facts beside new scores
    arrays = {"oof": member.oof, "test": member.test, "oof_before_choice": member.oof_before_choice}
    save_arrays(folder / "scores.safetensors", {name: array for name, array in arrays.items() if array is not None})
    scored = np.isin(dataset.folds(), member.folds)
    for file, names, scores in [
        ("oof.csv", dataset.clips[CURATED].fname[scored], member.oof[scored]),
        ("test.csv", dataset.clips[TEST].fname, member.test),
    ]:
        write_text(folder / file, format_scores(names.tolist(), dataset.classes, scores))
    facts = member.facts | {"folds": member.folds, "data": dataset.fingerprints}
    write_manifest(manifest, {"rows": others | {member.name: facts}})


def load_member(dataset: Dataset, name: str, facts: Manifest) -> Member | None:
    """The row's predictions, unless the user has deleted them."""
    path = dataset.output / "predictions" / name / "scores.safetensors"
    return Member(name, tuple(facts["folds"]), facts=facts, **load_arrays(path)) if path.exists() else None


def read_extra_members(dataset: Dataset, entries: Sequence[str]) -> list[Member]:
    """Each entry is a folder with oof.csv and test.csv or submission.csv, or the first of two such files."""
    paths, members = [Path(entry).expanduser() for entry in entries], []
    scored, tested = dataset.folds() != NO_FOLD, dataset.clips[TEST].fname.tolist()
    while paths:
        first = paths.pop(0)
        if first.is_dir():
            oof_path, test_path = first / "oof.csv", first / "test.csv"
            test_path = test_path if test_path.exists() else first / "submission.csv"
        elif tested and not paths:
            cause = "has no test file after it" if first.exists() else "does not exist"
            raise UserError(
                f"{first} {cause}. In EXTRA_PREDICTIONS, give a folder, or an out-of-fold CSV and a test CSV."
            )
        else:
            oof_path, test_path = first, paths.pop(0) if tested else first
        oof = np.full(dataset.truth[CURATED].shape, np.nan, np.float32)
        oof[scored] = read_scores(oof_path, dataset.clips[CURATED].fname[scored].tolist(), dataset.classes)
        test = read_scores(test_path, tested, dataset.classes) if tested else oof[:0]
        members.append(Member(str(first), tuple(range(dataset.n_folds)), oof, test))
    return members
