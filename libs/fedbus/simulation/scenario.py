"""What a simulation runs on. All of it is read and checked before any service starts."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd
from pydantic import TypeAdapter

from fedbus.completing import complete_negative, completed, given_for
from fedbus.data.cells import fold
from fedbus.data.dealing import deal, hold_out, hold_out_test_rows
from fedbus.data.files import Source, name_of, read_table
from fedbus.data.images import has_test_part, image_shape, is_npz
from fedbus.data.rows import Rows, columns_read, is_labelled, is_readable, labelled_rows, misfits
from fedbus.data.table import Table
from fedbus.data.tasks import BOUND, lacks_negative
from fedbus.errors import InputError, listed
from fedbus.fitting.giveaways import giveaways
from fedbus.methods import method_class
from fedbus.planning import check_roster_size, overridden, with_defaults
from fedbus.tensors import Array, Tensors
from fedbus.trades.exchanges import read_public
from fedbus_schemas.plan import MAX_PUBLIC_ROWS, Plan
from fedbus_schemas.types import MemberName

Members = Source | Sequence[Source] | Mapping[str, Source | Table]

TEST_SHARE = 0.2
PUBLIC_SHARE = 0.15
MOST_HELD_OUT_AS_PUBLIC = 5000
REFERENCE_SHARE = 0.08
MOST_HELD_OUT_AS_REFERENCE = 1000


@dataclass(frozen=True)
class Scenario:
    plan: Plan
    tables: dict[str, Table]
    rows: dict[str, Rows]
    given: Tensors  # What the operator hands in with the plan.
    test: Rows | None
    reference: Rows | None
    notes: list[str]

    def keeping(self, flags: Sequence[Array]) -> "Scenario":
        """With only those of each member's labelled rows."""
        tables, rows = {}, {}
        for (name, table), own in zip(self.tables.items(), flags, strict=True):
            tables[name] = table.take(np.flatnonzero(is_labelled(table, self.plan))[own])
            rows[name] = self.rows[name].take(own)
        return replace(self, tables=tables, rows=rows)

    def unvalued(self) -> "Scenario":
        """Without contributions, which take time, unless its rosters depend on them."""
        if self.plan.selection == "reputation":
            return self
        return replace(self, plan=overridden(self.plan, {"contributions.rows": 0}))


