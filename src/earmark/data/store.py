"""The feature store: a folder for each set of settings and a pack for each split, brought up to date in parallel."""

import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import xxhash

from earmark.base.arrays import Array
from earmark.base.artifacts import fingerprint
from earmark.base.config import Features
from earmark.base.console import progress
from earmark.base.memory import keep_freed_memory
from earmark.base.revisions import revision, source_fingerprint
from earmark.data.packs import Entry, Pack
from earmark.data.sources import Source

TASK_CLIPS = 16
COMMIT_SECONDS = 15  # the most work that an interruption loses
# Threads start at once but wait for each other. Processes must each import torch, which this much audio repays.
PROCESSES_FROM_BYTES = 3e9
Task = list[tuple[str, Source, list[int]]]


def store_key(root: Path, config: Features) -> str:
    """The name of the folder under `root` for these settings and today's code."""
    settings = fingerprint(config.effective())
    source = source_fingerprint("methods/spectrogram.py", "data/audio.py")
    number = revision(root / "revisions" / f"{settings}.json", source, lambda: _probe(config), "the spectrogram")
    return fingerprint(settings, number)


def update_pack(index: Path, sources: dict[str, Source], config: Features) -> tuple[Pack, int]:
    """The pack with exactly these clips, and how many of them had to be computed."""
    pack, signatures = Pack(index, config), {name: source.signature() for name, source in sources.items()}
    good = {name for name, entry in pack.entries.items() if entry.signature == signatures.get(name)}
    missing = [(name, source, signatures[name]) for name, source in sources.items() if name not in good]
    if missing or len(good) < len(pack.entries) or not pack.path.exists():
        pack.keep_only(good)
        committed = time.monotonic()
        for clips in _compute(missing, config, index.stem) if missing else []:
            pack.append(clips)
            if time.monotonic() - committed >= COMMIT_SECONDS:
                pack.commit()
                committed = time.monotonic()
        pack.commit()
    return pack, len(missing)


def _compute(clips: Task, config: Features, title: str) -> Iterator[list[tuple[str, Entry, Array]]]:
    import torch
    from joblib import Parallel, cpu_count, delayed
    from threadpoolctl import threadpool_limits

    size = min(TASK_CLIPS, 1 + len(clips) // (4 * cpu_count()))
    tasks = (delayed(_compute_task)(clips[at : at + size], config) for at in range(0, len(clips), size))
    large = sum(signature[0] for _, _, signature in clips if signature) > PROCESSES_FROM_BYTES
    prefer = "processes" if large else "threads"
    threads = torch.get_num_threads()
    try:
        with progress(title, len(clips), "clips") as bar, threadpool_limits(1, "blas"):
            torch.set_num_threads(1)
            for done in Parallel(n_jobs=-1, prefer=prefer, return_as="generator_unordered")(tasks):
                bar.update(len(done))
                yield done
    finally:
        torch.set_num_threads(threads)


def _compute_task(task: Task, config: Features) -> list[tuple[str, Entry, Array]]:
    from earmark.data.audio import BadAudioError, conform, read_audio
    from earmark.methods.spectrogram import spectrogram

    keep_freed_memory()
    done = []
    for name, source, signature in task:
        try:
            samples, rate = read_audio(source)
        except BadAudioError as error:
            done.append((name, Entry(signature, problem=str(error)), np.empty(0)))
        else:
            entry = Entry(signature, xxhash.xxh3_64_hexdigest(samples.data, seed=rate), round(len(samples) / rate, 3))
            done.append((name, entry, spectrogram(conform(samples, rate, config), config)))
    return done


def _probe(config: Features) -> list[list[float]]:
    from earmark.data.audio import conform
    from earmark.methods.spectrogram import spectrogram

    fading = np.random.RandomState(0).randn(48_000, 2) * np.logspace(0, -5, 48_000)[:, None]
    values = spectrogram(conform(fading.astype(np.float32), 48_000, config), config).astype(float)
    return [values.mean(axis=(1, 2)).round(3).tolist(), values.mean(axis=0).ravel().round(3).tolist()]
