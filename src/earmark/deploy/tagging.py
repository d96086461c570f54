"""What `earmark tag` prints and writes. Both modes return the files that could not be read, each with its reason."""

import sys
from pathlib import Path

import numpy as np
from tqdm import tqdm

from earmark.base.arrays import Array
from earmark.base.artifacts import write_text
from earmark.base.console import count, progress
from earmark.base.tables import format_rows
from earmark.data.audio import BadAudioError
from earmark.data.sources import Source
from earmark.deploy.labels import CSV_HEADER, SUFFIXES, audacity_labels, csv_rows, printable, raven_table
from earmark.deploy.scorer import Scorer
from earmark.deploy.timeline import scan
from earmark.methods.events import find_events
from earmark.runs.score_tables import format_scores


def tag_clips(
    scorer: Scorer, files: dict[str, Source], output: Path | None, *, thresholds: Array, top: int, raw: bool
) -> dict[str, str]:
    with progress("Tagging", len(files), "clips") as bar:
        scored = scorer.scores(files.values(), bar.update)
    classes, everything = scorer.bundle.contents.classes, list(files)
    good = [row for row in range(len(files)) if row not in scored.problems]
    names, probabilities = [everything[row] for row in good], scorer.bundle.calibration(scored.values[good])
    scores = scored.values[good] if raw else probabilities
    if not output:
        width = min(40, max(map(len, names), default=0))
        for name, row, present in zip(names, scores, probabilities >= thresholds, strict=True):
            best = np.argsort(-row, kind="stable")[:top]
            labels = [f"{classes[label]} {row[label]:.2f}" + ("*" if present[label] else "") for label in best]
            print(printable("  ".join([name.ljust(width), *labels])))
    elif names:
        rows = [["fname", *classes], *([name, *row] for name, row in zip(names, scores.tolist(), strict=True))]
        write_text(output, format_scores(names, classes, scores) if raw else format_rows(rows))
        print(f"Wrote {output}: {count(len(names), 'row')}.")
    return {everything[row]: reason for row, reason in scored.problems.items()}


def tag_timelines(
    scorer: Scorer,
    files: dict[str, Source],
    output: Path | None,
    *,
    thresholds: Array,
    layout: str,
    window: float,
    step: float,
) -> dict[str, str]:
    """One CSV holds all recordings. The other layouts have a file for each, in a folder if there are several."""
    classes, problems, sheets = scorer.bundle.contents.classes, {}, []
    for name, source in files.items():
        try:
            with tqdm(desc=printable(name), unit=" s of audio", unit_scale=True, leave=False, disable=None) as bar:
                timeline = scan(scorer, source, window, step, bar.update)
        except BadAudioError as error:
            problems[name] = str(error)
            continue
        if timeline.problem:
            problems[name] = timeline.problem
        events = find_events(timeline.times, timeline.scores, thresholds)
        if layout == "csv":
            sheets.append(csv_rows(name, events, classes))
            continue
        highest = min(timeline.rate, max(row.features.sample_rate for row in scorer.rows)) / 2
        raven = layout == "raven"
        text = raven_table(Path(name).name, events, classes, highest) if raven else audacity_labels(events, classes)
        in_folder = output and (len(files) > 1 or output.is_dir() or not output.suffix)
        inner = [part for part in Path(name + SUFFIXES[layout]).parts if part not in ("..", "/")]  # a zip may hold any
        _emit(text, output.joinpath(*inner) if output and in_folder else output)
    if sheets:
        _emit(format_rows([CSV_HEADER]) + "".join(sheets), output)
    return problems


def _emit(text: str, path: Path | None) -> None:
    if path:
        write_text(path, text)
        print(f"Wrote {path}.")
    else:
        sys.stdout.write(text)
