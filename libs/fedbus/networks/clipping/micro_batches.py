"""The clipped sum over any number of rows, in micro-batches that fit the device's memory."""

import math
from functools import partial

import numpy as np
import torch
from torch import Tensor

from fedbus.networks.clipping.clipper import GradientClipper
from fedbus.networks.devices.kernels import configure_kernels
from fedbus.networks.devices.transfer import upload
from fedbus.networks.replica import Replica
from fedbus.networks.workload import Workload
from fedbus.tensors import Array

_MAX_CPU_ROWS = 64  # Larger ones fall out of the cache, and pad small molecules more.


class ClippedSummer:
    """`batch_size` is how many rows a call will usually have at most. It must be public."""

    def __init__(
        self, workload: Workload, replica: Replica, clip: float, batch_size: float
    ) -> None:
        self._workload, self._replica, self._batch_size = workload, replica, batch_size
        self._sum_clipped = replica.compile(("clip", clip), partial(_sum, replica.clipper, clip))
        self._micro_batch_size = 0

    def sum_rows(
        self, indices: Array, weights: Array | None, random: np.random.Generator | None = None
    ) -> Tensor:
        """In float64, on the replica's device. Each weight, from 0 to 1, applies after the clip."""
        device = self._replica.device
        total = torch.zeros(self._replica.clipper.size, dtype=torch.float64, device=device)
        if not len(indices):
            return total
        order = self._workload.order_by_size(indices)
        indices, weights = (
            indices[order],
            np.ones(len(order)) if weights is None else weights[order],
        )
        size = self._micro_batch_size = self._micro_batch_size or self._choose_size(indices)
        for start in range(0, len(indices), size):
            batch = self._workload.gather(indices[start : start + size], device, random)
            if not batch:
                continue
            # Only a member's own dataset can lose rows, and its rows all weigh the same.
            factors = weights[start : start + len(batch[0])]
            if device.type == "cuda":  # Each new shape would cost a graph, and cuDNN's planning.
                batch = [_repeat_last_row(tensor, size) for tensor in batch]
                factors = np.pad(factors, (0, size - len(factors)))
            total += self._sum_clipped(upload(factors, device), *batch)
        return total

    def _choose_size(self, indices: Array) -> int:
        replica = self._replica
        rows = (self._workload.gather(index, replica.device) for index in indices[:, None])
        if (row := next(filter(None, rows), None)) is None:
            return 1
        with configure_kernels(replica.device, allow_tf32=True):
            limit = max(1, replica.budget_bytes // replica.clipper.estimate_row_bytes(row))
        if replica.device.type == "cpu":
            return min(limit, _MAX_CPU_ROWS)
        size = math.ceil(self._batch_size / math.ceil(self._batch_size / limit))
        # Eight sizes to each power of two, so that members of about one size share a graph.
        multiple = max(8, 1 << size.bit_length() >> 4)
        return min(limit, -(-size // multiple) * multiple)


def _repeat_last_row(tensor: Tensor, row_count: int) -> Tensor:
    padding = tensor[-1:].expand(row_count - len(tensor), *tensor.shape[1:])
    return torch.cat([tensor, padding]).contiguous()  # The layout chooses cuDNN's kernels.


def _sum(clipper: GradientClipper, clip: float, weights: Tensor, *batch: Tensor) -> Tensor:
    return clipper.sum_clipped(batch, weights, clip)
