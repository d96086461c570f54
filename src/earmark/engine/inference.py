"""The one inference path: validation, selection, teachers and test predictions all go through it."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from earmark.base.arrays import Array
from earmark.base.config import Reading
from earmark.data.batches import Spectrograms
from earmark.engine.runtime import Runtime
from earmark.methods.augment import scale_frequency
from earmark.methods.losses import probabilities
from earmark.methods.windows import plan_stretches
from earmark.models.freezing import frozen
from earmark.models.network import Network

BATCH_PIXELS = {"cpu": 2**18, "mps": 2**20, "cuda": 2**22}


@dataclass(frozen=True)
class Prediction:
    scores: Array  # [clips, classes]: probabilities, pooled over each clip's windows
    embeddings: Array  # [clips, features]


class Predictor:
    def __init__(self, network: Network, runtime: Runtime) -> None:
        self.network, self.runtime = frozen(network, runtime.device, runtime.dtype, winograd=runtime.winograd), runtime

    @torch.inference_mode()
    def __call__(
        self, clips: Spectrograms, reading: Reading, advance: Callable[[float], object] = lambda _: None
    ) -> Prediction:
        """Read evenly spaced windows of each clip. Unless they are to be exact, overlapping ones share convolutions."""
        network, device, blueprint = self.network, self.runtime.device, self.network.blueprint
        share = network.shares_windows and not reading.exact_windows
        scores, embeddings = torch.zeros(len(clips), len(blueprint.classes), device=device), torch.empty(0, 0)
        lengths, chunks = clips.lengths.cpu().numpy(), reading.chunks
        for plan in plan_stretches(lengths, blueprint.window, chunks, share=share, sparse=blueprint.model.frozen):
            height, width = blueprint.model.image_size or (blueprint.features.n_mels, plan.length)
            size = max(1, BATCH_PIXELS[device.type] // (height * width))
            columns = (plan.clips, plan.starts, plan.windows, plan.shares.astype("float32"))
            batches = zip(*(torch.from_numpy(column).to(device).split(size) for column in columns), strict=True)
            for number, (rows, starts, windows, shares) in enumerate(batches):
                decibels = clips.gather(rows, starts[:, None] + torch.arange(plan.length, device=device))
                with self.runtime.autocast():
                    heard, pooled = read_stretches(network, reading, decibels, windows, plan.window)
                if reading.best_window:
                    scores.scatter_reduce_(0, rows[:, None].expand_as(heard), heard, "amax")
                else:
                    scores.index_add_(0, rows, heard * shares[:, None])
                if not len(embeddings):
                    embeddings = pooled.new_zeros(len(clips), pooled.shape[1])
                embeddings.index_add_(0, rows, pooled * shares[:, None])
                advance(float(plan.shares[number * size : (number + 1) * size].sum()))
        return Prediction(scores.cpu().numpy().clip(0, 1), embeddings.cpu().numpy())


def read_stretches(
    network: Network, reading: Reading, decibels: Tensor, starts: Tensor, window: int
) -> tuple[Tensor, Tensor]:
    """Each stretch's probabilities and embedding, over the windows that begin at its [stretches, windows] `starts`."""
    views = [decibels, *(scale_frequency(decibels, decibels.new_full((1, 1), warp)) for warp in reading.warps)]
    logits, embeddings = zip(*(network.read_windows(network.normalise(v), starts, window) for v in views), strict=True)
    scores = probabilities(network.config.loss, torch.stack(logits)).mean(dim=0)
    return scores.amax(dim=1) if reading.best_window else scores.mean(dim=1), embeddings[0].mean(dim=1)
