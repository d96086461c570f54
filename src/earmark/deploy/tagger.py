"""Tag audio from Python."""

import os
import warnings
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from earmark.base.arrays import Array
from earmark.base.errors import UserError
from earmark.data.audio import BadAudioError, checked
from earmark.deploy.bundle import Bundle
from earmark.deploy.featurising import Samples, Sound
from earmark.deploy.finding import find_audio, holds_many
from earmark.deploy.scorer import Scored, Scorer
from earmark.deploy.timeline import scan, window_and_step
from earmark.methods.events import find_events

Audio = str | os.PathLike[str] | Array
MAX_CHANNELS = 64


class Tagger:
    """A bundle, loaded once.

    Audio is a file, a folder, a zip archive, an array, or a list of those. An array is one clip, [samples] or
    [samples, channels] or [channels, samples], of floats from -1 to 1 or of PCM integers, and needs `sample_rate`.
    A clip that cannot be read gives a warning, a row of NaN, and its reason in the result's `attrs["problems"]`.
    """

    def __init__(self, bundle: str | os.PathLike[str], *, device: str = "auto", precision: str = "auto") -> None:
        self._bundle = Bundle.open(Path(bundle).expanduser())
        self._scorer = Scorer(self._bundle, device, precision)
        self.classes = pd.Index(self._bundle.contents.classes)
        self.thresholds = pd.Series(self._bundle.calibration.thresholds, self.classes, name="threshold")
        for caveat in self._bundle.caveats():
            warnings.warn(caveat, stacklevel=2)

    def tag(self, audio: Audio | Iterable[Audio], sample_rate: int | None = None, *, raw: bool = False) -> pd.DataFrame:
        """A row for each clip and a column for each class: probabilities, or if `raw` the submission's scores."""
        names, sounds, problems = _clips(audio, sample_rate)
        scored = self._scorer.scores(sounds)
        if not raw:
            scored = replace(scored, values=self._bundle.calibration(scored.values))
        return _table(names, scored, problems, self.classes)

    def embed(self, audio: Audio | Iterable[Audio], sample_rate: int | None = None) -> pd.DataFrame:
        """A row for each clip: the pooled features of each member's first network, side by side."""
        names, sounds, problems = _clips(audio, sample_rate)
        return _table(names, self._scorer.embeddings(sounds), problems)

    def timeline(
        self, audio: Audio, sample_rate: int | None = None, *, window: float | None = None, step: float | None = None
    ) -> pd.DataFrame:
        """One recording's probabilities: a row for each step, indexed by its start and end in seconds."""
        if isinstance(audio, str | os.PathLike):
            name, sounds = str(audio), list[Sound](find_audio(Path(audio)).values())
        else:
            name, sounds = "The array", [_samples(audio, sample_rate)]
        if len(sounds) > 1:
            raise UserError(f"{name} holds {len(sounds):,} recordings, and a timeline is of one. Name a file.")
        try:
            if isinstance(sounds[0], Samples):
                _check(sounds[0])
            found = scan(self._scorer, sounds[0], *window_and_step(self._scorer, window, step))
        except BadAudioError as error:
            raise UserError(f"{name} cannot be tagged: {error}.") from error
        if found.problem:
            warnings.warn(f"{name} is tagged only in part: {found.problem}.", stacklevel=2)
        index = pd.MultiIndex.from_arrays([found.times[:-1], found.times[1:]], names=["start", "end"])
        return pd.DataFrame(found.scores, index, self.classes)

    def events(self, timeline: pd.DataFrame, threshold: float | None = None) -> pd.DataFrame:
        """The start, end, label and highest score of each stretch of a timeline that reaches its class's threshold."""
        times = np.r_[timeline.index.get_level_values("start"), timeline.index.get_level_values("end")[-1:]]
        limits = self.thresholds[timeline.columns].to_numpy() if threshold is None else np.array(threshold)
        rows = [
            (e.start, e.end, timeline.columns[e.label], e.score)
            for e in find_events(times, timeline.to_numpy(), limits)
        ]
        return pd.DataFrame(rows, columns=["start", "end", "label", "score"])


def _clips(audio: Any, rate: int | None) -> tuple[list[str | int], list[Sound], dict[int, str]]:
    """Every clip's name, the sounds to score, and by position why the other clips are not among them."""
    numeric = hasattr(audio, "dtype") and np.asarray(audio).dtype.kind not in "OU"  # a column of paths is a list
    single = numeric or isinstance(audio, str | os.PathLike)
    names: list[str | int] = []
    sounds: list[Sound] = []
    problems = {}
    for position, item in enumerate([audio] if single else audio):
        if isinstance(item, str | os.PathLike):
            files = find_audio(Path(item))
            # One folder's files are named as in a submission. Otherwise paths stay as given, and so stay distinct.
            inside = holds_many(Path(item).expanduser())
            names += (
                [name if single else f"{Path(item).as_posix()}/{name}" for name in files] if inside else [str(item)]
            )
            sounds += files.values()
            continue
        samples = _samples(item, rate)
        try:
            sounds.append(_check(samples))
        except BadAudioError as error:
            problems[len(names)] = str(error)
        names.append(position)
    return names, sounds, problems


def _samples(array: Any, rate: int | None) -> Samples:
    if rate is None or not 1_000 <= rate <= 768_000:
        raise UserError(f"An array needs a sample_rate from 1,000 to 768,000, not {rate}. Give the recording's own.")
    values = np.asarray(array)
    if values.dtype.kind != "f" and values.dtype not in (np.uint8, np.int16, np.int32):
        raise UserError(f"An array of {values.dtype} has no known full scale. Give floats from -1 to 1, or int16.")
    if values.ndim not in (1, 2) or (values.ndim == 2 and min(values.shape) > MAX_CHANNELS):
        raise UserError(f"An array of shape {values.shape} is not one clip. Give a list with an array for each clip.")
    if values.dtype.kind != "f":
        half = 2 ** (8 * values.itemsize - 1)
        values = values.astype(np.float32) / half - (values.dtype.kind == "u")
    values = values[:, None] if values.ndim == 1 else values.T if values.shape[0] < values.shape[1] else values
    return Samples(np.require(values, np.float32, ["C", "W"]), int(rate))


def _check(samples: Samples) -> Samples:
    if not samples.values.size:
        raise BadAudioError("it holds no samples")
    checked(samples.values)
    return samples


def _table(names: list[str | int], scored: Scored, problems: dict[int, str], columns: Any = None) -> pd.DataFrame:
    rows = [row for row in range(len(names)) if row not in problems]
    values = np.full((len(names), scored.values.shape[1]), np.nan, scored.values.dtype)
    values[rows] = scored.values
    reasons = problems | {rows[row]: reason for row, reason in scored.problems.items()}
    table = pd.DataFrame(values, pd.Index(names, name="fname"), columns)
    table.attrs["problems"] = {names[row]: reason for row, reason in sorted(reasons.items())}
    for name, reason in table.attrs["problems"].items():
        warnings.warn(f"{name} cannot be tagged: {reason}.", stacklevel=3)
    return table
