"""Read tables as people save them, and write sheets for people. Every cell is text."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from earmark.base.artifacts import write_text
from earmark.base.errors import UserError

SEPARATORS = ",\t;|"
MAX_BYTES, MAX_LINES = 500_000_000, 5_000_000
MAX_TITLE_LINES = 50
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
Spellings = Mapping[str, Sequence[str]]  # a column's name, and the other headings that mean it


@dataclass(frozen=True)
class Table:
    path: Path
    separator: str
    headings: list[str]  # as written
    header: list[str]  # with the known columns under their standard names
    rows: list[list[str]]
    lines: list[int]  # where each row stands in the file

    def column(self, name: str) -> list[str]:
        """The column's cells, which are all empty if there is no such column."""
        if name not in self.header:
            return [""] * len(self.rows)
        index = self.header.index(name)
        return [row[index] for row in self.rows]


def read_table(path: Path, required: Spellings, optional: Spellings | None = None) -> Table:
    """The table below the first line that names the required columns, with its headings made standard."""
    lines = list(io.StringIO(read_text(path), newline=""))
    standard = {_plain(other): name for name, others in {**required, **(optional or {})}.items() for other in others}
    standard |= {_plain(name): name for name in [*required, *(optional or {})]}
    for start, line in enumerate(lines[:MAX_TITLE_LINES]):
        splits = {separator: next(_records(path, [line], separator), (0, []))[1] for separator in SEPARATORS}
        for separator, cells in sorted(splits.items(), key=lambda split: -len(split[1])):
            header = _standardised(cells, standard)
            if set(required) <= set(header):
                return _table(path, separator, cells, header, lines, start + 1)
    raise UserError(f"{path} has no header row with the columns {' and '.join(required)}. Add one at the top.")


def read_text(path: Path) -> str:
    if not path.is_file():
        raise UserError(f"{path} does not exist. Check the path, or put the file there.")
    if path.stat().st_size > MAX_BYTES:
        raise UserError(f"{path} is larger than the limit of {MAX_BYTES // 10**6} MB for a table. Split the data.")
    content = path.read_bytes()
    if max(content.count(b"\n"), content.count(b"\r")) > MAX_LINES:
        raise UserError(f"{path} is longer than the limit of {MAX_LINES:,} lines for a table. Split the data.")
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8 text. Save it as CSV UTF-8.") from error


def format_rows(rows: Iterable[Sequence[object]], separator: str = ",") -> str:
    """CSV text in which nothing can run as a spreadsheet formula."""
    text = io.StringIO()
    csv.writer(text, delimiter=separator, lineterminator="\n").writerows(map(inert, row) for row in rows)
    return text.getvalue()


def write_sheet(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    write_text(path, format_rows([header, *rows]))


def unescaped(cell: str) -> str:
    """The text behind a cell of one of our own sheets."""
    return cell[1:] if cell[:1] == "'" and cell[1:].startswith(FORMULA_STARTS) else cell


def folded(text: str) -> str:
    """What stays the same whatever the letter case, the way accents are encoded, or the width of the letters."""
    return unicodedata.normalize("NFKC", text).casefold()


def loose(value: str) -> str:
    """A label or other category, also without the full stop or the NULs that may trail it."""
    return folded(value).rstrip(".\0") or value


def inert(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(FORMULA_STARTS) else cell


def _plain(heading: str) -> str:
    return re.sub(r"[\s_-]", "", folded(heading))


def _standardised(cells: list[str], standard: dict[str, str]) -> list[str]:
    """The header with one heading renamed for each known column: its own name first, else another spelling."""
    header = list(cells)
    for own_name in (True, False):
        for index, cell in enumerate(cells):
            name = standard.get(_plain(cell))
            if name and (_plain(cell) == _plain(name) if own_name else name not in header):
                header[index] = name
    return header


def _records(path: Path, lines: list[str], separator: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    try:
        for cells in reader:
            yield reader.line_num, [cell.strip() for cell in cells]
    except csv.Error as error:
        raise UserError(f"{path} is not a CSV table: {error}. Look for a quote that is never closed.") from error


def _table(path: Path, separator: str, headings: list[str], header: list[str], lines: list[str], start: int) -> Table:
    while not header[-1]:
        header.pop()
    for name in header:
        if name and header.count(name) > 1:
            raise UserError(f"{path} has two columns named {name}. Remove or rename one.")
    rows, numbers = [], []
    *records, (_, after_the_end) = _records(path, [*lines[start:], "\n"], separator)
    if after_the_end:
        line = start + 1 + (records[-1][0] if records else 0)
        raise UserError(f"{path}, line {line}, opens a quote that is never closed. Close it or remove it.")
    for number, cells in records:
        if any(cells[len(header) :]):
            raise UserError(
                f"{path}, line {start + number}, has more cells than the header. "
                f'Put quotes around a cell that holds a separator, as in "Bark{separator}Meow".'
            )
        if any(cells):
            rows.append(cells[: len(header)] + [""] * (len(header) - len(cells)))
            numbers.append(start + number)
    return Table(path, separator, headings, header, rows, numbers)
