"""The bus over HTTP. Events pass through as the bytes that were signed."""

import asyncio
import time
from contextlib import closing
from typing import Annotated, Literal

from fastapi import APIRouter, HTTPException, Query, Request
from fastapi.responses import FileResponse

from fedbus.runtime.blobs import AlteredBlob, MissingBlob, Upload
from fedbus.runtime.keys import is_signed, vouching
from fedbus.runtime.signing import Signed
from fedbus_gateway import queries, tables
from fedbus_gateway.web.callers import Caller, only
from fedbus_gateway.web.description import own_body, plain_body
from fedbus_gateway.web.site import REPLY_SECONDS, Here, Site
from fedbus_schemas import events
from fedbus_schemas.envelope import Envelope
from fedbus_schemas.topics import Topic
from fedbus_schemas.types import Digest, JobId
from fedbus_schemas.views import DrillView, FederationView, Health, JobView, MemberView, Point

router = APIRouter()
Wait = Annotated[float, Query(ge=0, le=REPLY_SECONDS)]
_ENVELOPE = own_body(Envelope)


@router.get("/healthz")
async def health(site: Here) -> Health:
    return Health(ready=site.host.ready(), time=time.time())


@router.post("/enrolments", openapi_extra=_ENVELOPE)
async def enrol(request: Request, site: Here) -> None:
    """The event is its own credential. The answer comes once admission has decided."""
    signed = site.checked(await request.body())
    if not isinstance(asked := signed.event, events.Enrol | events.RotateKey | events.Leave):
        raise HTTPException(400, "this route takes member.enrol, .rotate-key and .leave")
    view = await site.query(lambda sql: tables.members.get(sql, asked.member))
    if isinstance(asked, events.Leave):
        return await _leave(site, signed, view)
    if view and view.member.key == signed.key:
        return None
    # Checked here too, so that strangers cannot write to the bus at all.
    by = view and (view.invitation if isinstance(asked, events.Enrol) else view.member.key)
    if not (by and is_signed(vouching(asked.member, signed.key), by=by, signature=asked.voucher)):
        raise HTTPException(403, "the invitation has been used, replaced or revoked")
    await _granted(site, signed)
    return None


async def _leave(site: Site, signed: Signed, view: MemberView | None) -> None:
    holder = await site.query(lambda sql: queries.owner(sql, signed.key))
    if view and view.state == "left" and view == holder:
        return
    if not view or view.member.key != signed.key:
        raise HTTPException(403, "this key is not enrolled, so it has nothing to leave")
    left = await _granted(site, signed)
    if not await site.replies_to(left.id):
        raise HTTPException(503, "it has left, but the accountant has not recorded that yet")


async def _granted(site: Site, signed: Signed) -> Signed:
    if isinstance((decision := await site.decision_on(signed)).event, events.EventRejected):
        raise HTTPException(403, decision.event.reason)
    return decision


@router.post("/events", openapi_extra=_ENVELOPE)
async def publish(
    request: Request, site: Here, caller: Annotated[Caller, only("operator", "member")]
) -> None:
    """Answers once the event is durable on the bus."""
    body = await request.body()
    await site.forward(await admissible(site, caller, site.checked(body), len(body)))


async def admissible(site: Site, caller: Caller, signed: Signed, size: int) -> Signed:
    own = f"{Topic.UPDATES}.{caller.pseudonym}" if caller.view else Topic.COMMANDS
    if signed.event.topic_name != own or signed.from_member != bool(caller.view):
        raise HTTPException(403, f"this caller may write only its own events, to {own}")
    await site.meter(caller.pseudonym, size)
    return signed


@router.get("/topics/{topic}")
async def read(
    topic: Literal["rounds", "audit"],
    site: Here,
    caller: Annotated[Caller, only("operator", "member", "auditor")],
    offset: Annotated[int, Query(ge=0, lt=2**63)] = 0,
    wait: Wait = 0,
) -> dict[int, str]:
    """Envelopes by offset, from that one on. With `wait`, it holds on until there is one."""
    if caller.kind == "auditor" and topic != "audit":
        raise HTTPException(403, "an auditor reads only the audit topic")
    table = tables.entries if topic == "audit" else tables.feed
    return await site.wait_for(topic, lambda sql: queries.page(sql, table, offset), wait)


@router.put("/blobs/{digest}", openapi_extra=plain_body("application/octet-stream"))
async def upload(
    digest: Digest,
    request: Request,
    site: Here,
    caller: Annotated[Caller, only("operator", "member")],
) -> None:
    try:
        with closing(Upload(site.blobs, digest)) as blob:
            async for chunk in request.stream():
                await site.meter(caller.pseudonym, len(chunk))
                blob.write(chunk)
            await asyncio.to_thread(blob.finish)
    except AlteredBlob:
        raise HTTPException(400, "the bytes do not have that digest") from None


@router.get("/blobs/{digest}")
async def download(
    digest: Digest, site: Here, caller: Annotated[Caller, only("operator", "member")]
) -> FileResponse:
    """A member gets published models and bases. Updates are for the operator alone."""
    try:
        if caller.view and not await site.query(lambda sql: tables.published.get(sql, digest)):
            raise MissingBlob(digest)
        response = FileResponse(await asyncio.to_thread(site.blobs.path, digest))
    except MissingBlob as missing:
        raise HTTPException(404, str(missing)) from None
    response.chunk_size = 1 << 20
    return response


@router.get("/replies/{event}", dependencies=[only("operator")])
async def replies(
    event: Digest, site: Here, seen: Annotated[int, Query(ge=0)] = 0, wait: Wait = REPLY_SECONDS
) -> list[str]:
    """The logged decisions on an event. It holds on until there are more than `seen`."""
    await site.replies_to(event, seen, wait)
    return [
        reply.to_bytes().decode()
        for reply in await site.query(lambda sql: queries.replies(sql, event))
    ]


@router.get("/me")
async def me(
    caller: Annotated[Caller, only("member", "auditor", "invitee", "auditor invitee")],
) -> MemberView | None:
    """The caller's standing, with its current certificate."""
    return caller.view


@router.get("/jobs", dependencies=[only("operator", "member", "invitee")])
async def jobs(site: Here) -> list[JobView]:
    return await site.query(queries.jobs)


@router.get("/jobs/{job}/points", dependencies=[only("operator", "member", "auditor")])
async def points(job: JobId, site: Here) -> list[Point]:
    return await site.query(lambda sql: queries.points(sql, job))


@router.get("/drills", dependencies=[only("operator", "member", "auditor", "invitee")])
async def drills(site: Here) -> list[DrillView]:
    return await site.query(queries.drills)


@router.get("/members", dependencies=[only("operator")])
async def members(site: Here) -> list[MemberView]:
    return await site.query(queries.members)


@router.get("/federation", dependencies=[only("operator")])
async def federation(site: Here) -> FederationView:
    return FederationView(address=site.address(), quorum=site.settings.min_participants)
