"""Find audio files, in folders or in zip archives."""

import io
import os
import zipfile
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import BinaryIO

from earmark.base.errors import UserError
from earmark.base.tables import folded

AUDIO_SUFFIXES = (".wav", ".flac", ".ogg", ".oga", ".opus", ".mp3", ".m4a", ".aac", ".webm", ".aif", ".aiff")
MAX_ZIPPED_BYTES = 10**9  # such a file is read into memory whole


@dataclass(frozen=True)
class Source:
    path: str
    member: str = ""  # the name within `path`, if that is a zip archive

    def __str__(self) -> str:
        return f"{self.path}/{self.member}" if self.member else self.path

    def open(self) -> str | BinaryIO:
        if self.member and _archive(self.path).getinfo(self.member).file_size > MAX_ZIPPED_BYTES:
            raise UserError(f"{self} is over the limit of {MAX_ZIPPED_BYTES // 10**9} GB for a zipped file. Unzip it.")
        try:
            return io.BytesIO(_archive(self.path).read(self.member)) if self.member else self.path
        except RuntimeError as error:
            raise UserError(f"{self.path} is encrypted, or compressed in a way that Python lacks. Unzip it.") from error

    def signature(self) -> list[int]:
        """Numbers that change whenever the content does, and cost no reading. A missing file has none."""
        try:
            if self.member:
                entry = _archive(self.path).getinfo(self.member)
                return [entry.file_size, entry.CRC]
            status = os.stat(self.path)
        except (OSError, KeyError):
            return []
        return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]


class AudioFolder:
    """The files at any depth of one folder or zip archive."""

    def __init__(self, root: Path) -> None:
        self.root = root
        if root.is_file():
            found = {name: Source(str(root), name) for name in _archive(str(root)).namelist() if name[-1] != "/"}
        else:
            found = {}
            for folder, _, names in os.walk(root, followlinks=True):
                prefix = Path(folder).relative_to(root).as_posix() + "/"
                found |= {(prefix + name).removeprefix("./"): Source(os.path.join(folder, name)) for name in names}
        hidden = ("/.", "/__MACOSX/")
        self.files = {name: found[name] for name in sorted(found) if not any(h in f"/{name}" for h in hidden)}
        self._by_stem: dict[str, list[str]] = {}

    def audio_files(self) -> dict[str, Source]:
        return {name: source for name, source in self.files.items() if name.lower().endswith(AUDIO_SUFFIXES)}

    def find(self, name: str) -> Source:
        """The file that a table means, whatever its letter case, and with or without its folder or extension."""
        if name in self.files:
            return self.files[name]
        if not self._by_stem:
            for known in self.audio_files():
                self._by_stem.setdefault(loose_parts(known)[-1], []).append(known)
        matches = [known for known in self._by_stem.get(loose_parts(name)[-1], []) if same_file(name, known)]
        matches = [known for known in matches if folded(known).endswith(folded(name))] or matches
        if len(matches) > 1:
            raise UserError(f"{name} could be {matches[0]} or {matches[1]} in {self.root}. Give its full name.")
        return self.files[matches[0]] if matches else Source(str(self.root / name))


def same_file(first: str, second: str) -> bool:
    """Whether two names agree as far as both go. Letter case aside, one may lack the extension or outer folders."""
    suffixes = {os.path.splitext(name)[1].lower() for name in (first, second)} & set(AUDIO_SUFFIXES)
    parts = zip(reversed(loose_parts(first)), reversed(loose_parts(second)), strict=False)
    return len(suffixes) < 2 and all(mine == theirs for mine, theirs in parts)


def loose_parts(name: str) -> list[str]:
    stem, suffix = os.path.splitext(name := folded(name.replace("\\", "/")))
    return (stem if suffix in AUDIO_SUFFIXES else name).removeprefix("./").split("/")


def _archive(path: str) -> zipfile.ZipFile:
    return _opened(path, os.stat(path).st_mtime_ns)


@lru_cache(maxsize=8)
def _opened(path: str, _modified: int) -> zipfile.ZipFile:
    try:
        return zipfile.ZipFile(path)
    except zipfile.BadZipFile as error:
        raise UserError(f"{path} is not a whole zip archive. Download it again.") from error
