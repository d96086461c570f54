"""The line between a run and its workers: a lock and a log in the output folder, which they all share.

The run holds the lock, and a worker stops once it is free. So a worker never outlives Ctrl-C, the time limit or a
kill by more than a step, wherever it is, and no two clocks need to agree.
"""

import shutil
import threading
import time
import uuid
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import msgspec

from earmark.base.artifacts import is_locked, lock
from earmark.base.errors import UserError

WORKERS_FOLDER = ".workers"
NEWS_SECONDS = 0.5


class News(NamedTuple):
    done: float = 0  # work finished
    spared: float = 0  # work that turned out not to be needed
    text: str = ""
    timed: bool = False  # the time left belongs after the text


Tell = Callable[[News], None]


@contextmanager
def listening(output: Path, hear: Tell) -> Iterator[Path]:
    """The run's end: a new folder for workers to write to. Their news goes to `hear`."""
    folder, finished = output.absolute() / WORKERS_FOLDER / uuid.uuid4().hex, threading.Event()
    heard: Counter[Path] = Counter()

    def relay() -> None:
        for log in folder.glob("*.log"):
            with log.open("rb") as file:
                file.seek(heard[log])
                *whole, _ = file.read().split(b"\n")
            for entry in whole:
                heard[log] += len(entry) + 1
                hear(msgspec.json.decode(entry, type=News))

    def keep_relaying() -> None:
        while not finished.wait(NEWS_SECONDS):
            relay()

    listener = threading.Thread(target=keep_relaying, daemon=True)
    try:
        with lock(folder):
            listener.start()
            try:
                yield folder
            finally:
                finished.set()
                listener.join()
                relay()
    finally:
        shutil.rmtree(folder, ignore_errors=True)


class Reporter:
    """A worker's end. Telling it anything raises an error once the run has ended."""

    def __init__(self, folder: Path) -> None:
        self.log, self.sent = folder / f"{uuid.uuid4().hex}.log", 0.0
        self.unsent: list[News] = []
        self.send()

    def __call__(self, news: News) -> None:
        self.unsent.append(news)
        if news.text or time.monotonic() - self.sent > NEWS_SECONDS:
            self.send()

    def send(self) -> None:
        if not is_locked(self.log.parent):
            raise UserError(
                f"A worker cannot see this run in {self.log.parents[2]}. Give every worker that folder at the same "
                "path, on a file system whose locks hold across machines."
            )
        with self.log.open("ab") as file:
            file.write(msgspec.json.Encoder().encode_lines(self.unsent))
        self.unsent, self.sent = [], time.monotonic()
