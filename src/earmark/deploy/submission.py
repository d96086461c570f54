"""What the exported notebook runs: python -m earmark.deploy.submission BUNDLE INPUT submission.csv"""

import sys
import time
from pathlib import Path

from earmark.base.artifacts import write_text
from earmark.base.console import duration, progress, say
from earmark.base.errors import UserError, some
from earmark.base.tables import Table, read_table
from earmark.data.clips import FNAME, class_columns
from earmark.data.layouts import Contents
from earmark.deploy.bundle import Bundle
from earmark.deploy.scorer import Scorer
from earmark.runs.score_tables import format_scores

SAMPLE = "sample_submission.csv"


def write_submission(bundle: Bundle, inputs: Path, output: Path) -> None:
    """The rows and columns are those of the sample submission, which Kaggle swaps along with the test folder."""
    started, classes = time.perf_counter(), bundle.contents.classes
    sample = _sample(inputs, classes)
    audio = Contents(sample.path.parent).audio("test", sample.path)
    names, columns = sample.column("fname"), class_columns(sample)
    with progress("Tagging", len(names), "clips") as bar:
        scored = Scorer(bundle).scores(map(audio.find, names), bar.update)
    if bad := [f"{names[row]} ({reason})" for row, reason in scored.problems.items()]:
        if len(bad) == len(names):
            raise UserError(f"No clip in {audio.root} can be read: {some(bad)}. Attach the competition's test audio.")
        say(f"These clips could not be read, so their rows hold the class priors: {some(bad, 10)}.")
    scored.values[list(scored.problems)] = bundle.contents.priors
    scores = scored.values[:, [classes.index(name) for name in columns]]
    write_text(output, format_scores(names, columns, scores, sample.headings[sample.header.index("fname")]))
    say(f"Wrote {output}: {len(names):,} rows in {duration(time.perf_counter() - started)}.")


def _sample(inputs: Path, classes: tuple[str, ...]) -> Table:
    """The competition's, among whatever is attached."""
    paths = sorted(path for depth in range(4) for path in inputs.glob("*/" * depth + SAMPLE))
    tables = [read_table(path, FNAME) for path in paths if "test" in Contents(path.parent).folders]
    fitting = [table for table in tables if sorted(class_columns(table)) == sorted(classes)]
    if not fitting:
        raise UserError(
            f"{inputs} has no {SAMPLE} with the bundle's classes beside test audio. Attach the competition's data."
        )
    if len(fitting) > 1:
        # A copy in a data set would not be swapped for the hidden test set.
        raise UserError(f"There are several test sets: {some(t.path for t in fitting)}. Attach only the competition's.")
    return fitting[0]


if __name__ == "__main__":
    try:
        write_submission(Bundle.open(Path(sys.argv[1])), Path(sys.argv[2]), Path(sys.argv[3]))
    except UserError as error:
        sys.exit(f"Error: {error}")
