"""The one clip table, which every layout is read into."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from earmark.base.errors import UserError, suggest
from earmark.base.tables import Table, loose, unescaped
from earmark.data.sources import AudioFolder, Source

CURATED, NOISY, TEST = SPLITS = ("curated", "noisy", "test")
MAX_CLASSES = 20_000
FNAME = {"fname": ("filename", "file", "name", "path", "clip", "id")}
LABELS = {"labels": ("label", "scene_label", "category", "class", "classes", "tags", "tag")}
EXTRAS = {"fold": ("folds", "kfold"), "group": ("groups", "identifier"), "device": ("source_label",), "usage": ()}


@dataclass(frozen=True)
class Clip:
    fname: str
    split: str
    source: Source
    labels: tuple[str, ...] = ()  # a test clip's are answers, for a local score only
    fold: str = ""
    group: str = ""
    device: str = ""
    recording: str = ""  # shared by takes of one sound on several devices
    usage: str = ""  # the leaderboard that a test clip counts for


@dataclass(frozen=True)
class Layout:
    description: str
    clips: list[Clip]  # test clips stand in the submission's order
    classes: list[str]
    tables: list[Path] = field(default_factory=list)
    metric: str = "lwlrap"
    sample_submission: str = ""  # its path
    name_column: str = "fname"  # its first heading
    listing: str = ""  # a fingerprint of the clips as they were found, before any is dropped or corrected


class Vocabulary:
    """Turns label cells into classes, whatever their letter case or encoding."""

    def __init__(self, classes: list[str], origin: object) -> None:
        if not 2 <= len(classes) <= MAX_CLASSES:
            raise UserError(f"{origin} gives {len(classes):,} classes. Give between 2 and {MAX_CLASSES:,}.")
        self.classes, self.origin = classes, origin
        self._by_spelling = {loose(name): name for name in classes} | {name: name for name in classes}

    @classmethod
    def from_cells(cls, cells: Iterable[str], origin: object) -> "Vocabulary":
        """The labels that occur, each in its commonest spelling."""
        spellings = Counter(sorted(label for cell in cells for label in _split(cell)))
        classes = {loose(label): label for label, _ in reversed(spellings.most_common())}
        return cls([classes[key] for key in sorted(classes)], origin)

    def parse(self, cell: str, place: str) -> tuple[str, ...]:
        found = set()
        for label in [cell] if loose(cell) in self._by_spelling else _split(cell):
            name = self._by_spelling.get(label, self._by_spelling.get(loose(label)))
            if name is None:
                raise UserError(
                    f"{place} has the label {label}, which is not a class in {self.origin}. "
                    f"{suggest(label, self.classes)}"
                )
            found.add(name)
        return tuple(sorted(found))


def class_columns(sample_submission: Table) -> list[str]:
    return [name for name in sample_submission.header if name not in ("fname", "")]


def clips_in(table: Table, split: str, audio: AudioFolder, vocabulary: Vocabulary) -> list[Clip]:
    """A clip for each file that the table names. The labels of a file's several rows are joined."""
    clips: dict[Source, Clip] = {}
    columns = [map(unescaped, table.column(name)) for name in ("fname", "labels", "fold", "group", "device", "usage")]
    for line, fname, cell, fold, group, device, usage in zip(table.lines, *columns, strict=True):
        place = f"{table.path}, line {line},"
        if "\n" in fname + cell:
            raise UserError(f"{place} ends a cell that spans several lines. Look for a stray quote above it.")
        labels = vocabulary.parse(cell, place)
        if not fname or not (labels or split == TEST):
            raise UserError(f"{place} has no {'label' if fname else 'file name'}. Fill it in, or delete the row.")
        source = audio.find(fname)
        if source in clips:
            if split == TEST:
                raise UserError(f"{place} names {fname} a second time. Delete one of the rows.")
            labels = tuple(sorted({*labels, *clips[source].labels}))
        clips[source] = Clip(fname, split, source, labels, fold, group, loose(device), usage=loose(usage))
    return list(clips.values())


def _split(cell: str) -> list[str]:
    return [label for part in cell.replace(";", ",").replace("|", ",").split(",") if (label := part.strip())]
