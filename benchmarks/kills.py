"""Kill runs with SIGKILL at random moments, resume them, and compare their results with an undisturbed run's.

    python benchmarks/kills.py [--kills=50] [--seed=0]

A run is killed once in each of its six stages, at a moment drawn evenly from that stage's duration. Each start is a
fork of this process, which has imported the libraries, so that the kills land in work and not in imports.
"""

import argparse
import importlib
import multiprocessing
import os
import random
import re
import shutil
import signal
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from earmark.base.scripts import SCRIPTS, load_scripts
from earmark.data import store
from earmark.data.demo import write_demo
from earmark.launch import run_stages

FLAGS = {"n_folds": 2, "n_mels": 16, "pad_seconds": 0.5, "crop_seconds": 0.5, "width": 4, "epochs": 3, "n": 12}
FLAGS |= {"batch_size": 8, "rounds": 1, "round_length": 1, "device": "cpu", "compile": "off"}
LIBRARIES = ["torch._dynamo", "earmark.engine.training", "earmark.runs.dataset", "matplotlib.figure", "joblib"]
COMPARED = ["submission.csv", "oof.csv", "models/**/last.safetensors", "models/**/best.safetensors"]


class Run:
    """The stages up to `last`, in a process of their own."""

    def __init__(self, folder: Path, output: Path, last: str = SCRIPTS[-1]) -> None:
        flags = FLAGS | {"input_dir": folder / "input", "output_dir": output}
        stages, (reading, writing) = SCRIPTS[: SCRIPTS.index(last) + 1], os.pipe()

        def main() -> None:
            os.dup2(writing, sys.stdout.fileno())
            run_stages(stages, load_scripts(), flags)

        self.process = multiprocessing.get_context("fork").Process(target=main)
        self.process.start()
        os.close(writing)
        self.pipe, self.printed = os.fdopen(reading), ""

    def wait_for(self, start: str) -> None:
        for line in self.pipe:
            self.printed += line
            if line.startswith(start):
                return

    def end(self) -> str:
        with self.pipe:
            self.printed += self.pipe.read()
        self.process.join()
        if self.process.exitcode not in (0, -signal.SIGKILL):
            sys.exit(f"A run failed:\n{self.printed}")
        return self.printed


def undisturbed(folder: Path) -> tuple[dict[str, float], Counter[str]]:
    """Each stage's seconds, and the epochs that are trained."""
    run, seconds = Run(folder, folder / "undisturbed"), {}
    for stage in SCRIPTS:
        run.wait_for(f"== {stage}")
        started = time.perf_counter()
        run.wait_for("Finished")
        seconds[stage] = time.perf_counter() - started
    return seconds, epochs(run.end())


def kill_in(stage: str, folder: Path, output: Path, seconds: float, generator: random.Random) -> str:
    """What the killed run printed. If the stage ends before the kill, it is undone and another moment is drawn."""
    with tempfile.TemporaryDirectory(dir=folder) as backup:
        shutil.copytree(output, backup, dirs_exist_ok=True)
        while True:
            run, moment = Run(folder, output, stage), generator.uniform(0, seconds)
            run.wait_for(f"== {stage}")
            time.sleep(moment)
            run.process.kill()
            if (printed := run.end()).count("Finished in") == SCRIPTS.index(stage):
                print(f"killed {stage} after {moment:.3f} s", flush=True)
                return printed
            seconds = moment
            shutil.rmtree(output)
            shutil.copytree(backup, output)


def epochs(printed: str) -> Counter[str]:
    return Counter(re.findall(r"^.*  epoch \d+/\d+  loss \S+", printed, re.MULTILINE))


def results(output: Path) -> dict[Path, bytes]:
    return {file.relative_to(output): file.read_bytes() for pattern in COMPARED for file in output.glob(pattern)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    for name in LIBRARIES:
        importlib.import_module(name)
    store.COMMIT_SECONDS = 0  # so that kills meet commits in a stage this short
    generator, repeated = random.Random(options.seed), 0
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        write_demo(folder / "input", curated=48, noisy=32, test=12, seconds=(0.3, 1.6))
        seconds, needed = undisturbed(folder)
        for first in range(0, options.kills, len(SCRIPTS)):
            output, trained = folder / f"killed-{first}", Counter[str]()
            output.mkdir()
            for stage in [*SCRIPTS[: options.kills - first], None]:
                printed = (
                    kill_in(stage, folder, output, seconds[stage], generator) if stage else Run(folder, output).end()
                )
                before = (trained - needed).total()
                trained += epochs(printed)
                if (trained - needed).total() > before + 1:
                    sys.exit(f"A kill lost more than an epoch: {list(trained - needed)}")
            if results(output) != results(folder / "undisturbed"):
                sys.exit("A resumed run's results differ from the undisturbed run's.")
            repeated += (trained - needed).total()
    print(f"{options.kills} kills: every result is byte-identical. Whole epochs trained twice: {repeated}.")


if __name__ == "__main__":
    main()
