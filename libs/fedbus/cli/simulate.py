import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import fedbus
from fedbus.cli import display
from fedbus.cli.options import (
    Decimal,
    Delimiter,
    Drop,
    Encoding,
    Json,
    PlanKeys,
    parse_label,
    plan_keys,
)
from fedbus.cli.tables import TableOptions

if TYPE_CHECKING:
    from fedbus.simulation.result import Result

Files = Annotated[list[Path], Argument(metavar="FILE...", help="One CSV or .npz for each member.")]
Label = Annotated[
    list[str] | None, Option(metavar="COLUMN", help="What to predict.  [default: label]")
]
Public = Annotated[
    Path | None, Option(metavar="FILE", help="Rows that everyone may see, or `synthetic`.")
]
Reference = Annotated[
    Path | None, Option(metavar="FILE", help="The operator's labelled rows, to judge updates by.")
]
Test = Annotated[Path | None, Option(metavar="FILE", help="Labelled rows for the final scores.")]
Split = Annotated[int | None, Option(metavar="N", help="Deal one table to N members.")]
By = Annotated[
    str | None,
    Option(metavar="HOW", help="iid (default), dirichlet:ALPHA, column:NAME, writer, scaffold."),
]
PlanFile = Annotated[Path | None, Option(metavar="FILE", help="A plan, in TOML.")]
Out = Annotated[Path, Option(metavar="DIR", help="Where the models, log and report go.")]
Seed = Annotated[
    int | None, Option(metavar="N", help="Repeat a run exactly. Its ε then protects nothing.")
]
Attack = Annotated[
    str | None,
    Option(metavar="NAME:COUNT[:STRENGTH]", help="Make the first members cheat: label-flip:2."),
]


def demo(
    out: Out = Path("demo"), attack: Attack = "label-flip:1", seed: Seed = None, json: Json = False
) -> None:
    """Eight exchanges learn to catch wash trading, on synthetic trades."""
    result = fedbus.demo(out, attack=attack, seed=seed, progress=display.progress)
    _show(result, out, json)
    if not json:
        model, rows = out / "members" / "exchange-8", out / "synthetic" / "test.csv"
        print(
            "Next:", shlex.join(["fedbus", "predict", str(model), str(rows), "--keep", "account"])
        )


def simulate(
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
    attack: Attack = None,
    revoke_suspects: Annotated[
        bool, Option("--revoke-suspects", help="Revoke each member that an alert names.")
    ] = False,
    allow_drowned: Annotated[
        bool, Option("--allow-drowned", help="Run a plan even if its noise drowns its signal.")
    ] = False,
    seed: Seed = None,
    out: Out = Path("run"),
    json: Json = False,
) -> None:
    """Run a whole federation on your own files, to see whether joining would help."""
    tables = TableOptions(delimiter, decimal, encoding)
    result = fedbus.simulate(
        [*map(tables.apply, files)],
        parse_label(label),
        **tables.apply_to_given(public=public, reference=reference, test=test),
        drop=drop or (),
        split=split,
        by=by,
        plan=plan,
        set=plan_keys(settings),
        attack=attack,
        revoke_suspects=revoke_suspects,
        allow_drowned=allow_drowned,
        seed=seed,
        out=out,
        progress=display.progress,
    )
    _show(result, out, json)


def _show(result: "Result", out: Path, json: bool) -> None:
    if json:
        print(result.model_dump_json(indent=2))
        return
    from fedbus.simulation.report import caption, findings, score_table

    print(f"\n{caption(result)}")
    display.table(score_table(result))
    display.sections(findings(result))
    print(f"Saved: models in {out / 'members'}, and this report as {out / 'report.html'}")
