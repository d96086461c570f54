"""The first layers of the encoder of OpenAI's Whisper (Radford et al., 2022), whose weights have heard audio."""

from torch import Tensor, nn
from torch.nn import functional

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
