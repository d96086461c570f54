"""The one inference path: validation, selection, teachers and test predictions all go through it."""

from collections.abc import Callable
from dataclasses import dataclass

import torch

from earmark.base.arrays import Array
from earmark.data.batches import Spectrograms
from earmark.engine.runtime import Runtime
from earmark.methods.losses import probabilities
from earmark.methods.windows import plan_stretches
from earmark.models.freezing import frozen
from earmark.models.network import Network

BATCH_PIXELS = {"cpu": 2**18, "mps": 2**20, "cuda": 2**22}


@dataclass(frozen=True)
class Prediction:
    scores: Array  # [clips, classes]: the mean probability over each clip's windows
    embeddings: Array  # [clips, features]


class Predictor:
    def __init__(self, network: Network, runtime: Runtime) -> None:
        self.network, self.runtime = frozen(network, runtime.device, runtime.dtype, winograd=runtime.winograd), runtime

    @torch.inference_mode()
    def __call__(
        self, clips: Spectrograms, *, chunks: int, exact: bool, advance: Callable[[float], object] = lambda _: None
    ) -> Prediction:
        """Read `chunks` evenly spaced windows of each clip. Unless `exact`, overlapping ones share convolutions."""
        network, device, blueprint = self.network, self.runtime.device, self.network.blueprint
        share = network.shares_windows and not exact
        totals = torch.empty(0, len(blueprint.classes))
        lengths = clips.lengths.cpu().numpy()
        for plan in plan_stretches(lengths, blueprint.window, chunks, share=share, sparse=blueprint.model.frozen):
            height, width = blueprint.model.image_size or (blueprint.features.n_mels, plan.length)
            size = max(1, BATCH_PIXELS[device.type] // (height * width))
            columns = (plan.clips, plan.starts, plan.windows, plan.shares.astype("float32"))
            batches = zip(*(torch.from_numpy(column).to(device).split(size) for column in columns), strict=True)
            for number, (rows, starts, windows, shares) in enumerate(batches):
                decibels = clips.gather(rows, starts[:, None] + torch.arange(plan.length, device=device))
                with self.runtime.autocast():
                    logits, embeddings = network.read_windows(network.normalise(decibels), windows, plan.window)
                results = torch.cat([probabilities(blueprint.model.loss, logits), embeddings], dim=-1).mean(dim=1)
                if not len(totals):
                    totals = results.new_zeros(len(clips), results.shape[1])
                totals.index_add_(0, rows, results * shares[:, None])
                advance(float(plan.shares[number * size : (number + 1) * size].sum()))
        values = totals.cpu().numpy()
        return Prediction(values[:, : len(blueprint.classes)].clip(0, 1), values[:, len(blueprint.classes) :])
