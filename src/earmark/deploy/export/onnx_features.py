"""The spectrogram as an ONNX graph. Its filters and constants are those of methods/spectrogram.py."""

from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from earmark.base.config import Features
from earmark.base.errors import UserError
from earmark.methods.spectrogram import DB_RANGE, MIN_POWER, TRIM_HOP, TRIM_HOPS_A_FRAME, a_weighting, mel_filters

OPSET, IR_VERSION = 18, 10
MAX_FFT = 16_384  # its Fourier basis takes 1 GB, and a graph holds 2


class _Graph:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []

    def __call__(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        """Add a node, and return its output's name. An input that is not such a name becomes a constant."""
        names = [value if isinstance(value, str) else self._constant(value) for value in inputs]
        output = f"{operator}{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, names, [output], **attributes))
        return output

    def _constant(self, value: Any) -> str:
        array = np.asarray(value)
        array = array.astype(np.float32 if array.dtype.kind == "f" else np.int64)
        self.constants.append(numpy_helper.from_array(array, f"constant{len(self.constants)}"))
        return self.constants[-1].name


def features_model(config: Features) -> onnx.ModelProto:
    """`samples` [channels, samples] at the configured rate to `decibels` [channels, mels, frames]."""
    if config.n_fft > MAX_FFT:
        raise UserError(f"N_FFT is {config.n_fft:,}, and ONNX export takes up to {MAX_FFT:,}. Use a smaller one.")
    op = _Graph()
    samples = op("Unsqueeze", "samples", [1])
    samples = _trimmed(op, samples, config.trim_db) if config.trim_db else samples
    missing = op("Sub", [round(config.pad_seconds * config.sample_rate)], op("Shape", samples, start=2))
    missing = op("Max", missing, [0])
    before = op("Div", missing, [2])
    pads = op("Add", op("Concat", before, op("Sub", missing, before), axis=0), [config.n_fft // 2])
    power, filters = _power(op, op("Pad", samples, pads, "", [2]), config), mel_filters(config).T
    if config.perceptual:
        weighting = a_weighting(np.fft.rfftfreq(config.n_fft, 1 / config.sample_rate))
        mels = op("MatMul", filters, op("Add", _decibels(op, power), weighting[:, None]))
    else:
        mels = _decibels(op, op("MatMul", filters, power))
    op.nodes.append(helper.make_node("Identity", [mels], ["decibels"]))
    inputs = [helper.make_tensor_value_info("samples", TensorProto.FLOAT, [config.channels, "samples"])]
    outputs = [helper.make_tensor_value_info("decibels", TensorProto.FLOAT, [config.channels, config.n_mels, "frames"])]
    graph = helper.make_graph(op.nodes, "features", inputs, outputs, op.constants)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=IR_VERSION)


def _trimmed(op: _Graph, samples: str, below_peak_db: float) -> str:
    size = TRIM_HOP * TRIM_HOPS_A_FRAME
    squares = op("Pad", op("Mul", samples, samples), [size // 2] * 2, "", [2])
    power = op("Conv", squares, np.full((1, 1, size), 1 / size), strides=[TRIM_HOP])
    power = op("Max", op("ReduceMax", power, [0, 1], keepdims=0), MIN_POWER)
    loud = op("NonZero", op("Greater", power, op("Mul", op("ReduceMax", power), 10 ** (-below_peak_db / 10))))
    first, last = (op(end, loud, [1], keepdims=0) for end in ("ReduceMin", "ReduceMax"))
    return op("Slice", samples, op("Mul", first, TRIM_HOP), op("Mul", op("Add", last, 1), TRIM_HOP), [2])


def _power(op: _Graph, samples: str, config: Features) -> str:
    """A convolution with the Fourier basis, which every runtime has. Few have ONNX's STFT."""
    size, bins = config.n_fft, config.n_fft // 2 + 1
    angles = 2 * np.pi / size * np.outer(np.arange(bins), np.arange(size))
    hann = np.hanning(size + 1)[:-1]
    parts = [
        op("Conv", samples, (wave(angles) * hann)[:, None], strides=[config.hop_length]) for wave in (np.cos, np.sin)
    ]
    return op("Add", *(op("Mul", part, part) for part in parts))


def _decibels(op: _Graph, power: str) -> str:
    decibels = op("Mul", op("Log", op("Max", power, MIN_POWER)), 10 / np.log(10))
    return op("Max", decibels, op("Sub", op("ReduceMax", decibels, [1, 2]), float(DB_RANGE)))
