"""Tell an edit that changes what the code computes from one that does not.

While the source is the same, nothing is run. After any edit or upgrade, a small seeded probe runs through the code,
and its numbers are matched with those of every earlier revision.
"""

import ast
from collections.abc import Callable
from functools import cache
from pathlib import Path

import numpy as np

from earmark.base.artifacts import fingerprint, lock, read_manifest, write_manifest
from earmark.base.console import say
from earmark.base.scripts import PACKAGE

TOLERANCE = 1e-3  # of each probe array's largest value: above what another CPU or library version changes


@cache
def source_fingerprint(*patterns: str) -> str:
    """A fingerprint of the package's modules that match. It ignores comments and formatting."""
    paths = sorted(path for pattern in patterns for path in PACKAGE.glob(pattern))
    return fingerprint([ast.dump(ast.parse(path.read_bytes())) for path in paths])


def revision(record: Path, source: str, probe: Callable[[], list[list[float]]], title: str) -> int:
    """The number of the revision that today's code behaves like. The first is 0."""
    for number, known in enumerate(read_manifest(record).get("revisions", [])):
        if source in known["sources"]:
            return number
    values = [np.nan_to_num(part).tolist() for part in probe()]
    with lock(record.parent):  # `earmark status` may be here too, beside a run
        return _enter(record, source, values, title)


def _enter(record: Path, source: str, values: list[list[float]], title: str) -> int:
    revisions = read_manifest(record).get("revisions", [])
    number = next((n for n, known in enumerate(revisions) if _alike(known["probe"], values)), len(revisions))
    if number < len(revisions):
        say(f"The source has changed, but {title} computes the same on a probe, so stored results stay in use.")
    else:
        if revisions:
            say(f"An edit to the source changes {title}, so it is computed anew. Undo the edit to get the old back.")
        revisions.append({"sources": [], "probe": values})
    revisions[number]["sources"].append(source)
    write_manifest(record, {"revisions": revisions})
    return number


def _alike(old: list[list[float]], new: list[list[float]]) -> bool:
    return len(old) == len(new) and all(
        len(a) == len(b) and np.allclose(a, b, rtol=0, atol=TOLERANCE * np.abs(a).max())
        for a, b in zip(old, new, strict=True)
    )
