from json import dumps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from fedbus.cli import display
from fedbus.cli.membership import canary_sentence
from fedbus.cli.options import By, Json, PlanKeys, ServerUrl, plan_keys
from fedbus.errors import CheckFailed

if TYPE_CHECKING:
    from fedbus_schemas.views import DrillView


def drill(
    plan: Annotated[Path, Argument(metavar="PLAN", help="As for `job start`.")],
    table: Annotated[Path, Option(metavar="FILE", help="Labelled rows of your own.")],
    split: Annotated[int, Option(metavar="N", help="Members to deal them to.")] = 8,
    dealt: Annotated[str, Option(metavar="HOW", help="As `simulate --by`.")] = "iid",
    attack: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="Repeatable.  [default: label-flip, hide and sign-flip]"),
    ] = None,
    shadows: Annotated[int, Option(metavar="N")] = 32,
    settings: PlanKeys = None,
    wait: Annotated[bool, Option(help="Wait for the result.")] = True,
    by: By = None,
    json: Json = False,
) -> None:
    """Have attack evaluation try a plan against attacks, and log the result for all to read."""
    from fedbus.deployment.drilling import request_drill, result_of
    from fedbus.deployment.operating import Console

    own = {"members": split, "dealt": dealt, "attacks": attack or (), "shadows": shadows}
    name = request_drill(console := Console(by), plan, plan_keys(settings), table, own)
    display.progress(f"{name} is logged, and under way")
    if wait:
        _show([view := result_of(console, name)], json)
        if view.report and view.report.failure:
            raise CheckFailed(f"{name} failed: {view.report.failure}")


def drills(
    out: Annotated[
        Path | None, Option(metavar="DIR", help="As a member: the folder that you joined with.")
    ] = None,
    server_url: ServerUrl = None,
    json: Json = False,
) -> None:
    """Show every drill, and what it found."""
    from fedbus.deployment.operating import Console
    from fedbus.trainer.folder import MemberFolder
    from fedbus_schemas.views import DrillView

    gateway = MemberFolder(out).gateway(server_url) if out else Console().gateway
    _show(gateway.view("/drills", list[DrillView]), json)


def _show(views: "list[DrillView]", json: bool) -> None:
    from fedbus.leakage import report

    if json:
        print(dumps([view.model_dump(mode="json") for view in views]))
        return
    for view in views:
        drill, reported = view.accepted.drill, view.report
        print(display.plain(f"{drill.name}: {drill.members} members, by {view.accepted.by}"))
        if not (reported and (found := reported.findings)):
            print(f"  {reported.failure if reported else 'It is still running.'}")
            continue
        outcome = f"{found.measure} {found.score:.3f} on {found.rows:,} rows"
        print(display.plain(f"  {found.plan.method} reaches {outcome} (log entry {view.entry})."))
        display.table(
            [["poisoning", "damage"], *([n, f"{d:.3f}"] for n, d in found.damage.items())]
        )
        display.table([report.HEADER, *report.cells(found.membership)])
        if found.canary:
            print(f"  {canary_sentence(found.canary)}")
    if not views:
        print("There has been no drill.")
