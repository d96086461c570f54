"""A few numbers that show what today's code computes for a model. base/revisions.py compares them."""

from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor, nn

from earmark.base.config import CPJKU_NETWORKS, SHUGAEV_NETWORKS, Model
from earmark.base.errors import UserError
from earmark.engine.feed import Step
from earmark.engine.learner import Learner
from earmark.engine.runtime import Runtime
from earmark.methods.augment import crop_frames
from earmark.methods.schedules import rate_share
from earmark.methods.selection import relabel
from earmark.models.blueprint import Blueprint
from earmark.models.network import Network

CLIPS, FRAMES, CLASSES, VALUES = 4, 64, 6, 24


def probe(blueprint: Blueprint) -> list[list[float]]:
    """Seeded inputs through the network, and through the augmentation, loss, optimiser and schedule, in float32.

    The network and the steps are probed apart. Training a real network would blow rounding up into differences.
    """
    with torch.random.fork_rng(devices=[]):
        return [
            _sketch(values.detach().float()) for values in [*_probe_network(blueprint), *_probe_steps(blueprint.model)]
        ]


@torch.no_grad()
def _probe_network(blueprint: Blueprint) -> list[Tensor]:
    torch.manual_seed(0)
    name, features = blueprint.model.network, blueprint.features
    frames = FRAMES if name in SHUGAEV_NETWORKS + CPJKU_NETWORKS else blueprint.window
    inputs = _decibels(features.channels, features.n_mels, frames)
    network = Network(blueprint)
    for parameter in network.parameters():
        if parameter.ndim == 1:
            parameter.add_(0.1 * torch.randn_like(parameter))  # a scale that starts at zero would hide its branch
    network.fit_normalisation(inputs.mean(dim=(0, 3)), inputs.square().mean(dim=(0, 3)))
    try:
        return [network.train(training)(network.normalise(inputs))[0] for training in (True, False)]
    except RuntimeError as error:
        if name in SHUGAEV_NETWORKS + CPJKU_NETWORKS:
            raise
        raise UserError(f"{name} cannot take these crops: {error} Set IMAGE_SIZE, such as 224,224.") from error


def _probe_steps(config: Model) -> list[Tensor]:
    torch.manual_seed(0)
    inputs, targets, rows = _decibels(1, FRAMES, FRAMES), torch.rand(CLIPS, CLASSES), torch.arange(CLIPS)
    network: Any = _FreeOutputs(config)
    feed: Any = SimpleNamespace(noisy=rows, noisy_targets=targets, crops=lambda _: (inputs, targets))
    learner = Learner(network, network, feed, Runtime(torch.device("cpu"), torch.float32))
    learner.class_weights.uniform_(0.5, 1.5)
    mixed = Step(rows[:2], rows[2:])
    steps = [
        mixed,
        mixed,
        Step(rows[:0], rows, slow=bool(config.noisy_step)),
        Step(rows, rows[:0], hybrid=bool(config.mmd)),
    ]
    losses = torch.stack([learner.step(step, 0.1) for step in steps])
    lengths = torch.tensor([FRAMES, 9 * FRAMES])
    return [
        losses,
        *network.seen,
        network.logits,
        crop_frames(lengths, FRAMES, roll=config.time_roll, stretch=config.time_stretch),
        torch.tensor([rate_share(config.schedule, step / 20) for step in range(20)]),
        *([torch.from_numpy(relabel(targets.numpy() > 0.5, [targets.numpy()]))] if config.teachers else []),
    ]


class _FreeOutputs(nn.Module):
    """Stands in for a network. Its outputs are its parameters, and it notes its inputs and their gradients."""

    def __init__(self, config: Model) -> None:
        super().__init__()
        self.config, self.blueprint = config, SimpleNamespace(classes=range(CLASSES))
        self.logits, self.embeddings = (nn.Parameter(2 * torch.randn(CLIPS, CLASSES)) for _ in range(2))
        self.seen: list[Tensor] = []
        for parameter in self.parameters():
            parameter.register_hook(lambda gradient: self.seen.append(gradient.clone()))

    def normalise(self, decibels: Tensor) -> Tensor:
        return decibels / 20

    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        self.seen.append(inputs)
        return self.logits[None], self.embeddings


def _decibels(*shape: int) -> Tensor:
    return (20 * torch.randn(CLIPS, *shape) - 30) * torch.linspace(0.5, 1.5, CLIPS)[:, None, None, None]


def _sketch(values: Tensor) -> list[float]:
    return [float(part.mean()) for part in values.flatten().chunk(VALUES)]
