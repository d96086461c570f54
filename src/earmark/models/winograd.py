"""3x3 convolutions with a quarter of the multiplications: Winograd's F(4x4, 3x3), as in Lavin and Gray (2016).

Each 6x6 tile of the input is transformed, multiplied through 36 matrices, and transformed back to 4x4 outputs. That
pays on CPUs, where wide layers are limited by arithmetic. In float32 the result is the plain one to five digits.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

OUT, TILE = 4, 6
POINTS = (0, 0.75, -0.75, 1.5, -1.5)  # round far better in bfloat16 than the usual 0, 1 and 2
# The least inputs * outputs / (inputs + outputs) at which the transforms are repaid.
BREAK_EVEN = {torch.float32: 30, torch.bfloat16: 70}


def _transforms() -> tuple[Tensor, Tensor, Tensor]:
    """Toom-Cook's matrices for tiles, kernels and results, each over both axes at once."""

    def evaluation(terms: int) -> Any:
        return np.vstack([np.vander(POINTS, terms, increasing=True), np.eye(terms)[-1]])

    tiles = np.linalg.inv(evaluation(TILE)).T
    scale = 1 / tiles[np.arange(TILE), [4, 4, 4, 4, 4, 5]][:, None]
    first, second, third = (np.kron(m, m) for m in (tiles * scale, evaluation(3) / scale, evaluation(OUT).T))
    return torch.tensor(first).float(), torch.tensor(second).float(), torch.tensor(third).float()


TILES, KERNELS, RESULTS = _transforms()


class WinogradConv(nn.Module):
    """Stands in for a convolution, with the same parameters under the same names."""

    def __init__(self, conv: nn.Conv2d, dtype: torch.dtype) -> None:
        super().__init__()
        self.weight, self.bias, self.dtype = conv.weight, conv.bias, dtype
        self.kernels: Tensor | None = None

    def freeze(self) -> None:
        """Transform the weights once, for prediction."""
        self.kernels = _transform_kernels(self.weight.detach(), torch.float32).to(self.dtype).mT.contiguous()

    def forward(self, inputs: Tensor) -> Tensor:
        inputs, (height, width) = inputs.to(self.dtype), inputs.shape[2:]
        bias = None if self.bias is None else self.bias.to(self.dtype)
        if min(height, width) < OUT:
            return functional.conv2d(inputs, self.weight.to(self.dtype), bias, padding=1)
        if self.kernels is None:
            outputs: Tensor = _convolve(inputs, self.weight)[0]
            return outputs if bias is None else outputs + bias[:, None, None]
        outputs = _untile(_transform_tiles(inputs) @ self.kernels, inputs.shape)
        return outputs if bias is None else outputs.add_(bias[:, None, None])


def gains_from_winograd(layer: nn.Module, dtype: torch.dtype) -> bool:
    """Whether this is a plain 3x3 convolution, and wide enough."""
    if type(layer) is not nn.Conv2d or layer.groups != 1 or layer.padding_mode != "zeros":
        return False
    plain = (layer.kernel_size, layer.stride, layer.padding, layer.dilation) == ((3, 3), *[(1, 1)] * 3)
    return plain and 1 / (1 / layer.in_channels + 1 / layer.out_channels) >= BREAK_EVEN[dtype]


def use_winograd(module: nn.Module, dtype: torch.dtype) -> None:
    for parent in list(module.modules()):
        for name, layer in parent.named_children():
            if isinstance(layer, nn.Conv2d) and gains_from_winograd(layer, dtype):
                setattr(parent, name, WinogradConv(layer, dtype))


