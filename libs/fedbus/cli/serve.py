from json import dumps
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option, Typer

from fedbus.cli.options import Invite, Json, Own, ServerUrl
from fedbus.cli.tuning import tune_process
from fedbus.errors import CheckFailed

setup = Typer(help="The one-shot steps of a deployment on Kafka.", no_args_is_help=True)


def server(
    host: Annotated[
        str | None, Option(metavar="H", help="Any but the default gets TLS.  [default: 127.0.0.1]")
    ] = None,
    port: Annotated[int | None, Option(metavar="P", help="[default: 8001]")] = None,
    min_participants: Annotated[
        int | None, Option(metavar="N", help="The quorum of plans that set none.  [default: 3]")
    ] = None,
) -> None:
    """Run every service and the gateway in one process, with nothing else to install."""
    tune_process()
    from fedbus.deployment.serving import run_server
    from fedbus.runtime.settings import Settings

    run_server(Settings.read(server_host=host, server_port=port, min_participants=min_participants))


def service(name: Annotated[str, Argument(metavar="NAME", help="Such as verification.")]) -> None:
    """Run one service, on Kafka."""
    tune_process()
    from fedbus.deployment.serving import run_service
    from fedbus.runtime.settings import Settings

    run_service(name, Settings.read())


def ready() -> None:
    """Exit 0 if the service in this container is working."""
    from fedbus.runtime.kafka.health import is_ready
    from fedbus.runtime.settings import Settings

    if not is_ready(Settings.read()):
        raise CheckFailed("the service is not ready; its log says why")


@setup.command()
def keys() -> None:
    """Make each party's keys, certificate and password."""
    from fedbus.deployment.setup import make_keys
    from fedbus.runtime.settings import Settings

    make_keys(Settings.read())


@setup.command()
def init() -> None:
    """Make schemas, topics and ACLs, and run the migrations."""
    from fedbus.deployment.setup import initialise
    from fedbus.runtime.settings import Settings

    initialise(Settings.read())
    print("fedbus is set up. Admit your first member with:")
    print("  docker compose exec gateway fedbus admit NAME --max-n-samples 10000")


def doctor(
    invite: Annotated[str | None, Invite] = None,
    out: Own = Path("member"),
    server_url: ServerUrl = None,
    json: Json = False,
) -> None:
    """Check reach, certificate, clock and device: as a member with --invite, or as the operator."""
    from fedbus.deployment.doctor import examine_member, examine_operator

    found = examine_member(invite, out / "state", server_url) if invite else examine_operator()
    if json:
        print(dumps([vars(diagnosis) for diagnosis in found]))
    else:
        for diagnosis in found:
            print(f"{'ok' if diagnosis.ok else 'FAILED':6} {diagnosis.check}: {diagnosis.detail}")
    raise Exit(not all(diagnosis.ok for diagnosis in found))
