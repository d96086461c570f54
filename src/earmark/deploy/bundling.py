from earmark.base.settings import Settings
from earmark.runs.dataset import Dataset
from earmark.runs.result import Result


def write_bundle(settings: Settings, dataset: Dataset, result: Result) -> None:
    pass
