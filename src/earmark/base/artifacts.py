"""Atomic writes, locks, manifests and fingerprints."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
import xxhash

from earmark.base.errors import UserError

if TYPE_CHECKING:
    from filelock import BaseFileLock

FORMAT = 1
PARTIAL, LOCK = ".partial-", ".lock"
Manifest = dict[str, Any]


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """A temporary path that replaces `path` once it is wholly on disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(PARTIAL + path.name)
    try:
        yield partial
        with partial.open("rb+") as written:
            os.fsync(written.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def lock(folder: Path) -> "BaseFileLock":
    """The right to write to a folder. The system frees it when its holder dies."""
    from filelock import FileLock

    folder.mkdir(parents=True, exist_ok=True)
    return FileLock(folder / LOCK)


def is_locked(folder: Path) -> bool:
    try:
        if (folder / LOCK).exists():
            with lock(folder).acquire(timeout=0):
                pass
    except TimeoutError:
        return True
    return False


def write_text(path: Path, text: str) -> None:
    with atomic(path) as partial:
        partial.write_bytes(text.encode())


def write_manifest(path: Path, content: Manifest) -> None:
    write_text(path, msgspec.json.format(msgspec.json.encode({"format": FORMAT, **content}), indent=1).decode() + "\n")


def read_manifest(path: Path) -> Manifest:
    """The manifest's content, which is empty if there is none."""
    if not path.exists():
        return {}
    try:
        manifest: Manifest = msgspec.json.decode(path.read_bytes())
        version = manifest["format"]
    except (msgspec.MsgspecError, KeyError, TypeError) as error:
        raise damaged(path) from error
    if version > FORMAT:
        raise UserError(f"{path} has format {version}, and this earmark reads up to {FORMAT}. Upgrade earmark.")
    return manifest


def damaged(path: Path) -> UserError:
    return UserError(f"{path} is damaged or cut short. Delete it, and rerun the stage that wrote it.")


def fingerprint(*parts: Any) -> str:
    """Sixteen hex digits that change whenever the JSON values or arrays in `parts` do."""

    def array_digest(array: Any) -> list[Any]:
        return [array.shape, xxhash.xxh3_64_hexdigest(array.tobytes())]

    return xxhash.xxh3_64_hexdigest(json.dumps(parts, sort_keys=True, default=array_digest).encode())


def file_fingerprint(path: Path) -> str:
    return xxhash.xxh3_64_hexdigest(path.read_bytes())
