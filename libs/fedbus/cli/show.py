from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from fedbus.cli import display
from fedbus.cli.options import ServerUrl
from fedbus.errors import InputError


def console(
    out: Annotated[
        Path | None, Option(metavar="DIR", help="As a member or an auditor: your own folder.")
    ] = None,
    invite: Annotated[str | None, Option(metavar="INVITATION", help="As an auditor.")] = None,
    server_url: ServerUrl = None,
) -> None:
    """Print a link that signs you in to the console. It works once, for five minutes."""
    from fedbus.auditor.enrolling import enrolled
    from fedbus.deployment.operating import Console
    from fedbus.runtime.invitation import Invitation
    from fedbus.trainer.folder import MemberFolder
    from fedbus_schemas.views import FederationView

    if invite:
        gateway = enrolled(
            Invitation.decode(invite, server_url), (out or Path("auditor")) / "state"
        )
    else:
        gateway = MemberFolder(out).gateway(server_url) if out else Console().gateway
    address = (
        gateway.address if invite or out else gateway.view("/federation", FederationView).address
    )
    print(f"{server_url or address.url}{gateway.console_path()}")
    if address.url.startswith("https"):
        display.progress("Its certificate is from the federation's own authority, in ca.pem.")


def report(
    folder: Annotated[Path, Argument(metavar="DIR", help="A simulation's, or a member's.")],
) -> None:
    """Write DIR/report.html again from the files there. A simulation's log is verified again."""
    from fedbus.simulation.report import rewrite_report
    from fedbus.trainer.folder import MemberFolder
    from fedbus.trainer.report import write_report

    if MemberFolder(folder).has_joined:
        print(write_report(MemberFolder(folder)))
    elif (folder / "result.json").exists():
        print(rewrite_report(folder))
    else:
        raise InputError(f"{folder} is neither a simulation's folder nor a member's")
