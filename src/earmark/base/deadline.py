"""The time limit. Every stage survives an interruption at any moment, so the limit is simply a timed one."""

import _thread
import signal
import sys
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

# The stop comes this early, so that a long step, the last writes and the exit all fit.
MARGIN_SECONDS, MARGIN_SHARE = 5, 0.01
RETRY_SECONDS = 0.1


class OutOfTime(KeyboardInterrupt):
    """Libraries already tidy up after a KeyboardInterrupt, and never mistake it for a failure of their own."""


def allowed_seconds(minutes: float) -> float:
    limit = 60 * minutes
    return limit - min(MARGIN_SECONDS + MARGIN_SHARE * limit, limit / 2)


@contextmanager
def time_limit(minutes: float) -> Iterator[None]:
    """Raise OutOfTime, wherever the main thread is, shortly before the minutes pass. 0 means no limit."""
    if not minutes:
        yield
        return
    due, finished, outer_error = threading.Event(), threading.Event(), sys.exception()

    def watch() -> None:
        finished.wait(min(allowed_seconds(minutes), threading.TIMEOUT_MAX))
        while not finished.is_set():
            due.set()
            # Not SIGINT, which background jobs ignore. Repeated, since a destructor would swallow the exception.
            _thread.interrupt_main(signal.SIGTERM)
            finished.wait(RETRY_SECONDS)

    def stop(_number: int, frame: FrameType | None) -> None:
        if not due.is_set():
            raise KeyboardInterrupt  # someone else's SIGTERM
        tidying_up = sys.exception() is not outer_error
        if not (finished.is_set() or tidying_up or _importing(frame)):
            raise OutOfTime

    previous, watcher = signal.signal(signal.SIGTERM, stop), threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        finished.set()
        watcher.join()
        signal.signal(signal.SIGTERM, previous)


def _importing(frame: FrameType | None) -> bool:
    """An extension module that is interrupted while it loads may abort the process."""
    return any(outer.f_code.co_name == "_find_and_load" for outer, _ in traceback.walk_stack(frame))
