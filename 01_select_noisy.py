"""Pick the noisy clips to trust.

Reads  the features and folds of 00, and the constants and flags of 02, whose rows are the selectors
Does   trains the selectors that the rows in RUN need; the selector of each fold then chooses the clips for that fold
Writes output/selections/NAME.csv, and weights in output/models/ that 02 reuses
"""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent / "src"))  # so that a plain checkout runs

from earmark.launch import Settings, launch

SELECTORS = ["m3_curated"]  # rows of MODELS in 02, whose opinions are averaged
METHOD = "log_loss"  # log_loss: the best single-label clips; adaptive: by the selectors' adaptive weights; all
N = 5000  # log_loss: how many to keep. Below 1, a share of the noisy clips
CAP = 50  # log_loss: then at most this many a class; 0 for no cap
THRESHOLD = 1.0  # adaptive: keep the clips whose weight is at least this many times the mean

# A row lists what differs from the constants above. A model names one in its SELECTION.
SELECTIONS = {
    "n5000": {},
    "n15000": {"n": 15_000, "cap": 0},
    "all": {"method": "all"},
}


def main(settings: Settings) -> None:
    from earmark.runs.dataset import Dataset
    from earmark.runs.selections import Choice
    from earmark.stages import select_noisy

    dataset = Dataset.current(settings)
    choices: dict[str, Choice] = {}
    for name, selection in select_noisy.wanted_selections(settings, dataset).items():
        choices[name] = select_noisy.choose(settings, dataset, name, selection, choices)
    select_noisy.save(dataset, choices)


if __name__ == "__main__":
    launch(__file__)
