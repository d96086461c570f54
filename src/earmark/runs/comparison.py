"""The difference between two sets of out-of-fold scores."""

from pathlib import Path

import numpy as np

from earmark.base.console import count, say
from earmark.base.errors import UserError, suggest
from earmark.base.tables import read_table
from earmark.data.clips import CURATED, FNAME
from earmark.methods.metrics import class_totals, paired_bootstrap, score
from earmark.runs.dataset import Dataset
from earmark.runs.score_tables import read_scores

CLASSES_SHOWN = 8


def print_comparison(dataset: Dataset, first: str, second: str) -> None:
    paths, names = [_oof_file(dataset.output, name) for name in (first, second)], dataset.clips[CURATED].fname
    shared = np.all([names.isin(read_table(path, FNAME).column("fname")) for path in paths], axis=0)
    if not shared.any():
        raise UserError(f"{first} and {second} have no out-of-fold clips in common. Train both on the same folds.")
    metric, truth = dataset.metric, dataset.truth[CURATED][shared]
    a, b = (read_scores(path, names[shared].tolist(), dataset.classes) for path in paths)
    before, after = score(metric, truth, a), score(metric, truth, b)
    low, high = np.quantile(paired_bootstrap(metric, truth, a, b), [0.025, 0.975])
    verdict = f"{second} is better" if low > 0 else f"{first} is better" if high < 0 else "this could be noise"
    say(f"{metric} on {count(len(truth), 'clip')}: {first} {before:.4f}, {second} {after:.4f}")
    say(f"Difference {after - before:+.4f}, 95% interval {low:+.4f} to {high:+.4f}: {verdict}.")

    (old, labels), (new, _) = class_totals(metric, truth, a), class_totals(metric, truth, b)
    moved = [
        index for index in np.argsort(-np.abs(new - old), kind="stable")[:CLASSES_SHOWN] if new[index] != old[index]
    ]
    if moved:
        say("Classes that moved most, and what each adds to the difference:")
    width = max(map(len, dataset.classes))
    for index in moved:
        scores = f"{old[index] / labels[index]:.3f} to {new[index] / labels[index]:.3f}"
        say(f"  {dataset.classes[index]:<{width}}  {scores}  {(new[index] - old[index]) / labels.sum():+.4f}")


def _oof_file(output: Path, name: str) -> Path:
    files = {path.parent.name: path for path in sorted(output.glob("predictions/*/oof.csv"))}
    for path in sorted(output.glob("submissions/oof/[0-9]*.csv")):
        number = path.name.split("-")[0]
        files = dict.fromkeys([number.lstrip("0"), number, path.stem, path.name], path) | files
    if name in files:
        return files[name]
    if Path(name).is_file():
        return files.get(Path(name).name, Path(name))
    raise UserError(f"{name} is not a predicted row, a logged submission or a file. {suggest(name, files)}")
