"""A built-in network on fixed rows: its logits, its gradient, and many versions of it at once."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.func import functional_call

from fedbus.data.rows import Rows
from fedbus.errors import InputError
from fedbus.networks import state
from fedbus.networks.built_in import BuiltInWorkload
from fedbus.networks.clipping.micro_batches import ClippedSummer
from fedbus.networks.devices.kernels import configure_kernels
from fedbus.networks.devices.transfer import upload
from fedbus.networks.replica import Replica, acquire_replica
from fedbus.tensors import Array, Tensors
from fedbus_schemas.plan import Plan

# Applies an aggregate to a model, as arrays or as tensors. It allows a first axis by aggregate.
ServerStep = Callable[[Mapping[str, Any], Mapping[str, Any]], Mapping[str, Any]]

_PROBE_BATCH_SIZE = 256
_CPU_BLEND_VALUES = 1 << 21
_BLEND_BYTES_PER_VALUE = 256  # Of the weights and inputs, with the activations that they lead to.


class NetworkExaminer:
    def __init__(
        self,
        plan: Plan,
        basis: Tensors,
        rows: Rows,
        server_step: ServerStep,
        *,
        float64: bool = False,
    ) -> None:
        self._plan, self._server_step, self._label_shape = plan, server_step, rows.labels.shape
        self._workload = BuiltInWorkload(plan, basis, rows.features, rows.labels, float64=float64)
        self._indices = np.arange(len(rows))

    def logits(self, model: Tensors) -> Array:
        if not len(self._indices):
            return np.zeros(self._label_shape)
        return _select_outputs(self._plan, _forward(self._workload, self._indices, model))

    def gradient(self, model: Tensors) -> Array:
        with acquire_replica(self._workload) as replica:
            replica.load(model, training=False)
            private = self._plan.privacy.unit == "record"
            total = self._sum_clipped(replica) if private else self._sum_plain(replica)
            return total.cpu().numpy()

    def blends(
        self, model: Tensors, updates: Sequence[Tensors], step: int
    ) -> Callable[[Array], Array]:
        placed: dict[torch.device, _Blender] = {}

        @torch.no_grad()
        def compute_logits(shares: Array) -> Array:
            with acquire_replica(self._workload) as replica:
                device = replica.device
                if device not in placed:
                    chunks = _split(self._workload, self._indices)
                    batches = [self._workload.gather(rows, device)[:-1] for rows in chunks]
                    placed[device] = _Blender(model, updates, batches, self._server_step)
                # Many large convolutions in one call are slower than one after another.
                convolutional = ("cnn", "resnet18") if device.type == "cpu" else ("resnet18",)
                vectorise = self._plan.network.model not in convolutional
                logits = placed[device].compute_logits(replica, shares, vectorise=vectorise)
                return _select_outputs(self._plan, logits.cpu())

        return compute_logits

    def _sum_clipped(self, replica: Replica) -> Tensor:
        clip = self._plan.network.clip
        summer = ClippedSummer(self._workload, replica, clip, _PROBE_BATCH_SIZE)
        return summer.sum_rows(self._indices, None) / clip

    def _sum_plain(self, replica: Replica) -> Tensor:
        parameters = [*replica.module.parameters()]
        totals = [*map(torch.zeros_like, parameters)]
        with configure_kernels(replica.device, allow_tf32=False):
            for rows in _split(self._workload, self._indices):
                *inputs, targets = self._workload.gather_compact(rows, replica.device)
                loss = replica.loss(replica.module(*inputs), targets) * len(rows)
                torch._foreach_add_(totals, torch.autograd.grad(loss, parameters))
        return torch.cat([total.reshape(-1) for total in totals])


class _Blender:
    """A round's model, updates and reference inputs on one device."""

    def __init__(
        self,
        model: Tensors,
        updates: Sequence[Tensors],
        batches: Sequence[Sequence[Tensor]],
        server_step: ServerStep,
    ) -> None:
        self._device = device = batches[0][0].device
        self._batches, self._server_step = batches, server_step
        self._model = {name: upload(values, device).float() for name, values in model.items()}
        self._updates = {
            name: torch.stack([upload(update[name], device).float() for update in updates])
            for name in updates[0]
        }

    def compute_logits(self, replica: Replica, shares: Array, *, vectorise: bool) -> Tensor:
        """For each row of `shares`, those of the model after that blend of the updates."""
        module, logits = replica.module.eval(), []
        value_count = len(self._model["parameters"]) + self._batches[0][0].numel()
        limit = replica.budget_bytes // _BLEND_BYTES_PER_VALUE
        count = max(1, (_CPU_BLEND_VALUES if self._device.type == "cpu" else limit) // value_count)

        def forward(tensors: dict[str, Tensor]) -> Tensor:
            return torch.cat([functional_call(module, tensors, (*b,)) for b in self._batches])

        with configure_kernels(self._device, allow_tf32=False):
            for chunk in upload(shares.astype(np.float32), self._device).split(count):
                states = self._blend(module, chunk)
                if vectorise:
                    logits.append(torch.vmap(forward)(states))
                else:
                    for index in range(len(chunk)):
                        logits.append(forward({n: t[index] for n, t in states.items()})[None])
        return torch.cat(logits)

    def _blend(self, module: nn.Module, shares: Tensor) -> dict[str, Tensor]:
        aggregates = {name: torch.tensordot(shares, u, 1) for name, u in self._updates.items()}
        vectors, parts = self._server_step(self._model, aggregates), state.shared(module)
        return {
            name: tensor
            for kind in ("parameters", "buffers")
            for name, tensor in state.split_vector(
                vectors[kind].expand(len(shares), -1), parts[kind]
            ).items()
        }


class NetworkScorer:
    def __init__(self, plan: Plan, lesson: Tensors) -> None:
        self._plan, self._lesson, self._version = plan, lesson, object()

    def scores(self, features: Array) -> Array:
        workload = BuiltInWorkload(self._plan, self._lesson, features, np.zeros(len(features)))
        logits = _forward(workload, np.arange(len(features)), self._lesson, self._version).double()
        if self._plan.task == "multiclass":
            return logits.softmax(dim=1).numpy()
        return (logits.sigmoid() if self._plan.task == "binary" else logits)[:, 0].numpy()

    def effects(self, features: Array) -> Array:
        raise InputError("a network's scores cannot be explained; teacher's and elm's can")


@torch.no_grad()
def _forward(
    workload: BuiltInWorkload, indices: Array, model: Tensors, version: object = None
) -> Tensor:
    with acquire_replica(workload) as replica:
        module = replica.load(model, training=False, version=version)
        with configure_kernels(replica.device, allow_tf32=False):
            batches = (
                workload.gather_compact(r, replica.device) for r in _split(workload, indices)
            )
            logits = torch.cat([module(*inputs) for *inputs, _ in batches])
        return logits.cpu()


def _split(workload: BuiltInWorkload, indices: Array) -> Iterator[Array]:
    size = workload.rows_per_pass
    return (indices[start : start + size] for start in range(0, len(indices), size))


def _select_outputs(plan: Plan, logits: Tensor) -> Array:
    return (logits if plan.task == "multiclass" else logits[..., 0]).numpy()
