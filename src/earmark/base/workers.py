"""Run tasks through joblib: on threads, on processes of this machine, or on a Dask cluster."""

import os
import pickle
import threading
import time
import warnings
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

from earmark.base.console import count, say
from earmark.base.errors import UserError, workers_keep_dying

T = TypeVar("T")
R = TypeVar("R")
MAX_PROCESSES = 1_024
RESTARTS = 2  # of this machine's processes, after one of them dies


@dataclass(frozen=True)
class Workers:
    number: int = 1  # on this machine. One means this process itself
    threads: bool = False  # in place of processes
    address: str = ""  # of a Dask scheduler, in place of this machine

    def __str__(self) -> str:
        return f"the cluster at {self.address}" if self.address else count(self.number, "process")

    @property
    def here(self) -> bool:
        return not self.address and (self.threads or self.number == 1)


def named_workers(setting: int | str) -> Workers | None:
    """What the setting WORKERS names. auto names none, and leaves the choice to the stage."""
    text = str(setting).strip()
    if text.lower() in ("auto", ""):
        return None
    if text.isdecimal() and 1 <= int(text) <= MAX_PROCESSES:
        return Workers(int(text))
    if text.rpartition(":")[0] and text.rpartition(":")[2].isdecimal():
        return Workers(address=text)
    raise UserError(
        f"WORKERS cannot be {text!r}. Give auto, a number of processes from 1 to {MAX_PROCESSES:,}, "
        "or a Dask scheduler's address, such as tcp://HOST:8786."
    )


def spread(function: Callable[[T], R], tasks: Sequence[T], workers: Workers) -> Generator[R, None, None]:
    """Each task's result, in any order. A task whose worker dies runs again, so it must be safe to repeat."""
    from joblib import Parallel, delayed
    from joblib.externals.loky.process_executor import TerminatedWorkerError  # type: ignore[import-untyped]

    warnings.filterwarnings("ignore", ".*adjusting the input task iterator")  # joblib's advice after an interruption
    options = {"return_as": "generator_unordered", "batch_size": 1}
    if workers.here:
        yield from Parallel(workers.number, backend="threading", **options)(map(delayed(function), tasks))
        return
    waiting = dict(enumerate(tasks))
    for _ in range(1 + RESTARTS):
        # As bytes, so that a scheduler passes a task on without opening it.
        calls = (delayed(_call)(n, pickle.dumps((function, task))) for n, task in list(waiting.items()))
        try:
            with _backend(workers) as backend:
                for number, result in Parallel(**backend, **options)(calls):
                    del waiting[number]
                    yield result
            return
        except TerminatedWorkerError:
            say("A worker process died. Its work goes on from where it was last saved.")
    raise workers_keep_dying()


@contextmanager
def _backend(workers: Workers) -> Iterator[dict[str, Any]]:
    if not workers.address:
        yield {"n_jobs": workers.number, "backend": "loky", "initializer": _start, "initargs": (os.getpid(),)}
        return
    try:
        from earmark.base.cluster import cluster_backend
    except ImportError as error:
        raise UserError('WORKERS names a cluster, which needs Dask. Run: pip install "distributed"') from error
    with cluster_backend(workers.address) as backend:
        yield {"n_jobs": -1, "backend": backend}


def _call(number: int, packed: bytes) -> tuple[int, Any]:
    function, task = pickle.loads(packed)
    return number, function(task)


def _start(parent: int) -> None:
    """In a new process of this machine."""

    def end_with_parent() -> None:
        while os.getppid() == started_by:
            time.sleep(0.5)
        os._exit(1)  # or it would hold its memory and its GPU for minutes after a kill

    # Together the processes may have more threads than there are cores, and then a spinning one stalls the rest.
    os.environ.setdefault("OMP_WAIT_POLICY", "passive")
    started_by = parent if os.name == "posix" else os.getppid()  # on Windows a launcher stands between the two
    threading.Thread(target=end_with_parent, daemon=True).start()
