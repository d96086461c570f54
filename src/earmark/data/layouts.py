"""Recognise what is in the input folder, and read Kaggle's layout and the plainer ones."""

import os
from dataclasses import replace
from pathlib import Path, PurePosixPath

from earmark.base.artifacts import fingerprint
from earmark.base.errors import UserError, some
from earmark.base.tables import Table, read_table
from earmark.data.clips import (
    CURATED,
    EXTRAS,
    FNAME,
    LABELS,
    NOISY,
    TEST,
    Clip,
    Layout,
    Vocabulary,
    class_columns,
    clips_in,
)
from earmark.data.sources import AudioFolder
from earmark.data.tau import read_tau

SEARCH_DEPTH = 2
SAMPLE_ROWS_CHECKED = 100
TABLE_SUFFIXES = (".csv", ".tsv")


class Contents:
    """The tables, and the folders and archives, near the top of the input folder, by plain lower-case name."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.tables: dict[str, list[Path]] = {}
        self.folders: dict[str, list[Path]] = {}
        level = [root]
        for _ in range(SEARCH_DEPTH + 1):
            entries = [entry for folder in level for entry in os.scandir(folder) if entry.name[0] != "."]
            level = sorted(Path(entry) for entry in entries if entry.is_dir() and entry.name != "__MACOSX")
            files = sorted(Path(entry) for entry in entries if entry.name.lower().endswith((*TABLE_SUFFIXES, ".zip")))
            for path in level + files:
                name = path.name.lower() if path in level else path.stem.lower()
                name = name.removeprefix("fsdkaggle2019.audio_").removesuffix("_post_competition")
                found = self.tables if path.suffix.lower() in TABLE_SUFFIXES else self.folders
                found.setdefault(name, []).append(path)

    def table(self, name: str) -> Path | None:
        paths = self.tables.get(name, [])
        if len(paths) > 1 and len(paths[0].parts) == len(paths[1].parts):
            raise UserError(f"Both {paths[0]} and {paths[1]} could be the {name} table. Move one away.")
        return paths[0] if paths else None

    def audio(self, name: str, table: Path) -> AudioFolder:
        if name not in self.folders:
            raise UserError(
                f"{table} lists clips, but {self.root} has no {name} folder or {name}.zip. "
                f"Add the audio, or move {table.name} away."
            )
        return AudioFolder(self.folders[name][0])


def read_layout(root: Path, *, official_split: bool = False) -> Layout:
    layout = _recognised(root, official_split=official_split)
    return replace(layout, listing=fingerprint([(clip.split, clip.fname) for clip in layout.clips]))


def _recognised(root: Path, *, official_split: bool) -> Layout:
    if not root.is_dir():
        raise UserError(f"The input folder {root} does not exist. Put the data there, or set --input-dir.")
    contents = Contents(root)
    labelled = [name for name in contents.tables if name not in ("sample_submission", "test", "train_noisy")]
    meta = contents.table("meta")
    if meta and "evaluation_setup" in contents.folders:
        return read_tau(meta, contents.folders["evaluation_setup"], official_split=official_split)
    if official_split:
        raise UserError(f"{root} is not a TAU data set, so it has no official split. Turn OFFICIAL_SPLIT off.")
    if curated := contents.table("train_curated"):
        return _read_tables(contents, "Kaggle's layout", curated, contents.audio("train_curated", curated))
    if "train_curated" in contents.folders:
        raise UserError(f"{root} has no train_curated.csv. Add it, with the columns fname and labels.")
    if len(labelled) > 1:
        raise UserError(f"{root} has several tables ({some(labelled)}). Name the trusted labels train_curated.csv.")
    if labelled and (only := contents.table(labelled[0])):
        folder = contents.folders.get(labelled[0], [root])[0]
        return _read_tables(contents, "one table and its audio", only, AudioFolder(folder))
    return _read_class_folders(contents)


def _read_tables(contents: Contents, description: str, curated: Path, audio: AudioFolder) -> Layout:
    tables = {CURATED: read_table(curated, FNAME | LABELS, EXTRAS)}
    folders = {CURATED: audio}
    if noisy := contents.table("train_noisy"):
        tables[NOISY] = read_table(noisy, FNAME | LABELS, EXTRAS)
        folders[NOISY] = contents.audio("train_noisy", noisy)
    elif "train_noisy" in contents.folders:
        raise UserError(f"{contents.root} has train_noisy audio but no train_noisy.csv. Add it, or move the audio.")
    vocabulary = _vocabulary(contents, [cell for table in tables.values() for cell in table.column("labels")], curated)
    clips = [clip for split, table in tables.items() for clip in clips_in(table, split, folders[split], vocabulary)]
    return _with_test(contents, Layout(description, clips, vocabulary.classes, [t.path for t in tables.values()]))


def _read_class_folders(contents: Contents) -> Layout:
    # A train folder with no folders in it is a class, like ESC-50's.
    holders = [path for path in contents.folders.get("train", []) if path.is_file() or any(path.glob("*/*"))]
    root = holders[0] if holders else contents.root
    files = {PurePosixPath(name): source for name, source in AudioFolder(root).audio_files().items()}
    tests = contents.folders.get("test", [])
    files = {
        path: source
        for path, source in files.items()
        if len(path.parts) > 1 and not any((root / path).is_relative_to(test) for test in tests)
    }
    if not files:
        archives = [path.name for paths in contents.folders.values() for path in paths if path.is_file()]
        raise UserError(
            f"{contents.root} holds no labelled audio. "
            + (f"Unzip {some(archives)} there." if archives else "Add train_curated.csv and its train_curated folder.")
            + " To try earmark without data, run `make run` or `earmark demo DIR`."
        )
    # Class folders are the first level at which the paths part.
    depth = min(len(Path(os.path.commonpath(list(files))).parts), *(len(path.parts) - 2 for path in files))
    vocabulary = _vocabulary(contents, [path.parts[depth] for path in files], root)
    clips = [
        Clip(str(path), CURATED, source, vocabulary.parse(path.parts[depth], str(source)))
        for path, source in files.items()
    ]
    return _with_test(contents, Layout("one folder a class", clips, vocabulary.classes))


def _sample_submission(contents: Contents) -> Table | None:
    path = contents.table("sample_submission")
    if not path:
        return None
    sample = read_table(path, FNAME)
    for line, row in zip(sample.lines[:SAMPLE_ROWS_CHECKED], sample.rows, strict=False):
        for name, cell in zip(sample.header, row, strict=True):
            if name not in ("fname", "") and cell and not any(map(str.isdigit, cell)):
                raise UserError(
                    f"{path}, line {line}, has the text {cell} under {name}. Each column after the file name must be "
                    "a class, with numbers. Remove the others, or move the file away."
                )
    return sample


def _vocabulary(contents: Contents, cells: list[str], origin: Path) -> Vocabulary:
    if sample := _sample_submission(contents):
        return Vocabulary(class_columns(sample), sample.path)
    return Vocabulary.from_cells(cells, origin)


def _with_test(contents: Contents, layout: Layout) -> Layout:
    """Add the clips that sample_submission.csv lists, or else a test table, or else the test folder."""
    vocabulary = Vocabulary(layout.classes, "the training data")
    sample, listed = _sample_submission(contents), contents.table("test")
    clips: list[Clip] = []
    if listed:
        clips = clips_in(read_table(listed, FNAME, LABELS | EXTRAS), TEST, contents.audio("test", listed), vocabulary)
    if sample:
        names = replace(sample, header=[name if name == "fname" else "" for name in sample.header])
        answers = {clip.source: clip for clip in clips}
        clips = clips_in(names, TEST, contents.audio("test", sample.path), vocabulary) if sample.rows else []
        clips = [replace(answers.get(clip.source, clip), fname=clip.fname) for clip in clips]
        layout = replace(
            layout, sample_submission=str(sample.path), name_column=sample.headings[sample.header.index("fname")]
        )
    elif not listed and "test" in contents.folders:
        files = AudioFolder(contents.folders["test"][0]).audio_files()
        clips = [Clip(name.removeprefix("test/"), TEST, source) for name, source in files.items()]
    tables = [path for path in (listed, sample.path if sample else None) if path]
    return replace(layout, clips=layout.clips + clips, tables=layout.tables + tables)
