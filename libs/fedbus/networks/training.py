"""A member's local training in one round: plain, or with noise on each row's gradient."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from fedbus.data.rows import Rows
from fedbus.networks import state
from fedbus.networks.built_in import BuiltInWorkload, shuffle_batches
from fedbus.networks.clipping.micro_batches import ClippedSummer
from fedbus.networks.custom import CustomWorkload
from fedbus.networks.devices.kernels import configure_kernels
from fedbus.networks.devices.transfer import upload
from fedbus.networks.optimizers import Optimizer, OptimizerConfig
from fedbus.networks.replica import Replica, acquire_replica
from fedbus.networks.workload import Loss, OwnRows, Workload
from fedbus.privacy.noise import NoiseSource
from fedbus.tensors import Array, Tensors
from fedbus_schemas.plan import Plan

_MAX_GRADIENT_NORM = 5.0  # Without privacy too, since one bad batch can wreck a round.
_SAMPLE_DEVIATIONS = 1.5  # Most Poisson samples then fit the micro-batches that are sized for them.


@dataclass(frozen=True)
class Training:
    """No optimiser state outlives a call."""

    plan: Plan
    workload: Workload
    indices: Array  # The member's rows among the workload's.
    noise_multiplier: float

    @classmethod
    def create(cls, plan: Plan, basis: Tensors, rows: Rows, noise_multiplier: float) -> "Training":
        if isinstance(rows, OwnRows):
            return cls(plan, CustomWorkload(rows.task), rows.features, noise_multiplier)
        workload = BuiltInWorkload(plan, basis, rows.features, rows.labels)
        return cls(plan, workload, np.arange(len(rows)), noise_multiplier)

    def select_rows(self, selection: Array) -> "Training":
        """The result shares the rows that are already on the device."""
        return replace(self, indices=self.indices[selection])

    def run(
        self,
        model: Tensors,
        *,
        step: int,
        n_samples: int,
        noise: NoiseSource,
        release: str,
        weights: Array | None = None,
    ) -> Tensors:
        """The state after training. Under noise, each row's weight must be from 0 to 1."""
        network, random = self.plan.network, noise.generator(release)
        rate = network.learning_rate * (1 + math.cos(math.pi * step / self.plan.rounds)) / 2
        config = OptimizerConfig(
            network.optimizer, network.momentum, network.weight_decay, network.proximal
        )
        with acquire_replica(self.workload, random) as replica:
            replica.load(model, training=True)
            (optimizer := replica.get_optimizer(config)).reset(rate, model["parameters"])
            if self.plan.privacy.unit == "record":
                divisor = network.sample_rate * n_samples
                apply = replica.compile(("apply", config), partial(_apply_gradient, optimizer))
                for total in self._sum_noised(replica, divisor, noise, release, weights, random):
                    apply(total / divisor)
            else:
                self._train_epochs(replica, config, network.epochs, weights, random)
            return state.read(replica.module)

    def personalise(self, own: Tensors, shared: Tensors, random: np.random.Generator) -> Tensors:
        """Plain steps from `own`, pulled towards `shared`. It has no noise, so must never leave."""
        fairness = self.plan.fairness
        config = OptimizerConfig(proximal=fairness.pull)
        with acquire_replica(self.workload, random) as replica:
            replica.load(own, training=True)
            replica.get_optimizer(config).reset(fairness.personal_rate, shared["parameters"])
            self._train_epochs(replica, config, fairness.personal_epochs, None, random)
            return state.read(replica.module)

    @torch.no_grad()
    def losses(self, model: Tensors) -> Array:
        size, losses = self.workload.rows_per_pass, []
        with acquire_replica(self.workload) as replica:
            module = replica.load(model, training=False)
            with configure_kernels(replica.device, allow_tf32=False):
                for start in range(0, len(self.indices), size):
                    rows = self.indices[start : start + size]
                    if batch := self.workload.gather(rows, replica.device):
                        outputs = module(*batch[:-1])
                        losses.append(_compute_row_losses(replica.loss, outputs, batch[-1]))
            return torch.cat(losses).double().cpu().numpy() if losses else np.zeros(0)

    def _train_epochs(
        self,
        replica: Replica,
        config: OptimizerConfig,
        epoch_count: int,
        weights: Array | None,
        random: np.random.Generator,
    ) -> None:
        device, workload = replica.device, self.workload
        # bfloat16 has float32's range, and so needs no loss scaling.
        mixed = workload.mixed_precision and device.type == "cuda"
        mixed = mixed and torch.cuda.is_bf16_supported(including_emulation=False)
        step = _Step(replica.module, replica.loss, replica.get_optimizer(config), mixed)
        train = replica.compile(("train", config), step.train)
        train_weighted = replica.compile(("train weighted", config), step.train_weighted)
        for _ in range(epoch_count):
            if weights is None:
                for batch in workload.iterate_epoch(self.indices, device, random):
                    train(*batch)
                continue
            positions = np.arange(len(weights))
            for rows in shuffle_batches(positions, self.plan.network.batch_size, random):
                batch = workload.gather(self.indices[rows], device, random)
                train_weighted(upload(weights[rows], device), *batch)

    def _sum_noised(
        self,
        replica: Replica,
        expected_size: float,
        noise: NoiseSource,
        release: str,
        weights: Array | None,
        random: np.random.Generator,
    ) -> Iterator[Tensor]:
        """Exactly the steps that were charged. An empty sample is a step too, of noise alone."""
        network = self.plan.network
        batch_size = expected_size + _SAMPLE_DEVIATIONS * math.sqrt(expected_size)
        summer = ClippedSummer(self.workload, replica, network.clip, batch_size)

        def sum_sample(step_release: str) -> Tensor:
            rows = noise.sample(len(self.indices), network.sample_rate, release=step_release)
            factors = None if weights is None else np.nan_to_num(weights[rows]).clip(0, 1)
            return summer.sum_rows(self.indices[rows], factors, random)

        releases = [f"{release}/{step}" for step in range(network.steps)]
        sigma = self.noise_multiplier * network.clip
        return noise.add_to_tensors(map(sum_sample, releases), sigma, releases=releases)


