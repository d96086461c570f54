"""CUDA graphs. A GPU runs small kernels faster than Python can launch them, so a step is launched as one."""

import gc
import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager

import torch
from torch import Tensor

WARM_UP_CALLS = 3
Function = Callable[..., tuple[Tensor, ...]]


class Replayed:
    """Calls a function of tensors of fixed shapes, then records it once and replays that.

    Whatever else changes between calls must be a tensor that is changed in place. Results last until the next call.
    """

    def __init__(self, function: Function) -> None:
        self.function, self.calls, self.waits_for_gpu = function, 0, False
        self.stream, self.graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
        self.inputs: list[Tensor] = []
        self.outputs: tuple[Tensor, ...] = ()

    def __call__(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        self.calls += 1
        if self.calls <= WARM_UP_CALLS:
            return self._warm_up(inputs)
        if self.waits_for_gpu:  # such code cannot be recorded
            return self.function(*inputs)
        if not self.inputs:
            gc.collect()  # an earlier graph must not be destroyed while this one records
            self.inputs = [tensor.clone() for tensor in inputs]
            with torch.cuda.graph(self.graph, stream=self.stream, capture_error_mode="thread_local"), _tuned():
                self.outputs = self.function(*self.inputs)
        for recorded, tensor in zip(self.inputs, inputs, strict=True):
            recorded.copy_(tensor)
        self.graph.replay()
        return self.outputs

    def _warm_up(self, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        """A real call, on the stream that will record it."""
        self.stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self.stream), _tuned(), warnings.catch_warnings(record=True, action="always") as heard:
            torch.cuda.set_sync_debug_mode("warn")
            try:
                outputs = self.function(*inputs)
            finally:
                torch.cuda.set_sync_debug_mode("default")
        self.waits_for_gpu = any("called a synchronizing" in str(warning.message) for warning in heard)
        self.stream.synchronize()
        return outputs


def _tuned() -> AbstractContextManager[None]:
    """cuDNN tries its algorithms, which one shape repays and prediction's many shapes would not."""
    return torch.backends.cudnn.flags(enabled=True, benchmark=True)
