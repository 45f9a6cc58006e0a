"""`doctor`: can this side reach the federation, with good certificates and the right time?"""

import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from fedbus.deployment.operating import Console
from fedbus.errors import CheckFailed, FedbusError
from fedbus.networks.devices.discovery import discover_devices
from fedbus.remote.gateway import Gateway
from fedbus.runtime.certificates import expiry
from fedbus.runtime.invitation import Invitation
from fedbus.runtime.keyring import Keyring
from fedbus.runtime.keys import MAX_CLOCK_SKEW
from fedbus.runtime.settings import Settings
from fedbus_schemas.topics import Topic
from fedbus_schemas.views import Health

_WARNING_DAYS = 7


@dataclass(frozen=True)
class Diagnosis:
    check: str
    ok: bool
    detail: str


def examine(gateway: Gateway, route: str, identity: Path) -> list[Diagnosis]:
    """`route` is one that this side's key may read, and `identity` is its `tls.pem`."""
    address = gateway.address

    def reach() -> str:
        if not gateway.view("/healthz", Health).ready:
            raise CheckFailed(f"{address.url} answers, but cannot reach its broker or database")
        return f"{address.url} answers" + (
            ", under the federation's authority" if address.ca else ""
        )

    def clock() -> str:
        skew = time.time() - gateway.view("/healthz", Health).time
        if abs(skew) > MAX_CLOCK_SKEW / 10:
            raise CheckFailed(f"this clock is {skew:+.0f} s from the gateway's; set it by NTP")
        return f"within {abs(skew):.1f} s of the gateway's"

    def key() -> str:
        gateway.view(route, object)
        return "the federation accepts it"

    def certificate() -> str:
        ends = expiry(identity.read_bytes())
        if (ends - datetime.now(UTC)).days < _WARNING_DAYS:
            raise CheckFailed(f"it ends on {ends:%Y-%m-%d}, and has not been renewed")
        return f"valid until {ends:%Y-%m-%d}"

    def broker() -> str:
        from fedbus.remote.broker import BrokerLink

        with closing(BrokerLink(str(address.kafka), address.ca, identity, identity.parent)) as link:
            return (
                f"{address.kafka} answers, with {link.end(Topic.AUDIT)} records on the audit topic"
            )

    checks: list[Callable[[], str]] = [reach, clock, key]
    if identity.exists():
        checks += [certificate, broker] if address.kafka else [certificate]
    # Training works without a GPU, so one that is not used is explained and fails nothing.
    return [*map(_diagnose, checks), Diagnosis("device", True, discover_devices().describe())]


def _diagnose(check: Callable[[], str]) -> Diagnosis:
    try:
        return Diagnosis(check.__name__, True, check())
    except FedbusError as problem:
        return Diagnosis(check.__name__, False, str(problem))


def examine_operator() -> list[Diagnosis]:
    settings, gateway = Settings.read(), Console().gateway
    return examine(gateway, "/members", settings.home / "tls.pem")


def examine_member(invite: str, home: Path, url: str | None) -> list[Diagnosis]:
    invitation = Invitation.decode(invite, url)
    key = Keyring(home / "keys").newest() or invitation.key
    return examine(Gateway(invitation.reach(), invitation.charter, key), "/me", home / "tls.pem")
