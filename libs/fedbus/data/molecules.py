"""Molecules from SMILES: as graphs for the GIN, and as RDKit's descriptors for all else."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any

import numpy as np

from fedbus.data.table import Table
from fedbus.errors import InputError, listed, require_extra
from fedbus.tensors import Array, Tensors

MAX_ATOMS = 500
_MAX_CHARACTERS = 4000
_ELEMENTS = ("C", "N", "O", "S", "F", "Cl", "Br", "I", "P", "B", "Si", "Se")
_HYBRIDISATIONS = ("SP", "SP2", "SP3", "SP3D", "SP3D2")
ATOM_FEATURES = len(_ELEMENTS) + len(_HYBRIDISATIONS) + 7
# These overflow on large molecules, or cost more than all the rest and repeat them.
_LEFT_OUT = {"Ipc", "AvgIpc", "qed"}
_REMEMBERED = 50_000


@dataclass(frozen=True)
class Graph:
    atoms: Array
    bonds: Array  # Pairs of atoms, both ways round.


def readable(table: Table, column: str) -> Array:
    return np.array([_is_readable(text) for text in _smiles(table, column)], bool)


def unreadable(table: Table, column: str) -> str | None:
    """A sentence that counts and names them."""
    if not len(bad := np.flatnonzero(~readable(table, column))):
        return None
    first = [f"{table.place(row)}: {str(table.cells(column).iloc[row])[:40]}" for row in bad[:5]]
    return (
        f"{table.name}: {len(bad)} rows hold no SMILES that RDKit can read, of up to {MAX_ATOMS} "
        f"atoms, and are left out ({listed(first)}{', ...' if len(bad) > 5 else ''})."
    )


def graphs(table: Table, column: str) -> Array:
    return np.array([_graph(text) for text in _smiles(table, column)], object)


def to_tensors(graphs: Array) -> Tensors:
    return {
        "atoms": np.concatenate([graph.atoms for graph in graphs]),
        "bonds": np.concatenate([graph.bonds for graph in graphs]).astype(np.uint32),
        "ends": np.cumsum([(len(g.atoms), len(g.bonds)) for g in graphs], axis=0, dtype=np.uint32),
    }


def from_tensors(tensors: Tensors) -> Array:
    atoms = np.split(tensors["atoms"], tensors["ends"][:-1, 0])
    bonds = np.split(tensors["bonds"].astype(np.int64), tensors["ends"][:-1, 1])
    return np.array([*map(Graph, atoms, bonds)], object)


def descriptor_names() -> list[str]:
    return list(_descriptors())


def descriptors(table: Table, column: str, names: Sequence[str]) -> Array:
    if unknown := [name for name in names if name not in _descriptors()]:
        raise InputError(f"this RDKit has no descriptor {listed(unknown, 5)}; upgrade it")
    places = {name: place for place, name in enumerate(_descriptors())}
    found = np.array([_described(text) for text in _smiles(table, column)]).reshape(-1, len(places))
    return found[:, [places[name] for name in names]]


def scaffolds(table: Table, column: str) -> Array:
    """Each molecule's Murcko scaffold."""
    molecules = [_parsed(text) for text in _smiles(table, column)]
    from rdkit.Chem.Scaffolds.MurckoScaffold import MurckoScaffoldSmiles

    return np.array([MurckoScaffoldSmiles(mol=m) if m else "" for m in molecules], object)


def _smiles(table: Table, column: str) -> list[str]:
    # Not as words, since letter case is part of a SMILES.
    return table.cells(column).astype("str").fillna("").str.strip().tolist()


def _parsed(text: str) -> Any:
    require_extra("molecules", "smiles", "rdkit")
    from rdkit import Chem, rdBase

    # RDKit would take whatever follows a space for the molecule's name.
    if not 0 < len(text) <= _MAX_CHARACTERS or len(text.partition(" |")[0].split()) != 1:
        return None
    with rdBase.BlockLogs():
        molecule = Chem.MolFromSmiles(text)
    return molecule if molecule and 0 < molecule.GetNumAtoms() <= MAX_ATOMS else None


@lru_cache(_REMEMBERED)
def _is_readable(text: str) -> bool:
    return _parsed(text) is not None


@lru_cache(_REMEMBERED)
def _graph(text: str) -> Graph | None:
    if (molecule := _parsed(text)) is None:
        return None
    atoms = [
        [
            *_one_of(atom.GetSymbol(), _ELEMENTS),
            *_one_of(str(atom.GetHybridization()), _HYBRIDISATIONS),
            *(atom.GetDegree() / 2, atom.GetFormalCharge(), atom.GetTotalNumHs() / 2),
            *(atom.GetIsAromatic(), atom.IsInRing()),
        ]
        for atom in molecule.GetAtoms()
    ]
    ends = [(bond.GetBeginAtomIdx(), bond.GetEndAtomIdx()) for bond in molecule.GetBonds()]
    bonds = np.array(ends, np.int64).reshape(-1, 2)
    return Graph(np.array(atoms, np.float32), np.vstack([bonds, bonds[:, ::-1]]))


def _one_of(value: str, known: Sequence[str]) -> list[bool]:
    return [*(value == each for each in known), value not in known]


@cache
def _descriptors() -> dict[str, Callable[[Any], float]]:
    require_extra("molecules", "smiles", "rdkit")
    from rdkit.Chem import Descriptors

    return {name: function for name, function in Descriptors.descList if name not in _LEFT_OUT}


@lru_cache(_REMEMBERED)
def _described(text: str) -> Array:
    values = np.full(len(_descriptors()), np.nan)
    if molecule := _parsed(text):
        from rdkit import rdBase

        with rdBase.BlockLogs():
            for place, function in enumerate(_descriptors().values()):
                with suppress(ValueError, RuntimeError, ArithmeticError):  # As with a lone ion.
                    values[place] = function(molecule)
    return np.where(np.abs(values) < 1e30, values, np.nan)
