"""Signing in. A key signs one request for a link, and the link's one use sets a cookie."""

import secrets
import time
from base64 import urlsafe_b64decode, urlsafe_b64encode
from dataclasses import dataclass, field
from typing import Annotated

from fastapi import Depends, HTTPException, Request

from fedbus.runtime.keys import is_signed, public, signature
from fedbus_gateway.web.callers import Caller, known
from fedbus_gateway.web.site import Here, Site

SESSION_SECONDS = 12 * 3600
_TICKET_SECONDS = 300
_MOST_TICKETS = 1000


@dataclass
class Tickets:
    _open: dict[str, tuple[str, float]] = field(default_factory=dict)

    def issue(self, key: str) -> str:
        self._open = dict([*self._open.items()][-_MOST_TICKETS:])
        self._open[ticket := secrets.token_urlsafe(32)] = key, time.time() + _TICKET_SECONDS
        return ticket

    def redeem(self, ticket: str) -> str:
        key, until = self._open.pop(ticket, ("", 0.0))
        if time.time() > until:
            raise HTTPException(401, "that link is used or old; run `fedbus console` for another")
        return key


def cookie_name(site: Site) -> str:
    """Browsers share cookies between ports, so each federation has its own."""
    return f"fedbus-{site.charter.name.rpartition('/')[2]}"


def session(site: Site, key: str) -> str:
    """It is signed and not stored, so it outlasts a restart."""
    claim = f"{key} {int(time.time()) + SESSION_SECONDS}"
    sealed = f"{claim} {signature(site.key, _statement(claim))}"
    return urlsafe_b64encode(sealed.encode()).decode().rstrip("=")


async def _viewer(request: Request, site: Here) -> Caller:
    try:
        sealed = urlsafe_b64decode(request.cookies.get(cookie_name(site), "") + "==").decode()
        key, until, proof = sealed.split(" ")
        valid = is_signed(_statement(f"{key} {until}"), by=public(site.key), signature=proof)
    except ValueError:
        valid = False
    if not valid or int(until) < time.time():
        raise HTTPException(401, "run `fedbus console` for a link that signs you in")
    return await known(site, key)  # Each time, so that a revoked member's session ends too.


Viewer = Annotated[Caller, Depends(_viewer)]


async def from_our_page(request: Request, viewer: Viewer) -> None:
    """A cookie goes with any page's request, so the page must be shown to be ours."""
    if request.headers.get("origin") != f"{request.url.scheme}://{request.headers.get('host')}":
        raise HTTPException(403, "only the console's own pages may act")


async def as_operator(viewer: Viewer) -> None:
    if viewer.kind != "operator":
        raise HTTPException(403, "only the operator may act")


def _statement(claim: str) -> bytes:
    return f"fedbus session v1\n{claim}".encode()
