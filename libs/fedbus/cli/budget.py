from json import dumps
from math import inf
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from fedbus.cli import display
from fedbus.cli.options import By, Json
from fedbus.errors import InputError


def budget(
    name: Annotated[str | None, Argument(metavar="[ID]", help="One member.")] = None,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="As a member: the folder that you joined with.")
    ] = None,
    epsilon: Annotated[
        float | None,
        Option(metavar="E", min=1e-6, max=1e6, help="Count jobs at this ε.  [default: the last's]"),
    ] = None,
    raise_to: Annotated[
        float | None, Option(metavar="E", min=0, help="Raise a member's cap on ε; inf lifts it.")
    ] = None,
    by: By = None,
    json: Json = False,
) -> None:
    """Show what has been spent and how many jobs are left, or raise a member's cap."""
    from fedbus.runtime.settings import Settings

    if raise_to is not None and name is None:
        raise InputError("--raise-to needs a member's ID")
    if out and name:
        raise InputError("give a member's ID, as the operator, or --out, as a member")
    if not (out or name or Settings.read().home.exists()) and Path("member").exists():
        out = Path("member")
    if out:
        _own(out, epsilon, json)
    else:
        _members(name, epsilon, raise_to, by, json)


def _own(out: Path, epsilon: float | None, json: bool) -> None:
    from fedbus.trainer.budgeting import own_budget

    found = own_budget(out, epsilon)
    if json:
        print(found.model_dump_json())
        return
    rows = [
        [
            a.rows,
            "" if a.count is None else f"{a.count:,}",
            display.epsilon(a.spent),
            _n(a.jobs_left),
        ]
        for a in found.allowances
    ]
    display.table([["rows", "number", "ε spent", "jobs left"], *rows])
    limit = display.epsilon(found.max_epsilon)
    print(f"Jobs are counted at ε = {found.job_epsilon:.3g}, under your own limit of {limit}.")


def _members(
    name: str | None, epsilon: float | None, raise_to: float | None, by: str | None, json: bool
) -> None:
    from fedbus.deployment.operating import Console

    console = Console(by)
    chosen = console.pseudonym(name) if name else None
    if chosen and raise_to is not None:
        console.operator.raise_budget(chosen, None if raise_to == inf else raise_to)
    found = {
        f"{v.name}": {"spent": v.spent, "max_epsilon": v.max_epsilon}
        | console.jobs_left(v, epsilon)
        for v in console.members()
        if not v.member.auditor and chosen in (None, v.member.pseudonym)
    }
    if json:
        print(dumps(found))
        return
    rows = [
        [
            member,
            *(display.epsilon(left[key]) for key in ("spent", "max_epsilon", "job_epsilon")),
            *(_n(left[key]) for key in ("jobs_left", "jobs_left_for_new_rows")),
        ]
        for member, left in found.items()
    ]
    display.table([["member", "ε spent", "cap", "ε a job", "jobs left", "for new rows"], *rows])


def _n(jobs: float | None) -> str:
    return "any" if jobs is None else str(jobs)
