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
    Pages,
    PlanKeys,
    StudySeed,
    parse_label,
    plan_keys,
)
from fedbus.cli.simulate import By, Files, Label, PlanFile, Public, Reference, Split, Test
from fedbus.cli.tables import TableOptions
from fedbus.cli.tuning import tune_process
from fedbus.errors import CheckFailed, InputError

if TYPE_CHECKING:
    from fedbus_schemas.leakage import CanaryBound


def membership(
    files: Annotated[
        list[Path], Argument(metavar="FILE...", help="Each simulated member's rows, or your own.")
    ],
    member: Annotated[
        Path | None, Option(metavar="DIR", help="As a member: the folder that you joined with.")
    ] = None,
    withheld: Annotated[
        Path | None, Option(metavar="FILE", help="As a member: random rows that you left out.")
    ] = None,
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
    epsilon: Annotated[
        list[str] | None, Option(metavar="E|off", help="Repeatable.  [default: off, 8, 3 and 1]")
    ] = None,
    shadows: Annotated[int, Option(metavar="N", min=4, max=4096)] = 64,
    runs: Annotated[int, Option(metavar="N", min=1, help="Jobs to attack at each ε.")] = 5,
    seed: StudySeed = 0,
    out: Pages = Path("membership"),
    json: Json = False,
) -> None:
    """Try to tell, from what a job published, which rows it was trained on."""
    tune_process()
    from fedbus.leakage import report

    out.mkdir(parents=True, exist_ok=True)  # Before the work, in case it cannot be.
    tables = TableOptions(delimiter, decimal, encoding)
    if member or withheld:
        if not (member and withheld) or len(files) > 1 or epsilon or settings or plan or split:
            raise InputError(
                "as a member, give your one FILE, --member and --withheld, and no plan"
            )
        study = fedbus.attack_own(
            member,
            tables.apply(files[0]),
            tables.apply(withheld),
            label=parse_label(label),
            shadows=shadows,
        )
    else:
        study = fedbus.membership(
            [*map(tables.apply, files)],
            parse_label(label),
            epsilons=[*map(_epsilon, epsilon or ())],
            shadows=shadows,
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
        out / "membership",
        page=report.html_report(study),
        tables={report.CAPTION: report.summary(study)},
        findings=report.findings(study),
        json=json,
    )


def canary(
    files: Files,
    label: Label = None,
    public: Public = None,
    drop: Drop = None,
    delimiter: Delimiter = None,
    decimal: Decimal = None,
    encoding: Encoding = None,
    split: Split = None,
    plan: PlanFile = None,
    settings: PlanKeys = None,
    trials: Annotated[int, Option(metavar="N", help="Jobs with the canary, and without.")] = 1000,
    confidence: Annotated[float, Option(metavar="P")] = 0.95,
    json: Json = False,
) -> None:
    """Bound ε from below, by what a trainer really sends. Exits 1 if that passes the charge."""
    tune_process()
    tables = TableOptions(delimiter, decimal, encoding)
    bound = fedbus.canary(
        [*map(tables.apply, files)],
        parse_label(label),
        trials=trials,
        confidence=confidence,
        plan=plan,
        set=plan_keys(settings),
        **tables.apply_to_given(public=public),
        drop=drop or (),
        split=split,
    )
    print(bound.model_dump_json() if json else canary_sentence(bound))
    if bound.refutes:
        raise CheckFailed("the trainer gives away more than it is charged for")


def canary_sentence(bound: "CanaryBound") -> str:
    return (
        f"ε is at least {bound.lower_bound:.2f}, with {bound.confidence:.4g} confidence, from "
        f"{bound.trials} trials each way. The charge is {display.epsilon(bound.charged)}."
    )


def _epsilon(text: str) -> float | None:
    try:
        return None if text.casefold() == "off" else float(text)
    except ValueError:
        raise InputError(f"--epsilon takes a number or `off`, not {text!r}") from None
