"""The clips that the page shows: each with its labels, a model's guesses, a picture and a sound."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from earmark.base.arrays import Array
from earmark.base.errors import UserError
from earmark.data.sources import Source
from earmark.report import media
from earmark.runs.corrections import checksum
from earmark.runs.dataset import Dataset

GUESSES = 3
ENCODERS = 4  # each holds a whole clip in memory


@dataclass(frozen=True)
class Card:
    key: str  # of the clip in the deck: several cards may show one clip
    fname: str
    seconds: float
    note: str
    chances: dict[str, float | None]  # its labels, then the best other classes
    suggestion: str


class Deck:
    """Deals cards, and remembers their clips so that each goes into the page once."""

    def __init__(self, dataset: Dataset) -> None:
        self.dataset = dataset
        self.dealt: dict[str, tuple[str, int]] = {}

    def card(self, split: str, index: int, probabilities: Array | None, note: str = "") -> Card:
        dataset, key = self.dataset, f"{split}-{index}"
        self.dealt[key] = (split, index)
        clip, given = dataset.clips[split].iloc[index], dataset.truth[split][index]
        chances: dict[str, float | None] = dict.fromkeys(clip.labels)
        suggestion = ""
        if probabilities is not None:
            best = np.argsort(-probabilities, kind="stable")
            shown = [*np.flatnonzero(given), *best[~given[best]][:GUESSES]]
            chances = {dataset.classes[column]: float(probabilities[column]) for column in shown}
            suggestion = "" if given.sum() > 1 or given[best[0]] else dataset.classes[best[0]]
        return Card(key, clip.fname, clip.seconds, note, chances, suggestion)

    def contents(self) -> tuple[dict[str, dict[str, object]], list[str]]:
        """What the page's script needs of each clip, and the paths of the audio that could not be had."""
        clips = {key: self.dataset.clips[split].iloc[index] for key, (split, index) in self.dealt.items()}
        cache = self.dataset.output / "excerpts"
        sources = {clip.audio: Source(clip.path, clip.member) for clip in clips.values()}
        with ThreadPoolExecutor(ENCODERS) as pool:
            encoded = pool.map(lambda audio: media.sound(cache, sources[audio], audio), sources)
            pictures = self._pictures()
            sounds = dict(zip(sources, encoded, strict=True))
        contents = {
            key: {"split": clip.split, "fname": clip.fname, "labels": clip.labels, "checksum": checksum(clip.audio)}
            | {"sound": sounds[clip.audio], "picture": pictures.get(key, "")}
            for key, clip in clips.items()
        }
        return contents, [clip.path for clip in clips.values() if not sounds[clip.audio]]

    def _pictures(self) -> dict[str, str]:
        """From the first feature set: what a model sees. A teammate's scores can be blended without any."""
        feature_set, pictures = next(iter(self.dataset.manifest["feature_sets"])), {}
        try:
            for key, (split, index) in self.dealt.items():
                examples = self.dataset.examples(feature_set, split)
                frames = np.load(examples.pack, mmap_mode="r")[examples.offsets[index] :][: examples.lengths[index]]
                pictures[key] = media.picture(frames)
        except UserError:
            pass
        return pictures
