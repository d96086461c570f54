"""Corrected labels: a table that report.html offers for download, and that stage 00 lays over the input's."""

from dataclasses import dataclass, replace
from pathlib import Path

from earmark.base.artifacts import Manifest, file_fingerprint, read_manifest
from earmark.base.config import Data
from earmark.base.console import count, say
from earmark.base.errors import UserError, some
from earmark.base.scripts import PREPROCESS
from earmark.base.settings import Settings
from earmark.base.tables import read_table, unescaped, write_sheet
from earmark.data.clips import CURATED, FNAME, LABELS, NOISY, TEST, Clip, Layout, Vocabulary
from earmark.data.sources import loose_parts, same_file
from earmark.runs.folder import stage_manifest

COLUMNS = ("split", "fname", "labels", "drop", "was", "checksum")
ANSWERS = dict.fromkeys(["yes", "y", "true", "1", "x", "drop"], True) | dict.fromkeys(
    ["no", "n", "false", "0", ""], False
)
OTHER_DATA = "If the file was made for other data, move it away or set --corrections=. Otherwise"
Row = dict[str, str]  # a cell for each of COLUMNS


@dataclass(frozen=True)
class Correction:
    clip: Clip  # as the input has it
    labels: tuple[str, ...]  # none, to drop the clip


def corrected(settings: Settings, layout: Layout) -> Layout:
    """The layout with the corrections applied, if there are any."""
    config, output = settings.get(Data), settings.output
    path, before = Path(config.corrections).expanduser(), read_manifest(stage_manifest(output, PREPROCESS))
    if not config.corrections or (config.corrections == settings.constants.get("corrections") and not path.exists()):
        _say_undone(output, before, [])
        return layout
    rows, corrections = _read(path, layout, config)
    _say_undone(output, before, rows)
    # The next report starts from this copy. It also outlives a download that is saved over the wrong file.
    write_sheet(_copy(output, file_fingerprint(path)), COLUMNS, [[row[name] for name in COLUMNS] for row in rows])
    new = {correction.clip: correction.labels for correction in corrections}
    clips = [replace(clip, labels=new[clip]) if clip in new else clip for clip in layout.clips if new.get(clip, True)]
    if not any(clip.split == CURATED for clip in clips):
        raise UserError(f"{path} drops every curated clip. Keep some.")
    dropped, same = len(layout.clips) - len(clips), sum(labels == clip.labels for clip, labels in new.items())
    say(f"Applied {path}: {len(new) - dropped - same:,} relabelled, {dropped:,} dropped, {same:,} left as labelled.")
    return replace(layout, clips=clips, tables=[*layout.tables, path.resolve()])


def applied_corrections(output: Path, manifest: Manifest) -> list[Row]:
    """The corrections behind a manifest of stage 00."""
    if not (path := _applied_copy(output, manifest)):
        return []
    return [dict(zip(COLUMNS, map(unescaped, cells), strict=True)) for cells in read_table(path, FNAME).rows]


def require_applied(manifest: Manifest) -> None:
    """Refuse to go on from stage 00 if a corrections file has appeared since it ran."""
    path = Path(manifest["settings"].get("corrections", "")).expanduser()
    if path.is_file() and file_fingerprint(path) not in manifest["tables"].values():
        raise UserError(f"The corrections in {path} have not been applied. Run {PREPROCESS} again.")


def checksum(audio: str) -> str:
    """A clip's fingerprint, shortened, in a form that no spreadsheet takes for a number."""
    return f"audio-{audio[:8]}"


