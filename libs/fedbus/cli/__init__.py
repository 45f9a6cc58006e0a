"""The `fedbus` command. Each command imports what it needs itself, so that help is instant."""

import io
import os
import signal
import sys
from typing import Annotated

import typer

from fedbus.cli import (
    attack,
    audit,
    budget,
    job,
    join,
    members,
    predict,
    privacy,
    serve,
    show,
    simulate,
    study,
    trades,
)
from fedbus.cli.tuning import collect_less
from fedbus.errors import FedbusError, first_problem

_INTERRUPTED = 130

app = typer.Typer(
    help="Train a model together, without sharing rows or trusting each other.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # They would print local variables, and so rows.
    rich_markup_mode=None,
)
for command in (
    *(simulate.demo, simulate.simulate, study.study),
    *(trades.generate, trades.features, predict.predict),
    *(join.join, join.refit, join.key, join.leave, budget.budget),
    *(serve.server, serve.service, serve.ready, serve.doctor),
    *(members.admit, members.revoke, members.members, show.console, show.report),
):
    app.command()(command)
app.add_typer(job.app, name="job")
app.add_typer(serve.setup, name="setup")
app.add_typer(privacy.app, name="privacy")
app.add_typer(audit.app, name="audit")
app.add_typer(attack.app, name="attack")


def print_version(requested: bool) -> None:
    if requested:
        from importlib.metadata import version

        print(f"fedbus {version('fedbus')}")
        raise typer.Exit


@app.callback()
def parse_global_options(
    context: typer.Context,
    version: Annotated[
        bool,
        typer.Option("--version", callback=print_version, is_eager=True, help="Print the version."),
    ] = False,
) -> None:
    if context.invoked_subcommand in ("demo", "simulate", "study", "attack"):
        # As for Ctrl-C, so that they end their workers and remove their scratch files.
        signal.signal(signal.SIGTERM, signal.default_int_handler)


def main() -> None:
    collect_less()
    if isinstance(sys.stdout, io.TextIOWrapper):  # What it writes, it reads back as UTF-8.
        sys.stdout.reconfigure(encoding="utf-8")
    try:
        app(prog_name="fedbus")
    except SystemExit as ending:
        if ending.code == _INTERRUPTED:  # Python would wait for the threads that are fitting trees.
            sys.stdout.flush()
            os._exit(_INTERRUPTED)
        raise
    except FedbusError as error:
        print(f"fedbus: {error}", file=sys.stderr)
        sys.exit(error.exit_code)
    except ValueError as error:
        from pydantic import ValidationError

        if not isinstance(error, ValidationError):
            raise
        # An argument that no event can hold.
        print(f"fedbus: {first_problem(error)}", file=sys.stderr)
        sys.exit(2)
    except MemoryError as error:
        print(f"fedbus: out of memory; use a smaller table or model ({error})", file=sys.stderr)
        sys.exit(2)
    except OSError as error:  # A full disk, say.
        print(f"fedbus: {error}", file=sys.stderr)
        sys.exit(2)
