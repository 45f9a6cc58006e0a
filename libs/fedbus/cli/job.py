from collections.abc import Iterable, Mapping
from json import dumps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, Typer

from fedbus.cli import display
from fedbus.cli.options import (
    By,
    Decimal,
    Delimiter,
    Drop,
    Encoding,
    Json,
    PlanKeys,
    plan_keys,
)
from fedbus.cli.tables import TableOptions

if TYPE_CHECKING:
    from fedbus_schemas.views import JobView

app = Typer(help="Plan, start and follow jobs.", no_args_is_help=True)
Job = Annotated[str, Argument(metavar="JOB")]


@app.command()
def init(
    public: Annotated[
        Path, Option(metavar="FILE", help="Rows that every member may see, or `synthetic`.")
    ],
    reference: Annotated[
        Path | None, Option(metavar="FILE", help="Your own labelled rows.")
    ] = None,
    label: Annotated[str, Option(metavar="COLUMN", help="What members predict.")] = "label",
    drop: Drop = None,
    delimiter: Delimiter = None,
    decimal: Decimal = None,
    encoding: Encoding = None,
    out: Annotated[Path, Option(metavar="FILE", help="The plan to write.")] = Path("plan.toml"),
) -> None:
    """Write a commented plan from the public table."""
    from fedbus.deployment.plan_template import write_plan

    table = TableOptions(delimiter, decimal, encoding).apply(public)
    for column, why in write_plan(out, table, reference, label, drop or ()).items():
        display.progress(f"column {column!r} is left out: {why}")
    print(f"Wrote {out}. Read it, then run: fedbus job start {out}")


@app.command()
def start(
    plan: Annotated[Path, Argument(metavar="PLAN", help="From `fedbus job init`.")],
    name: Annotated[
        str | None, Option(metavar="JOB", help="Lower-case letters, digits and dashes.")
    ] = None,
    settings: PlanKeys = None,
    delimiter: Delimiter = None,
    decimal: Decimal = None,
    encoding: Encoding = None,
    by: By = None,
) -> None:
    """Upload a plan and its rows, and print the job's name."""
    from fedbus.deployment.operating import Console

    tables = TableOptions(delimiter, decimal, encoding)
    print(Console(by).start_job(plan, name, plan_keys(settings), tables.apply))


@app.command()
def status(
    job: Annotated[str | None, Argument(metavar="[JOB]")] = None, json: Json = False
) -> None:
    """Show how far each job is, and what it waits for."""
    from fedbus.deployment.operating import Console

    console = Console()
    names = {view.member.pseudonym: view.name or "?" for view in console.members()}
    jobs = [
        {
            "job": view.admitted.job,
            "stage": view.stage,
            "rounds": view.steps,
            "failed_rounds": view.failed,
            "planned": view.admitted.plan.rounds,
            "waits_for": _waits_for(view, names),
            "declined": {names[member]: reason for member, reason in view.declined.items()},
            "contributions": {names[m]: round(s, 6) for m, s in view.contributions.items()},
            "fairness": view.fairness and view.fairness.model_dump(exclude_none=True),
            "suspects": {
                names[member]: alert.reason
                + (f" ({names[alert.partner]})" if alert.partner else "")
                for member, alert in view.suspects.items()
            },
        }
        for view in console.jobs(job)
    ]
    if json:
        print(dumps(jobs))
        return
    for shown in jobs:
        print("{job}: {stage}, {rounds} of {planned} rounds".format(**shown))
        details = "failed_rounds", "waits_for", "declined", "suspects", "contributions", "fairness"
        for key in filter(shown.get, details):
            print(display.plain(f"  {key.replace('_', ' ')}: {_format_detail(shown[key])}"))
    if not jobs:
        print("There is no job yet. Begin with: fedbus job init --public FILE")


@app.command()
def stop(job: Job, by: By = None) -> None:
    """End a job once its open round has closed."""
    from fedbus.deployment.operating import Console

    Console(by).operator.stop_job(job)
    print(f"{job} opens no more rounds.")


@app.command()
def resume(job: Job, by: By = None) -> None:
    """Go on with a job that paused after three failed rounds."""
    from fedbus.deployment.operating import Console

    Console(by).operator.resume_job(job)
    print(f"{job} goes on.")


def _format_detail(detail: object) -> str:
    if isinstance(detail, dict):
        return "; ".join(f"{key}: {value}" for key, value in detail.items())
    return str(detail)


def _waits_for(job: "JobView", names: Mapping[str, str]) -> str | None:
    def named(members: Iterable[str]) -> str:
        return ", ".join(names[member] for member in members)

    if job.stage == "finished":
        return None
    if job.stage == "paused":
        return f"`fedbus job resume`, as {job.reason}"
    if job.stage == "waiting":
        return f"members: {job.reason}" + (
            f" (not online: {named(job.missing)})" if job.missing else ""
        )
    if job.open_round is None:
        return "members to answer the roll call, and the next round to open"
    if job.unanswered:
        until = f"{job.open_round.deadline:%H:%M:%S} UTC"
        return f"{named(job.unanswered)} to answer round {job.open_round.round}, until {until}"
    return f"round {job.open_round.round} to be aggregated"
