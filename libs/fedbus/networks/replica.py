"""A network in one slot of a device, with its optimisers and CUDA graphs."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import nn

from fedbus.networks import state
from fedbus.networks.clipping.clipper import GradientClipper
from fedbus.networks.devices.graphs import GraphedFunction
from fedbus.networks.devices.kernels import LAUNCH_LOCK
from fedbus.networks.devices.slots import Slot, acquire_slot
from fedbus.networks.optimizers import Optimizer, OptimizerConfig
from fedbus.networks.workload import Workload
from fedbus.tensors import Tensors


class Replica:
    """Each use begins with `load`, so the members of a simulation can share it."""

    def __init__(self, workload: Workload, slot: Slot) -> None:
        self.device, self.budget_bytes = slot.device, slot.budget_bytes
        self.module, self.loss = workload.place_network(slot.device)
        self.module.zero_grad()
        self.clipper = GradientClipper(self.module, self.loss)
        uses_graphs = slot.stream is not None and workload.cache_key is not None
        self._memory_pool = torch.cuda.graph_pool_handle() if uses_graphs else None
        self._version: object = None
        self._optimizers: dict[OptimizerConfig, Optimizer] = {}
        self._graphed: dict[Hashable, GraphedFunction[Any]] = {}

    def load(self, model: Tensors, *, training: bool, version: object = None) -> nn.Module:
        """The copy is skipped if `version` is given, and is the same object as in the last call."""
        if version is None or version is not self._version:
            self._version = None
            state.write(self.module, model)
            self._version = version
        return self.module.train(training)

    def get_optimizer(self, config: OptimizerConfig) -> Optimizer:
        if config not in self._optimizers:
            self._optimizers[config] = Optimizer(state.shared(self.module)["parameters"], config)
        return self._optimizers[config]

    def release(self) -> None:
        for function in self._graphed.values():
            function.release()

    def compile[T](self, key: Hashable, function: Callable[..., T]) -> Callable[..., T]:
        """`function` of tensors, as CUDA graphs where it can be. The first under `key` is kept."""
        if self._memory_pool is None:
            return function
        return self._graphed.setdefault(key, GraphedFunction(function, self._memory_pool))


@contextmanager
def acquire_replica(
    workload: Workload, random: np.random.Generator | None = None
) -> Iterator[Replica]:
    """`random` seeds torch for a member's own code. Built-in networks draw nothing from torch."""
    with acquire_slot() as slot:
        if workload.cache_key is not None:
            yield slot.get_cached(workload.cache_key, lambda: Replica(workload, slot))
            return
        gpus = [slot.device.index] if slot.stream else []
        with LAUNCH_LOCK, torch.random.fork_rng(gpus):
            seed = int((random or np.random.default_rng(0)).integers(2**63))
            torch.default_generator.manual_seed(seed)
            for index in gpus:
                torch.cuda.default_generators[index].manual_seed(seed)
            yield Replica(workload, slot)
