"""`leave`: withdrawing from the federation, for good and on the record."""

import time
from pathlib import Path

from fedbus.runtime.records import Outgoing
from fedbus.runtime.signing import sign
from fedbus.trainer.folder import MemberFolder
from fedbus_schemas.events import Leave
from fedbus_schemas.topics import Role


def leave(out: Path, url: str | None = None) -> str:
    """Returns the member's name, once no further round can open with it. The ledger stays."""
    folder = MemberFolder(out)
    gateway, invitation = folder.gateway(url), folder.invitation()
    signed = sign(
        Leave(member=invitation.member),
        gateway.key,
        federation=invitation.charter.name,
        source=Role.MEMBER,
        time=time.time(),
    )
    gateway.publish(Outgoing.of(signed))
    return invitation.name
