"""Proving that an exported log is whole, and that its decisions kept the rules."""

import gc
from base64 import b64decode
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from os import PathLike
from pathlib import Path

from pydantic import ValidationError

from fedbus.auditor.checker import Inspected, LogChecker, Vouched, inspect
from fedbus.auditor.files import File, lines, opened, read_key, read_text
from fedbus.auditor.pseudonyms import read_pseudonyms
from fedbus.errors import CheckFailed, unreadable
from fedbus.merkle.checkpoint import Checkpoint
from fedbus.merkle.notes import NoteKey, is_cosigned
from fedbus.parallel import in_processes
from fedbus.runtime.signing import Rejection, Signed
from fedbus_schemas.events import Charter, LogEntry, LogSeal

_PIECE_BYTES = 4 << 20
# What a line turns out to be. Text says what is wrong with it, and None is a blank.
_Line = Inspected | LogSeal | str | None
_Read = tuple[_Line, Signed | None]


@dataclass(frozen=True)
class VerifiedLog:
    entries: int
    root: str
    cosigners: list[str] = field(default_factory=list)  # Of the given checkpoints.
    names: dict[str, str] = field(default_factory=dict)  # From the given list of pseudonyms.


def verify_log(
    log: File, key: File, checkpoint: File | Sequence[File] | None = None, names: File | None = None
) -> VerifiedLog:
    """Raises CheckFailed, naming the entry, unless the log is whole and keeps the rules.

    Each `checkpoint` is a signed note that somebody saw earlier, and which the log must extend.
    """
    files = [checkpoint] if isinstance(checkpoint, str | PathLike) else checkpoint or ()
    notes, signer = {file: read_text(file) for file in files}, read_key(key)
    checker = LogChecker(key=signer, seen=tuple(opened(n, signer, f) for f, n in notes.items()))
    for _ in _checked(_in_parallel(log, checker), checker):
        pass
    assert checker.charter
    cosigners = [
        pseudonym
        for pseudonym, member in checker.conduct.members.items()
        if any(is_cosigned(n, pseudonym, b64decode(k)) for n in notes.values() for k in member.keys)
    ]
    named = read_pseudonyms(read_text(names), checker.charter) if names else {}
    return VerifiedLog(checker.tree.size, checker.tree.root.hex(), cosigners, named)


def decisions(log: File, key: File) -> Iterator[Signed]:
    """Each as it is checked. The log is proved only once the last has come."""
    checker = LogChecker(key=read_key(key))
    return _checked(
        (_inspected(line, checker.key, checker.charter) for line in lines(log)), checker
    )


def _in_parallel(log: File, checker: LogChecker) -> Iterator[_Read]:
    """The first piece is read here, since the rest need the charter that it opens with."""
    yield from (
        _inspected(line, checker.key, checker.charter) for line in lines(log, 0, _PIECE_BYTES)
    )
    if starts := range(_PIECE_BYTES, Path(log).stat().st_size, _PIECE_BYTES):
        work = partial(_piece, log, checker.key, checker.charter)
        yield from ((line, None) for piece in in_processes(work, starts) for line in piece)


def _piece(log: File, key: NoteKey, charter: Charter | None, start: int) -> list[_Line]:
    """Backwards. Each decision names its service's last, so one signature proves a whole run."""
    gc.disable()  # This is a worker process, and nothing here forms a cycle.
    vouched, found = set[tuple[str, str | None]](), []
    for line in reversed([*lines(log, start, start + _PIECE_BYTES)]):
        inspected, signed = _inspected(line, key, charter, vouched)
        found.append(inspected)
        if signed:
            vouched.add((signed.key, signed.message.previous))
    return found[::-1]


def _inspected(line: bytes, key: NoteKey, charter: Charter | None, vouched: Vouched = ()) -> _Read:
    if line.isspace():
        return None, None
    try:
        return inspect(LogEntry.model_validate_json(line), key, charter, vouched)
    except Rejection as problem:
        return f"does not verify: {problem}", None
    except ValidationError as error:
        try:
            return LogSeal.model_validate_json(line), None
        except ValidationError:
            return unreadable(error, "is malformed"), None


def _checked(found: Iterable[_Read], checker: LogChecker) -> Iterator[Signed]:
    sealed, size = False, 0
    for number, (line, signed) in enumerate(found, 1):
        if line is None:
            continue
        if not sealed and isinstance(line, Inspected):
            try:
                checker.accept(line)
                size += 1
                if signed:
                    yield signed
                continue
            except Rejection as problem:
                line = f"does not verify: {problem}"
        place = f"entry {size} (line {number})"
        if sealed or not isinstance(line, LogSeal):
            raise CheckFailed(f"{place} {'was added after the seal' if sealed else line}")
        seal, sealed = opened(line.seal, checker.key, f"the seal at {place}"), True
        if not size or seal != Checkpoint(size, checker.tree.root, sealed=True):
            raise CheckFailed(f"the log ends at {place}, but is not the {seal.size} entries sealed")
    if not sealed:
        raise CheckFailed(f"the log ends at entry {size}, before its seal")
    if (longest := max((seen.size for seen in checker.seen), default=0)) > size:
        raise CheckFailed(
            f"the log ends at entry {size}, before the {longest} entries of the given checkpoint"
        )
