"""A member's networks as ONNX graphs, traced from the code that Predictor runs."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from onnxscript import opset18
from torch import Tensor, nn

from earmark.base.config import Reading
from earmark.base.errors import UserError
from earmark.deploy.export.onnx_features import OPSET
from earmark.engine.checkpoints import load_network
from earmark.engine.inference import read_stretches
from earmark.methods.windows import LENGTH_STEP
from earmark.models.network import Network


class _Reader(nn.Module):
    def __init__(self, network: Network, reading: Reading) -> None:
        super().__init__()
        self.network, self.reading = network, reading
        self.share = network.shares_windows and not reading.exact_windows

    def forward(self, decibels: Tensor, starts: Tensor, window: Tensor) -> tuple[Tensor, Tensor]:
        """[stretches, channels, mels, frames], and in each the [stretches, windows] to pool."""
        frames: Any = window.item() if self.share else decibels.shape[-1]
        torch._check(frames >= 1)
        return read_stretches(self.network, self.reading, decibels, starts, frames)


def export_networks(weights: list[Path], targets: list[Path], reading: Reading) -> dict[str, Any]:
    """One member's weight files. Returns how `plan_stretches` is to place its windows."""
    network = load_network(weights[0])
    reader = _Reader(network, reading).eval()
    program = _traced(reader)
    for source, target in zip(weights, targets, strict=True):
        network.load_state_dict(load_network(source).state_dict())
        used = program.model.graph.initializers
        program.apply_weights({name: tensor for name, tensor in reader.state_dict().items() if name in used})
        program.save(target)
    return {"window": network.blueprint.window, "share": reader.share, "sparse": network.config.frozen}


def _traced(reader: _Reader) -> Any:
    blueprint, free = reader.network.blueprint, torch.export.Dim.DYNAMIC
    frames = (blueprint.window // LENGTH_STEP + 8) * LENGTH_STEP if reader.share else blueprint.window
    decibels = torch.zeros(2, blueprint.features.channels, blueprint.features.n_mels, frames)
    starts = torch.zeros(2, 3 if reader.share else 1, dtype=torch.long)
    shapes = ({0: free, 3: free}, {0: free, 1: free}, None) if reader.share else ({0: free}, {0: free}, None)
    # The exporter lacks these two for sizes that are not known until the graph runs.
    missing: dict[Any, Any] = {round: _round, torch.ops.aten.mul.Scalar: _multiply}
    try:
        with _quietly():
            program = torch.onnx.export(
                reader,
                (decibels, starts, torch.tensor(blueprint.window)),
                output_names=["scores", "embeddings"],
                dynamic_shapes=shapes,
                custom_translation_table=missing,
                opset_version=OPSET,
                optimize=False,  # which would fold the first network's weights into a graph that all of them use
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().splitlines()[0]
        raise UserError(f"torch cannot export {blueprint.model.network}: {cause} Leave it out of MEMBERS.") from error
    assert program is not None
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with this machine's paths
    return program


def _round(value: Any, ndigits: None = None) -> Any:
    return opset18.Cast(opset18.Round(value), to=7)


def _multiply(tensor: Any, other: Any) -> Any:
    return opset18.Mul(tensor, opset18.CastLike(other, tensor))


@contextmanager
def _quietly() -> Iterator[None]:
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(logging.NOTSET)
