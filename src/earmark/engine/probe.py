"""A few numbers that show what today's code computes for a model. base/revisions.py compares them."""

from dataclasses import replace

import torch
from torch import Tensor

from earmark.methods.augment import Batch, augment, crop_frames
from earmark.methods.losses import classification_loss, mmd
from earmark.methods.optimisers import make_optimisers
from earmark.methods.schedules import rate_share
from earmark.methods.selection import relabel
from earmark.models.blueprint import Blueprint
from earmark.models.network import Network

CLIPS, FRAMES, VALUES = 4, 64, 48


def probe(blueprint: Blueprint) -> list[list[float]]:
    """Seeded inputs through the augmentation, the network, the loss, the optimiser and the schedule, in float32."""
    config, features, classes = blueprint.model, blueprint.features, len(blueprint.classes)
    small = replace(config, image_size=tuple(min(side, FRAMES) for side in config.image_size))
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.manual_seed(0)
        inputs = 20 * torch.randn(CLIPS, features.channels, features.n_mels, FRAMES) - 30
        inputs *= torch.linspace(0.5, 1.5, CLIPS)[:, None, None, None]
        targets, logits = torch.rand(CLIPS, classes), 3 * torch.randn(1, CLIPS, classes)
        results = [
            crop_frames(torch.tensor([FRAMES, 9 * FRAMES]), FRAMES, roll=config.time_roll, stretch=config.time_stretch),
            classification_loss(config.loss, logits, targets, torch.rand(CLIPS), torch.rand(classes)),
            torch.tensor([rate_share(config.schedule, step / 20) for step in range(20)]),
            *([mmd(targets, logits[0])] if config.mmd else []),
            *([torch.from_numpy(relabel(targets.numpy() > 0.5, targets.numpy()))] if config.teachers else []),
        ]
        layer = torch.nn.Linear(6, 4)
        optimisers = make_optimisers(layer, config, torch.float32)
        for optimiser in optimisers * 3:
            layer.weight.grad, layer.bias.grad = torch.randn(4, 6), torch.randn(4)
            for group in optimiser.param_groups:
                group["lr"] = 0.1
            optimiser.step()

        network = Network(replace(blueprint, model=small, window=FRAMES))
        for parameter in network.parameters():
            if parameter.ndim == 1:
                parameter.add_(0.1 * torch.randn_like(parameter))  # a scale that starts at zero would hide its branch
        network.fit_normalisation(inputs.mean(dim=(0, 3)), inputs.square().mean(dim=(0, 3)))
        batch = augment(Batch(inputs, targets, torch.ones(CLIPS)), config, network.normalise)
        results += [
            layer.weight,
            batch.inputs,
            batch.targets,
            network(batch.inputs)[0],
            network.eval()(batch.inputs)[0],
        ]
        return [_sketch(values) for values in results]


def _sketch(values: Tensor) -> list[float]:
    return [float(part.float().mean()) for part in values.flatten().chunk(VALUES)]
