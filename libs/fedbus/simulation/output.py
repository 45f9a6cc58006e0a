"""A run's directory. It changes only once the run has succeeded, and only in a run's own files."""

import json
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from fedbus.errors import InputError
from fedbus.runtime.blobs import is_digest
from fedbus.runtime.files import lock_output

_DIRECTORIES = ("members", "blobs")
_FILES = ("audit.jsonl", "audit.pub", "report.html", "result.json")


@contextmanager
def staged(out: Path) -> Iterator[Path]:
    """Yields an empty directory. The files that the block leaves there replace an earlier run's."""
    if not _list_run_files(out):
        _refuse_existing([out / name for name in _DIRECTORIES + _FILES])
    with lock_output(out), tempfile.TemporaryDirectory(dir=out, prefix=".running-") as scratch:
        yield (new := Path(scratch))
        earlier = _list_run_files(out)
        targets = {path: out / path.relative_to(new) for path in _list_run_files(new)}
        _refuse_existing(sorted(set(targets.values()) - earlier))
        for path in earlier - {out / name for name in _FILES}:
            path.unlink()
        for directory in {path.parent for path in earlier}:
            if not any(directory.iterdir()):
                directory.rmdir()
        for path, target in targets.items():
            # A member's model can give away its rows, so its directory stays private.
            target.parent.mkdir(path.parent.stat().st_mode, parents=True, exist_ok=True)
            path.replace(target)


def _list_run_files(directory: Path) -> set[Path]:
    """The files that a run wrote there, according to its result and its models' cards."""
    result = directory / "result.json"
    if not (result.is_file() and (directory / "audit.pub").is_file()):
        return set()
    files = {directory / name for name in _FILES}
    files |= {path for path in directory.glob("blobs/*") if is_digest(path.name)}
    members = _read_names(result, "members")
    for card in directory.glob("members/*/model.json"):
        if card.parent.name in members:
            names = _read_names(card, "files")
            files |= {card, *(path for path in card.parent.iterdir() if path.name in names)}
    return files


def _read_names(path: Path, key: str) -> set[str]:
    try:
        return set(json.loads(path.read_bytes())[key])
    except (ValueError, LookupError, TypeError):
        raise InputError(f"{path} is not from a run, or is damaged; change --out") from None


def _refuse_existing(paths: list[Path]) -> None:
    if existing := [path for path in paths if path.exists()]:
        raise InputError(
            f"{existing[0]} is not from an earlier run, and would be lost; change --out"
        )
