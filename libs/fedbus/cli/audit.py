from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import asdict
from json import dumps
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option, Typer

import fedbus
from fedbus.cli import display
from fedbus.cli.options import By, Invite, Json, Own, ServerUrl, Via
from fedbus.errors import CheckFailed

app = Typer(help="Check a log, and the rounds in it.", no_args_is_help=True)
Log = Annotated[Path, Argument(metavar="LOG", help="An exported log: audit.jsonl.")]
Key = Annotated[Path, Option(metavar="FILE", help="The log's public key: audit.pub.")]


@app.command()
def verify(
    log: Log,
    key: Key,
    checkpoint: Annotated[
        list[Path] | None, Option(metavar="FILE", help="One that it must extend. Repeatable.")
    ] = None,
    names: Annotated[
        Path | None, Option(metavar="FILE", help="A list from `members --pseudonyms`, to check.")
    ] = None,
    json: Json = False,
) -> None:
    """Prove that no entry was changed, removed, added or moved, and that each kept the rules."""
    with _failure_as_json(json):
        verified = fedbus.verify_log(log, key, checkpoint, names)
    text = f"The log verifies: {verified.entries} entries, root {verified.root}."
    print(dumps({"ok": True} | asdict(verified)) if json else text)
    for member in () if json else verified.cosigners:
        print(display.plain(f"cosigned by {verified.names.get(member, member)}"))
    if names and not json:
        print(f"The operator signed the list of {len(verified.names)} pseudonyms.")


@app.command()
def prove(
    log: Log,
    key: Annotated[
        Path | None, Option(metavar="FILE", help="[default: audit.pub beside LOG]")
    ] = None,
    entry: Annotated[int | None, Option(metavar="N", help="Prove that it holds this.")] = None,
    since: Annotated[
        Path | None, Option(metavar="CHECKPOINT", help="Prove that it extends this.")
    ] = None,
) -> None:
    """Print a proof that `audit check` verifies without the log."""
    proof = fedbus.prove(log, key or log.with_name("audit.pub"), entry=entry, since=since)
    print(proof.model_dump_json(indent=2))


@app.command()
def check(
    proof: Annotated[Path, Argument(metavar="PROOF", help="From `audit prove`, or a receipt.")],
    key: Key,
    json: Json = False,
) -> None:
    """Verify a proof, offline."""
    with _failure_as_json(json):
        proved = fedbus.check_proof(proof, key)
    print(dumps({"ok": True, "proves": proved}) if json else proved)


@app.command()
def receipts(
    out: Own = Path("member"),
    checkpoint: Annotated[
        list[Path] | None, Option(metavar="FILE", help="A peer's, to compare. Repeatable.")
    ] = None,
    server_url: ServerUrl = None,
    json: Json = False,
) -> None:
    """As a member: check that the log holds your updates and has not forked, and cosign it."""
    from fedbus.auditor.files import read_text
    from fedbus.trainer.folder import MemberFolder
    from fedbus.trainer.tables import answered
    from fedbus.trainer.witness import Witness

    folder = MemberFolder(out)
    witness = Witness(folder.gateway(server_url), folder.state, folder.invitation().member)
    with folder.books() as (sql, _):
        sent = answered(sql)
    found = witness.check(sent, [*map(read_text, checkpoint or ())])
    print(found.model_dump_json() if json else found.summary)
    if found.alarms:
        raise CheckFailed("; ".join(found.alarms[:5]))


@app.command()
def replay(
    folder: Annotated[Path, Argument(metavar="DIR", help="A run: its log and stored updates.")],
    key: Annotated[
        Path | None, Option(metavar="FILE", help="The log's public key.  [default: DIR/audit.pub]")
    ] = None,
    json: Json = False,
) -> None:
    """Recompute every verdict and every round."""
    with _failure_as_json(json):
        replayed = fedbus.replay(folder, key)
        if replayed.rounds and not replayed.exact + replayed.within_tolerance:
            raise CheckFailed(
                f"the log verifies, but {folder / 'blobs'} lacks every round's updates; "
                "export it with --with-updates"
            )
    if json:
        print(dumps({"ok": True} | asdict(replayed)))
        return
    print(
        f"The log verifies. Of its {replayed.rounds} rounds, {replayed.exact} replay to the same "
        f"bytes and {replayed.within_tolerance} to within 1e-6."
    )
    for line in replayed.unchecked[:20]:
        print(f"unchecked: {line}")
    if more := len(replayed.unchecked[20:]):
        print(f"unchecked: {more} more, which --json lists")


@app.command()
def tail(
    invite: Annotated[str | None, Invite] = None,
    out: Own = Path("auditor"),
    server_url: ServerUrl = None,
    via: Via = None,
    follow: Annotated[bool, Option(help="Keep waiting for new entries.")] = True,
    json: Json = False,
) -> None:
    """Verify the log as it grows, from where you stopped: with --invite, or as the operator."""
    from fedbus.auditor.checker import log_key
    from fedbus.auditor.enrolling import enrolled
    from fedbus.auditor.tail import Tail, reader
    from fedbus.deployment.operating import Console
    from fedbus.remote.connection import Connection
    from fedbus.runtime.invitation import Invitation

    gateway = (
        enrolled(Invitation.decode(invite, server_url), out / "state")
        if invite
        else Console().gateway
    )
    via = via or ("http" if server_url or not invite else None)
    store = out / "state" / f"tail-{log_key(gateway.charter).id.hex()}.json"
    position = Tail.start(gateway.charter, store)
    with closing(Connection(gateway, out / "state", via, display.progress)) as link:
        for entry, signed in position.follow(reader(link, follow=follow), link.via, store):
            message = signed.message
            line = f"{entry.index} {message.time:%F %T} {message.type} {signed.event.scope}"
            print(entry.model_dump_json() if json else line, flush=True)
    tree = position.checker.tree
    display.progress(f"The log verifies: {tree.size} entries, root {tree.root.hex()}.")


@app.command()
def export(
    log: Annotated[
        Path | None, Argument(metavar="[LOG]", help="Print this exported log as CSV instead.")
    ] = None,
    format: Annotated[
        Literal["jsonl", "csv"], Option(help="With csv, audit.csv is written too.")
    ] = "jsonl",
    job: Annotated[str | None, Option(metavar="ID", help="Whose updates.  [default: all]")] = None,
    with_updates: Annotated[
        bool, Option("--with-updates", help="Add the updates and models that replay needs.")
    ] = False,
    out: Annotated[Path, Option(metavar="DIR", help="The folder to write.")] = Path("export"),
    by: By = None,
) -> None:
    """Write the sealed log to a folder. The export itself is logged."""
    from fedbus.auditor.export import as_table
    from fedbus.auditor.verify import decisions
    from fedbus.data.writing import write_csv
    from fedbus.deployment.operating import Console

    if log:
        display.csv(as_table(decisions(log, log.with_name("audit.pub"))))
        return
    entries = Console(by).export(out, job, with_updates=with_updates)
    if format == "csv":
        with (out / "audit.csv").open("w", encoding="utf-8") as file:
            write_csv(as_table(decisions(out / "audit.jsonl", out / "audit.pub")), file)
    print(f"Wrote {entries} entries to {out / f'audit.{format}'}.")


@contextmanager
def _failure_as_json(json: bool) -> Iterator[None]:
    try:
        yield
    except CheckFailed as failure:
        if json:
            print(dumps({"ok": False, "reason": str(failure)}))
        raise
