"""How long a bundle should take over the hidden test set, against the limits of Freesound Audio Tagging 2019."""

import time

import numpy as np
import torch

from earmark.base.console import count, duration
from earmark.deploy.bundle import Bundle
from earmark.deploy.featurising import Samples
from earmark.deploy.scorer import Scorer

HIDDEN_FACTOR = 3  # the hidden test set is this many times the public one
PUBLIC_CLIPS = 1_120  # in place of a test set, if the run had none
CPU_LIMIT = 4 * 3_600
MARGIN = 2  # by which Kaggle's machines may be slower than this one
RATE = 44_100


def expected_time(bundle: Bundle) -> str:
    """Measured on noise with the lengths of the run's test clips."""
    clips = HIDDEN_FACTOR * (bundle.contents.test_clips or PUBLIC_CLIPS)
    on_cpu = _seconds(bundle, clips, "cpu", "float32")  # Kaggle's CPUs may lack bfloat16
    text = (
        f"Expected time for a hidden test set of {clips:,} clips: {duration(on_cpu)} on a CPU, against Freesound Audio "
        f"Tagging 2019's limit of 4 hours. That is scaled from {len(bundle.contents.typical_seconds)} clips on the "
        f"exporting machine, with {count(torch.get_num_threads(), 'thread')} in float32. "
    )
    if torch.cuda.is_available():
        on_gpu = _seconds(bundle, clips, "cuda", "auto")
        text += f"Its {torch.cuda.get_device_name()} would take {duration(on_gpu)}, against a limit of 1 hour. "
    else:
        text += "The limit with a GPU is 1 hour; no GPU was timed. "
    if on_cpu * MARGIN <= CPU_LIMIT:
        return text + "A CPU notebook is enough."
    verdict = "is over the limit" if on_cpu > CPU_LIMIT else "may run out of time"
    return text + f"A CPU notebook {verdict}: turn the GPU on, or blend fewer members."


def _seconds(bundle: Bundle, clips: int, device: str, precision: str) -> float:
    rng = np.random.default_rng(0)
    lengths = [1 + round(seconds * RATE) for seconds in bundle.contents.typical_seconds]
    started = time.perf_counter()
    scorer = Scorer(bundle, device, precision)
    scorer.scores([Samples(rng.random((lengths[0], 1), np.float32) - 0.5, RATE)])
    ready = time.perf_counter()
    scorer.scores(Samples(rng.random((length, 1), np.float32) - 0.5, RATE) for length in lengths)
    return ready - started + (time.perf_counter() - ready) * clips / len(lengths)
