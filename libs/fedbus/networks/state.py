"""A module's shared state as three flat vectors. Frozen parameters stay with each member."""

from collections.abc import Mapping
from hashlib import sha256
from os import PathLike
from pathlib import Path

import torch
from safetensors.numpy import save_file
from torch import Tensor, nn

from fedbus.errors import InputError
from fedbus.networks.devices.transfer import upload
from fedbus.tensors import Array, Tensors

# Counters travel as floats, so small that they count for nothing in an update's length.
_COUNTER_UNIT = 2.0**-20


def shared(module: nn.Module) -> dict[str, dict[str, Tensor]]:
    saved = module.state_dict().keys()
    buffers = {name: buffer for name, buffer in module.named_buffers() if name in saved}
    return {
        "parameters": {name: p for name, p in module.named_parameters() if p.requires_grad},
        "buffers": {name: b for name, b in buffers.items() if b.is_floating_point()},
        "counters": {n: b for n, b in buffers.items() if not b.is_floating_point() and not b.ndim},
    }


def layout(module: nn.Module) -> str:
    """Names what the vectors hold, so that two different modules are never averaged."""
    shapes = [(name, list(t.shape)) for part in shared(module).values() for name, t in part.items()]
    return sha256(repr(shapes).encode()).hexdigest()


@torch.no_grad()
def read(module: nn.Module) -> Tensors:
    state = {
        kind: torch.cat([t.reshape(-1).float() for t in part.values()] or [torch.empty(0)]).cpu()
        for kind, part in shared(module).items()
    }
    state["counters"] *= _COUNTER_UNIT
    return {kind: vector.numpy() for kind, vector in state.items()}


@torch.no_grad()
def write(module: nn.Module, state: Mapping[str, Array]) -> None:
    for kind, part in shared(module).items():
        if state[kind].shape != (sum(map(Tensor.numel, part.values())),):
            raise InputError(f"the job's {kind} do not fit this network")
        if part:
            vector = upload(state[kind], next(iter(part.values())).device)
            vector = (vector / _COUNTER_UNIT).round() if kind == "counters" else vector
            for name, values in split_vector(vector, part).items():
                part[name].copy_(values)


def split_vector(vectors: Tensor, part: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The last axis as one tensor for each of `part`, with its name and shape."""
    pieces = vectors.split([tensor.numel() for tensor in part.values()] or [0], dim=-1)
    return {
        name: _possible(name, values).view((*vectors.shape[:-1], *tensor.shape))
        for (name, tensor), values in zip(part.items(), pieces, strict=False)
    }


def _possible(name: str, values: Tensor) -> Tensor:
    """Noise, or a rule, can leave a variance below zero."""
    return values.abs() if name.endswith("running_var") else values


def save_weights(module: nn.Module, path: str | PathLike[str]) -> None:
    """Writes the file that a plan's `weights` names: where every member's training starts."""
    save_file(read(module), Path(path), {"version": "1", "layout": layout(module)})
