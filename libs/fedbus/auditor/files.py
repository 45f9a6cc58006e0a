"""Reading an auditor's files: the log's lines, its key, and notes."""

from collections.abc import Iterator
from os import PathLike
from pathlib import Path

from fedbus.errors import CheckFailed, InputError
from fedbus.merkle.checkpoint import Checkpoint
from fedbus.merkle.notes import NoteKey
from fedbus_schemas.envelope import MAX_ENVELOPE_BYTES

File = str | PathLike[str]

MAX_LINE_BYTES = 2 * MAX_ENVELOPE_BYTES


def lines(path: File, start: int = 0, end: float = float("inf")) -> Iterator[bytes]:
    """Those that begin in that span. Too long a line comes in pieces, the first malformed."""
    try:
        with Path(path).open("rb", buffering=1 << 18) as file:
            if start:
                file.seek(start - 1)
                start += len(file.readline(MAX_LINE_BYTES)) - 1
            while start < end and (line := file.readline(MAX_LINE_BYTES)):
                start += len(line)
                yield line
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error


def read_text(path: File) -> str:
    text = b"".join(lines(path, 0, MAX_LINE_BYTES)).decode("utf-8-sig", errors="replace")
    return text.replace("\r\n", "\n")


def read_key(path: File) -> NoteKey:
    text = read_text(path)
    try:
        return NoteKey.parse(text)
    except ValueError:
        raise InputError(f"{path} is not a log's public key, such as audit.pub") from None


def opened(note: str, key: NoteKey, name: object) -> Checkpoint:
    try:
        return Checkpoint.open(note, key)
    except ValueError as problem:
        raise CheckFailed(f"{name} is not a valid checkpoint, as {problem}") from None
