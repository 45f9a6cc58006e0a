"""Which decisions come before which.

A stream is one service's decisions about one job, numbered without gaps. Each service keeps a
vector clock of how far it has seen every stream, and stamps it on what it sends.
"""

from collections.abc import Mapping

from fedbus.runtime.signing import Signed
from fedbus_schemas.topics import Role


def stream_name(source: Role, scope: str) -> str:
    return f"{source}/{scope}"


FOUNDING = {stream_name(Role.OPERATOR, ""): 1}


def merged(*clocks: Mapping[str, int]) -> dict[str, int]:
    names = sorted({name for clock in clocks for name in clock})
    return {name: max(clock.get(name, 0) for clock in clocks) for name in names}


def position(signed: Signed) -> dict[str, int]:
    """The decision's own place in its stream; nothing for an event that is not logged."""
    sequence = signed.message.sequence
    return {stream_name(signed.message.source, signed.event.scope): sequence} if sequence else {}


def causes(signed: Signed) -> dict[str, int]:
    """How far each stream must have come before this decision can be logged."""
    after = signed.message.after
    return after | {name: max(at - 1, after.get(name, 0)) for name, at in position(signed).items()}
