"""Predict the curated clips out of fold, and the test clips.

Reads  the rows of the last run of 02, as 03 left them
Does   averages the probabilities of evenly spaced windows of each clip, and for test clips of all folds
Writes output/predictions/ROW/oof.csv and test.csv
"""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent / "src"))  # so that a plain checkout runs

from earmark.launch import Settings, launch

CHUNKS = 8  # windows a clip, each as long as the model's crops
EXACT_WINDOWS = False  # run each window alone. Otherwise overlapping ones share their convolutions, which is faster
BEST_WINDOW = False  # give each class its highest score in any window, not the mean. It suits tags, not scenes
WARPS = []  # also hear each window with its mel axis scaled by these, as in 0.9,1.1. For models with FREQUENCY_WARP
WEIGHTS = "auto"  # auto: fine-tuned, else the first in the model's KEEP, else the last. Or last, best, swa, snapshots


def main(settings: Settings) -> None:
    from earmark.runs.dataset import Dataset
    from earmark.runs.trained import LastRun
    from earmark.stages import predict

    run = LastRun(settings, Dataset.current(settings))
    for name in run.pretrained:
        predict.summarise(run, predict.predict_row(run, name))


if __name__ == "__main__":
    launch(__file__)
