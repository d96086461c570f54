"""The feature store: a folder for each set of settings and a pack for each split, brought up to date in parallel."""

import time
from collections.abc import Iterator
from contextlib import closing
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from earmark.base.arrays import Array
from earmark.base.artifacts import fingerprint, read_manifest
from earmark.base.config import Features
from earmark.base.console import progress
from earmark.base.errors import UserError
from earmark.base.memory import keep_freed_memory
from earmark.base.revisions import revision, source_fingerprint
from earmark.base.workers import Workers, spread
from earmark.data.identity import audio_fingerprint
from earmark.data.packs import Entry, Pack
from earmark.data.sources import Source

TASK_CLIPS = 16
COMMIT_SECONDS = 15  # the most work that a kill loses
# Threads start at once but wait for each other. Processes must each import the libraries, which this much audio repays.
PROCESSES_FROM_BYTES = 2e9
COMPRESSED_WORK = 25  # a byte of MP3 takes about this many times as long as a byte of WAV


class Wanted(NamedTuple):
    split: str
    name: str
    source: Source
    signature: list[int]


Computed = list[tuple[Wanted, Entry, Array]]


def store_key(root: Path, config: Features, workers: Workers | None = None) -> str:
    """The name of the folder under `root` for these settings and today's code.

    Given the processes that will compute the features, a probe runs on all of them at once. They then load their
    libraries side by side, and this process never does.
    """

    def probe() -> list[list[float]]:
        if workers and not workers.here:
            return list(spread(_probe, [config] * workers.number, workers))[-1]
        return _probe(config)

    record, source = _record(root, config), source_fingerprint("methods/spectrogram.py", "data/audio.py")
    return fingerprint(record.stem, revision(record, source, probe, "the spectrogram"))


def known_keys(root: Path, config: Features) -> set[str]:
    """The folder names for these settings, under every revision of the code."""
    record = _record(root, config)
    return {fingerprint(record.stem, number) for number in range(len(read_manifest(record).get("revisions", [])))}


def workers_for(clips: list[Wanted]) -> Workers:
    """Every core of this machine."""
    from joblib import cpu_count

    size = sum(
        c.signature[0] * (1 if str(c.source).lower().endswith(".wav") else COMPRESSED_WORK)
        for c in clips
        if c.signature
    )
    return Workers(cpu_count(), threads=size <= PROCESSES_FROM_BYTES)


def update_packs(
    folder: Path, splits: tuple[str, ...], clips: list[Wanted], config: Features, workers: Workers | None
) -> tuple[dict[str, Pack], int]:
    """A pack for each split with exactly these clips, and how many of them had to be computed."""
    packs, missing, changed = {split: Pack(folder / f"{split}.json", config) for split in splits}, [], set()
    for split, pack in packs.items():
        own = [clip for clip in clips if clip.split == split]
        good = {c.name for c in own if c.name in pack.entries and pack.entries[c.name].signature == c.signature}
        missing += [clip for clip in own if clip.name not in good]
        if len(good) < len(pack.entries) or not pack.path.exists():
            pack.keep_only(good)
            changed.add(split)

    def commit() -> None:
        for split in changed:
            packs[split].commit()
        changed.clear()

    committed = time.monotonic()
    try:
        for done in _compute(missing, config, workers or workers_for(missing)) if missing else []:
            for split in {clip.split for clip, _, _ in done}:
                changed.add(split)
                packs[split].append([(c.name, entry, frames) for c, entry, frames in done if c.split == split])
            if time.monotonic() - committed >= COMMIT_SECONDS:
                commit()
                committed = time.monotonic()
    except KeyboardInterrupt:  # or the time limit. After any other error, what was appended may not be on disk
        commit()
        raise
    commit()
    return packs, len(missing)


def _record(root: Path, config: Features) -> Path:
    return root / "revisions" / f"{fingerprint(config.effective())}.json"


def _compute(clips: list[Wanted], config: Features, workers: Workers) -> Iterator[Computed]:
    from threadpoolctl import threadpool_limits

    keep_freed_memory()
    size = min(TASK_CLIPS, 1 + len(clips) // (4 * workers.number))
    tasks = [clips[at : at + size] for at in range(0, len(clips), size)]
    with (
        progress("features", len(clips), "clips") as bar,
        threadpool_limits(1, "blas"),  # one setting for all threads, so it cannot be left to each
        closing(spread(partial(_compute_task, config), tasks, workers)) as results,
    ):
        for done in results:
            bar.update(len(done))
            yield done


def _compute_task(config: Features, task: list[Wanted]) -> Computed:
    from earmark.data.audio import BadAudioError, conform, read_audio
    from earmark.methods.spectrogram import spectrogram

    keep_freed_memory()
    done = []
    with _thread_pools().limit(limits=1):  # clips run side by side already
        for clip in task:
            if clip.signature and not Path(clip.source.path).exists():  # or it would be stored as a bad clip
                raise UserError(
                    f"{clip.source.path} was there when the stage began, and cannot be found now. "
                    "On a cluster, give every worker the input folder at the same path."
                )
            try:
                samples, rate = read_audio(clip.source)
            except BadAudioError as error:
                done.append((clip, Entry(clip.signature, problem=str(error)), np.empty(0)))
            else:
                audio, seconds = audio_fingerprint(samples, rate), round(len(samples) / rate, 3)
                frames = spectrogram(conform(samples, rate, config), config)
                done.append((clip, Entry(clip.signature, audio, seconds), frames))
    return done


@cache
def _thread_pools() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def _probe(config: Features) -> list[list[float]]:
    from earmark.data.audio import conform
    from earmark.methods.spectrogram import spectrogram

    fading = np.random.RandomState(0).randn(48_000, 2) * np.logspace(0, -5, 48_000)[:, None]
    values = spectrogram(conform(fading.astype(np.float32), 48_000, config), config).astype(float)
    return [values.mean(axis=(1, 2)).round(3).tolist(), values.mean(axis=0).ravel().round(3).tolist()]
