"""Commands that use a bundle."""

import sys
from pathlib import Path

from earmark.base.errors import UserError
from earmark.cli.parsing import Commands, add_command

TEXT_SUFFIXES = ("", ".csv", ".txt")


def tag(
    paths: list[Path],
    bundle: Path,
    output: Path | None,
    top: int,
    threshold: float | None,
    raw: bool,
    timeline: bool,
    layout: str | None,
    window: float | None,
    step: float | None,
    device: str,
    precision: str,
) -> None:
    """Tag audio files and folders with a bundle."""
    import numpy as np

    from earmark.deploy.bundle import Bundle
    from earmark.deploy.finding import find_all
    from earmark.deploy.labels import printable

    timeline = timeline or any(option is not None for option in (layout, window, step))
    if top < 1 or not (threshold is None or 0 < threshold <= 1):
        raise UserError("--top must be at least 1, and --threshold above 0 and at most 1.")
    if raw and timeline:
        raise UserError("A timeline holds probabilities, not a submission's scores. Leave --raw out.")
    opened, (files, problems) = Bundle.open(bundle), find_all(paths)
    _check_output(output, one_a_recording=layout in ("audacity", "raven"), recordings=len(files))
    for line in [*opened.caveats(), *problems.values()]:
        print(printable(line), file=sys.stderr)
    if not files:
        raise UserError("There is no audio to tag.")

    from earmark.deploy.scorer import Scorer
    from earmark.deploy.tagging import tag_clips, tag_timelines
    from earmark.deploy.timeline import window_and_step

    scorer = Scorer(opened, device, precision)
    limits = opened.calibration.thresholds if threshold is None else np.array(threshold)
    if timeline:
        window, step = window_and_step(scorer, window, step)
        bad = tag_timelines(scorer, files, output, thresholds=limits, layout=layout or "csv", window=window, step=step)
    else:
        bad = tag_clips(scorer, files, output, thresholds=limits, top=top, raw=raw)
    for name, reason in bad.items():
        print(printable(f"Skipped {files[name]}: {reason}."), file=sys.stderr)
    if problems or bad:
        sys.exit(1)


def export(kind: str, bundle: Path, output: Path | None) -> None:
    """Export a bundle to ONNX, or as a Kaggle notebook with its data set."""
    from earmark.deploy.bundle import Bundle
    from earmark.deploy.export import write_export

    write_export(kind, Bundle.open(bundle), output or Path("export", kind))


def register(commands: Commands) -> None:
    tagging, exporting = add_command(commands, tag), add_command(commands, export)
    for parser in (tagging, exporting):
        parser.add_argument("--bundle", type=_path, default="output/bundle", metavar="DIR", help="default: %(default)s")
    exporting.add_argument("kind", choices=["onnx", "kaggle"])
    exporting.add_argument("--output", type=_path, metavar="DIR", help="a new folder; default: export/onnx or /kaggle")

    add = tagging.add_argument
    add("paths", type=_path, nargs="+", metavar="PATH", help="files, and folders or zip archives at any depth")
    add("--output", type=_path, metavar="FILE", help="write fname and a column for each class, or the timeline")
    add("--top", type=int, default=3, metavar="N", help="labels to print; * marks those that reach their threshold")
    add("--threshold", type=float, metavar="P", help="one probability for all classes, in place of the fitted ones")
    add("--raw", action="store_true", help="the blend's scores as in submission.csv, not calibrated probabilities")
    add("--timeline", action="store_true", help="say what happens when, in recordings of any length")
    add("--format", dest="layout", choices=["csv", "audacity", "raven"], help="of the timeline; default: csv")
    add("--window", type=float, metavar="SECONDS", help="heard at once in a timeline; default: the model's crops")
    add("--step", type=float, metavar="SECONDS", help="between a timeline's windows; default: half a window")
    add("--device", default="auto", help="auto, cpu, cuda, cuda:1 or mps")
    add("--precision", default="auto", help="auto, float32, bfloat16 or float16")


def _path(text: str) -> Path:
    return Path(text).expanduser()


def _check_output(output: Path | None, *, one_a_recording: bool, recordings: int) -> None:
    """Before the work, which may take hours."""
    if one_a_recording and recordings > 1 and (not output or output.is_file()):
        raise UserError("That format has a file for each recording. Name a folder for them with --output.")
    if not output or (one_a_recording and (recordings > 1 or output.is_dir())):
        return
    if output.is_dir():
        raise UserError(f"{output} is a folder. Name a file, such as --output={output / 'scores.csv'}.")
    if output.suffix.lower() not in TEXT_SUFFIXES or (output.exists() and not output.is_file()):
        raise UserError(f"{output} is not named like a table, so it is left alone. End --output in .csv or .txt.")
