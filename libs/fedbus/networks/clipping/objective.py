"""A network's loss on one row, computed on copies of the network's state."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map_only

from fedbus.networks import state
from fedbus.networks.clipping.gradients import widen
from fedbus.networks.clipping.recorder import LayerRecorder
from fedbus.networks.workload import Loss


class RowObjective(nn.Module):
    """A forward pass that modified the state itself would bypass both the clip and the noise."""

    def __init__(self, network: nn.Module, loss: Loss) -> None:
        super().__init__()
        self.network = network
        self.trainable = state.shared(network)["parameters"]
        self._loss: Loss = partial(loss)  # So that it does not become a submodule.

    def forward[T](self, function: Callable[[], T]) -> T:
        return function()

    def copy_state(self) -> dict[str, Tensor]:
        """The trainable parameters and the buffers."""
        tensors = self.trainable | dict(self.network.named_buffers())
        return {n: t.detach().clone().requires_grad_(t.requires_grad) for n, t in tensors.items()}

    def compute_loss(
        self, copies: Mapping[str, Tensor], row: Sequence[Tensor], recorder: LayerRecorder
    ) -> Tensor:
        """Under `vmap`, where the tensors of `row` have no axis by row."""

        def evaluate() -> Tensor:
            *inputs, target = (tensor[None] for tensor in row)
            with recorder:
                output = self.network(*inputs)
            return self._apply_loss(tree_map_only(Tensor, _restore_row_axis, output), target)

        return self._call_with(copies, evaluate)

    def compute_gradient(self, row: Sequence[Tensor]) -> Tensor:
        """Flat, by plain autograd, for the networks that `vmap` cannot run."""
        copies = self.copy_state() | {
            name: parameter.detach().clone()
            for name, parameter in self.network.named_parameters()
            if name not in self.trainable
        }

        def backpropagate() -> None:
            *inputs, target = row
            # The row is given twice, since a network that calls `squeeze` fails on a single one.
            output = self.network(*(torch.stack([tensor, tensor]) for tensor in inputs))
            first = tree_map_only(Tensor, lambda tensor: tensor[:1], output)
            if (loss := self._apply_loss(first, target[None])).requires_grad:
                loss.backward()

        self._call_with(copies, backpropagate)
        # A reference that the network holds outside its attributes still reaches the original.
        parts = (_pop_gradient(copies[n]) + _pop_gradient(p) for n, p in self.trainable.items())
        return torch.cat([part.reshape(-1) for part in parts])

    def _apply_loss(self, output: Tensor, target: Tensor) -> Tensor:
        with _KeepClassWeights():
            return self._loss(output, target)

    def _call_with[T](self, copies: Mapping[str, Tensor], function: Callable[[], T]) -> T:
        tensors = {f"network.{name}": tensor for name, tensor in copies.items()}
        result: T = functional_call(self, tensors, (function,))
        return result


class _KeepClassWeights(TorchFunctionMode):
    """A weighted mean divides by the targets' weights, which for one row cancels them."""

    def __torch_function__(
        self,
        function: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        options = dict(kwargs or {})
        if (
            function in (functional.cross_entropy, functional.nll_loss)
            and options["weight"] is not None
            and options["reduction"] == "mean"
            and not args[1].is_floating_point()
        ):
            target_count = (args[1] != options["ignore_index"]).sum()
            return function(*args, **options | {"reduction": "sum"}) / target_count
        return function(*args, **options)


def _pop_gradient(leaf: Tensor) -> Tensor:
    gradient, leaf.grad = leaf.grad, None
    return widen(torch.zeros_like(leaf) if gradient is None else gradient.to_dense())


def _restore_row_axis(output: Tensor) -> Tensor:
    """A final `squeeze` removes it."""
    return output if output.shape[:1] == (1,) else output[None]
