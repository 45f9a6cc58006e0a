from pathlib import Path
from typing import Annotated

from typer import Option, Typer

import fedbus
from fedbus.cli import display, drills, membership
from fedbus.cli.options import (
    Decimal,
    Delimiter,
    Drop,
    Encoding,
    Json,
    Pages,
    PlanKeys,
    StudySeed,
    parse_label,
    plan_keys,
)
from fedbus.cli.simulate import By, Files, Label, PlanFile, Public, Reference, Split, Test
from fedbus.cli.tables import TableOptions
from fedbus.cli.tuning import tune_process

app = Typer(help="Measure how a plan stands up to attacks.", no_args_is_help=True)
for command in (membership.membership, membership.canary, drills.drill, drills.drills):
    app.command()(command)


@app.command()
def poisoning(
    files: Files,
    label: Label = None,
    public: Public = None,
    reference: Reference = None,
    test: Test = None,
    drop: Drop = None,
    delimiter: Delimiter = None,
    decimal: Decimal = None,
    encoding: Encoding = None,
    split: Split = None,
    by: By = None,
    plan: PlanFile = None,
    settings: PlanKeys = None,
    attackers: Annotated[
        int | None, Option(metavar="N", help="The first N members cheat.  [default: a quarter]")
    ] = None,
    attack: Annotated[
        list[str] | None, Option(metavar="NAME[:STRENGTH]", help="Only this attack. Repeatable.")
    ] = None,
    rule: Annotated[
        list[str] | None, Option(metavar="NAME", help="Only this rule. Repeatable.")
    ] = None,
    runs: Annotated[int, Option(metavar="N", help="Jobs to average in each cell.")] = 1,
    seed: StudySeed = 0,
    out: Pages = Path("poisoning"),
    json: Json = False,
) -> None:
    """Run every attack against every rule, on your own files and plan."""
    tune_process()
    from fedbus.studies import poisoning_report as report

    out.mkdir(parents=True, exist_ok=True)  # Before the work, in case it cannot be.
    tables = TableOptions(delimiter, decimal, encoding)
    study = fedbus.poisoning(
        [*map(tables.apply, files)],
        parse_label(label),
        attackers=attackers,
        attacks=attack or (),
        rules=rule or (),
        runs=runs,
        plan=plan,
        set=plan_keys(settings),
        seed=seed,
        progress=display.progress,
        **tables.apply_to_given(public=public, reference=reference, test=test),
        drop=drop or (),
        split=split,
        by=by,
    )
    display.save_and_show(
        study,
        out / "poisoning",
        page=report.html_report(study),
        tables=report.summaries(study),
        findings=report.findings(study),
        json=json,
    )
