"""The built-in networks on a plan's rows: tables, images or molecules."""

from collections.abc import Iterator

import numpy as np
import torch
from numpy.typing import DTypeLike
from torch import Tensor, nn
from torch.nn import functional

from fedbus.data.rows import feature_count
from fedbus.data.tasks import outputs
from fedbus.errors import InputError
from fedbus.models.ranks import fit_ranks, ranked
from fedbus.networks import architectures, patches, state
from fedbus.networks.devices.kernels import LAUNCH_LOCK
from fedbus.networks.devices.transfer import ResidentArrays
from fedbus.networks.inputs import ImageInputs, Inputs, VectorInputs
from fedbus.networks.molecule_inputs import MoleculeInputs
from fedbus.networks.workload import Batch, Loss
from fedbus.tensors import Array, Tensors
from fedbus_schemas.plan import Plan

_LOSSES: dict[str, Loss] = {
    "binary": lambda out, y: functional.binary_cross_entropy_with_logits(out[:, 0], y),
    "multiclass": functional.cross_entropy,
    "regression": lambda out, y: functional.smooth_l1_loss(out[:, 0], y, beta=0.5),
}


def build(plan: Plan) -> nn.Module:
    by_row, size = plan.privacy.unit == "record", outputs(plan)
    with LAUNCH_LOCK, torch.random.fork_rng([]):  # Threads share torch's generator.
        torch.default_generator.manual_seed(plan.seed)
        match plan.network.model:
            case "cnn" if plan.image:
                return architectures.cnn(plan.image[2], size, by_row=by_row)
            case "resnet18" if plan.image:
                return architectures.resnet18(plan.image[2], size, by_row=by_row)
            case "head" if plan.image:
                return architectures.head(patches.DIRECTIONS, size)
            case "gin" if plan.smiles:
                return architectures.Gin(size)
            case "mlp":
                return architectures.mlp(feature_count(plan), size)
    raise InputError(f"network.model={plan.network.model} does not fit these rows")


def first_basis(plan: Plan, public: Array | None) -> Tensors:
    """The first weights, and how the public rows say that inputs are to be scaled."""
    weights = state.read(build(plan))
    if public is None:
        return weights
    return weights | (
        patches.fit_patches(public, plan.image, plan.seed) if plan.image else fit_ranks(public)
    )


def shuffle_batches(indices: Array, batch_size: int, random: np.random.Generator) -> list[Array]:
    """Of even sizes, since batch norm cannot train on a last batch of a single row."""
    batch_count = -(-len(indices) // batch_size)
    return np.array_split(random.permutation(indices), batch_count) if batch_count else []


class BuiltInWorkload:
    """With `float64`, devices agree with each other to well within a replay's tolerance."""

    def __init__(
        self, plan: Plan, basis: Tensors, features: Array, labels: Array, *, float64: bool = False
    ) -> None:
        self.cache_key = plan, float64
        # The other networks wait for launches and not for arithmetic, so they keep float32.
        self.mixed_precision = plan.network.model in ("cnn", "resnet18")
        self._plan, self._dtype = plan, torch.float64 if float64 else torch.float32
        dtype = np.float64 if float64 else np.float32
        self._inputs = _prepare_inputs(plan, basis, features, dtype)
        self._labels = ResidentArrays(labels.astype(dtype))
        self.rows_per_pass = self._inputs.rows_per_pass

    def place_network(self, device: torch.device) -> tuple[nn.Module, Loss]:
        module = build(self._plan).to(device, self._dtype)
        # Group norm, which private networks use, has no channels-last kernel.
        if device.type == "cuda" and self._plan.privacy.unit != "record":
            module.to(memory_format=torch.channels_last)
        return module, _LOSSES[self._plan.task]

    def order_by_size(self, indices: Array) -> Array:
        if isinstance(self._inputs, MoleculeInputs):
            return np.argsort(-self._inputs.sizes[indices], kind="stable")
        return np.arange(len(indices))

    def iterate_epoch(
        self, indices: Array, device: torch.device, random: np.random.Generator
    ) -> Iterator[Batch]:
        batch_size = self._plan.network.batch_size
        batches = shuffle_batches(indices, batch_size, random)
        # Gathering several batches at once takes fewer launches.
        group_size = 1 if self._is_sparse(device) else max(1, 4 * self.rows_per_pass // batch_size)
        for start in range(0, len(batches), group_size):
            group = batches[start : start + group_size]
            tensors = self.gather_compact(np.concatenate(group), device, random)
            if len(group) == 1:
                yield tensors
            else:
                yield from zip(*(t.split([*map(len, group)]) for t in tensors), strict=True)

    def gather(
        self, indices: Array, device: torch.device, random: np.random.Generator | None = None
    ) -> Batch:
        return self._complete(self._inputs.gather(indices, device, random), indices, device)

    def gather_compact(
        self, indices: Array, device: torch.device, random: np.random.Generator | None = None
    ) -> Batch:
        """As `gather`, for a pass that needs no axis by row."""
        if isinstance(self._inputs, MoleculeInputs) and self._is_sparse(device):
            return self._complete(self._inputs.gather_sparse(indices, random), indices, device)
        return self.gather(indices, device, random)

    def _is_sparse(self, device: torch.device) -> bool:
        return isinstance(self._inputs, MoleculeInputs) and device.type == "cpu"

    def _complete(self, inputs: list[Tensor], indices: Array, device: torch.device) -> Batch:
        return *(t.to(self._dtype) for t in inputs), *self._labels.gather(indices, device)


def _prepare_inputs(plan: Plan, basis: Tensors, features: Array, dtype: DTypeLike) -> Inputs:
    network = plan.network
    if network.model == "gin":
        return MoleculeInputs(features)
    if network.model == "head" and plan.image:
        return VectorInputs(patches.patch_features(basis, features, plan.image, dtype))
    if plan.image:
        shape = None if network.model == "mlp" else plan.image
        return ImageInputs(features, shape, augment=network.augment)
    return VectorInputs(
        ranked(basis, features).astype(np.float32) if "knots" in basis else features
    )
