"""`job init`: a commented plan, from the public table."""

import json
import os
from collections.abc import Collection
from os import PathLike
from pathlib import Path

from fedbus.data.columns import encode, feature_version, infer_columns
from fedbus.errors import InputError
from fedbus.trades.exchanges import SYNTHETIC, read_public
from fedbus_schemas.plan import DEFAULT_EPSILON, Column, Plan

_TEMPLATE = """\
# A fedbus plan. Everything here, and the public rows, are shown to every member.
# A line that is commented out shows its default. Start it with: fedbus job start {name}

public = {public}
# The operator's own labelled rows. Members never get them; an auditor who replays does.
{reference}

# The column that members predict: 0/1, true/false or yes/no, unless `positive` names its values.
label = {label}
# positive = ["fraud"]
# negative = ["cleared"]  # With `positive`. Rows with any other label are left out.
# task = "{plan.task}"  # or "multiclass", with `classes`; or "regression", with `bounds`

# method = "{plan.method}"  # or "soft-labels", "elm" or "fedavg"
# rule = "{plan.rule}"  # It drops suspect updates, by the reference rows too if there are any.
# rounds = {plan.rounds}
# quorum = {plan.quorum}  # With fewer accepted updates, a round fails.
# deadline = {plan.deadline:g}  # Seconds that a round waits for its members.
{version}
# Every member's file must have these. Those with categories hold text.
columns = [
{columns}]

[privacy]
# epsilon = {epsilon:g}  # For each row, over the whole job. Lower is more private.
"""


def write_plan(
    out: Path, public: PathLike[str], reference: Path | None, label: str, drop: Collection[str]
) -> dict[str, str]:
    """Returns why any column was left out."""
    if out.exists():
        raise InputError(f"{out} exists; choose another --out")
    table = read_public(public)
    table.require(drop)
    columns, unused = infer_columns(table, [label, *drop])
    encode(table, columns)  # A bad cell is better found now than at the start.

    if str(public) == SYNTHETIC:  # As a file, so that members can read it and it never changes.
        public = out.with_name(f"{out.stem}-synthetic.csv")
        if public.exists():
            raise InputError(f"{public} exists; choose another --out")
        table.frame.to_csv(public, index=False)
    version = feature_version(table)

    def beside(path: PathLike[str]) -> str:
        return _toml(os.path.relpath(path, out.parent))

    text = _TEMPLATE.format(
        name=_toml(out.name),
        public=beside(public),
        reference=f"reference = {beside(reference)}"
        if reference
        else '# reference = "reference.csv"',
        label=_toml(label),
        version=f"\nfeature_version = {version}  # Of `fedbus features`.\n" if version else "",
        plan=Plan(),
        columns="".join(map(_line, columns)),
        epsilon=DEFAULT_EPSILON,
    )
    out.write_text(text, encoding="utf-8")
    return unused


def _line(column: Column) -> str:
    categories = "" if column.categories is None else f", categories = {_toml(column.categories)}"
    return f"    {{ name = {_toml(column.name)}{categories} }},\n"


def _toml(value: object) -> str:
    """JSON's strings and arrays are TOML's too."""
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
