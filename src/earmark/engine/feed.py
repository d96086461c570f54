"""What a unit trains on in each step of an epoch."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from earmark.base.arrays import Array
from earmark.data.batches import Spectrograms
from earmark.engine.units import Unit
from earmark.methods.augment import crop_frames
from earmark.methods.windows import window_starts

STATISTICS_CLIPS = 512
GRID_POINTS = 1_024  # more than the windows of the longest clip


@dataclass(frozen=True)
class Step:
    curated: Tensor  # row numbers among the unit's curated clips
    noisy: Tensor
    slow: bool = False  # a noisy batch, taken at a lower learning rate
    hybrid: bool = False  # the batch's two halves come from two devices


class Feed:
    def __init__(self, unit: Unit, noisy_targets: Array, device: torch.device) -> None:
        self.unit, self.config, self.device = unit, unit.blueprint.model, device
        self.curated, self.noisy = Spectrograms.open(unit.curated, device), Spectrograms.open(unit.noisy, device)
        self.curated_targets = torch.from_numpy(unit.curated.truth).to(device)
        self.noisy_targets = torch.from_numpy(noisy_targets).to(device)

    def steps(self, held_out: Array) -> list[Step]:
        """One epoch in random order, without the `held_out` curated clips."""
        boundary = len(self.curated)
        curated = torch.from_numpy(np.flatnonzero(~held_out))
        noisy = torch.arange(len(self.noisy)) + boundary
        if self.config.noisy_step and len(curated):
            planned = [(rows, False) for rows in self._batches(curated)] + [(r, True) for r in self._batches(noisy)]
            planned = [planned[index] for index in torch.randperm(len(planned))]
        else:
            planned = [(rows, False) for rows in self._batches(torch.cat([curated, noisy]))]
        steps = [
            Step(self._placed(rows[rows < boundary]), self._placed(rows[rows >= boundary] - boundary), slow)
            for rows, slow in planned
        ]
        return steps + (list(self._hybrid_steps(held_out)) if self.config.mmd else [])

    def crops(self, step: Step) -> tuple[Tensor, Tensor]:
        """Random crops in decibels and their targets, with the curated clips first."""
        crops = [
            clips.gather(rows, self._positions(clips.lengths[rows]))
            for clips, rows in [(self.curated, step.curated), (self.noisy, step.noisy)]
            if len(rows)
        ]
        targets = [self.curated_targets[step.curated].float(), self.noisy_targets[step.noisy].float()]
        return torch.cat(crops), torch.cat(targets)

    def moments(self) -> tuple[Tensor, Tensor]:
        """The mean and the mean square of each [channel, mel] over crops of the training clips, curated if any are."""
        clips = self.curated if len(self.curated) else self.noisy
        chosen = torch.randperm(len(clips))[:STATISTICS_CLIPS]
        sums = torch.zeros(2, *clips.frames.shape[1:], dtype=torch.float64)
        for rows in self._placed(chosen).split(32):
            crops = clips.gather(rows, crop_frames(clips.lengths[rows], self.unit.blueprint.window, roll=0, stretch=0))
            sums += torch.stack([crops, crops.square()]).mean(dim=-1).sum(dim=1).cpu()
        mean, mean_square = sums / len(chosen)
        return mean, mean_square

    def _positions(self, lengths: Tensor) -> Tensor:
        window, config = self.unit.blueprint.window, self.config
        if not config.frozen or config.time_roll or config.time_stretch:
            return crop_frames(lengths, window, roll=config.time_roll, stretch=config.time_stretch)
        # The windows that prediction reads, so that a frozen network meets each again.
        grid = torch.from_numpy(window_starts(lengths.cpu().numpy(), window, GRID_POINTS, sparse=True))
        starts = grid.gather(1, torch.randint(GRID_POINTS, (len(grid), 1)))
        return (starts + torch.arange(window)).to(self.device)

    def _batches(self, rows: Tensor) -> list[Tensor]:
        """Batches of one size, so that one compiled shape serves and none is too small for batch normalisation."""
        if not len(rows):
            return []
        size = max(2, min(self.config.batch_size, len(rows)))
        return list(_draw(rows, size * max(1, round(len(rows) / size))).split(size))

    def _hybrid_steps(self, held_out: Array) -> Iterator[Step]:
        """About one pass over the parallel recordings, or over all clips with a device if none are parallel."""
        examples, size = self.unit.curated, self.config.batch_size
        eligible = ~held_out & (examples.devices >= 0)
        if len(np.unique(examples.devices[eligible & examples.parallel])) > 1:
            eligible &= examples.parallel
        devices = np.unique(examples.devices[eligible])
        pools = [torch.from_numpy(np.flatnonzero(eligible & (examples.devices == device))) for device in devices]
        for _ in range(-(-int(eligible.sum()) // (2 * size)) if len(pools) > 1 else 0):
            rows = self._placed(torch.cat([_draw(pools[index], size) for index in torch.randperm(len(pools))[:2]]))
            yield Step(rows, rows[:0], hybrid=True)

    def _placed(self, rows: Tensor) -> Tensor:
        return rows.to(self.device, non_blocking=self.device.type == "cuda")


def _draw(rows: Tensor, count: int) -> Tensor:
    """`count` of the rows in random order. None repeats until all have been drawn."""
    return rows[torch.randperm(len(rows))[torch.arange(count) % len(rows)]]
