import sys
from json import dumps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option, confirm

import fedbus
from fedbus.cli import display
from fedbus.cli.options import (
    Decimal,
    Delimiter,
    Encoding,
    Invite,
    Json,
    Own,
    ServerUrl,
    Via,
)
from fedbus.cli.tables import TableOptions
from fedbus.cli.tuning import tune_process
from fedbus.errors import CheckFailed

if TYPE_CHECKING:
    from fedbus.trainer.saving import Saved

DataPath = Annotated[Path, Option(metavar="FILE", help="Your rows. They never leave.")]
Label = Annotated[
    str | None, Option(metavar="COLUMN", help="Your label column, if the plan names another.")
]


def join(
    data_path: DataPath,
    invite: Annotated[str | None, Invite] = None,
    label: Label = None,
    delimiter: Delimiter = None,
    decimal: Decimal = None,
    encoding: Encoding = None,
    id: Annotated[
        str | None,
        Option(metavar="COLUMN", help="Keep a budget for each id, so that new rows start fresh."),
    ] = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Join nothing, and write a page on what joining would mean.")
    ] = False,
    job: Annotated[
        list[str] | None, Option(metavar="ID", help="Approve this job. Repeatable.")
    ] = None,
    standing_policy: Annotated[
        Path | None, Option(metavar="FILE", help="Approve each job that meets its conditions.")
    ] = None,
    approve_all: Annotated[
        bool, Option("--approve-all", help="Approve each job within your limits.")
    ] = False,
    max_epsilon: Annotated[
        float, Option(metavar="E", min=0, help="Your own limit for each row, across all jobs.")
    ] = 10.0,
    max_job_epsilon: Annotated[
        float | None,
        Option(metavar="E", min=1e-6, help="The most for a job approved in advance.  [default: 3]"),
    ] = None,
    rounds: Annotated[
        int | None, Option(metavar="N", min=1, help="Leave a job after this many training rounds.")
    ] = None,
    trust_operator: Annotated[
        bool, Option("--trust-operator", help="Accept plans in which you add no noise yourself.")
    ] = False,
    peers: Annotated[
        Path | None,
        Option(metavar="FILE", help="Keys of members to share noise with, from `fedbus key`."),
    ] = None,
    server_url: ServerUrl = None,
    via: Via = None,
    out: Own = Path("member"),
    rotate_key: Annotated[bool, Option("--rotate-key", help="Replace your key first.")] = False,
    json: Json = False,
) -> None:
    """Take part in the jobs that you approve, and save your model. Run it again to carry on."""
    tune_process()
    from fedbus.runtime import telemetry
    from fedbus.trainer.folder import MemberFolder
    from fedbus.trainer.introducing import read_peers
    from fedbus.trainer.joining import Joining
    from fedbus.trainer.policy import Policy, StandingPolicy

    folder = MemberFolder(out)
    invitation = folder.invitation(invite, server_url)
    standing = StandingPolicy() if approve_all else None
    standing = StandingPolicy.read(standing_policy) if standing_policy else standing
    policy = Policy(
        max_epsilon,
        require_own_noise=not trust_operator,
        jobs=tuple(job or ()),
        standing=standing,
        asks=not (job or standing) and sys.stdin.isatty(),
        max_rounds=rounds,
        max_job_epsilon=max_job_epsilon,
        peers=read_peers(peers) if peers else (),
    )
    data = TableOptions(delimiter, decimal, encoding).apply(data_path)
    joining = Joining(invitation, data, folder, policy, label, id, display.progress)
    if dry_run:
        page = joining.dry_run()
        print(dumps({"page": str(page)}) if json else f"Nothing was joined. For sign-off: {page}")
        return
    telemetry.configure_member(invitation.member)
    results = joining.run(
        via or ("http" if server_url else None),
        rotate_key,
        lambda question: confirm(display.plain(question), err=True),
    )
    if json:
        print(dumps([result.model_dump(mode="json") for result in results]))
    for result in () if json else results:
        spent = display.epsilon(result.epsilon)
        print(f"{result.job}: {result.rounds} rounds. No row has spent over ε = {spent} in all.")
        _show(result)
    if results and not json:
        print(f"For compliance: {out / 'report.html'}")
    elif not json:
        print(f"Its jobs have ended, with no new model. Earlier ones are in {folder.models}.")
    if joining.alarms:
        raise CheckFailed(joining.alarms[0])


def refit(
    data_path: DataPath,
    model: Annotated[
        Path | None, Option(metavar="DIR", help="The model to start from.  [default: your latest]")
    ] = None,
    label: Label = None,
    delimiter: Delimiter = None,
    decimal: Decimal = None,
    encoding: Encoding = None,
    out: Own = Path("member"),
    json: Json = False,
) -> None:
    """Fit a new model on today's rows and labels. It sends nothing, and costs no ε."""
    data = TableOptions(delimiter, decimal, encoding).apply(data_path)
    result = fedbus.refit(data, out, model=model, label=label)
    if json:
        print(result.model_dump_json())
    else:
        _show(result)


def key(
    invite: Annotated[str | None, Invite] = None,
    out: Own = Path("member"),
    server_url: ServerUrl = None,
) -> None:
    """Print your public key, for peers to pin. With --invite it enrols you first."""
    from fedbus.trainer.introducing import own_key

    print(own_key(out, invite, server_url))


def leave(out: Own = Path("member"), server_url: ServerUrl = None) -> None:
    """Withdraw from the federation. Your models and your ledger stay with you."""
    from fedbus.trainer import leaving

    name = display.plain(leaving.leave(out, server_url))
    print(f"{name} has left, and the log says so. No further round opens with it.")


def _show(result: "Saved") -> None:
    from fedbus.trainer.report import verdict

    print(verdict(result))
    if (thresholds := Path(result.model, "thresholds.csv")).exists():
        print(f"Precision and recall by threshold: {thresholds}")
    if result.alone_model:
        print(f"So the model trained alone is kept too: {result.alone_model}")
    if (last := result.comparison) and last.last is not None and last.this is not None:
        print(
            f"On the {last.new_rows:,} rows that are new since {last.model}, that model scores "
            f"{last.last:.3f}, and this one {last.this:.3f}."
        )
    elif last and last.validation is not None:
        print(
            f"Too few rows are new since {last.model}, which had {last.validation:.3f} on its own."
        )
    print(f"Saved: {result.model}. Score rows with: fedbus predict {result.model} FILE")