# Custom operators, because torch.compile takes minutes over the tiling and then runs it slower.
@torch.library.custom_op("earmark::winograd", mutates_args=())
def _convolve(inputs: Tensor, weight: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The result, and the transformed tiles and kernels that its gradients need."""
    tiles, kernels = _transform_tiles(inputs), _transform_kernels(weight, inputs.dtype)
    return _untile(tiles @ kernels.mT, inputs.shape).detach(), tiles, kernels


@torch.library.custom_op("earmark::winograd_gradients", mutates_args=())
def _gradients(gradient: Tensor, tiles: Tensor, kernels: Tensor) -> tuple[Tensor, Tensor]:
    """For the inputs and the weight, both with channels last."""
    clips, outputs, height, width = gradient.shape
    rows, columns = -(-height // OUT), -(-width // OUT)
    blocks = _padded(gradient, 0).reshape(clips, rows, OUT, columns, OUT, outputs).permute(2, 4, 0, 1, 3, 5)
    products = (RESULTS.T.to(tiles.dtype) @ blocks.reshape(OUT**2, -1)).view(TILE**2, -1, outputs)
    weight = (KERNELS.T.to(tiles.dtype) @ (products.mT @ tiles).flatten(1)).view(3, 3, outputs, -1)
    patches = TILES.T.to(tiles.dtype) @ (products @ kernels).flatten(1)
    patches = patches.view(TILE, TILE, clips, rows, columns, -1).permute(2, 3, 0, 4, 1, 5)
    # Neighbouring tiles overlap by two pixels, whose gradients add up.
    inputs = patches.new_zeros(clips, rows + 1, OUT, columns + 1, OUT, patches.shape[-1])
    for down, right in [(0, 0), (0, 1), (1, 0), (1, 1)]:
        part = patches[:, :, down * OUT : (down + 1) * OUT, :, right * OUT : (right + 1) * OUT]
        inputs[:, down : down + rows, : part.shape[2], right : right + columns, : part.shape[4]] += part
    inputs = inputs.flatten(3, 4).flatten(1, 2)[:, 1 : height + 1, 1 : width + 1]
    weight = weight.permute(2, 0, 1, 3).to(torch.float32, memory_format=torch.contiguous_format).contiguous()
    return inputs.contiguous().movedim(-1, 1), weight.movedim(-1, 1)


@_convolve.register_fake
def _convolve_shapes(inputs: Tensor, weight: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    clips, channels, height, width = inputs.shape
    tiles = inputs.new_empty(TILE**2, clips * -(-height // OUT) * -(-width // OUT), channels)
    outputs = inputs.new_empty(clips, height, width, len(weight)).movedim(-1, 1)
    return outputs, tiles, inputs.new_empty(TILE**2, len(weight), channels)


@_gradients.register_fake
def _gradient_shapes(gradient: Tensor, tiles: Tensor, kernels: Tensor) -> tuple[Tensor, Tensor]:
    clips, outputs, height, width = gradient.shape
    weight = gradient.new_empty(outputs, 3, 3, tiles.shape[-1], dtype=torch.float32)
    return gradient.new_empty(clips, height, width, tiles.shape[-1]).movedim(-1, 1), weight.movedim(-1, 1)


def _save_transforms(ctx: Any, inputs: tuple[Tensor, ...], output: tuple[Tensor, ...]) -> None:
    ctx.save_for_backward(*output[1:])
    ctx.set_materialize_grads(False)
    ctx.mark_non_differentiable(*output[1:])


_convolve.register_autograd(
    lambda ctx, gradient, *_: _gradients(gradient, *ctx.saved_tensors), setup_context=_save_transforms
)


def _padded(maps: Tensor, border: int) -> Tensor:
    """[clips, height, width, channels], filled out to whole tiles."""
    height, width = maps.shape[2:]
    padding = (0, 0, border, border + -width % OUT, border, border + -height % OUT)
    return functional.pad(maps.permute(0, 2, 3, 1), padding) if any(padding) else maps.permute(0, 2, 3, 1)


def _transform_tiles(inputs: Tensor) -> Tensor:
    """[36, tiles, channels]"""
    tiles = _padded(inputs, 1).unfold(1, TILE, OUT).unfold(2, TILE, OUT).permute(4, 5, 0, 1, 2, 3)
    return (TILES.to(inputs.dtype) @ tiles.reshape(TILE**2, -1)).view(TILE**2, -1, inputs.shape[1])


def _transform_kernels(weight: Tensor, dtype: torch.dtype) -> Tensor:
    """[36, outputs, inputs]"""
    return (KERNELS.to(dtype) @ weight.to(dtype).permute(2, 3, 0, 1).reshape(9, -1)).view(-1, *weight.shape[:2])


def _untile(products: Tensor, shape: torch.Size) -> Tensor:
    """[36, tiles, outputs] to maps of the inputs' height and width."""
    clips, _, height, width = shape
    rows, columns = -(-height // OUT), -(-width // OUT)
    blocks = (RESULTS.to(products.dtype) @ products.flatten(1)).view(OUT, OUT, clips, rows, columns, -1)
    maps = blocks.permute(2, 3, 0, 4, 1, 5).reshape(clips, rows * OUT, columns * OUT, -1)
    return maps[:, :height, :width].contiguous().permute(0, 3, 1, 2)
