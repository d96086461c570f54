"""Train stage two: fine-tune on the curated clips.

Reads  the rows of the last run of 02
Does   rounds of reduce-on-plateau, each from the best checkpoint so far, with MixUp and without SpecAugment
Writes fine-tuned weights, inside the folder of each fold in output/models/

The validation fold steers the schedule and picks the checkpoint, which flatters CV. 04 and 05 also print the score
from before this stage.
"""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent / "src"))  # so that a plain checkout runs

from earmark.launch import Settings, launch

ROUNDS = 3  # 0 skips fine-tuning
ROUND_LENGTH = 0.3  # the longest round, as a share of the model's EPOCHS
FINETUNE_LEARNING_RATE = 1e-4  # at the start of each round
PATIENCE = 3  # lower the rate after more than this many epochs without a better score
PLATEAU_FACTOR = 0.1  # by this factor
MIN_LEARNING_RATE = 1e-7  # a round ends when its rate would fall below this


def main(settings: Settings) -> None:
    from earmark.base.config import Machine
    from earmark.engine.scheduler import train
    from earmark.runs.dataset import Dataset
    from earmark.runs.trained import LastRun
    from earmark.stages import finetune

    run = LastRun(settings, Dataset.current(settings))
    rows = finetune.plan(run)
    train([unit for units in rows.values() for unit in units], settings.get(Machine))
    finetune.summarise(run, rows)


if __name__ == "__main__":
    launch(__file__)