def _read(path: Path, layout: Layout, config: Data) -> tuple[list[Row], list[Correction]]:
    """The table's rows in their standard form, and what they say about the layout's clips."""
    table = read_table(path, FNAME | LABELS, dict.fromkeys(COLUMNS[:1] + COLUMNS[3:], ()))
    vocabulary = Vocabulary(layout.classes, "the training data")
    by_stem: dict[str, list[Clip]] = {}
    for clip in layout.clips:
        if clip.split != TEST:
            by_stem.setdefault(loose_parts(clip.fname)[-1], []).append(clip)
    rows, found = [], dict[Clip, Correction]()
    for line, *cells in zip(table.lines, *map(table.column, COLUMNS), strict=True):
        row, place = dict(zip(COLUMNS, map(unescaped, cells), strict=True)), f"{path}, line {line},"
        if not row["fname"]:
            raise UserError(f"{place} has no file name. Fill it in, or delete the row.")
        named = _clips_named(row, place, by_stem.get(loose_parts(row["fname"])[-1], []))
        if not named and any(same_file(row["fname"], name) for name in config.drop):
            rows.append(row)  # kept for the day that the clip leaves DROP
            continue
        if not named:
            raise UserError(f"{place} names {row['fname']}, which is no training clip. {OTHER_DATA} delete the row.")
        if len(named) > 1:
            choices = some(f"{clip.fname} ({clip.split})" for clip in named)
            raise UserError(f"{place} could mean {choices}. Give the full name, and curated or noisy under split.")
        correction = Correction(named[0], _labels(row, place, vocabulary, single=layout.metric == "accuracy"))
        _check_same_clip(row, place, correction, vocabulary)
        if correction.clip not in found:
            rows.append(_standard(row, found.setdefault(correction.clip, correction)))
        elif found[correction.clip] != correction:
            raise UserError(f"{place} corrects {row['fname']} a second time, differently. Delete one of the rows.")
    return rows, list(found.values())


def _clips_named(row: Row, place: str, clips: list[Clip]) -> list[Clip]:
    split = row["split"].casefold().removeprefix("train_")
    if split not in ("", CURATED, NOISY):
        raise UserError(f"{place} has {row['split']} under split. Write curated or noisy, or leave the cell empty.")
    clips = [clip for clip in clips if split in ("", clip.split) and same_file(clip.fname, row["fname"])]
    return [clip for clip in clips if clip.fname == row["fname"]] or clips


def _labels(row: Row, place: str, vocabulary: Vocabulary, *, single: bool) -> tuple[str, ...]:
    if row["drop"].casefold() not in ANSWERS:
        raise UserError(f"{place} has {row['drop']} under drop. Write yes, or leave the cell empty.")
    if ANSWERS[row["drop"].casefold()]:
        return ()
    labels = vocabulary.parse(row["labels"], place)
    if not labels:
        raise UserError(f"{place} has no label. Fill it in, or write yes in a column named drop to leave the clip out.")
    if single and len(labels) > 1:
        raise UserError(f"{place} has {len(labels)} labels, but a clip has one scene. Keep one.")
    return labels


def _check_same_clip(row: Row, place: str, correction: Correction, vocabulary: Vocabulary) -> None:
    """Names repeat between data sets, so the label and the sound must be those that were corrected."""
    clip = correction.clip
    if row["was"] and clip.labels not in (vocabulary.parse(row["was"], place), correction.labels):
        raise UserError(
            f"{place} says that {clip.fname} was labelled {row['was']}, but the input has {','.join(clip.labels)}. "
            f"{OTHER_DATA} delete the row, or empty its was cell."
        )
    if row["checksum"]:
        from earmark.data.audio import BadAudioError, read_audio
        from earmark.data.identity import audio_fingerprint

        try:
            audio = audio_fingerprint(*read_audio(clip.source))
        except BadAudioError:
            return  # stage 00 reports the clip, and leaves it out
        if checksum(audio) != row["checksum"].casefold():
            raise UserError(
                f"{place} corrects another recording than {clip.source}. "
                f"{OTHER_DATA} delete the row, or empty its checksum cell."
            )


def _standard(row: Row, correction: Correction) -> Row:
    clip, labels = correction.clip, correction.labels
    cells = [clip.split, clip.fname, ",".join(labels), "" if labels else "yes", ",".join(clip.labels), row["checksum"]]
    return dict(zip(COLUMNS, cells, strict=True))


def _say_undone(output: Path, before: Manifest, rows: list[Row]) -> None:
    kept = {(row["split"], row["fname"]) for row in rows}
    if gone := [
        row["fname"] for row in applied_corrections(output, before) if (row["split"], row["fname"]) not in kept
    ]:
        say(
            f"No longer applied: {count(len(gone), 'correction')} of the last run ({some(gone)}). "
            f"{_applied_copy(output, before)} still lists them."
        )


def _applied_copy(output: Path, manifest: Manifest) -> Path | None:
    return next(
        (path for known in manifest.get("tables", {}).values() if (path := _copy(output, known)).exists()), None
    )


def _copy(output: Path, fingerprint: str) -> Path:
    return output / "corrections" / f"{fingerprint}.csv"
