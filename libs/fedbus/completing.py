"""Filling in what a plan leaves out, from rows that are no member's."""

from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import load_file

from fedbus.data import molecules
from fedbus.data.cells import are_numbers, fold
from fedbus.data.columns import feature_version, infer_columns
from fedbus.data.groups import settled
from fedbus.data.images import image_shape
from fedbus.data.rows import Rows, features_of, is_readable, labelled_rows
from fedbus.data.table import Table
from fedbus.data.tasks import (
    describe_unclear_negative,
    lacks_negative,
    list_other_labels,
    read_labels,
)
from fedbus.errors import InputError
from fedbus.methods import method_class, method_for
from fedbus.planning import overridden, revised, with_defaults
from fedbus.secure import plans
from fedbus.tensors import Tensors
from fedbus_schemas.plan import MAX_CLASSES, Column, Plan

_BOUNDS = (0.005, 0.995)


def completed(
    plan: Plan, public: Table | None, examples: Sequence[Table], drop: Collection[str] = ()
) -> tuple[Plan, dict[str, str]]:
    """Also says why any column is left out. `examples` show what labels and images are like."""
    shapes = filter(None, map(image_shape, examples))
    if not plan.image and (shape := next(shapes, None)):
        plan = revised(plan, image=shape)
    plan, unused = with_defaults(plan, method_class(plan).defaults(plan)), dict[str, str]()
    if plan.secure_aggregation:
        plan = with_defaults(plan, plans.DEFAULTS)
    leave_out = {fold(name) for name in (plan.label, *drop)}
    if method_class(plan).needs_public_rows(plan) and not plan.image:
        if public is None:
            raise InputError(f"method {plan.method} needs public rows")
        columns: Sequence[Column] = plan.columns
        if not columns and plan.smiles:
            columns = [Column(name=name) for name in molecules.descriptor_names()]
        elif not columns:
            columns, unused = infer_columns(public, leave_out)
        plan = revised(
            plan,
            columns=[column for column in columns if fold(column.name) not in leave_out],
            feature_version=plan.feature_version or feature_version(public),
        )
    labelled = (t for t in examples if t.has(plan.label) and (t.words(plan.label) != "").any())
    if plan.task == "multiclass" and not plan.classes:
        plan = revised(plan, classes=_classes(list(labelled), plan))
    if lacks_negative(plan):
        plan = complete_negative(plan, list(labelled))
    if plan.task == "regression" and not plan.bounds:
        plan = revised(plan, bounds=_bounds(next(labelled, None), plan))
    if attributes := plan.fairness.attributes:
        named = [settled(attribute, examples) for attribute in attributes]
        plan = with_defaults(
            overridden(plan, {"fairness.attributes": named}), {"fairness.every": 1}
        )
    return plan, unused


def complete_negative(plan: Plan, tables: Sequence[Table]) -> Plan:
    """The plan must name it, because a member's own rows may not decide how they are read."""
    for table in tables:
        read_labels(table, plan)  # It explains a table whose labels do not fit the plan at all.
    candidates = sorted({word for table in tables for word in list_other_labels(table, plan)})
    if len(candidates) > 1:
        raise InputError(describe_unclear_negative(plan, candidates))
    return revised(plan, negative=candidates) if candidates else plan


def given_for(plan: Plan, public: Table | None) -> Tensors:
    """What the operator hands in with the plan."""
    needed = public is not None and method_class(plan).needs_public_rows(plan)
    rows = features_of(public, plan)[is_readable(public, plan)] if public and needed else None
    return method_for(plan).given(rows)


def submission(
    plan: Plan, public: Table | None, reference: Table | None, weights: Path | None = None
) -> tuple[Plan, Tensors, Rows | None]:
    """All that starts a real job."""
    plan, given = read_weights(plan, weights) if weights else (plan, None)
    plan, _ = completed(plan, public, [table for table in (reference, public) if table])
    rows = labelled_rows(reference, plan, grouped=False) if reference else None
    return plan, given or given_for(plan, public), rows


def read_weights(plan: Plan, path: Path) -> tuple[Plan, Tensors]:
    """For a network of the members' own."""
    try:
        with safe_open(path, "numpy") as file:
            notes = file.metadata() or {}
        if notes.get("version") != "1" or "layout" not in notes:
            raise SafetensorError
    except (OSError, SafetensorError):
        raise InputError(f"{path} is not from `fedbus.save_weights`, or cannot be read") from None
    own = {"network.model": "custom", "network.layout": notes["layout"], "method": "fedavg"}
    return with_defaults(plan, own), load_file(path)


def _classes(tables: list[Table], plan: Plan) -> list[str]:
    if not tables:
        raise _unknown('classes, as classes=["a", "b", "c"]')
    spellings: dict[str, str] = {}
    for table in tables:
        cells = table.cells(plan.label).astype("str").str.strip()
        spellings = dict(zip(table.words(plan.label), cells, strict=True)) | spellings
    spellings.pop("", None)
    if len(spellings) > MAX_CLASSES:
        raise InputError(
            f"column {plan.label!r} has over {MAX_CLASSES} classes; is it a regression?"
        )
    numeric = are_numbers(spellings).all()
    return sorted(spellings, key=float) if numeric else [spellings[w] for w in sorted(spellings)]


def _bounds(table: Table | None, plan: Plan) -> list[float]:
    if table is None:
        raise _unknown("target's usual range, as bounds=[LOW, HIGH]")
    bounds: list[float] = np.nanquantile(table.numbers(plan.label), _BOUNDS).tolist()
    return bounds


def _unknown(what: str) -> InputError:
    return InputError(
        f"the plan must give the {what}, since no public or reference rows show that, "
        "and members' rows may not"
    )
