"""The errors that users see. Each message is one plain sentence that names the cause."""

from collections.abc import Iterable, Mapping
from importlib.util import find_spec
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydantic import ValidationError


class FedbusError(Exception):
    exit_code: int


class CheckFailed(FedbusError):
    """A log, a replay or a job did not come out as it should."""

    exit_code = 1


class InputError(FedbusError, ValueError):
    """A file, plan or setting cannot be used."""

    exit_code = 2


def listed(names: Iterable[object], most: int = 30) -> str:
    quoted = [repr(str(name)) for name in names]
    rest = f" and {len(quoted) - most} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + rest


def choose[T](what: str, name: str, table: Mapping[str, T]) -> T:
    if name not in table:
        raise InputError(f"unknown {what} {name!r}; the known ones are {listed(table)}")
    return table[name]


def require_extra(extra: str, what: str, *modules: str) -> None:
    if missing := [name for name in modules if find_spec(name) is None]:
        raise InputError(
            f"{what} needs {missing[0]}; in the checkout, run: pip install '.[{extra}]'"
        )


def first_problem(error: "ValidationError") -> str:
    problem = error.errors()[0]
    where = ".".join(str(part)[:80] for part in problem["loc"])
    message = problem["msg"].removeprefix("Value error, ")
    return f"{where}: {message}" if where else message


def unreadable(error: "ValidationError", otherwise: str) -> str:
    """Why a file or a line cannot be read, to follow its name."""
    return later_version(error) or f"{otherwise} ({first_problem(error)})"


def later_version(error: "ValidationError") -> str | None:
    for problem in error.errors():
        given = problem["input"]
        if problem["loc"][-1:] == ("version",) and isinstance(given, int) and given > 1:
            return f"has version {given}, so it needs a later fedbus"
    return None
