"""The error that users see."""

import difflib
from collections.abc import Iterable


class UserError(Exception):
    """A problem that the user can fix. The message names the cause and the cure, and needs no traceback."""


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the closest known name, or else lists them."""
    known = list(known)
    if close := difflib.get_close_matches(name, known, n=1):
        return f"Did you mean {close[0]}?"
    return f"Choose from {some(known, 12)}."


def some(names: Iterable[object], limit: int = 3) -> str:
    """The first few names, and how many more there are."""
    texts = [str(name) for name in names]
    shown = ", ".join(texts[:limit])
    return shown if len(texts) <= limit else f"{shown} and {len(texts) - limit:,} more"


def workers_keep_dying() -> UserError:
    return UserError(
        "Workers keep dying, most likely for lack of memory. Use fewer WORKERS, or a lower BATCH_SIZE or WIDTH. "
        "Finished work is kept."
    )
