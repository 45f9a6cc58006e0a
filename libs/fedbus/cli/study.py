from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import fedbus
from fedbus.cli import display
from fedbus.cli.options import Json, Pages, PlanKeys, plan_keys
from fedbus.cli.tuning import tune_process


def study(
    file: Annotated[Path, Argument(metavar="STUDY", help="Its cases and plans, in TOML.")],
    data: Annotated[
        Path | None, Option(metavar="DIR", help="Where its files are.  [default: beside it]")
    ] = None,
    quick: Annotated[bool, Option("--quick", help="Run its small form.")] = False,
    seeds: Annotated[int | None, Option(metavar="N", min=1, help="Runs of each.")] = None,
    first_seed: Annotated[int, Option(metavar="N", min=0)] = 0,
    case: Annotated[
        list[str] | None, Option(metavar="NAME", help="Only this case. Repeatable.")
    ] = None,
    plan: Annotated[
        list[str] | None, Option(metavar="NAME", help="Only this plan. Repeatable.")
    ] = None,
    settings: PlanKeys = None,
    out: Pages = Path("study"),
    json: Json = False,
) -> None:
    """Compare plans over seeds, and draw the plots."""
    tune_process()
    from fedbus.studies import comparing_report as report

    out.mkdir(parents=True, exist_ok=True)  # Before the work, in case it cannot be.
    found = fedbus.study(
        file,
        data,
        quick=quick,
        seeds=seeds,
        first_seed=first_seed,
        cases=case or (),
        plans=plan or (),
        set=plan_keys(settings),
        progress=display.progress,
    )
    display.save_and_show(
        found,
        out / "study",
        page=report.html_report(found),
        tables={report.CAPTION: report.summary(found)},
        findings=report.notes(found),
        json=json,
    )
