"""A member's own network, loader and loss, on the device."""

import logging
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only
from torch.utils.data import default_collate

from fedbus.networks.devices.transfer import upload
from fedbus.networks.workload import Batch, Loss, TorchTask
from fedbus.tensors import Array

log = logging.getLogger(__name__)

_SURVEYED_ROWS = 9


class CustomWorkload:
    cache_key = None  # Arbitrary code cannot be captured in a CUDA graph.
    mixed_precision = True
    rows_per_pass = 256

    def __init__(self, task: TorchTask) -> None:
        self._task, self._has_warned = task, False

    def place_network(self, device: torch.device) -> tuple[nn.Module, Loss]:
        module, loss = self._task.module.to(device), self._task.loss
        if isinstance(module, nn.DataParallel):  # A member trains on one device.
            module = module.module
        if isinstance(loss, nn.Module):
            loss.to(device)

        def compute_loss(output: Tensor, target: Tensor) -> Tensor:
            with _MoveArguments(device):
                return loss(output, target)

        return module, loss if device.type == "cpu" else compute_loss

    def order_by_size(self, indices: Array) -> Array:
        return np.arange(len(indices))

    def iterate_epoch(
        self, indices: Array, device: torch.device, random: np.random.Generator | None = None
    ) -> Iterator[Batch]:
        return (_upload_batch(batch, device) for batch in self._task.loader)

    def gather(
        self, indices: Array, device: torch.device, random: np.random.Generator | None = None
    ) -> Batch:
        """It leaves out each row that raises, or is shaped unlike the usual. With none it is []."""
        # Its own sampler could repeat a row, and its own collation could mix two.
        rows = [row for row in map(self._fetch, indices) if row is not None]
        rows = [row for row in rows if _describe(row) == self._usual_form]
        if len(rows) < len(indices) and not self._has_warned:
            self._has_warned = True
            log.warning(
                "some rows raise an error or are shaped unlike the others, and are left out"
            )
        return _upload_batch(tree_map(_join, *rows), device) if rows else []

    @cached_property
    def _usual_form(self) -> object:
        """The commonest among the first few rows, so that no single one decides it."""
        rows = (self._fetch(index) for index in self._task.sampled_indices[:_SURVEYED_ROWS])
        forms = Counter(_describe(row) for row in rows if row is not None)
        return max(forms, key=forms.__getitem__, default=None)

    def _fetch(self, index: int) -> Any:
        """One row as a batch. A failure here must not tell the operator of that row."""
        try:
            return default_collate([self._task.loader.dataset[int(index)]])
        except Exception:  # It is the member's own code.
            return None


def _describe(row: Any) -> object:
    return tuple((leaf.shape, leaf.dtype) for leaf in tree_leaves(row) if isinstance(leaf, Tensor))


def _join(*leaves: Any) -> Any:
    return torch.cat(leaves) if isinstance(leaves[0], Tensor) else leaves


def _upload_batch(batch: Any, device: torch.device) -> Batch:
    if isinstance(batch, Mapping | Tensor):
        raise TypeError(f"a row must be a tuple of inputs and then the target, not {type(batch)}")
    return [upload(tensor, device) for tensor in batch]


class _MoveArguments(TorchFunctionMode):
    """Moves the tensors that a loss function captured on the CPU, such as class weights."""

    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self._device = device

    def __torch_function__(
        self,
        function: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        arguments = args, kwargs or {}
        if any(isinstance(leaf, Tensor) and not leaf.is_cpu for leaf in tree_leaves(arguments)):
            arguments = tree_map_only(Tensor, lambda tensor: tensor.to(self._device), arguments)
        return function(*arguments[0], **arguments[1])
