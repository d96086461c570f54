"""A small generated competition in Kaggle's layout."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import soundfile

from earmark.base.arrays import Array
from earmark.base.tables import write_sheet

RATE = 44_100
WRONG_SHARE = 0.3
Sound = Callable[[Array, float, Array], Array]  # time in seconds, a pitch in hertz, and white noise


def _tone(hertz: Array) -> Array:
    return np.sin(2 * np.pi * np.cumsum(hertz) / RATE)


SOUNDS: dict[str, Sound] = {
    "Beep": lambda t, pitch, _: np.sin(4 * np.pi * pitch * t) * (t % 0.4 < 0.15),
    "Bell": lambda t, pitch, _: np.sin(2 * np.pi * pitch * np.outer(t, [1, 2.8, 5.4])).sum(1) * np.exp(-5 * (t % 1)),
    "Chirp_(rising)": lambda t, pitch, _: _tone(pitch * (3 + 20 * (t % 0.25))),
    "Clock-tick": lambda t, _, noise: noise * np.exp(-150 * (t % 0.3)),
    "Engine": lambda t, pitch, _: (pitch / 8 * t) % 1 - 0.5,
    "Hiss": lambda _t, _, noise: np.diff(noise, prepend=0),
    "Siren": lambda t, pitch, _: _tone(pitch * (2 + np.sin(2 * np.pi * t))),
    "Waves": lambda t, _, noise: np.convolve(noise, np.hanning(40), "same") * np.sin(2 * t) ** 2,
}


def write_demo(
    folder: Path, *, curated: int = 120, noisy: int = 120, test: int = 48, seconds: tuple[float, float] = (1, 6)
) -> None:
    """Some clips hold two sounds. Noisy clips hiss more, and some have the wrong label."""
    rng = np.random.default_rng(2019)
    classes = list(SOUNDS)
    for split, clips, hiss in [("train_curated", curated, 0.03), ("train_noisy", noisy, 0.2), ("test", test, 0.03)]:
        rows = []
        for number in range(clips):
            labels = {classes[number % len(classes)], *map(str, rng.choice(classes, int(rng.random() < 0.2)))}
            time = np.arange(round(rng.uniform(*seconds) * RATE)) / RATE
            sounds = [SOUNDS[name](time, rng.uniform(300, 700), rng.normal(size=len(time))) for name in sorted(labels)]
            mix = sum((sound / sound.std() for sound in sounds), start=hiss * rng.normal(size=len(time)))
            name = f"{rng.integers(16**8):08x}.wav"
            (folder / split).mkdir(parents=True, exist_ok=True)
            soundfile.write(folder / split / name, rng.uniform(0.2, 0.9) * mix / np.abs(mix).max(), RATE)
            if split == "train_noisy" and rng.random() < WRONG_SHARE:
                labels = {str(rng.choice(classes))}
            rows.append((name, ",".join(sorted(labels))))
        if rows:
            write_sheet(folder / f"{split}.csv", ["fname", "labels"], sorted(rows))
    if test:
        blank = [[name, *[0] * len(classes)] for name, _ in sorted(rows)]
        write_sheet(folder / "sample_submission.csv", ["fname", *classes], blank)
