"""Run jobs that need torch, in this process or on workers, with the same results."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import torch

from earmark.base.artifacts import lock
from earmark.base.config import Machine
from earmark.base.workers import Workers, named_workers, spread
from earmark.engine.line import Reporter, Tell, listening

T = TypeVar("T")
# torch has one generator for a whole process, so a worker with several threads still takes one job at a time.
_one_job = threading.Lock()


def choose_workers(machine: Machine) -> Workers:
    return named_workers(machine.workers) or Workers(max(1, _usable_gpus(machine)))


def run_jobs(
    function: Callable[[T, Machine, Tell], None], jobs: Sequence[T], machine: Machine, output: Path, hear: Tell
) -> None:
    """Jobs must be independent, and leave their results in `output`. What they tell goes to `hear`."""
    workers, threads = choose_workers(machine), torch.get_num_threads()
    if workers.here:
        for job in jobs:
            with _threads(threads):
                function(job, machine, hear)
        return
    gpus = 0 if workers.address else _usable_gpus(machine)  # a cluster gives each worker its own
    directory = output if output.is_absolute() else Path.cwd()
    with listening(output, hear) as line:
        errand = _Errand(function, replace(machine, workers="1"), threads, gpus, directory, line)
        for _ in spread(errand, jobs, workers):
            pass


@dataclass(frozen=True)
class _Errand:
    """All that a worker needs to act as the run's own process would."""

    function: Callable[[Any, Machine, Tell], None]
    machine: Machine
    threads: int  # they shape the rounding on a CPU
    gpus: int
    directory: Path  # what relative paths start from
    line: Path

    def __call__(self, job: object) -> None:
        with _one_job, _threads(self.threads):
            reporter, machine = Reporter(self.line), self.machine
            os.chdir(self.directory)
            if self.gpus > 1:
                machine = replace(machine, device=f"cuda:{_seat(self.line.parent)[0] % self.gpus}")
            self.function(job, machine, reporter)
            reporter.send()


@contextmanager
def _threads(number: int) -> Iterator[None]:
    """A resumed unit takes the threads of its first start, which must not pass on to the next job."""
    before = torch.get_num_threads()
    torch.set_num_threads(number)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def _usable_gpus(machine: Machine) -> int:
    return torch.cuda.device_count() if machine.device in ("auto", "cuda") else 0


@cache
def _seat(folder: Path) -> tuple[int, object]:
    """The lowest number that no other worker has, and the lock that keeps it for as long as this process lives."""
    number = 0
    while True:
        try:
            return number, lock(folder / f"seat-{number}").acquire(timeout=0)
        except TimeoutError:
            number += 1
