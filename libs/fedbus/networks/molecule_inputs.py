"""Molecules as the GIN's inputs: padded to one size, or on the CPU as one sparse graph."""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from fedbus.data.molecules import ATOM_FEATURES
from fedbus.networks.architectures import GIN_DROPOUT, WIDTH
from fedbus.networks.devices.transfer import ResidentArrays, upload
from fedbus.tensors import Array

_NO_NEIGHBOUR = np.iinfo(np.int64).max


class MoleculeInputs:
    rows_per_pass = 256

    def __init__(self, graphs: Array) -> None:
        self._graphs = graphs
        self.sizes = np.array([len(graph.atoms) for graph in graphs], np.int64)
        self._starts = self.sizes.cumsum() - self.sizes
        self._largest_size = int(self.sizes.max(initial=1))

    def gather(
        self, indices: Array, device: torch.device, random: np.random.Generator | None
    ) -> list[Tensor]:
        sizes = self.sizes[indices, None]
        # A GPU needs few distinct shapes, for its graphs. A CPU needs little padding.
        size, multiple = (self._largest_size, 32) if device.type == "cuda" else (sizes.max(), 8)
        positions = np.arange(-(-size // multiple) * multiple)
        is_atom = positions < sizes
        atom_indices = np.where(is_atom, self._starts[indices, None] + positions, self.sizes.sum())
        atoms, neighbours = (
            tensor.view(*is_atom.shape, -1)
            for tensor in self._atom_table.gather(atom_indices.ravel(), device)
        )
        adjacency = atoms.new_zeros(*is_atom.shape, len(positions) + 1)
        adjacency.scatter_(2, neighbours.clamp_(max=len(positions)), 1.0)
        constants = (is_atom[..., None], sizes, _draw_dropout(len(indices), random))
        extras = [upload(values.astype(np.float32), device) for values in constants]
        return [atoms, adjacency[..., :-1], *extras]

    def gather_sparse(self, indices: Array, random: np.random.Generator | None) -> list[Tensor]:
        graphs, sizes = self._graphs[indices], self.sizes[indices]
        atoms = torch.from_numpy(np.concatenate([graph.atoms for graph in graphs]))
        bonds = _join_bonds(graphs, sizes.cumsum() - sizes)
        owners = np.array([np.repeat(np.arange(len(sizes)), sizes), np.arange(len(atoms))])
        return [
            atoms,
            _create_sparse_ones(bonds.T, (len(atoms), len(atoms))),
            _create_sparse_ones(owners, (len(sizes), len(atoms))),
            torch.tensor(sizes[:, None], dtype=torch.float32),
            torch.tensor(_draw_dropout(len(sizes), random), dtype=torch.float32),
        ]

    @cached_property
    def _atom_table(self) -> ResidentArrays:
        """Each atom's features and its neighbours within the molecule, then one padding atom."""
        padding = np.zeros((1, ATOM_FEATURES), np.float32)
        atoms = np.concatenate([*(graph.atoms for graph in self._graphs), padding])
        bonds = _join_bonds(self._graphs, self._starts)
        sources, targets = bonds[bonds[:, 0].argsort(kind="stable")].T
        ranks = np.arange(len(sources)) - sources.searchsorted(sources)
        neighbours = np.full((len(atoms), ranks.max(initial=0) + 1), _NO_NEIGHBOUR)
        neighbours[sources, ranks] = targets - np.repeat(self._starts, self.sizes)[sources]
        return ResidentArrays(atoms, neighbours)


def _join_bonds(graphs: Array, starts: Array) -> Array:
    return np.concatenate([g.bonds + start for g, start in zip(graphs, starts, strict=True)])


def _draw_dropout(row_count: int, random: np.random.Generator | None) -> Array:
    if random is None:
        return np.ones((row_count, WIDTH))
    return (random.random((row_count, WIDTH)) >= GIN_DROPOUT) / (1 - GIN_DROPOUT)


def _create_sparse_ones(indices: Array, shape: tuple[int, int]) -> Tensor:
    ones = torch.ones(indices.shape[1])
    return torch.sparse_coo_tensor(torch.from_numpy(indices), ones, shape, check_invariants=False)
