"""Tables of scores in the submission's format: a name, then a column for each class."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from earmark.base.arrays import Array
from earmark.base.errors import UserError, some
from earmark.base.scripts import PREDICT, PREPROCESS
from earmark.base.tables import folded, read_table
from earmark.data.clips import FNAME, class_columns


def format_scores(names: Sequence[str], classes: Sequence[str], scores: Array, name_column: str = "fname") -> str:
    """CSV text. Names are kept exactly, since Kaggle matches on them."""
    numbers = ",%.8g" * len(classes) + "\n"
    rows = (_quoted(name) + numbers % tuple(row) for name, row in zip(names, scores.tolist(), strict=True))
    return ",".join(map(_quoted, [name_column, *classes])) + "\n" + "".join(rows)


def check_submission(names: list[str], classes: Sequence[str], scores: Array, sample: str) -> None:
    """Refuse what Kaggle would: scores out of range, or other rows and columns than the sample's, if there is one."""
    if scores.shape != (len(names), len(classes)) or not ((scores >= 0) & (scores <= 1)).all():
        raise UserError(f"The blend has scores that are not numbers from 0 to 1. Run {PREDICT} --force.")
    if sample and Path(sample).is_file():
        table = read_table(Path(sample), FNAME)
        if table.column("fname") != names or class_columns(table) != list(classes):
            raise UserError(f"The submission's rows or columns differ from those of {sample}. Run {PREPROCESS} again.")


def read_scores(path: Path, names: Sequence[str], classes: Sequence[str]) -> Array:
    """[names, classes] from a table with its rows and columns in any order or letter case."""
    table = read_table(path, FNAME)
    rows = _positions(path, "row", names, table.column("fname"))
    columns = _positions(path, "column", classes, table.header)
    scores = np.empty((len(rows), len(columns)), np.float32)
    for index, row in enumerate(rows):
        cells = [table.rows[row][column].replace(",", ".") for column in columns]
        scores[index] = [_number(cell) for cell in cells]
        if len(wrong := np.flatnonzero(~((scores[index] >= 0) & (scores[index] <= 1)))):
            raise UserError(
                f"{path}, line {table.lines[row]}, has a score that is not a number from 0 to 1: "
                f"{cells[wrong[0]]!r} for {classes[wrong[0]]}. Give a probability, not a logit or a percentage."
            )
    return scores


def _number(cell: str) -> float:
    try:
        return float(cell)
    except ValueError:
        return np.nan


def _positions(path: Path, kind: str, wanted: Sequence[str], found: Sequence[str]) -> list[int]:
    exact = {name: index for index, name in enumerate(found)}
    if kind == "row" and len(exact) < len(found):
        twice = next(name for index, name in enumerate(found) if exact[name] != index)
        raise UserError(f"{path} has two rows for {twice}. Keep one.")
    loose = {folded(name): index for name, index in exact.items()}
    if missing := [name for name in wanted if folded(name) not in loose]:
        raise UserError(
            f"{path} has no {kind} for {some(missing)}. It must cover the same clips and classes as this run."
        )
    return [exact.get(name, loose[folded(name)]) for name in wanted]


def _quoted(text: str) -> str:
    return '"' + text.replace('"', '""') + '"' if any(mark in text for mark in ',"\r\n') else text
