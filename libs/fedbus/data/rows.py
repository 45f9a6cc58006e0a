"""Labelled rows, as a model sees them: a table's columns, an image's pixels, or a molecule."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from fedbus.data import images, molecules
from fedbus.data.cells import fold
from fedbus.data.columns import encode, match_version, strangers, width
from fedbus.data.groups import column_of, read_groups
from fedbus.data.table import Table
from fedbus.data.tasks import list_other_labels, read_labels
from fedbus.errors import InputError, listed
from fedbus.tensors import Array, Tensors
from fedbus_schemas.plan import Plan


@dataclass(frozen=True)
class Rows:
    features: Array
    labels: Array
    groups: Array | None = field(default=None, kw_only=True)  # By sensitive attribute.

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, rows: Array) -> "Rows":
        groups = None if self.groups is None else self.groups[rows]
        return replace(self, features=self.features[rows], labels=self.labels[rows], groups=groups)

    def output(self, number: int) -> "Rows":
        """With several classes, one against the rest."""
        return self if self.labels.ndim == 1 else Rows(self.features, self.labels[:, number].copy())

    @staticmethod
    def pooled(parts: Sequence["Rows"]) -> "Rows":
        groups = [part.groups for part in parts if part.groups is not None]
        return Rows(
            np.concatenate([part.features for part in parts]),
            np.concatenate([part.labels for part in parts]),
            groups=np.concatenate(groups) if len(groups) == len(parts) else None,
        )

    def to_tensors(self) -> Tensors:
        labels = {"labels": self.labels.astype(float)}
        if self.features.dtype == object:
            return labels | molecules.to_tensors(self.features)
        return labels | {
            "features": self.features.astype(np.result_type(self.features, np.float32))
        }

    @staticmethod
    def from_tensors(tensors: Tensors) -> "Rows":
        graphs = "atoms" in tensors
        return Rows(
            molecules.from_tensors(tensors) if graphs else tensors["features"], tensors["labels"]
        )


def labelled_rows(table: Table, plan: Plan, *, grouped: bool = True) -> Rows:
    """The rows that have a label. An empty one is never taken for "no"."""
    chosen = is_labelled(table, plan)
    if not chosen.any() and table.problems is None:
        raise InputError(f"{table.name} has no usable row with a value in column {plan.label!r}")
    attributes = plan.fairness.attributes if grouped else ()
    groups = read_groups(table, attributes)[chosen] if attributes else None
    labels = read_labels(table, plan)[0][chosen]
    return Rows(features_of(table, plan, chosen), labels, groups=groups)


def misfits(table: Table, plan: Plan) -> Iterator[str]:
    """A sentence for each sign that a member's words are not the plan's. Its rows may be right."""
    yield from strangers(table, plan.columns)
    if plan.task == "binary" and plan.positive and not read_labels(table, plan)[0].any():
        yield (
            f"In {table.name}, no label is {listed(plan.positive)}. "
            f"It has {listed(sorted(set(table.words(plan.label)) - {''}), 5)}."
        )
    if plan.task == "binary" and plan.negative and (others := list_other_labels(table, plan)):
        yield (
            f"In {table.name}, the rows labelled {listed(others, 5)} are left out, since the plan "
            "lists that as neither `positive` nor `negative`."
        )
    if plan.smiles and (note := molecules.unreadable(table, plan.smiles)):
        yield note


def is_labelled(table: Table, plan: Plan) -> Array:
    usable = is_readable(table, plan) & match_version(table, plan.feature_version)
    labelled: Array = read_labels(table, plan)[1] & usable
    return labelled


def is_readable(table: Table, plan: Plan) -> Array:
    return molecules.readable(table, plan.smiles) if plan.smiles else np.ones(len(table), bool)


def features_of(table: Table, plan: Plan, chosen: Array | None = None) -> Array:
    """Of the rows that are flagged as `chosen`, or else of all."""
    chosen = None if chosen is None or chosen.all() else chosen
    if plan.image:
        every = images.flattened(table, plan.image)
    elif plan.smiles and plan.columns:
        every = molecules.descriptors(table, plan.smiles, [column.name for column in plan.columns])
    elif plan.smiles:
        every = molecules.graphs(table, plan.smiles)
    else:
        return encode(table, plan.columns, plan.feature_version, chosen)
    return every if chosen is None else every[chosen]


def inputs_of(plan: Plan) -> list[str]:
    """The columns that a table needs, besides its label."""
    if plan.image or plan.smiles:
        return [plan.smiles or images.IMAGE]
    return [column.name for column in plan.columns]


def columns_read(plan: Plan) -> list[str]:
    """Those, and any sensitive columns."""
    sensitive = map(column_of, plan.fairness.attributes)
    return list({fold(name): name for name in (*inputs_of(plan), *sensitive)}.values())


def feature_count(plan: Plan) -> int:
    return math.prod(plan.image) if plan.image else width(plan.columns)


def kinds_of(labels: Array) -> Array:
    """One number for each row: its label, or the place of its class."""
    return labels if labels.ndim == 1 else np.asarray(labels.argmax(axis=1))
