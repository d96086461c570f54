"""What happens when in a recording of any length. Each window is tagged as a clip of its own."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain

import numpy as np

from earmark.base.arrays import Array
from earmark.base.errors import UserError
from earmark.data.audio import BadAudioError, stream_audio
from earmark.data.sources import Source
from earmark.deploy.featurising import Samples, Sound, with_valid_name
from earmark.deploy.scorer import Advance, Scorer
from earmark.methods.events import boundaries, sliding_windows

MIN_SECONDS, MAX_SECONDS = 0.05, 600
SILENCE = 1e-6  # 120 dB below full scale. No model has a class for it, so it would get some other


@dataclass(frozen=True)
class Timeline:
    times: Array  # [steps + 1] seconds
    scores: Array  # [steps, classes] probabilities
    rate: int
    problem: str  # why it ends before the recording does, if it does


def window_and_step(scorer: Scorer, window: float | None, step: float | None) -> tuple[float, float]:
    """By default, the longest crop that a member was trained on, and half of that."""
    window = max(row.crop_seconds for row in scorer.rows) if window is None else window
    step = max(window / 2, MIN_SECONDS) if step is None else step
    if not MIN_SECONDS <= step <= window <= MAX_SECONDS:
        raise UserError(
            f"The window is {window:g} s and the step {step:g} s. "
            f"Keep both from {MIN_SECONDS} to {MAX_SECONDS} s, and the step no longer than the window."
        )
    return window, step


def scan(scorer: Scorer, sound: Sound, window: float, step: float, advance: Advance = lambda _: None) -> Timeline:
    """`advance` is told the seconds that have been read."""
    stream = stream_audio(with_valid_name(sound)) if isinstance(sound, Source) else iter([sound])
    first, rate = next(stream, (None, 0))
    if first is None:
        raise BadAudioError("it holds no samples")
    spans, silent, problem = [], [], ""

    def blocks() -> Iterator[Array]:
        nonlocal problem
        try:
            for block, block_rate in chain([(first, rate)], stream):
                if (block_rate, block.shape[1]) != (rate, first.shape[1]):
                    raise BadAudioError("its sample rate or its channels change")
                advance(len(block) / rate)
                yield block
        except BadAudioError as error:  # a recorder that lost power must not cost the hours before that
            problem = str(error)

    def windows() -> Iterator[Samples]:
        for start, samples in sliding_windows(blocks(), math.ceil(window * rate), math.ceil(step * rate)):
            spans.append((start, start + len(samples)))
            silent.append(not (np.abs(samples[:256]).max() > SILENCE or np.abs(samples).max() > SILENCE))
            yield Samples(samples, rate)

    scores = scorer.bundle.calibration(scorer.scores(windows()).values)
    scores[silent] = 0
    times = boundaries(np.array(spans) / rate)
    return Timeline(times, scores, rate, problem and f"from {times[-1]:.1f} s on, {problem}")