@dataclass(frozen=True)
class _Step:
    module: nn.Module
    loss: Loss
    optimizer: Optimizer
    mixed_precision: bool

    def train(self, *batch: Tensor) -> None:
        self._descend(self.loss(self._forward(*batch), batch[-1]))

    def train_weighted(self, weights: Tensor, *batch: Tensor) -> None:
        losses = _compute_row_losses(self.loss, self._forward(*batch), batch[-1])
        self._descend((losses * weights.to(losses)).mean())

    def _forward(self, *batch: Tensor) -> Tensor:
        if not self.mixed_precision:
            return self.module(*batch[:-1])  # type: ignore[no-any-return]
        with torch.autocast("cuda", torch.bfloat16, cache_enabled=False):
            output = self.module(*batch[:-1])
        # The loss runs in float32 outside autocast, which refuses some losses, such as BCELoss.
        widened: Tensor = tree_map_only(Tensor, _widen_bfloat16, output)
        return widened

    def _descend(self, loss: Tensor) -> None:
        loss.backward()
        nn.utils.clip_grad_norm_(self.optimizer.parameters, _MAX_GRADIENT_NORM, foreach=True)
        self.optimizer.step()


def _widen_bfloat16(tensor: Tensor) -> Tensor:
    return tensor.float() if tensor.dtype == torch.bfloat16 else tensor


def _apply_gradient(optimizer: Optimizer, gradient: Tensor) -> None:
    optimizer.set_gradient(gradient)
    optimizer.step()


def _compute_row_losses(loss: Loss, outputs: Tensor, targets: Tensor) -> Tensor:
    """The loss sees one row at a time, so that it cannot carry one's data into another's."""
    losses: Tensor = torch.vmap(lambda out, y: loss(out[None], y[None]))(outputs, targets)
    return losses
