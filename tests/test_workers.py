"""Work spread over processes and over a real Dask cluster gives what one process gives."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor

import dask
import psutil
import pytest
import torch
from distributed import LocalCluster

from earmark.base.config import Machine
from earmark.base.errors import UserError
from earmark.base.workers import Workers, named_workers, spread
from earmark.engine import jobs
from earmark.engine.line import News, Reporter, listening

# A student, so that one unit must wait for another, and a worker scores clips in the middle of a job.
FLAGS = {"run": "pupil", "models": '{pupil = {selection = "n5000", teachers = ["m3_curated"]}}'}
MACHINE = {"precision": "float32", "compile": "off"}


@pytest.fixture(scope="module")
def cluster():
    """Two worker processes on the loopback, each with two threads that could mix two units up."""
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "memory_limit": 0}
    with (
        dask.config.set({"distributed.scheduler.allowed-failures": 1}),
        LocalCluster(n_workers=2, threads_per_worker=2, **local) as running,
    ):
        yield running


@pytest.fixture
def two_threads():
    """Not the one thread that Dask gives its workers."""
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


def results(output):
    files = [*output.glob("models/**/*.safetensors"), output / "submission.csv", output / "oof.csv"]
    return {file.relative_to(output): file.read_bytes() for file in files}


def kill_a_worker_in_training(output, cluster, finished):
    workers = [psutil.Process(nanny.pid) for nanny in cluster.workers.values()]
    assert all(worker.ppid() == os.getpid() for worker in workers)
    while not finished.wait(0.01):
        for checkpoint in output.glob("models/*/resume.safetensors"):
            for worker in workers:
                if any(str(checkpoint.parent) in file.path for file in worker.open_files()):
                    return worker.kill()


def test_a_cluster_equals_one_process_even_when_a_worker_is_killed(project, cluster, two_threads):
    flags, finished = FLAGS | {"epochs": 4}, threading.Event()
    project.run(output_dir="alone", **flags)
    with ThreadPoolExecutor() as background:
        background.submit(kill_a_worker_in_training, project.output, cluster, finished)
        try:
            printed = project.run(workers=cluster.scheduler_address, **flags)
        finally:
            finished.set()
    assert f"on the cluster at {cluster.scheduler_address}" in printed
    assert "resumes after epoch" in printed
    assert results(project.output) == results(project.folder / "alone")
    assert {project.json(path)["threads"] for path in project.output.glob("models/*/model.json")} == {2}


def test_processes_equal_one_process(project):
    project.run(output_dir="alone", **FLAGS)
    printed = project.run(workers="2", **FLAGS)
    assert "Training 2 folds on 2 processes" in printed
    assert "pupil fold 1  epoch 2/2" in printed
    assert results(project.output) == results(project.folder / "alone")
    with pytest.raises(UserError, match="diverged in epoch"):
        project.run("2", workers="2", run="m3_curated", learning_rate=1e9, optimiser="adamw", weight_decay=1e9)


def test_a_task_that_kills_every_worker_is_a_plain_error(cluster):
    for workers in (Workers(2), Workers(address=cluster.scheduler_address)):
        with pytest.raises(UserError, match="Workers keep dying"):
            list(spread(os._exit, [1], workers))


def test_a_killed_process_loses_no_task(tmp_path):
    scripts = [f"test {n} = 3 && mkdir {tmp_path}/once && kill -9 $PPID; exit {n}" for n in range(8)]
    assert sorted(status >> 8 for status in spread(os.system, scripts, Workers(2))) == list(range(8))
    assert (tmp_path / "once").exists()


def test_a_worker_with_other_code_is_refused(cluster, monkeypatch):
    monkeypatch.setattr("earmark.base.cluster._source", lambda: "edited")
    with pytest.raises(UserError, match="other earmark code"):
        list(spread(abs, [1], Workers(address=cluster.scheduler_address)))


def test_a_worker_is_heard_and_stops_once_its_run_has_ended(tmp_path):
    heard = []
    with listening(tmp_path, heard.append) as line:
        tell = Reporter(line)
        tell(News(done=2))
        tell(News(text="two\nlines"))
    assert heard == [News(done=2), News(text="two\nlines")]
    with pytest.raises(UserError, match="cannot see this run"):
        tell(News(text="late"))


@pytest.mark.parametrize(
    ("gpus", "device", "number"), [(0, "auto", 1), (4, "auto", 4), (4, "cuda:1", 1), (4, "cpu", 1)]
)
def test_auto_takes_a_process_for_each_gpu(monkeypatch, gpus, device, number):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
    assert jobs.choose_workers(Machine(device=device, workers="auto", **MACHINE)) == Workers(number)


def test_no_two_workers_take_one_seat(tmp_path):
    seats = [jobs._seat.__wrapped__(tmp_path) for _ in range(3)]
    assert [number for number, _ in seats] == [0, 1, 2]


@pytest.mark.parametrize("text", ["0", "-1", "all", "1.5", "99999", "tcp://"])
def test_a_mistyped_setting_is_refused(text):
    with pytest.raises(UserError, match="WORKERS cannot be"):
        named_workers(text)
