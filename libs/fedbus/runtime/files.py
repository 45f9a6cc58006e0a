"""Files that after a crash are whole or absent, and that only their owner can read."""

import fcntl
import os
import resource
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pydantic import BaseModel, ValidationError

from fedbus.errors import InputError, unreadable

SCRATCH_PREFIX = ".fedbus-"
_OPEN_FILES = 20_000


@contextmanager
def exclusive(folder: Path, command: str) -> Iterator[None]:
    """Keeps a second process out of a party's folder. A killed one lets go by itself."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with (folder / "lock").open("w") as lock:
        _acquire_lock(lock.fileno(), f"another `fedbus {command}` is using {folder}")
        yield


@contextmanager
def lock_output(directory: Path) -> Iterator[None]:
    """Creates it, and keeps a second run from writing its own results over this one's."""
    try:
        directory.mkdir(parents=True, exist_ok=True)
        handle = os.open(directory, os.O_RDONLY)
    except OSError as error:
        raise InputError(f"cannot write to {directory}: {error.strerror}") from error
    try:
        _acquire_lock(handle, f"another run is writing to {directory}; change --out")
        yield
    finally:
        fcntl.flock(handle, fcntl.LOCK_UN)  # A forked worker may still hold the descriptor.
        os.close(handle)


def _acquire_lock(descriptor: int, busy_message: str) -> None:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise InputError(busy_message) from None


def read_stored[V: BaseModel](kind: type[V], path: Path) -> V:
    try:
        return kind.model_validate_json(path.read_bytes())
    except ValidationError as error:
        raise InputError(f"{path} {unreadable(error, 'is damaged')}") from None


def scratch_file(folder: Path) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    handle, name = tempfile.mkstemp(dir=folder, prefix=SCRATCH_PREFIX)
    os.close(handle)
    return Path(name)


def commit_file(scratch: Path, path: Path, *, durable: bool = True) -> None:
    if durable:
        _sync(scratch)
    scratch.replace(path)
    if durable:
        _sync(path.parent)


def commit_folder(scratch: Path, path: Path) -> None:
    for inside in scratch.rglob("*"):
        _sync(inside)
    commit_file(scratch, path)


def write_whole(path: Path, data: bytes, *, durable: bool = True) -> None:
    scratch = scratch_file(path.parent)
    try:
        scratch.write_bytes(data)
        commit_file(scratch, path, durable=durable)
    finally:
        scratch.unlink(missing_ok=True)  # On a full disk, each try would leave one more.


def allow_many_open() -> None:
    """Each member's database, and each mapped update, holds files. The usual limit is 1024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, _OPEN_FILES)
    if 0 <= soft < wanted:
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def _sync(path: Path) -> None:
    handle = os.open(path, os.O_RDONLY)
    try:
        os.fsync(handle)
    finally:
        os.close(handle)
