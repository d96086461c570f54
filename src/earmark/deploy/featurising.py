"""A stream of files or samples to batches of spectrograms, on all cores and in bounded memory."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from typing import NamedTuple

import torch
from threadpoolctl import ThreadpoolController

from earmark.base.arrays import Array
from earmark.base.config import Features
from earmark.data.audio import BadAudioError, conform, read_audio
from earmark.data.sources import Source
from earmark.methods.spectrogram import spectrogram

Frames = dict[Features, Array]  # one clip, in each feature set


class Samples(NamedTuple):
    values: Array  # float32 [samples, channels]
    rate: int


Sound = Source | Samples


def featurise(sounds: Iterable[Sound], configs: Sequence[Features], limit: int) -> Iterator[list[Frames | str]]:
    """Batches of about `limit` bytes, in order. In place of a clip that cannot be read stands the reason."""
    remaining, threads = iter(sounds), torch.get_num_threads()
    while True:
        # Clips run side by side, so each keeps to one thread. Between batches the networks get all of them back.
        torch.set_num_threads(1)
        try:
            with _libraries().limit(limits=1, user_api="blas"), ThreadPoolExecutor(threads) as pool:
                batch = _next_batch(remaining, configs, limit, pool, ahead=2 * threads)
        finally:
            torch.set_num_threads(threads)
        if not batch:
            return
        yield batch


def _next_batch(
    sounds: Iterator[Sound], configs: Sequence[Features], limit: int, pool: ThreadPoolExecutor, ahead: int
) -> list[Frames | str]:
    batch, size = [], 0
    running: deque[Future[Frames | str]] = deque()
    for sound in sounds:
        running.append(pool.submit(_frames, sound, configs))
        if len(running) > ahead:
            batch.append(clip := running.popleft().result())
            size += 0 if isinstance(clip, str) else sum(frames.nbytes for frames in clip.values())
            if size >= limit:
                break
    return batch + [future.result() for future in running]


def _frames(sound: Sound, configs: Sequence[Features]) -> Frames | str:
    try:
        samples, rate = read_audio(sound) if isinstance(sound, Source) else sound
    except BadAudioError as error:
        return str(error)
    return {config: spectrogram(conform(samples, rate, config), config) for config in configs}


@cache
def _libraries() -> ThreadpoolController:
    return ThreadpoolController()  # finding them takes longer than tagging a clip
