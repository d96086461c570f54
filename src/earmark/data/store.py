"""The feature store: one packed float16 .npy a split, [frames, channels, mels], with an index of offsets.

Workers write small packs, which survive an interruption. Those and whatever is still good in the old pack are then
joined into the new one.
"""

import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xxhash

from earmark.base.arrays import Array
from earmark.base.artifacts import atomic, fingerprint, read_manifest, write_manifest
from earmark.base.config import Features
from earmark.base.console import progress
from earmark.base.revisions import revision, source_fingerprint
from earmark.data.sources import Source

PART_BYTES = 64_000_000  # of audio files: a few seconds of work
PART_CLIPS = 128
PROCESS_BYTES = 3_000_000_000  # below this, starting worker processes costs more than threads lose


class Entry(NamedTuple):
    signature: list[int]
    audio: str = ""  # a fingerprint of the decoded samples
    seconds: float = 0
    offset: int = 0
    frames: int = 0
    problem: str = ""


@dataclass(frozen=True)
class Pack:
    path: Path
    entries: dict[str, Entry]

    @classmethod
    def open(cls, index: Path) -> "Pack | None":
        """The pack that `index` describes, if it is whole."""
        manifest = read_manifest(index)
        path = index.with_name(manifest.get("file", "none"))
        if not path.exists() or path.stat().st_size != manifest["bytes"]:
            return None
        return cls(path, {name: Entry(*entry) for name, entry in manifest["clips"].items()})

    def save_index(self, index: Path) -> None:
        write_manifest(index, {"file": self.path.name, "bytes": self.path.stat().st_size, "clips": self.entries})


def store_key(root: Path, config: Features) -> str:
    """The name of the folder under `root` for these settings and today's code."""
    settings = fingerprint(config.effective())
    source = source_fingerprint("methods/spectrogram.py", "data/audio.py")
    number = revision(root / "revisions" / f"{settings}.json", source, lambda: _probe(config), "the spectrogram")
    return fingerprint(settings, number)


def update_pack(index: Path, sources: dict[str, Source], config: Features) -> tuple[Pack, int]:
    """The pack for exactly these clips, and how many of them had to be computed."""
    signatures = {name: source.signature() for name, source in sources.items()}
    parts = index.with_name(f"{index.stem}-parts")
    old = Pack.open(index)
    homes: dict[str, Pack] = {}

    def collect(pack: Pack | None) -> None:
        if pack:
            homes.update(
                {name: pack for name, entry in pack.entries.items() if entry.signature == signatures.get(name)}
            )

    collect(old)
    if old and len(homes) == len(sources) == len(old.entries):
        pack, missing = old, []
    else:
        for part in sorted(parts.glob("[!.]*.json")):
            collect(Pack.open(part))
        missing = [(name, source, signatures[name]) for name, source in sources.items() if name not in homes]
        for new in _compute(parts, missing, config, index.stem):
            collect(new)
        pack = _join(index, {name: homes[name] for name in sources}, config)
    for leftover in set(index.parent.glob(f"{index.stem}-*.npy")) - {pack.path}:
        leftover.unlink()
    shutil.rmtree(parts, ignore_errors=True)
    return pack, len(missing)


Task = tuple[str, Source, list[int]]


def _compute(folder: Path, tasks: list[Task], config: Features, title: str) -> Iterator[Pack]:
    from joblib import Parallel, cpu_count, delayed
    from threadpoolctl import threadpool_limits

    from earmark.methods.spectrogram import mel_filters

    mel_filters(config)  # refuses impossible settings once, before any worker starts
    sizes = [signature[0] if signature else 0 for _, _, signature in tasks]
    limit = min(PART_BYTES, sum(sizes) / (8 * cpu_count()))
    parts: list[list[Task]] = []
    filled = 0
    for task, size in zip(tasks, sizes, strict=True):
        if not parts or filled > limit or len(parts[-1]) == PART_CLIPS:
            parts.append([])
            filled = 0
        parts[-1].append(task)
        filled += size
    prefer = "processes" if sum(sizes) > PROCESS_BYTES else "threads"
    workers = Parallel(n_jobs=-1, prefer=prefer, return_as="generator_unordered")
    with progress(title, len(tasks), "clips") as bar, threadpool_limits(1):
        for pack in workers(delayed(_write_part)(folder, part, config) for part in parts):
            bar.update(len(pack.entries))
            yield pack


def _write_part(folder: Path, tasks: list[Task], config: Features) -> Pack:
    from earmark.data.audio import BadAudioError, conform, read_audio
    from earmark.methods.spectrogram import spectrogram

    entries, arrays, offset = {}, [], 0
    for name, source, signature in tasks:
        try:
            samples, rate = read_audio(source)
        except BadAudioError as error:
            entries[name] = Entry(signature, problem=str(error))
            continue
        arrays.append(spectrogram(conform(samples, rate, config), config))
        audio = xxhash.xxh3_64_hexdigest(samples.data, seed=rate)
        entries[name] = Entry(signature, audio, round(len(samples) / rate, 3), offset, len(arrays[-1]))
        offset += len(arrays[-1])
    return _write_pack(folder / f"{fingerprint(entries)}.json", entries, iter(arrays), config)


def _join(index: Path, homes: dict[str, Pack], config: Features) -> Pack:
    entries, offset = {}, 0
    for name, home in homes.items():
        entries[name] = home.entries[name]._replace(offset=offset)
        offset += entries[name].frames

    def arrays() -> Iterator[Array]:
        opened, frames = None, np.empty(0)
        for name, home in homes.items():
            if home is not opened:
                opened, frames = home, np.asarray(np.load(home.path, mmap_mode="r"))
            entry = home.entries[name]
            yield frames[entry.offset : entry.offset + entry.frames]

    return _write_pack(index, entries, arrays(), config)


def _write_pack(index: Path, entries: dict[str, Entry], arrays: Iterator[Array], config: Features) -> Pack:
    pack = Pack(index.with_name(f"{index.stem}-{fingerprint(entries)}.npy"), entries)
    shape = (sum(entry.frames for entry in entries.values()), config.channels, config.n_mels)
    header: dict[str, Any] = {"descr": "<f2", "fortran_order": False, "shape": shape}
    # Plain writes, because a full disk under a memory map kills the process without a message.
    with atomic(pack.path) as partial, partial.open("wb", buffering=2**22) as file:
        np.lib.format.write_array_header_1_0(file, header)
        for array in arrays:
            file.write(array.tobytes())
    pack.save_index(index)
    return pack


def _probe(config: Features) -> list[list[float]]:
    from earmark.data.audio import conform
    from earmark.methods.spectrogram import spectrogram

    fading = np.random.RandomState(0).randn(48_000, 2) * np.logspace(0, -5, 48_000)[:, None]
    values = spectrogram(conform(fading.astype(np.float32), 48_000, config), config).astype(float)
    return [values.mean(axis=(1, 2)).round(3).tolist(), values.mean(axis=0).ravel().round(3).tolist()]
