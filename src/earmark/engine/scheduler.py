"""Train the units that are not done, parents first."""

import shutil
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from earmark.base.artifacts import lock, read_manifest, write_manifest
from earmark.base.config import Machine
from earmark.base.console import count, duration, progress, say
from earmark.engine.line import News, Tell
from earmark.engine.scoring import output_of
from earmark.engine.teaching import noisy_targets
from earmark.engine.units import Unit

if TYPE_CHECKING:
    from tqdm import tqdm

LONG_RUN_SECONDS = 12 * 3_600


@dataclass(frozen=True)
class _Job:
    unit: Unit
    architecture_crops: int  # of all the run's units that could share its compiled code


def train(units: list[Unit], machine: Machine) -> None:
    if not (ordered := in_training_order(units)):
        return
    _record_latest(ordered)
    if machine.force:
        for unit in units:  # not what they build on
            unit.manifest_path.unlink(missing_ok=True)
            shutil.rmtree(unit.folder, ignore_errors=True)
    if all(unit.done for unit in ordered):
        say("Already trained with these settings and data. --force trains again.")
    else:
        _train_all(ordered, machine)


def in_training_order(units: Iterable[Unit]) -> list[Unit]:
    """The units and all that they build on, each once. What fine-tuning starts from is another stage's work."""
    ordered: dict[Path, Unit] = {}
    for unit in units:
        for needed in [*in_training_order([] if unit.tuning else unit.parents), unit]:
            ordered.setdefault(needed.folder, needed)
    return list(ordered.values())


def latest_units(output: Path) -> dict[str, str]:
    """For each `unit_slot`, the folder within `output` that a stage last asked for, finished or not."""
    return dict(read_manifest(output / "models" / "latest.json").get("units", {}))


def unit_slot(name: str, fold: int, *, tuned: bool) -> str:
    return f"{name}/{fold}" + "/tuned" * tuned


def _record_latest(units: list[Unit]) -> None:
    output = output_of(units[0])
    asked = {unit_slot(u.name, u.fold, tuned=bool(u.tuning)): u.folder.relative_to(output).as_posix() for u in units}
    write_manifest(output / "models" / "latest.json", {"units": latest_units(output) | asked})


def _train_all(units: list[Unit], machine: Machine) -> None:
    from earmark.engine.jobs import run_jobs

    pending = [unit for unit in units if not unit.done]
    _announce(pending, machine)
    crops: Counter[str] = Counter()
    for unit in units:  # finished ones count too, so that a resumed run compiles what an undisturbed one would
        crops[unit.blueprint.architecture] += unit.crops
    with progress("training", sum(unit.crops for unit in pending), "crops") as bar:
        while pending:
            waiting = {unit.folder for unit in pending}
            ready = [unit for unit in pending if not any(parent.folder in waiting for parent in unit.parents)]
            jobs = [_Job(unit, crops[unit.blueprint.architecture]) for unit in ready]
            run_jobs(_train_one, jobs, machine, output_of(units[0]), partial(_show, bar))
            pending = [unit for unit in pending if unit not in ready]


def _announce(pending: list[Unit], machine: Machine) -> None:
    from earmark.engine.cost import training_seconds
    from earmark.engine.jobs import choose_workers
    from earmark.engine.runtime import choose_runtime

    if not (workers := choose_workers(machine)).here:
        say(f"Training {count(len(pending), 'fold')} on {workers}.")
        return
    runtime = choose_runtime(machine)
    say(f"Training {count(len(pending), 'fold')} on {runtime}.")
    if (seconds := sum(training_seconds(unit.blueprint, unit.crops, runtime) for unit in pending)) > LONG_RUN_SECONDS:
        say(
            f"This will take about {duration(seconds)} on this machine. For a good model far sooner, press "
            "Ctrl-C and run all stages with --recipe=quick. To try one fold, add --folds=0."
        )


def _show(bar: "tqdm[Any]", news: News) -> None:
    # A job that is run again, after its worker died, counts some of its work twice.
    bar.total = max((bar.total or 0) - news.spared, bar.n + news.done)
    bar.update(news.done)
    if news.text:
        left = (bar.total - bar.n) * bar.format_dict["elapsed"] / max(bar.n, 1)
        say(news.text + f", {duration(max(left, 0))} left" * news.timed)


def _train_one(job: _Job, machine: Machine, tell: Tell) -> None:
    from earmark.engine.cost import compiling_pays
    from earmark.engine.runtime import choose_runtime
    from earmark.engine.training import Epoch, Training

    def report(figures: Epoch) -> None:
        score = f"  {unit.metric} {figures['score']:.4f}" if "score" in figures else ""
        text = f"{unit.title}  epoch {figures['epoch']:.0f}/{unit.epochs}  loss {figures['loss']:.3f}{score}  "
        tell(News(text=f"{text}lr {figures['rate']:.1e}  {duration(figures['seconds'])}", timed=True))

    unit, runtime = job.unit, choose_runtime(machine)
    with lock(unit.folder):  # a worker of a killed run, or one that its cluster gave up on, may still be here
        if unit.done:
            return
        pays = compiling_pays(unit.blueprint, job.architecture_crops, runtime)
        runtime = replace(runtime, compile=machine.compile == "on" or (machine.compile == "auto" and pays))
        training = Training(unit, noisy_targets(unit, machine), runtime)
        history, clips = training.progress.history, unit.crops / unit.epochs
        if history:
            tell(News(spared=clips * len(history), text=f"{unit.title} resumes after epoch {len(history)}."))
        training.run(lambda share: tell(News(share * clips)), report)
        tell(News(spared=clips * (unit.epochs - len(history))))
