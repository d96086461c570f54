"""A Dask cluster as a joblib backend. Only this module needs the dask extra."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Future
from contextlib import contextmanager
from typing import Any

from distributed import Client, KilledWorker
from joblib import ParallelBackendBase

from earmark.base.errors import UserError, workers_keep_dying
from earmark.base.revisions import source_fingerprint

WAIT_SECONDS = 30  # for the scheduler, and then for its first worker
_parsing = threading.Lock()  # Python's parser cannot serve two of a worker's threads at once


@contextmanager
def cluster_backend(address: str) -> Iterator[ParallelBackendBase]:
    try:
        client = Client(address, timeout=WAIT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise UserError(f"No Dask scheduler answers at {address}. Start one, or correct WORKERS.") from error
    try:
        try:
            client.wait_for_workers(1, timeout=WAIT_SECONDS)
        except TimeoutError as error:
            raise UserError(f"The cluster has no workers. Start some with: dask worker {address}") from error
        yield _Cluster(client)
    except KilledWorker as error:
        raise workers_keep_dying() from error
    except CancelledError as error:
        raise UserError(f"The scheduler at {address} is gone. Start it, and rerun: finished work is kept.") from error
    finally:
        client.close()


class _Cluster(ParallelBackendBase):  # type: ignore[misc]
    """joblib's own Dask backend waits for ever once Dask gives a task up, and loses arguments with a worker."""

    supports_retrieve_callback = True

    def __init__(self, client: Client) -> None:
        super().__init__(nesting_level=0)
        self.client, self.source = client, _source()

    def effective_n_jobs(self, n_jobs: int) -> int:
        return max(2, sum(self.client.nthreads().values()))  # with one, joblib would run the tasks itself

    def submit(self, func: Callable[[], Any], callback: Callable[[Future[Any]], None]) -> Any:
        future = self.client.submit(_on_same_source, self.source, func.items, pure=False)  # type: ignore[attr-defined]
        future.add_done_callback(callback)
        return future

    def retrieve_result_callback(self, future: Future[Any]) -> Any:
        return future.result()


def _source() -> str:
    with _parsing:
        return source_fingerprint("base/*.py", "methods/*.py", "data/*.py", "models/*.py", "engine/*.py")


def _on_same_source(source: str, calls: list[tuple[Callable[..., Any], Any, Any]]) -> list[Any]:
    """Results are filed under the code of the run, so a worker with other code must not make them."""
    if _source() != source:
        raise UserError("A worker has other earmark code than this run. Install the same on it, and restart it.")
    return [function(*arguments, **keywords) for function, arguments, keywords in calls]
