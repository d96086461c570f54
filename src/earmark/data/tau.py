"""Read the TAU Urban Acoustic Scenes 2019 layout."""

from dataclasses import replace
from pathlib import Path, PurePosixPath

from earmark.base.errors import UserError
from earmark.base.tables import read_table
from earmark.data.clips import CURATED, EXTRAS, FNAME, LABELS, TEST, Clip, Layout, Vocabulary, clips_in
from earmark.data.sources import AudioFolder

TRAIN_ONLY = "train"  # in place of a fold: never validated on


def read_tau(meta: Path, setups: list[Path], *, official_split: bool) -> Layout:
    """The development set that `meta` describes, and the evaluation or leaderboard set if one lies beside it.

    Without one, the official split's held-out part is the test set, and is not trained on.
    """
    table = read_table(meta, FNAME | LABELS, EXTRAS)
    vocabulary = Vocabulary.from_cells(table.column("labels"), meta)
    audio = AudioFolder(meta.parent)
    described = {clip.source: _with_origin(clip) for clip in clips_in(table, CURATED, audio, vocabulary)}
    tables = [meta]

    def listed(path: Path, folder: AudioFolder) -> list[Clip]:
        tables.append(path)
        if not (clips := clips_in(read_table(path, FNAME), TEST, folder, vocabulary)):
            raise UserError(f"{path} lists no clips. Restore it from the data set's download.")
        return clips

    def part(name: str) -> list[Clip]:
        path = meta.parent / "evaluation_setup" / name
        clips = listed(path, audio)
        if unknown := [clip.fname for clip in clips if clip.source not in described]:
            raise UserError(f"{path} lists {unknown[0]}, which {meta} lacks. Use tables from the same release.")
        return [described[clip.source] for clip in clips]

    others = [path for setup in setups if setup.parent != meta.parent for path in sorted(setup.glob("*test.csv"))]
    if len(others) > 1:
        raise UserError(f"Both {others[0]} and {others[1]} could be the test set. Move one data set away.")
    if others:
        curated, test = list(described.values()), listed(others[0], AudioFolder(others[0].parents[1]))
    else:
        curated, test = part("fold1_train.csv"), [replace(clip, split=TEST) for clip in part("fold1_test.csv")]
    if official_split:
        curated = [replace(clip, fold=TRAIN_ONLY) for clip in part("fold1_train.csv")]
        curated += [replace(clip, fold="0") for clip in part("fold1_evaluate.csv")]
    return Layout("the TAU 2019 layout", curated + test, vocabulary.classes, tables, metric="accuracy")


def _with_origin(clip: Clip) -> Clip:
    """Names are scene-city-location-segment-device.wav, which fills in for columns that a table lacks."""
    parts = PurePosixPath(clip.fname.lower()).stem.split("-")
    if len(parts) != 5:
        return clip
    group, device = clip.group or "-".join(parts[1:3]), clip.device or parts[4]
    return replace(clip, group=group, device=device, recording="-".join(parts[:4]))
