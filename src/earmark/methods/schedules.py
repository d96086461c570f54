"""Learning rates over time, and the epochs at which weights are averaged."""

import math
from dataclasses import dataclass

from earmark.base.config import FineTune

FLOOR = 0.05  # of the peak: where the warm-up starts and the linear decay ends
WARM_UP = 0.1
# CP-JKU's schedule, in its own epochs. Other lengths scale it.
REPORT_EPOCHS, DECAY_START, DECAY_END = 350, 50, 250
AVERAGING_INTERVALS = {"swa": 3, "snapshots": 5}


def rate_share(schedule: str, progress: float) -> float:
    """The share of the peak learning rate when `progress`, from 0 to 1, of the training is done."""
    if schedule == "linear":
        decayed = (progress * REPORT_EPOCHS - DECAY_START) / (DECAY_END - DECAY_START)
        return 1 - (1 - FLOOR) * min(max(decayed, 0), 1)
    if progress < WARM_UP:
        return FLOOR + (1 - FLOOR) * progress / WARM_UP
    return (1 + math.cos(math.pi * (progress - WARM_UP) / (1 - WARM_UP))) / 2


def averaging_epochs(kind: str, epochs: int, start: float) -> list[int]:
    """The epochs, counted from one, that join the average. The last one always does."""
    interval = max(1, round(AVERAGING_INTERVALS[kind] * epochs / REPORT_EPOCHS))
    return sorted(range(epochs, min(round(start * epochs), epochs - 1), -interval))


@dataclass
class Plateau:
    """Rounds of reduce-on-plateau. A round ends when its rate would pass the minimum, or its epochs are spent."""

    rate: float
    round: int = 0
    epochs: int = 0
    stalled: int = 0

    def step(self, improved: bool, config: FineTune, max_epochs: int) -> bool:
        """Record an epoch, and say whether it ended the round."""
        self.epochs += 1
        self.stalled = 0 if improved else self.stalled + 1
        if self.stalled > config.patience:
            self.rate, self.stalled = self.rate * config.plateau_factor, 0
        if self.epochs < max_epochs and self.rate >= config.min_learning_rate * (1 - 1e-6):
            return False
        self.rate, self.round, self.epochs, self.stalled = config.finetune_learning_rate, self.round + 1, 0, 0
        return True
