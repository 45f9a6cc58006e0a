"""Admitting a participant, and registering its key."""

from base64 import b64decode, b64encode
from typing import Any

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from fastapi import APIRouter, Depends, HTTPException
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel, Field

from fedbus.errors import InputError
from fedbus.runtime.invitation import Invitation
from fedbus.runtime.keys import PrivateKey, public, signature, vouching
from fedbus_gateway import queries, tables
from fedbus_gateway.web.callers import AdminKey, administrator
from fedbus_gateway.web.limits import StrictRoute
from fedbus_gateway.web.site import Here, Site
from fedbus_schemas.views import MemberView

router = APIRouter(route_class=StrictRoute)

_UNADMITTED = "it is not admitted, or neither its invitation nor the admin key came"


class Admission(BaseModel):
    participant_id: str
    max_n_samples: int
    admitted_by: str = Field(default="operator", min_length=1, max_length=200)


class Registration(BaseModel):
    participant_id: str
    public_key_der_b64: str
    invitation: str | None = None


@router.post("/federated/admit", dependencies=[Depends(administrator)])
async def admit(body: Admission, site: Here) -> dict[str, Any]:
    name, ceiling = body.participant_id, body.max_n_samples
    invitation = await run_in_threadpool(site.invite, name, ceiling, body.admitted_by)
    return body.model_dump(exclude={"admitted_by"}) | {
        "status": "admitted",
        "invitation": invitation,
    }


@router.post("/federated/register")
async def register(body: Registration, site: Here, admin_key: AdminKey = None) -> dict[str, Any]:
    name, key, voucher = body.participant_id, _raw_key(body.public_key_der_b64), None
    if body.invitation:
        view, secret = await _invited(site, name, body.invitation)
        voucher = signature(secret, vouching(view.member.pseudonym, key))
    else:
        view = await _admitted(site, name, admin_key)
    if view.member.key != key:
        operator = site.operator("its invitation" if voucher else "the admin key")
        try:
            await run_in_threadpool(operator.register, name, key, voucher)
        except InputError as error:
            raise HTTPException(409 if view.member.key else 403, str(error)) from None
    return {
        "status": "registered",
        "member": view.member.pseudonym,
        "federation": site.charter.name,
    }


async def _invited(site: Site, name: str, invitation: str) -> tuple[MemberView, PrivateKey]:
    try:
        secret = Invitation.decode(invitation).key
    except InputError:
        raise HTTPException(403, _UNADMITTED) from None
    view = await site.query(lambda sql: queries.owner(sql, public(secret)))
    if not (
        view
        and (view.member.key or view.invitation == public(secret))
        and name == await site.query(lambda sql: tables.names.get(sql, view.admitted_in))
    ):
        raise HTTPException(403, _UNADMITTED)
    return view, secret


async def _admitted(site: Site, name: str, admin_key: str | None) -> MemberView:
    if admin_key:
        await administrator(site, admin_key)
        view = await site.query(lambda sql: queries.named(sql, name))
        if view and view.state != "revoked":
            return view
    raise HTTPException(403, _UNADMITTED)


def _raw_key(der_b64: str) -> str:
    try:
        key = serialization.load_der_public_key(b64decode(der_b64))
    except (ValueError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, Ed25519PublicKey):
        raise HTTPException(400, "public_key_der_b64 is not an Ed25519 key in DER")
    return b64encode(key.public_bytes_raw()).decode()
