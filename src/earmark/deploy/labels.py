"""Events in the formats that other programs open."""

from collections.abc import Sequence

from earmark.base.tables import format_rows, inert
from earmark.methods.events import Event

CSV_HEADER = ("fname", "start", "end", "label", "score")
RAVEN_HEADER = (
    *("Selection", "View", "Channel", "Begin Time (s)", "End Time (s)", "Low Freq (Hz)", "High Freq (Hz)"),
    *("Begin File", "Annotation", "Score"),
)
SUFFIXES = {"audacity": ".labels.txt", "raven": ".selections.txt"}


def csv_rows(name: str, events: Sequence[Event], classes: Sequence[str]) -> str:
    return format_rows((name, round(e.start, 3), round(e.end, 3), classes[e.label], round(e.score, 4)) for e in events)


def audacity_labels(events: Sequence[Event], classes: Sequence[str]) -> str:
    return _tabbed([(f"{e.start:.3f}", f"{e.end:.3f}", classes[e.label]) for e in events])


def raven_table(name: str, events: Sequence[Event], classes: Sequence[str], highest: float) -> str:
    """Each selection spans the frequencies that the model hears."""
    rows = [
        (number, "Spectrogram 1", 1, f"{start:.3f}", f"{end:.3f}", 0, f"{highest:g}", name, classes[label], f"{p:.4f}")
        for number, (start, end, label, p) in enumerate(events, start=1)
    ]
    return _tabbed([RAVEN_HEADER, *rows])


def printable(text: str) -> str:
    """On one line, and with nothing that a terminal would obey."""
    return "".join(mark if mark.isprintable() else " " for mark in text)


def _tabbed(rows: Sequence[Sequence[object]]) -> str:
    # Neither program knows quoting, so cells lose their tabs and line breaks instead.
    return "".join("\t".join(str(inert(printable(str(cell)))) for cell in row) + "\n" for row in rows)
