"""CUDA graphs: a training step's hundreds of kernels, launched with one call."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from fedbus.networks.devices.kernels import configure_kernels


@dataclass(frozen=True)
class _Recording[T]:
    graph: torch.cuda.CUDAGraph
    inputs: list[Tensor]
    output: T


class GraphedFunction[T]:
    """`function`, captured once for each set of input shapes, on the current slot's stream.

    It must not read a tensor's value on the host or draw random numbers. Its result is valid until
    the next call of any function that shares `memory_pool`.
    """

    def __init__(self, function: Callable[..., T], memory_pool: Any) -> None:
        self._function, self._memory_pool = function, memory_pool
        self._recordings: dict[tuple[object, ...], _Recording[T]] = {}

    def release(self) -> None:
        while self._recordings:
            self._recordings.popitem()[1].graph.reset()

    def __call__(self, *inputs: Tensor) -> T:
        key = tuple((tensor.shape, tensor.dtype) for tensor in inputs)
        if recording := self._recordings.get(key):
            for buffer, tensor in zip(recording.inputs, inputs, strict=True):
                buffer.copy_(tensor)
            recording.graph.replay()
            return recording.output
        buffers, graph = [tensor.clone() for tensor in inputs], torch.cuda.CUDAGraph()
        with configure_kernels(inputs[0].device, allow_tf32=True):
            # A capture runs nothing, so this call both does the work and initialises the libraries.
            result = self._function(*buffers)
            torch.cuda.empty_cache()  # The graph's pool cannot reuse that call's memory.
            graph.capture_begin(self._memory_pool, capture_error_mode="relaxed")
            try:
                output = self._function(*buffers)
            finally:
                graph.capture_end()
        self._recordings[key] = _Recording(graph, buffers, output)
        return result
