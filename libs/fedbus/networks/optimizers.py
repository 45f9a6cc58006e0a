"""torch's fused optimisers in their functional form, whose state a CUDA graph can hold.

Their classes take over a second to import.
"""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor
from torch.optim.adam import adam
from torch.optim.sgd import sgd

from fedbus.networks import state
from fedbus.networks.devices.transfer import upload
from fedbus.tensors import Array


@dataclass(frozen=True)
class OptimizerConfig:
    name: Literal["sgd", "nesterov", "adam"] = "sgd"
    momentum: float = 0.0
    weight_decay: float = 0.0
    proximal: float = 0.0  # Adds proximal / 2 × the squared distance from the anchor to the loss.


class Optimizer:
    """Its tensors keep their addresses, so `reset` starts another round in the same graphs."""

    def __init__(self, parameters: dict[str, Tensor], config: OptimizerConfig) -> None:
        self._named, self.parameters, self._config = parameters, [*parameters.values()], config
        self._learning_rate = self.parameters[0].new_zeros((), dtype=torch.float32)
        self._anchors = self._create_zeros() if config.proximal else []
        self._state = [self._create_zeros()]
        if config.name == "adam":
            step_counts = [torch.zeros_like(self._learning_rate) for _ in parameters]
            self._state += [self._create_zeros(), step_counts]

    def reset(self, learning_rate: float, anchor: Array) -> None:
        self._learning_rate.fill_(learning_rate)
        for tensors in self._state:
            torch._foreach_zero_(tensors)
        if self._anchors:
            values = state.split_vector(upload(anchor, self._learning_rate.device), self._named)
            torch._foreach_copy_(self._anchors, [*values.values()])

    def set_gradient(self, vector: Tensor) -> None:
        for name, values in state.split_vector(vector, self._named).items():
            self._named[name].grad = torch.empty_like(self._named[name]).copy_(values)

    @torch.no_grad()
    def step(self) -> None:
        """Moves each parameter that has a gradient, and then clears the gradients."""
        used = {index: p.grad for index, p in enumerate(self.parameters) if p.grad is not None}
        parameters, *optimizer_state = (
            [tensors[index] for index in used] for tensors in (self.parameters, *self._state)
        )
        gradients, config = [*used.values()], self._config
        if self._anchors and used:
            offsets = torch._foreach_sub(parameters, [self._anchors[index] for index in used])
            torch._foreach_add_(gradients, offsets, alpha=config.proximal)
        # On the CPU, the fused kernels leave half-precision parameters unchanged.
        fused = all(p.is_cuda or p.element_size() >= 4 for p in parameters)
        if config.name == "adam":
            means, squares, step_counts = optimizer_state
            adam(
                parameters,
                gradients,
                means,
                squares,
                max_exp_avg_sqs=[],
                state_steps=step_counts,
                fused=fused,
                lr=self._learning_rate,
                weight_decay=config.weight_decay,
                beta1=0.9,
                beta2=0.999,
                eps=1e-8,
                amsgrad=False,
                maximize=False,
            )
        else:
            sgd(
                parameters,
                gradients,
                [*optimizer_state[0]],
                fused=fused,
                lr=self._learning_rate,
                momentum=config.momentum,
                weight_decay=config.weight_decay,
                nesterov=config.name == "nesterov",
                dampening=0,
                maximize=False,
            )
        for parameter in parameters:
            parameter.grad = None

    def _create_zeros(self) -> list[Tensor]:
        return [*map(torch.zeros_like, self.parameters)]
