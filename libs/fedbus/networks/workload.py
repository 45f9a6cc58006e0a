"""A network and the rows that it trains on: the protocol, and what a member hands in."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.utils.data import (
    BatchSampler,
    DataLoader,
    IterableDataset,
    RandomSampler,
    SequentialSampler,
    WeightedRandomSampler,
)

from fedbus.data.rows import Rows
from fedbus.networks import state
from fedbus.tensors import Array, Tensors
from fedbus_schemas.plan import Plan

Batch = Sequence[Tensor]  # The module's inputs, and last the targets.
Loss = Callable[[Tensor, Tensor], Tensor]


class Workload(Protocol):
    @property
    def cache_key(self) -> Hashable | None:
        """Workloads with equal keys share their networks, and CUDA graphs of them."""

    @property
    def mixed_precision(self) -> bool:
        """Whether training without noise gains from bfloat16 on a GPU."""

    @property
    def rows_per_pass(self) -> int:
        """For a forward pass outside training."""

    def place_network(self, device: torch.device) -> tuple[nn.Module, Loss]: ...

    def order_by_size(self, indices: Array) -> Array:
        """Positions in `indices`, the largest rows first, so that batches need little padding."""

    def iterate_epoch(
        self, indices: Array, device: torch.device, random: np.random.Generator
    ) -> Iterator[Batch]: ...

    def gather(
        self, indices: Array, device: torch.device, random: np.random.Generator | None = None
    ) -> Batch:
        """Just those rows, with a first axis by row, and nothing of one in another."""


@dataclass
class TorchTask:
    """A member's own network, loader and loss, for `fedbus.Trainer`.

    The loader yields the module's inputs and then the targets. The loss is a batch's mean.
    """

    module: nn.Module
    loader: "DataLoader[Any]"
    loss: Loss = torch.nn.functional.cross_entropy

    def rows(self, plan: Plan) -> Rows:
        places = self.sampled_indices
        return OwnRows(places, np.zeros(len(places)), self)

    @cached_property
    def sampled_indices(self) -> Array:
        """The rows that its loader can yield."""
        batches = self.loader.batch_sampler
        sampler = batches.sampler if type(batches) is BatchSampler else batches
        sampler = self.loader.sampler if batches is None else sampler
        if isinstance(sampler, SequentialSampler | RandomSampler):
            return np.arange(len(sampler.data_source))
        if isinstance(sampler, WeightedRandomSampler):
            return np.flatnonzero(sampler.weights)
        draws: Any = getattr(sampler, "indices", sampler)
        indices = np.concatenate([[], *map(np.ravel, draws)]).astype(np.int64)
        return np.unique(indices % len(self.loader.dataset))  # type: ignore[arg-type]

    def holding(self, weights: Tensors) -> nn.Module:
        state.write(self.module, weights)
        return self.module

    def objection(self, plan: Plan) -> str | None:
        if plan.network.model != "custom" or plan.network.layout != state.layout(self.module):
            return "its network is not the one that the plan's weights are for"
        if isinstance(self.loader.dataset, IterableDataset):
            return "its dataset is a stream, whose rows can be neither counted nor sampled"
        if plan.privacy.unit == "record":
            from opacus import GradSampleModule
            from opacus.validators import ModuleValidator

            def is_unfit(module: nn.Module) -> bool:
                errors = ModuleValidator.validate(module) + GradSampleModule.validate(module)
                return bool(errors) or any(isinstance(m, _BatchNorm) for m in module.modules())

            if is_unfit(layer := self.module.train()):
                while child := [*filter(is_unfit, layer.children())]:
                    layer = child[0]
                return (
                    f"private rows do not allow its {type(layer).__name__} layer, as with batch "
                    "norm; replace it by opacus.validators.ModuleValidator.fix"
                )
        return None


@dataclass(frozen=True)
class OwnRows(Rows):
    """Its features are only places in the task's dataset."""

    task: TorchTask
