"""A stream of files or samples to batches of spectrograms, on all cores and in bounded memory."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import NamedTuple

import torch
from threadpoolctl import ThreadpoolController

from earmark.base.arrays import Array
from earmark.base.config import Features
from earmark.data.audio import BadAudioError, check_length, conform, read_audio
from earmark.data.batches import Spectrograms
from earmark.data.sources import Source
from earmark.methods.spectrogram import spectrogram

CURE = "use --timeline, or Tagger.timeline"  # for a recording too long to tag as one clip
Frames = dict[Features, Array]  # one clip, in each feature set


class Samples(NamedTuple):
    values: Array  # float32 [samples, channels]
    rate: int


Sound = Source | Samples


class Batch:
    """Frames go end to end as they arrive. An array kept for each clip would pin the freed audio around it."""

    def __init__(self, configs: Sequence[Features]) -> None:
        self.problems: list[str] = []  # for each sound, why it could not be read, if it could not
        self._frames = {config: bytearray() for config in configs}
        self._lengths: dict[Features, list[int]] = {config: [] for config in configs}

    @property
    def size(self) -> int:
        return sum(map(len, self._frames.values()))

    def add(self, clip: Frames | str) -> None:
        self.problems.append(clip if isinstance(clip, str) else "")
        for config, frames in () if isinstance(clip, str) else clip.items():
            self._frames[config] += frames.tobytes()
            self._lengths[config].append(len(frames))

    def spectrograms(self, config: Features, device: torch.device) -> Spectrograms:
        frames = torch.frombuffer(self._frames[config], dtype=torch.float16).view(-1, config.channels, config.n_mels)
        lengths = torch.tensor(self._lengths[config], device=device)
        return Spectrograms(frames.to(device), lengths.cumsum(0) - lengths, lengths, device)


def featurise(sounds: Iterable[Sound], configs: Sequence[Features], limit: int) -> Iterator[Batch]:
    """Batches of about `limit` bytes, in order."""
    remaining, threads = iter(sounds), torch.get_num_threads()
    while True:
        with _one_thread_each() as pool:
            batch = _next_batch(remaining, configs, limit, pool, ahead=2 * threads)
        if not batch.problems:
            return
        yield batch


@contextmanager
def _one_thread_each() -> Iterator[ThreadPoolExecutor]:
    """A pool for tasks that run side by side. Meanwhile, no library spreads a task over the cores."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with _libraries().limit(limits=1, user_api="blas"), ThreadPoolExecutor(threads) as pool:
            yield pool
    finally:
        torch.set_num_threads(threads)


def _next_batch(
    sounds: Iterator[Sound], configs: Sequence[Features], limit: int, pool: ThreadPoolExecutor, ahead: int
) -> Batch:
    batch = Batch(configs)
    running: deque[Future[Frames | str]] = deque()
    for sound in sounds:
        running.append(pool.submit(_frames, sound, configs))
        if len(running) > ahead:
            batch.add(running.popleft().result())
            if batch.size >= limit:
                break
    for future in running:
        batch.add(future.result())
    return batch


def with_valid_name(source: Source) -> Source:
    """Neither soundfile nor a table can take a name in some older encoding."""
    try:
        source.path.encode()
    except UnicodeEncodeError as error:
        raise BadAudioError("its name is not UTF-8 text; rename it") from error
    return source


def _frames(sound: Sound, configs: Sequence[Features]) -> Frames | str:
    try:
        samples, rate = read_audio(with_valid_name(sound), if_too_long=CURE) if isinstance(sound, Source) else sound
        check_length(len(samples) / rate, CURE)
    except BadAudioError as error:
        return str(error)
    return {config: spectrogram(conform(samples, rate, config), config) for config in configs}


@cache
def _libraries() -> ThreadpoolController:
    return ThreadpoolController()  # finding them takes longer than tagging a clip
