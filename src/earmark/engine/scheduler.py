"""Train the units that are not done, parents first."""

import shutil
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from earmark.base.arrays import Array
from earmark.base.config import Machine
from earmark.base.console import count, duration, progress, say
from earmark.engine.teaching import noisy_targets
from earmark.engine.units import Unit

if TYPE_CHECKING:
    from tqdm import tqdm

    from earmark.engine.runtime import Runtime

LONG_RUN_SECONDS = 12 * 3_600


def train(units: list[Unit], machine: Machine) -> None:
    ordered = in_training_order(units)
    if machine.force:
        for unit in units:  # not what they build on
            unit.manifest_path.unlink(missing_ok=True)
            shutil.rmtree(unit.folder, ignore_errors=True)
    if not all(unit.done for unit in ordered):
        _train_all(ordered, machine)
    elif ordered:
        say("Already trained with these settings and data. --force trains again.")


def in_training_order(units: Iterable[Unit]) -> list[Unit]:
    """The units and all that they build on, each once. What fine-tuning starts from is another stage's work."""
    ordered: dict[Path, Unit] = {}
    for unit in units:
        for needed in [*in_training_order([] if unit.tuning else unit.parents), unit]:
            ordered.setdefault(needed.folder, needed)
    return list(ordered.values())


def _train_all(units: list[Unit], machine: Machine) -> None:
    from earmark.engine.cost import compiling_pays, training_seconds
    from earmark.engine.runtime import choose_runtime

    runtime, pending = choose_runtime(machine), [unit for unit in units if not unit.done]
    say(f"Training {count(len(pending), 'fold')} on {runtime}.")
    if (seconds := sum(training_seconds(unit.blueprint, unit.crops, runtime) for unit in pending)) > LONG_RUN_SECONDS:
        say(
            f"This will take about {duration(seconds)} on this machine. For a good model far sooner, press "
            "Ctrl-C and run all stages with --recipe=quick. To try one fold, add --folds=0."
        )
    crops: Counter[str] = Counter()
    for unit in units:  # finished ones count too, so that a resumed run compiles what an undisturbed one would
        crops[unit.blueprint.architecture] += unit.crops
    with progress("training", sum(unit.crops for unit in pending) + 0.4, "crops") as bar:
        for unit in pending:
            pays = compiling_pays(unit.blueprint, crops[unit.blueprint.architecture], runtime)
            compiling = machine.compile == "on" or (machine.compile == "auto" and pays)
            _train_one(unit, noisy_targets(unit, machine), replace(runtime, compile=compiling), bar)


def _train_one(unit: Unit, targets: Array, runtime: "Runtime", bar: "tqdm[Any]") -> None:
    from earmark.engine.training import Epoch, Training

    def report(figures: Epoch) -> None:
        score = f"  {unit.metric} {figures['score']:.4f}" if "score" in figures else ""
        left = ((bar.total or 0) - bar.n) * bar.format_dict["elapsed"] / max(bar.n, 1)
        say(
            f"{unit.title}  epoch {figures['epoch']:.0f}/{unit.epochs}  loss {figures['loss']:.3f}{score}  "
            f"lr {figures['rate']:.1e}  {duration(figures['seconds'])}, {duration(max(left, 0))} left"
        )

    training = Training(unit, targets, runtime)
    history, clips = training.progress.history, unit.crops / unit.epochs
    if history:
        say(f"{unit.title} resumes after epoch {len(history)}.")
    bar.total = (bar.total or 0) - clips * len(history)
    training.run(lambda share: bar.update(share * clips), report)
    bar.total -= clips * (unit.epochs - len(history))
