"""Lines and progress bars."""

import multiprocessing
import sys
from typing import Any

from tqdm import tqdm


def say(text: str = "") -> None:
    """Print a line without breaking a progress bar."""
    if sys.stderr.isatty():
        tqdm.write(text)
    else:
        print(text, flush=True)


def progress(title: str, total: float, unit: str) -> "tqdm[Any]":
    """A bar with the time left. In a log file it takes a line of its own, twice a minute."""
    layout = "{desc}: {percentage:3.0f}%|{bar}| {n:,.0f}/{total:,.0f} {unit} [{elapsed}, {remaining} left]"
    interval, layout = (0.2, layout) if sys.stderr.isatty() else (30, layout + "\n")
    in_worker = multiprocessing.current_process().name != "MainProcess"  # it would draw over the run's own bar
    return tqdm(
        desc=title,
        total=total + 0.4,  # shares of a unit do not add up exactly, and tqdm warns once they pass the total
        unit=unit,
        bar_format=layout,
        leave=False,
        mininterval=interval,
        delay=interval,
        disable=in_worker,
    )


def duration(seconds: float) -> str:
    for unit, size in [("days", 86_400), ("hours", 3_600), ("min", 60)]:
        if seconds >= 1.5 * size:
            return f"{seconds / size:.1f} {unit}"
    return f"{seconds:.0f} s" if seconds >= 10 else f"{seconds:.1f} s"


def size_text(size: float) -> str:
    unit, scale = next(pair for pair in [("GB", 1e9), ("MB", 1e6), ("kB", 1e3)] if size >= pair[1] or pair[0] == "kB")
    return f"{size / scale:,.1f} {unit}"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + ("" if number == 1 else "es" if noun.endswith("s") else "s")
