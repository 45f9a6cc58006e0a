"""An auditor's way in: one key, enrolled the first time, and then only the audit topic."""

import time
from pathlib import Path

from fedbus.remote.gateway import Gateway
from fedbus.runtime.blobs import digest_of
from fedbus.runtime.files import write_whole
from fedbus.runtime.invitation import Invitation
from fedbus.runtime.keyring import Keyring
from fedbus.runtime.keys import public
from fedbus.runtime.records import Outgoing
from fedbus.runtime.signing import sign
from fedbus_schemas.topics import Role


def enrolled(invitation: Invitation, home: Path) -> Gateway:
    keyring, charter = Keyring(home / "keys"), invitation.charter
    used = home / f"invitation-{digest_of(public(invitation.key).encode())[:16]}"
    if used.exists():
        return Gateway(invitation.reach(), charter, keyring.load(used.read_text()))
    # The same key on every try, in case a request went through and its answer was lost.
    key = keyring.newest() if not any(home.glob("invitation-*")) else None
    key = key or keyring.create()
    gateway = Gateway(invitation.reach(), charter, key)
    request = invitation.enrolment(key)
    gateway.publish(
        Outgoing.of(
            sign(request, key, federation=charter.name, source=Role.MEMBER, time=time.time())
        )
    )
    write_whole(used, public(key).encode())
    return gateway
