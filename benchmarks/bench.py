"""Time the scripts as users run them, each beside the plain reference, on generated audio.

Other flags, such as --precision=float32, go to stages 02 and 04. Needs Linux or macOS.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import soundfile

ROOT = Path(__file__).resolve().parents[1]
RATE, CLASSES, DISTINCT_FILES = 44_100, 80, 50
# The competition's clips: 0.3 to 30 s with these means, and noisy ones of 15 s.
MEAN_SECONDS = {"train_curated": 7.8, "test": 11.2}


@dataclass
class Run:
    seconds: float
    gigabytes: float  # the largest process's peak, mapped files included
    lines: list[tuple[float, str]]  # each with the time at which it was printed


def run(script: str, *arguments: object) -> Run:
    began = time.perf_counter()
    command = [sys.executable, ROOT / script, *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        lines = [(time.perf_counter() - began, line) for line in process.stdout]
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{script} failed:\n" + "".join(line for _, line in lines))
    return Run(time.perf_counter() - began, usage.ru_maxrss / (1e9 if sys.platform == "darwin" else 1e6), lines)


def generate(folder: Path, **sizes: int) -> list[str]:
    """Noise with the competition's spread of lengths. Hard links save disk, and every file is still computed."""
    rng = np.random.default_rng(0)
    classes = [f"class{number}" for number in range(CLASSES)]
    for split, size in sizes.items():
        (folder / split).mkdir(parents=True)
        quantiles = (np.arange(min(size, DISTINCT_FILES)) + 0.5) / min(size, DISTINCT_FILES)
        lengths = np.clip(-MEAN_SECONDS[split] * np.log(quantiles), 0.3, 30) if split in MEAN_SECONDS else [15] * size
        for number in range(size):
            if number < DISTINCT_FILES:
                soundfile.write(folder / split / f"{number}.wav", rng.uniform(-1, 1, int(lengths[number] * RATE)), RATE)
            else:
                os.link(folder / split / f"{number % DISTINCT_FILES}.wav", folder / split / f"{number}.wav")
        if split != "test":
            rows = (f"{number}.wav,{classes[number % CLASSES]}\n" for number in range(size))
            (folder / f"{split}.csv").write_text("fname,labels\n" + "".join(rows))
    return [f"--input-dir={folder}", f"--output-dir={folder}-output"]


def reference(*arguments: object) -> tuple[float, float]:
    result = run("benchmarks/reference.py", *arguments)
    return float(result.lines[-1][1]), result.gigabytes


def show(work: str, rate: float, ours: Run, plain: tuple[float, float]) -> None:
    print(
        f"{work:<42}{rate:>9.1f}{plain[0]:>11.2f}{rate / plain[0]:>7.1f}x{ours.gigabytes:>9.2f}{plain[1]:>14.2f}",
        flush=True,
    )


def preprocess(folder: Path, _flags: list[str]) -> None:
    sizes = {"train_curated": 800, "train_noisy": 3_000, "test": 200}
    folders = generate(folder, **sizes)
    ours = run("00_preprocess.py", *folders)
    show("00, files a second", sum(sizes.values()) / ours.seconds, ours, reference("preprocess", folder))


def train(folder: Path, flags: list[str]) -> None:
    folders = generate(folder, train_curated=400)
    run("00_preprocess.py", *folders)
    # Compiling is on because a real run is long enough for it. The first epoch, which pays for it, is left out.
    ours = run("02_pretrain.py", folders[1], "--run=m3_curated", "--folds=0", "--epochs=3", "--compile=on", *flags)
    ends = [moment for moment, line in ours.lines if re.search(r"epoch \d/3", line)]
    show("02, crops a second, in the second epoch", 320 / (ends[1] - ends[0]), ours, reference("train"))


def predict(folder: Path, flags: list[str]) -> None:
    curated, test = 10, 200
    folders = generate(folder, train_curated=curated, test=test)
    rows = ["--run=bench", "--models={bench = {rounds = 0, epochs = 1}}"]
    run("00_preprocess.py", *folders)
    run("02_pretrain.py", folders[1], *rows)
    plain = reference("predict")
    ours = run("04_predict.py", folders[1], *flags)
    show("04, clips a second, for each fold's model", (curated + 5 * test) / ours.seconds, ours, plain)
    again = [
        run("00_preprocess.py", *folders),
        run("02_pretrain.py", folders[1], *rows),
        run("04_predict.py", folders[1], *flags),
    ]
    print(f"Slowest rerun of a finished stage: {max(result.seconds for result in again):.2f} s.", end=" ")
    print(f"--help: {run('02_pretrain.py', '--help').seconds:.2f} s.")


def main() -> None:
    jobs = {job.__name__: job for job in (preprocess, train, predict)}
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--only", choices=jobs)
    options, flags = parser.parse_known_args()
    print(f"{'work':<42}{'earmark':>9}{'reference':>11}{'ratio':>8}{'peak GB':>9}{'reference GB':>14}", flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        for name in [options.only] if options.only else jobs:
            jobs[name](Path(scratch, name), flags)


if __name__ == "__main__":
    main()