def read_scenario(
    members: Members,
    plan: Plan,
    *,
    random: np.random.Generator,
    public: Source | None = None,
    test: Source | None = None,
    reference: Source | None = None,
    drop: Collection[str] = (),
    split: int | None = None,
    by: str | None = None,
) -> Scenario:
    if problem := check_roster_size(plan, split or len(_named(members))):
        raise InputError(f"the plan is refused: {problem}")
    drop = [drop] if isinstance(drop, str) else drop
    tables = {name: read_table(source, name) for name, source in _named(members).items()}
    public_table = None if public is None else read_public(public)
    first = next(iter(_named(members).values()))
    if (
        test is None
        and isinstance(first, str | PathLike)
        and is_npz(first)
        and has_test_part(Path(first))
    ):
        test = first
    test_table = None if test is None else read_table(test, "the test data frame", part="test")
    reference_table = (
        None if reference is None else read_table(reference, "the reference data frame")
    )
    plan = _for_images(plan, next(iter(tables.values())), test_table)
    needs_public = method_class(plan).needs_public_rows(plan)
    for table in tables.values():
        table.require([plan.label])

    if split is not None:
        if len(tables) != 1:
            raise InputError(f"--split deals out one table, but {len(tables)} were given")
        (table,) = tables.values()
        size = len(table)
        if test_table is None:
            test_table, table = hold_out_test_rows(
                table, int(TEST_SHARE * size), split, by or "iid", plan, random
            )
        if public_table is None and needs_public:
            held = min(int(PUBLIC_SHARE * size), MOST_HELD_OUT_AS_PUBLIC)
            public_table, table = hold_out(table, held, "public rows", random)
        if reference_table is None and _wants_reference(plan):
            held = min(int(REFERENCE_SHARE * size), MOST_HELD_OUT_AS_REFERENCE)
            reference_table, table = hold_out(table, held, "reference rows", random)
        hands = deal(table, split, by or "iid", plan, random)
        tables = {f"member-{n}": table.take(hand) for n, hand in enumerate(hands, 1)}
    elif by is not None:
        raise InputError("--by says how to deal a table out, so it needs --split")
    if public_table is None and needs_public:
        raise InputError(f"method {plan.method} needs public rows: give --public FILE, or --split")

    notes = []
    if public_table and len(public_table) > MAX_PUBLIC_ROWS:
        notes.append(f"A random {MAX_PUBLIC_ROWS} of the {len(public_table)} public rows are used.")
        public_table, _ = hold_out(public_table, MAX_PUBLIC_ROWS, "a sample", random)
    others = [table for table in (reference_table, public_table, test_table) if table]
    plan = _completed(plan, public_table, list(tables.values()), others, drop, notes)

    unlabelled: list[str] = []

    def labelled(table: Table, *, grouped: bool = True) -> Rows:
        rows = labelled_rows(table, plan, grouped=grouped)
        notes.extend(misfits(table, plan))
        if empty := is_readable(table, plan).sum() - len(rows):
            unlabelled.append(f"{empty} in {table.name}")
        return rows

    rows = {name: labelled(table) for name, table in tables.items()}
    labels = np.concatenate([own.labels for own in rows.values()])
    if plan.task == "regression" and np.mean(np.abs(labels) > BOUND) > 0.5:
        raise InputError(
            f"most of the members' values of {plan.label!r} lie outside the plan's bounds, "
            f"{plan.bounds}; give its usual range as --set 'bounds=[LOW, HIGH]'"
        )
    if not np.ptp(labels, axis=0).any():
        meaning = f" (positive is {listed(plan.positive)})" if plan.positive else ""
        raise InputError(f"column {plan.label!r} holds one class only{meaning}, at every member")
    notes += giveaways([*rows.values()], plan)
    test_rows = (
        None
        if test_table is None
        else labelled(test_table, grouped=all(map(test_table.has, columns_read(plan))))
    )
    reference_rows = None if reference_table is None else labelled(reference_table, grouped=False)
    if unlabelled:
        notes.append(f"Rows with no usable label are left out: {', '.join(unlabelled)}.")
    given = given_for(plan, public_table)
    return Scenario(plan, tables, rows, given, test_rows, reference_rows, notes)


def _wants_reference(plan: Plan) -> bool:
    return plan.ranks_members or bool(plan.fairness.every or plan.fairness.attributes)


def _for_images(plan: Plan, member: Table, test: Table | None) -> Plan:
    if not (shape := image_shape(member)):
        return plan
    several = len(np.unique((test or member).words(plan.label))) > 2
    return with_defaults(plan, {"image": shape} | ({"task": "multiclass"} if several else {}))


def _completed(
    plan: Plan,
    public: Table | None,
    members: list[Table],
    others: list[Table],
    drop: Collection[str],
    notes: list[str],
) -> Plan:
    for name in drop:
        if not any(table.has(name) for table in (*others, *members)):
            raise InputError(f"there is no column {name!r} to drop")
    inferred = not (plan.columns or plan.smiles or plan.image)
    examples = [*others, *members] if plan.privacy.unit == "off" else others
    plan, unused = completed(plan, public, examples, drop)
    if lacks_negative(plan):
        plan = complete_negative(plan, members)
    if inferred and public:
        known = {fold(name) for name in ("", plan.label, *drop, *public.frame.columns)}
        names = {str(name) for table in members for name in table.frame.columns}
        unused |= {n: "the public rows do not have it" for n in names if fold(n) not in known}
    notes += [f"Column {name!r} is left out: {why}." for name, why in sorted(unused.items())]
    return plan


def _named(members: Members) -> dict[str, Source | Table]:
    if isinstance(members, Mapping):
        pairs = list(members.items())
    else:
        sources = [members] if isinstance(members, str | PathLike | pd.DataFrame) else members
        pairs = [
            (f"member-{n}" if isinstance(source, pd.DataFrame) else name_of(Path(source)), source)
            for n, source in enumerate(sources, 1)
        ]
    named: dict[str, Source | Table] = {}
    for name, source in pairs:
        try:
            TypeAdapter(MemberName).validate_python(name)
        except ValueError:
            raise InputError(f"{name!r} cannot be a member's name") from None
        if fold(name) in map(fold, named):
            raise InputError(f"two members are named {name!r}; give each file its own name")
        named[name] = source
    if not named:
        raise InputError("no member was given")
    return named
