"""Runs a network on each row separately, so that no row can change another's gradient."""

import logging
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from fedbus.networks.clipping.gradients import MaterialisedGradients, RowGradients, widen
from fedbus.networks.clipping.layers import LayerCall
from fedbus.networks.clipping.objective import RowObjective
from fedbus.networks.clipping.recorder import LayerRecorder
from fedbus.networks.devices.kernels import set_matmul_precision
from fedbus.networks.workload import Batch, Loss
from fedbus.privacy.clipping import clip_shares

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Trace:
    """What a trial pass on one row showed."""

    calls: dict[str, LayerCall]  # For the weights that are used once, in a supported call.
    row_bytes: int


class GradientClipper:
    def __init__(self, module: nn.Module, loss: Loss) -> None:
        self._objective = RowObjective(module, loss)
        self._parameters = self._objective.trainable
        self.size = sum(map(Tensor.numel, self._parameters.values()))
        self._traces: dict[tuple[torch.Size, ...], _Trace] = {}
        self._can_vectorise = True
        self.row_error: Exception | None = None

    def estimate_row_bytes(self, batch: Batch) -> int:
        """The memory that `sum_clipped` needs for each row of this shape."""
        trace = self._try_vectorised(lambda: self._get_trace(batch))
        return trace.row_bytes if trace else sum(tensor[0].nbytes for tensor in batch)

    def sum_clipped(self, batch: Batch, weights: Tensor, clip: float) -> Tensor:
        """The flat sum of the rows' gradients, each clipped to `clip` and then weighted.

        Each of `weights` is from 0 to 1. A row that raises, or whose gradient is not finite, adds
        nothing.
        """
        total = self._try_vectorised(lambda: self._sum_vectorised(batch, weights, clip))
        if total is not None:
            return total
        total = weights.new_zeros(self.size)
        for index in range(len(weights)):
            try:
                gradient = self._objective.compute_gradient([tensor[index] for tensor in batch])
            except torch.OutOfMemoryError:
                raise
            except Exception as error:  # Failing would tell the operator of this row, uncharged.
                if self.row_error is None:
                    log.warning("DP-SGD leaves out each row that raises an error: %r", error)
                self.row_error = error
                continue
            gradients = {"all": MaterialisedGradients(gradient[None])}
            total += _clip_and_sum(gradients, weights[index : index + 1], clip)["all"]
        return total

    def _try_vectorised[T](self, function: Callable[[], T]) -> T | None:
        """None once `vmap` has failed."""
        try:
            return function() if self._can_vectorise else None
        except torch.OutOfMemoryError:
            raise
        except Exception as error:
            log.warning("DP-SGD takes one row at a time, since torch.vmap failed: %s", error)
            self._can_vectorise = False
            return None

    def _sum_vectorised(self, batch: Batch, weights: Tensor, clip: float) -> Tensor:
        calls = self._get_trace(batch).calls
        gradients = self._compute_gradients(batch, calls, self._objective.copy_state())
        sums = _clip_and_sum(gradients, weights, clip)
        sums |= {name: call.restore_shape(sums[name]) for name, call in calls.items()}
        return torch.cat([sums[name].reshape(-1) for name in self._parameters])

    def _compute_gradients(
        self, batch: Batch, calls: Mapping[str, LayerCall], copies: dict[str, Tensor]
    ) -> dict[str, RowGradients]:
        row_count = len(batch[0])
        # Each row gets its own view of these, and so autograd gives a gradient for each row.
        views = {
            name: copies[name].expand(row_count, *parameter.shape)
            for name, parameter in self._parameters.items()
            if name not in calls
        }
        offsets = {
            name: copies[name]
            .new_zeros((), dtype=call.output_dtype, requires_grad=True)
            .expand(row_count, *call.output_shape)
            for name, call in calls.items()
        }

        def forward(
            own_views: dict[str, Tensor], own_offsets: dict[str, Tensor], row: Batch
        ) -> tuple[Tensor, dict[str, Tensor]]:
            recorder = LayerRecorder({name: copies[name] for name in calls}, own_offsets)
            loss = self._objective.compute_loss(copies | own_views, row, recorder)
            if Counter(recorder.calls) != Counter(calls.values()):
                raise RuntimeError("the network calls other layers than in its first pass")
            return loss, recorder.inputs

        losses, inputs = torch.vmap(forward, randomness="different")(views, offsets, batch)
        sources = views | offsets
        values = torch.autograd.grad(losses.sum(), [*sources.values()], materialize_grads=True)
        gradients = dict(zip(sources, values, strict=True))
        del values  # So that each is freed once it has been used.
        return {
            name: calls[name].compute_gradients(inputs.pop(name), gradients.pop(name))
            if name in calls
            else MaterialisedGradients(widen(gradients.pop(name)))
            for name in sources
        }

    def _get_trace(self, batch: Batch) -> _Trace:
        shapes = tuple(tensor.shape[1:] for tensor in batch)
        if shapes not in self._traces:
            row = [tensor[:1] for tensor in batch]
            calls = self._find_calls(row)
            self._traces[shapes] = _Trace(calls, self._measure_row_bytes(row, calls))
        return self._traces[shapes]

    def _find_calls(self, batch: Batch) -> dict[str, LayerCall]:
        copies = self._objective.copy_state()
        weights = {name: copies[name] for name in self._parameters}
        recorder = LayerRecorder(weights, None)

        def forward(row: Batch) -> tuple[Tensor, dict[str, Tensor]]:
            loss = self._objective.compute_loss(copies, row, recorder)
            return loss, recorder.find_modified_inputs()

        losses, modified = torch.vmap(forward, randomness="different")(batch)
        sources = [*weights.values(), *self._parameters.values()]
        uses: Sequence[Tensor | None] = [None] * len(sources)
        if losses.requires_grad:
            uses = torch.autograd.grad(losses.sum(), sources, allow_unused=True)
        if any(use is not None for use in uses[len(weights) :]):
            raise RuntimeError("the network refers to a parameter outside its modules' attributes")
        other_uses = dict(zip(weights, uses, strict=False))
        counts = Counter(call.weight_name for call in recorder.calls)
        return {
            name: call
            for call in recorder.calls
            if counts[name := call.weight_name] == 1
            and other_uses[name] is None
            and not modified[name]
        }

    def _measure_row_bytes(self, batch: Batch, calls: Mapping[str, LayerCall]) -> int:
        copies, saved_sizes = self._objective.copy_state(), dict[int, int]()

        def record_size(tensor: Tensor) -> Tensor:
            saved_sizes[tensor.untyped_storage().data_ptr()] = tensor.nbytes
            return tensor.detach()

        with torch.autograd.graph.saved_tensors_hooks(record_size, lambda tensor: tensor):
            self._compute_gradients(batch, calls, copies)
        for weight in (*copies.values(), *self._objective.parameters()):
            saved_sizes.pop(weight.untyped_storage().data_ptr(), None)
        row_bytes = 3 * sum(saved_sizes.values())  # With their gradients and temporaries.
        for name, parameter in self._parameters.items():
            size = calls[name].count_retained_values() if name in calls else parameter.numel()
            row_bytes += 2 * size * parameter.element_size()
        return row_bytes


def _clip_and_sum(
    gradients: Mapping[str, RowGradients], weights: Tensor, clip: float
) -> dict[str, Tensor]:
    # The caller's settings must not lower the precision that the norms' bounds assume.
    device = weights.device
    with set_matmul_precision(device, "ieee"), torch.autocast(device.type, enabled=False):
        norms = torch.stack([g.bound_squared_norms() for g in gradients.values()]).sum(0).sqrt()
        factors = weights * clip_shares(norms, clip)
        return {name: each.sum_rows(factors) for name, each in gradients.items()}
