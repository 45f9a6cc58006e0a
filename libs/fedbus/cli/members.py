from json import dumps
from typing import Annotated

from typer import Argument, Option

from fedbus.cli import display
from fedbus.cli.options import By, Json
from fedbus.errors import InputError

Id = Annotated[str, Argument(metavar="ID", help="The member's name, which only the operator sees.")]


def admit(
    name: Id,
    max_n_samples: Annotated[
        int | None, Option(metavar="N", min=1, help="The most rows that it may claim.")
    ] = None,
    auditor: Annotated[bool, Option("--auditor", help="It may read the log, and no more.")] = False,
    by: By = None,
) -> None:
    """Print a one-time invitation, good for a week. Send it as you would a password."""
    from fedbus.deployment.operating import Console

    if auditor == (max_n_samples is not None):
        raise InputError("give either --max-n-samples N or --auditor")
    print(Console(by).invite(name, max_n_samples or 0, auditor=auditor))
    use = (
        "audit tail --invite INVITATION" if auditor else "join --invite INVITATION --data-path FILE"
    )
    display.progress(f"{name} now runs: fedbus {use}")


def revoke(name: Id, by: By = None) -> None:
    """Shut a member out. It is on no round that opens after this returns."""
    from fedbus.deployment.operating import Console

    Console(by).operator.revoke(name)
    print(f"{name} is revoked.")


def members(
    pseudonyms: Annotated[
        bool, Option("--pseudonyms", help="Print a signed list of who is who, for an auditor.")
    ] = False,
    json: Json = False,
) -> None:
    """List members and auditors."""
    from fedbus.deployment.operating import Console

    if pseudonyms:
        print(Console().pseudonyms(), end="")
        return
    rows = [
        {
            "name": view.name,
            "pseudonym": view.member.pseudonym,
            "state": view.state,
            "max_n_samples": view.member.max_n_samples,
            "auditor": view.member.auditor,
            "reputation": view.reputation,
        }
        for view in Console().members()
    ]
    if json:
        print(dumps(rows))
        return
    shown = [
        [
            f"{r['name']}",
            f"{r['pseudonym']}"[:12],
            f"{r['state']}",
            f"{r['max_n_samples'] or 'auditor'}",
            "" if r["reputation"] is None else f"{r['reputation']:.2f}",
        ]
        for r in rows
    ]
    display.table([["member", "pseudonym", "state", "ceiling", "reputation"], *shown])
