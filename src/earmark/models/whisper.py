"""The first layers of the encoder of OpenAI's Whisper (Radford et al., 2022), whose weights have heard audio."""

import torch
from safetensors import safe_open
from torch import Tensor, nn
from torch.nn import functional

from earmark.base.errors import UserError
from earmark.models.backbone import Backbone
from earmark.models.blueprint import Blueprint
from earmark.models.memo import memoised

SIZES = {"whisper-tiny": (384, 4), "whisper-base": (512, 6), "whisper-small": (768, 12)}  # width and layers
MELS, POSITIONS, HEAD_WIDTH = 80, 1_500, 64
SMOOTHED_POSITIONS = 8  # single positions are too jumpy to take a maximum over


class Layer(nn.Module):
    """Named as in the published weights."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.self_attn = nn.ModuleDict(
            {f"{name}_proj": nn.Linear(width, width, bias=name != "k") for name in ("q", "k", "v", "out")}
        )
        self.self_attn_layer_norm, self.final_layer_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.fc1, self.fc2 = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, tokens: Tensor) -> Tensor:
        normal = self.self_attn_layer_norm(tokens)
        heads = (self.self_attn[f"{n}_proj"](normal).unflatten(2, (-1, HEAD_WIDTH)).transpose(1, 2) for n in "qkv")
        attended = functional.scaled_dot_product_attention(*heads).transpose(1, 2).flatten(2)
        tokens = tokens + self.self_attn["out_proj"](attended)
        return tokens + self.fc2(functional.gelu(self.fc1(self.final_layer_norm(tokens))))


class WhisperNet(Backbone):
    """Every layer is pooled, as the early ones know most about sounds other than speech."""

    shares_windows = False
    statistics = (-40.0, 40.0)

    def __init__(self, blueprint: Blueprint, *, download: bool) -> None:
        super().__init__()
        config, features = blueprint.model, blueprint.features
        width, layers = SIZES[config.network]
        if (features.channels, features.n_mels) != (1, MELS) or blueprint.window > 2 * POSITIONS:
            raise UserError(
                f"{config.network} takes up to {2 * POSITIONS:,} frames of {MELS} mel bands in mono. "
                "Give it the whisper feature set of recipes/pretrained.toml."
            )
        self.conv1, self.conv2 = nn.Conv1d(MELS, width, 3, padding=1), nn.Conv1d(width, width, 3, 2, padding=1)
        self.embed_positions = nn.Embedding(POSITIONS, width)
        self.layers = nn.ModuleList(Layer(width) for _ in range(min(config.depth or layers, layers)))
        if download:
            self._load_published(config.network)
        self.frozen = config.frozen
        self.requires_grad_(not self.frozen)
        pooled = 2 * width * len(self.layers)
        self.head = nn.Sequential(nn.BatchNorm1d(pooled), nn.Linear(pooled, len(blueprint.classes)))
        self.head.get_parameter("1.weight").data.mul_(0.01)  # few clips cannot unlearn so many random weights

    def maps(self, inputs: Tensor) -> list[Tensor]:
        if not self.frozen or not inputs.is_cpu or torch.compiler.is_compiling():
            return [self._encode(inputs)]
        weights = self.get_parameter("conv1.bias").numpy().tobytes()  # any training would have changed these
        arithmetic = (torch.is_autocast_enabled("cpu"), torch.get_autocast_dtype("cpu"), torch.get_num_threads())
        return [memoised(self._encode, (hash(weights), len(self.layers), arithmetic), inputs)]

    def _encode(self, inputs: Tensor) -> Tensor:
        """[clips, features, 1, 1]: the maximum and the mean over time of every layer."""
        tokens = functional.gelu(self.conv2(functional.gelu(self.conv1(inputs[:, 0])))).transpose(1, 2)
        tokens = tokens + self.embed_positions.weight[: tokens.shape[1]].to(tokens.dtype)
        pooled = []
        for layer in self.layers:
            tokens = layer(tokens)
            normal = functional.layer_norm(tokens, tokens.shape[2:]).transpose(1, 2)
            pooled += [functional.avg_pool1d(normal, SMOOTHED_POSITIONS).max(dim=2).values, normal.mean(dim=2)]
        return torch.cat(pooled, dim=1)[:, :, None, None]

    def _load_published(self, name: str) -> None:
        from huggingface_hub import hf_hub_download

        try:
            path = hf_hub_download(f"openai/{name}", "model.safetensors")
        except Exception as error:  # the hub client's errors have no common base
            raise UserError(f"Cannot fetch {name}. Check the connection to huggingface.co.") from error
        with safe_open(path, "pt") as file:
            self.load_state_dict({key: file.get_tensor(f"model.encoder.{key}") for key in self.state_dict()})
