"""The audio files that some paths stand for."""

import os
from collections.abc import Sequence
from pathlib import Path

from earmark.base.errors import UserError
from earmark.data.sources import AUDIO_SUFFIXES, AudioFolder, Source


def find_audio(path: Path) -> dict[str, Source]:
    """A file under its own name, or all the audio of a folder or zip archive under the names within it."""
    path = path.expanduser()
    if not holds_many(path):
        return {path.name: Source(str(path))}
    files = AudioFolder(path).audio_files()
    if not files:
        raise UserError(f"{path} holds no audio. Name a folder with files that end in {', '.join(AUDIO_SUFFIXES)}.")
    wrapper = f"{path.stem}/"  # test.zip often holds a folder named test
    wrapped = path.is_file() and all(name.startswith(wrapper) for name in files)
    return {name.removeprefix(wrapper) if wrapped else name: source for name, source in files.items()}


def holds_many(path: Path) -> bool:
    return path.is_dir() or (path.suffix.lower() == ".zip" and path.is_file())


def find_all(paths: Sequence[Path]) -> tuple[dict[str, Source], dict[str, str]]:
    """Each file once, named from the deepest folder that holds all the paths, and what is wrong with any path."""
    full = [Path(os.path.abspath(path.expanduser())) for path in paths]
    homes = [path if holds_many(path) else path.parent for path in full]
    # A mistyped path must not change the names of the others.
    known = [home for home, path in zip(homes, full, strict=True) if path.exists()]
    shared = len(os.path.commonprefix([home.parts for home in known]))  # noqa: RUF071
    files: dict[str, Source] = {}
    problems = {}
    for path, home in zip(paths, homes, strict=True):
        if not path.expanduser().exists():
            problems[str(path)] = f"{path} does not exist. Check the path."
            continue
        try:
            files |= {Path(*home.parts[shared:], name).as_posix(): found for name, found in find_audio(path).items()}
        except UserError as error:
            problems[str(path)] = str(error)
    return files, problems
