"""Who is asking. Each request is signed by the caller's own key, so there is no session."""

import re
import secrets
import time
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from fastapi import Depends, Header, HTTPException, Request

from fedbus.runtime.keys import MAX_CLOCK_SKEW, is_signed, requesting
from fedbus_gateway import queries
from fedbus_gateway.web.site import Here, Site
from fedbus_schemas.topics import Role
from fedbus_schemas.views import MemberView

Kind = Literal["operator", "member", "auditor", "invitee", "auditor invitee"]
AdminKey = Annotated[str | None, Header(alias="X-LedgerLens-Admin-Key")]

_PROOF = re.compile(r"Fedbus ([A-Za-z0-9+/]{43}=) (\d{1,12}) ([A-Za-z0-9+/]{86}==)", re.ASCII)


@dataclass(frozen=True)
class Caller:
    kind: Kind
    key: str
    view: MemberView | None = None

    @property
    def pseudonym(self) -> str:
        return self.view.member.pseudonym if self.view else ""


async def identify(request: Request, site: Here) -> Caller:
    if not (proof := _PROOF.fullmatch(request.headers.get("authorization", ""))):
        raise HTTPException(401, "the request is not signed", {"WWW-Authenticate": "Fedbus"})
    key, signed_at, signature = proof[1], int(proof[2]), proof[3]
    statement = requesting(site.charter.name, request.method, request.scope["path"], signed_at)
    if not is_signed(statement, by=key, signature=signature):
        raise HTTPException(401, "the request is not signed for this federation")
    if abs(skew := signed_at - time.time()) > MAX_CLOCK_SKEW:
        raise HTTPException(401, f"the sender's clock is {skew:+.0f} s from the gateway's")
    return await known(site, key)


async def known(site: Site, key: str) -> Caller:
    """The caller has shown that it holds the key, so this counts as one of its requests."""
    site.requests.require(key, "requests")
    caller = await _holder(site, key)
    site.requests.spend(key, caller.kind != "operator")  # An export asks for every update.
    return caller


async def _holder(site: Site, key: str) -> Caller:
    if key == site.charter.keys[Role.OPERATOR]:
        return Caller("operator", key)
    view = await site.query(lambda sql: queries.owner(sql, key))
    if view and key == view.member.key:
        return Caller("auditor" if view.member.auditor else "member", key, view)
    if view and key == view.invitation:
        return Caller("auditor invitee" if view.member.auditor else "invitee", key, view)
    if view and view.state == "revoked":
        raise HTTPException(403, "this member has been revoked")
    if view and view.state == "left":
        raise HTTPException(403, "this member has left; ask the operator for a new invitation")
    raise HTTPException(403, "this key is not enrolled; ask the operator for a new invitation")


def only(*kinds: Kind) -> Any:
    async def allowed(caller: Annotated[Caller, Depends(identify)]) -> Caller:
        if caller.kind not in kinds:
            raise HTTPException(403, f"this is for: {', '.join(kinds)}")
        return caller

    return Depends(allowed)


async def administrator(site: Here, given: AdminKey = None) -> None:
    if site.settings.admin_key is None:
        raise HTTPException(503, "LEDGERLENS_ADMIN_API_KEY is not set")
    if given is None:
        raise HTTPException(401, "X-LedgerLens-Admin-Key is missing")
    if not secrets.compare_digest(
        given.encode(), site.settings.admin_key.get_secret_value().encode()
    ):
        raise HTTPException(403, "X-LedgerLens-Admin-Key is wrong")
