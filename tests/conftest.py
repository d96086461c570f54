import shutil

import pytest
from helpers import Project
from hypothesis import settings

from earmark.data.demo import write_demo

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def competition(tmp_path_factory):
    folder = tmp_path_factory.mktemp("competition")
    write_demo(folder, curated=48, noisy=32, test=12, seconds=(0.3, 1.6))
    return folder


@pytest.fixture
def project(competition, tmp_path, capsys, monkeypatch):
    """A working directory with its own copy of the tiny competition, and nothing run yet."""
    shutil.copytree(competition, tmp_path / "input")
    monkeypatch.chdir(tmp_path)
    return Project(tmp_path, capsys)
