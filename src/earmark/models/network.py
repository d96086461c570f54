"""A network by name: normalisation, an architecture, pooling and the head."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from earmark.base.config import CPJKU_NETWORKS, SHUGAEV_NETWORKS, WHISPER_NETWORKS
from earmark.base.errors import UserError
from earmark.models.backbone import Backbone
from earmark.models.blueprint import MIN_SIDE, Blueprint
from earmark.models.cpjku import CpjkuNet
from earmark.models.shugaev import ShugaevNet
from earmark.models.whisper import WhisperNet

MIN_DEVIATION = 1e-2


class Network(nn.Module):
    mean: Tensor
    deviation: Tensor

    def __init__(self, blueprint: Blueprint, *, download: bool = False) -> None:
        """Pretrained weights are fetched only with `download`, so that loading a checkpoint works offline."""
        super().__init__()
        self.blueprint, self.config = blueprint, blueprint.model
        self.backbone = _backbone(blueprint, download and self.config.pretrained)
        shape = (blueprint.features.channels, blueprint.features.n_mels, 1)
        self.register_buffer("mean", torch.zeros(shape))
        self.register_buffer("deviation", torch.ones(shape))

    @property
    def shares_windows(self) -> bool:
        return self.backbone.shares_windows and self.config.normalise != "image" and not self.config.image_size

    def fit_normalisation(self, mean: Tensor, mean_square: Tensor) -> None:
        """Set the statistics from the [channels, mels] moments of training clips."""
        if self.backbone.statistics:
            self.mean.fill_(self.backbone.statistics[0])
            self.deviation.fill_(self.backbone.statistics[1])
            return
        if self.config.normalise != "bin":
            mean, mean_square = mean.mean(), mean_square.mean()
        self.mean.copy_(mean[..., None])
        self.deviation.copy_((mean_square - mean**2).clamp(min=MIN_DEVIATION**2).sqrt()[..., None])

    def normalise(self, decibels: Tensor) -> Tensor:
        if self.config.normalise == "image":
            deviation, mean = torch.std_mean(decibels, dim=(1, 2, 3), keepdim=True)
            return (decibels - mean) / deviation.clamp(min=MIN_DEVIATION)
        return (decibels - self.mean) / self.deviation

    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """Normalised [clips, channels, mels, frames] to logits [dropout samples, clips, classes] and embeddings."""
        maps = self._maps(inputs)
        pooled = torch.cat([_pool(m.flatten(2), kind) for m in maps for kind in self.backbone.pooling], dim=1)
        features = maps[-1] if self.backbone.head_takes_map else pooled
        if self.training and self.config.dropout:
            features = functional.dropout(torch.cat([features] * self.config.dropout_samples), self.config.dropout)
        return self._head(features).unflatten(0, (-1, len(inputs))), pooled

    def read_windows(self, inputs: Tensor, starts: Tensor, window: int) -> tuple[Tensor, Tensor]:
        """Logits and embeddings, [clips, windows, ...], of the windows that begin at these [clips, windows] frames."""
        frames, parts = inputs.shape[-1], []
        clips = torch.arange(len(inputs), device=inputs.device)[:, None, None]
        for feature_map in self._maps(inputs):
            columns = feature_map.shape[-1]
            width = max(1, round(window * columns / frames))
            first = (starts * (columns / frames)).round().long().clamp(max=columns - width)
            covered = first[..., None] + torch.arange(width, device=inputs.device)
            rows = feature_map.permute(0, 2, 3, 1)
            for kind in self.backbone.pooling:
                over_time = rows.amax(1) if kind == "max" else rows.mean(1)
                windows = over_time.float()[clips, covered]
                parts.append(windows.amax(2) if kind == "max" else windows.mean(2))
        pooled = torch.cat(parts, dim=-1)
        return self._head(pooled.flatten(0, 1)).unflatten(0, starts.shape), pooled

    def _maps(self, inputs: Tensor) -> list[Tensor]:
        if self.config.image_size:
            inputs = functional.interpolate(inputs, self.config.image_size, mode="bilinear")
        return self.backbone.maps(inputs.to(memory_format=torch.channels_last))

    def _head(self, features: Tensor) -> Tensor:
        # The head is cheap, and bfloat16 logits would tie classes.
        with torch.autocast(features.device.type, enabled=False):
            logits: Tensor = self.backbone.head(features.float())
        return logits


def _pool(values: Tensor, kind: str) -> Tensor:
    # Not amax: compiled in bfloat16, its gradient can be NaN.
    return values.max(dim=-1).values.float() if kind == "max" else values.mean(dim=-1, dtype=torch.float32)


def _backbone(blueprint: Blueprint, download: bool) -> Backbone:
    config, channels, classes = blueprint.model, blueprint.features.channels, len(blueprint.classes)
    side = min(config.image_size or (blueprint.features.n_mels, blueprint.window))
    if side < MIN_SIDE:
        raise UserError(f"{config.network} needs {MIN_SIDE} pixels a side, not {side}. Raise N_MELS or CROP_SECONDS.")
    if config.network in SHUGAEV_NETWORKS:
        return ShugaevNet(config.network, channels, classes, config.width)
    if config.network in CPJKU_NETWORKS:
        return CpjkuNet(config, channels, classes)
    if config.network in WHISPER_NETWORKS:
        return WhisperNet(blueprint, download=download)
    from earmark.models.timm_models import TimmNet  # importing timm takes seconds

    return TimmNet(config.network, channels, classes, download=download)
