"""Teachers that hear each crop as the student does, augmentation included."""

from dataclasses import replace

import torch

from earmark.engine.checkpoints import load_network
from earmark.engine.runtime import Runtime
from earmark.engine.units import Unit
from earmark.methods.augment import Batch
from earmark.methods.losses import probabilities
from earmark.models.freezing import frozen


class Distiller:
    def __init__(self, unit: Unit, runtime: Runtime) -> None:
        self.share, self.runtime = unit.blueprint.model.distil, runtime
        self.teachers = [
            frozen(load_network(path), runtime.device, runtime.dtype, winograd=runtime.winograd)
            for teacher in unit.teachers
            if teacher.blueprint.features == unit.blueprint.features
            for path in teacher.weight_files("last")
        ]

    @torch.no_grad()
    def __call__(self, batch: Batch) -> Batch:
        """One random teacher a batch. The loss is linear in the targets, so on average that is their mean."""
        teacher = self.teachers[int(torch.randint(len(self.teachers), ()))]
        with self.runtime.autocast():
            logits, _ = teacher(teacher.normalise(batch.inputs))
        return replace(batch, targets=batch.targets.lerp(probabilities(teacher.config.loss, logits[0]), self.share))
