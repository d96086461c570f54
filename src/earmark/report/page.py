from typing import Any

from earmark.base.settings import Settings
from earmark.runs.dataset import Dataset
from earmark.runs.result import Result


def write_report(settings: Settings, dataset: Dataset, result: Result, metrics: dict[str, Any]) -> None:
    pass
