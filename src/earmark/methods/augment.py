"""Augmentation of whole batches [clips, channels, mels, frames]. Draws come from torch's seeded generator."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from earmark.base.config import Model

POWER_MIX_DB = 10  # the most by which one of two added clips is the louder
FILTER_POINTS = 6


@dataclass(frozen=True)
class Batch:
    inputs: Tensor
    targets: Tensor  # [clips, classes]
    weights: Tensor  # [clips]: each one's share in the loss


Teach = Callable[[Batch], Batch]


def augment(batch: Batch, config: Model, normalise: Callable[[Tensor], Tensor], teach: Teach | None = None) -> Batch:
    """Decibels in, normalised inputs out. Each clip stays the main part of its own row.

    `teach` may change the targets, once the sound is varied and before any of it is hidden.
    """
    inputs = batch.inputs
    if config.frequency_warp:
        inputs = warp_frequency(inputs, config.frequency_warp)
    if config.random_filter_db:
        inputs = random_filter(inputs, config.random_filter_db)
    batch = replace(batch, inputs=inputs)
    if config.power_mix:
        batch = power_mix(batch, config.power_mix)
    if teach:
        batch = teach(batch)
    inputs = mask(normalise(batch.inputs), 2, config.frequency_masks, config.frequency_mask_share)
    batch = replace(batch, inputs=mask(inputs, 3, config.time_masks, config.time_mask_share))
    return mixup(batch, config.mixup) if config.mixup else batch


def crop_frames(lengths: Tensor, frames: int, *, roll: int, stretch: float) -> Tensor:
    """[clips, frames] indices of a random crop of each clip, rolled by up to `roll` frames. Short clips repeat."""
    clips = len(lengths)
    steps = torch.arange(frames, device=lengths.device).expand(clips, frames)
    if roll:
        steps = (steps + torch.randint(-roll, roll + 1, (clips, 1), device=lengths.device)) % frames
    spans: Tensor | int = frames
    if stretch:
        speeds = (1 + stretch) ** _uniform(lengths, clips, 1)
        steps, spans = (steps * speeds).long(), (frames * speeds).ceil().long()
    room = (lengths[:, None] - spans).clamp(min=0) + 1
    return ((torch.rand(clips, 1, device=lengths.device) * room).long() + steps) % lengths[:, None]


def mixup(batch: Batch, alpha: float) -> Batch:
    """Mix each clip with another. The loss is linear in the targets, so weights mix along with them."""
    clips, device = len(batch.inputs), batch.inputs.device
    share = torch.distributions.Beta(alpha, alpha).sample((clips,)).to(device, non_blocking=device.type == "cuda")
    share, other = torch.maximum(share, 1 - share), torch.randperm(clips, device=device)
    mine, theirs = share * batch.weights, (1 - share) * batch.weights[other]
    targets = torch.lerp(batch.targets[other], batch.targets, (mine / (mine + theirs).clamp(min=1e-12))[:, None])
    return Batch(torch.lerp(batch.inputs[other], batch.inputs, share[:, None, None, None]), targets, mine + theirs)


def mask(inputs: Tensor, axis: int, masks: int, max_share: float) -> Tensor:
    """SpecAugment: zero `masks` random bands of each clip along one axis."""
    if not masks:
        return inputs
    size, shape = inputs.shape[axis], (len(inputs), masks, 1)
    widths = (torch.rand(shape, device=inputs.device) * max_share * size).floor()
    starts = (torch.rand(shape, device=inputs.device) * (size - widths + 1)).floor()
    positions = torch.arange(size, device=inputs.device)
    hidden = ((positions >= starts) & (positions < starts + widths)).any(dim=1)
    return inputs.masked_fill(hidden[:, None, :, None] if axis == 2 else hidden[:, None, None, :], 0)


def power_mix(batch: Batch, chance: float) -> Batch:
    """Add another clip's power to a share of the clips, as if both sounded at once. The result has both's labels."""
    clips, device = len(batch.inputs), batch.inputs.device
    other, chosen = torch.randperm(clips, device=device), torch.rand(clips, device=device) < chance
    peaks = batch.inputs.amax(dim=(1, 2, 3))
    gain = peaks - peaks[other] + POWER_MIX_DB * _uniform(peaks, clips)
    added = batch.inputs[other] + gain.masked_fill(~chosen, -1e4)[:, None, None, None]
    nepers = math.log(10) / 10
    inputs = torch.logaddexp(batch.inputs * nepers, added * nepers) / nepers
    return Batch(inputs, torch.maximum(batch.targets, batch.targets[other] * chosen[:, None]), batch.weights)


def warp_frequency(inputs: Tensor, max_share: float) -> Tensor:
    """Stretch or squeeze each clip's mel axis by up to `max_share`."""
    return scale_frequency(inputs, (1 + max_share) ** _uniform(inputs, len(inputs), 1))


def scale_frequency(inputs: Tensor, factors: Tensor) -> Tensor:
    """Band b takes the level at b times the factor. `factors` is [clips, 1], or [1, 1] for all."""
    mels = inputs.shape[2]
    positions = torch.arange(mels, device=inputs.device) * factors
    return _interpolation(positions.clamp(max=mels - 1), mels)[:, None] @ inputs


def random_filter(inputs: Tensor, max_db: float) -> Tensor:
    """Give each clip a random level and a smooth random frequency response, as another microphone would."""
    gains = max_db * (_uniform(inputs, len(inputs), FILTER_POINTS) + _uniform(inputs, len(inputs), 1))
    positions = torch.linspace(0, FILTER_POINTS - 1, inputs.shape[2], device=inputs.device)
    return inputs + (gains @ _interpolation(positions, FILTER_POINTS).T)[:, None, :, None]


def _interpolation(positions: Tensor, size: int) -> Tensor:
    """[..., size] weights that read a vector at fractional positions."""
    return (1 - (positions[..., None] - torch.arange(size, device=positions.device)).abs()).clamp(min=0)


def _uniform(like: Tensor, *shape: int) -> Tensor:
    return 2 * torch.rand(shape, device=like.device) - 1
