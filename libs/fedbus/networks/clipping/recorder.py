"""Finds the calls of `layers` in a forward pass, whichever modules make them."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from fedbus.networks.clipping.group_norm import RowGroupNorm
from fedbus.networks.clipping.layers import ConvolutionCall, EmbeddingCall, LayerCall

_CallFactory = Callable[[str, torch.Size, torch.Size, torch.dtype], LayerCall]


class LayerRecorder(TorchFunctionMode):
    """Records each supported call on one of `weights`, with its input.

    With `offsets`, it adds those zeros to the outputs, so that their gradients are the outputs'.
    Without, it detaches the weights, so that any gradient that still reaches one shows another use.
    """

    def __init__(self, weights: Mapping[str, Tensor], offsets: Mapping[str, Tensor] | None) -> None:
        super().__init__()
        self.calls: list[LayerCall] = []
        self.inputs: dict[str, Tensor] = {}
        self._names = {id(weight): name for name, weight in weights.items()}
        self._offsets = offsets
        self._snapshots: dict[str, Tensor] = {}

    def find_modified_inputs(self) -> dict[str, Tensor]:
        """Without `offsets`: whether the forward pass later overwrote each call's input."""
        return {
            name: (self.inputs[name].nan_to_num() != snapshot.nan_to_num()).any()
            for name, snapshot in self._snapshots.items()
        }

    def __torch_function__(
        self,
        function: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        if function is functional.embedding:
            return self._embed(*args, **kwargs)
        if function is functional.group_norm and self._offsets:
            return _normalise_groups(*args, **kwargs)
        if function is functional.linear and len(args) > 1:
            return self._record(LayerCall, function, *args, **kwargs)
        if function is functional.conv2d and len(args) > 1:
            return self._record(_parse_convolution(*args[2:], **kwargs), function, *args, **kwargs)
        return function(*args, **kwargs)

    def _record(
        self,
        create_call: _CallFactory | None,
        function: Callable[..., Tensor],
        inputs: Tensor,
        weight: Tensor,
        *args: object,
        **kwargs: object,
    ) -> Tensor:
        name = self._names.get(id(weight))
        if create_call is None or name is None or weight.ndim < 2:
            return function(inputs, weight, *args, **kwargs)
        output = function(inputs, weight if self._offsets else weight.detach(), *args, **kwargs)
        self.calls.append(create_call(name, weight.shape, output.shape, output.dtype))
        self.inputs[name] = inputs.detach()
        if self._offsets:
            return output + self._offsets[name]
        self._snapshots[name] = inputs.detach().clone()
        return output

    def _embed(
        self, tokens: Tensor, weight: Tensor, padding_idx: int | None = None, **options: Any
    ) -> Tensor:
        """`vmap` joins the rows' tables, and so misses `padding_idx` and tokens past the end."""
        functional.embedding(tokens, torch.empty(len(weight), 1, device=weight.device))
        is_plain = not (options.get("max_norm") or options.get("scale_grad_by_freq"))
        call = EmbeddingCall if is_plain else None
        output = self._record(call, functional.embedding, tokens, weight, **options)
        if padding_idx is None:
            return output
        return torch.where(
            (tokens == padding_idx % len(weight))[..., None], output.detach(), output
        )


def _normalise_groups(
    inputs: Tensor, group_count: int, weight: Tensor | None, bias: Tensor | None, eps: float
) -> Tensor:
    if weight is None or bias is None:
        return functional.group_norm(inputs, group_count, weight, bias, eps)
    output: Tensor = RowGroupNorm.apply(inputs, weight, bias, group_count, eps)
    return output


def _parse_convolution(
    bias: object = None, stride: Any = 1, padding: Any = 0, dilation: Any = 1, groups: int = 1
) -> _CallFactory | None:
    """None for a grouped convolution or a named padding, which `vmap` differentiates instead."""
    if groups != 1 or isinstance(padding, str):
        return None
    return partial(
        ConvolutionCall,
        stride=_to_pair(stride),
        padding=_to_pair(padding),
        dilation=_to_pair(dilation),
    )


def _to_pair(size: int | Sequence[int]) -> tuple[int, int]:
    return (size, size) if isinstance(size, int) else (size[0], size[-1])
