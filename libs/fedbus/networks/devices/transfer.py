"""Moving rows to a device without waiting for the kernels that are queued there."""

from threading import Lock

import numpy as np
import torch
from torch import Tensor

from fedbus.tensors import Array

_RESIDENT_SHARE = 0.25  # Of the GPU's free memory.


def upload(values: Tensor | Array, device: torch.device) -> Tensor:
    """On the CPU it shares `values`' memory. For a GPU it is staged in pinned memory."""
    tensor = _wrap(values) if isinstance(values, np.ndarray) else values
    # A loader may also yield sparse tensors, or other objects with `to`, such as a PackedSequence.
    is_dense = isinstance(tensor, Tensor) and tensor.layout == torch.strided
    if device.type == "cuda" and is_dense and tensor.is_cpu:
        return tensor.contiguous().pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


class ResidentArrays:
    """Arrays that stay on each GPU that asks for them, if they fit, and otherwise on the host."""

    def __init__(self, *arrays: Array) -> None:
        self._host = [*map(_wrap, arrays)]
        self._placed: dict[torch.device, list[Tensor]] = {}
        self._lock = Lock()

    def _get_tensors(self, device: torch.device) -> list[Tensor]:
        with self._lock:
            if device not in self._placed:
                size = sum(tensor.nbytes for tensor in self._host)
                fits = device.type == "cuda" and size < _RESIDENT_SHARE * _get_free_bytes(device)
                self._placed[device] = [t.to(device) for t in self._host] if fits else self._host
            return self._placed[device]

    def gather(self, indices: Array, device: torch.device) -> list[Tensor]:
        """Those entries of each array's first axis, on `device`."""
        tensors = self._get_tensors(device)
        selection = upload(indices, tensors[0].device)
        return [upload(tensor.index_select(0, selection), device) for tensor in tensors]


def _wrap(array: Array) -> Tensor:
    return torch.from_numpy(np.require(array, requirements=["C_CONTIGUOUS", "WRITEABLE"]))


def _get_free_bytes(device: torch.device) -> int:
    return torch.cuda.mem_get_info(device)[0]
