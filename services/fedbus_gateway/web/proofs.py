"""Proofs about the live log. Callers check each against the log's key, and trust none of this."""

from base64 import b64decode
from typing import Annotated

from fastapi import APIRouter, HTTPException, Query, Request
from sqlalchemy import Connection

from fedbus.auditor.checker import log_key
from fedbus.auditor.proving import in_hex
from fedbus.merkle import proofs
from fedbus.merkle.checkpoint import Checkpoint
from fedbus.merkle.notes import is_cosigned
from fedbus_gateway import proving, tables
from fedbus_gateway.web.callers import Caller, only
from fedbus_gateway.web.description import plain_body
from fedbus_gateway.web.site import Here
from fedbus_schemas.proofs import Inclusion
from fedbus_schemas.types import JobId
from fedbus_schemas.views import Receipts

router = APIRouter(prefix="/log", dependencies=[only("operator", "member", "auditor")])
Count = Annotated[int, Query(ge=0, lt=2**62)]
_MAX_NOTE_BYTES = 2000


@router.get("/head")
async def head(site: Here) -> str:
    """The latest checkpoint."""
    if (found := await site.query(proving.head)) is None:
        raise HTTPException(503, "the log is still empty")
    return found.checkpoint


@router.get("/consistency")
async def consistency(old: Count, size: Count, site: Here) -> tuple[str, ...]:
    def prove(sql: Connection) -> list[bytes]:
        _require(sql, old <= size, size)
        return proofs.consistency(proving.stored(sql), old, size)

    return in_hex(await site.query(prove))


@router.get("/inclusion")
async def inclusion(entry: Count, site: Here) -> Inclusion:
    def prove(sql: Connection) -> Inclusion:
        latest = _require(sql, True, entry + 1)
        return proving.inclusion(
            sql, proving.stored(sql), entry, latest.attested, latest.checkpoint
        )

    return await site.query(prove)


@router.get("/receipts")
async def receipts(
    job: JobId,
    round: Annotated[int, Query(ge=0, lt=2**31)],
    size: Count,
    site: Here,
    caller: Annotated[Caller, only("member")],
) -> Receipts:
    """The verdicts on the caller's updates from that round on, proved in the tree of that size."""

    def prove(sql: Connection) -> Receipts:
        _require(sql, True, size)
        return proving.receipts(sql, caller.pseudonym, job, round, size)

    return await site.query(prove)


@router.post("/cosignatures", openapi_extra=plain_body("text/plain"))
async def cosign(
    request: Request, site: Here, caller: Annotated[Caller, only("member", "auditor")]
) -> None:
    assert caller.view and caller.view.member.key
    try:
        note = (await request.body())[:_MAX_NOTE_BYTES].decode()
        Checkpoint.open(note, log_key(site.charter))
        if "\0" in note or not is_cosigned(
            note, caller.pseudonym, b64decode(caller.view.member.key)
        ):
            raise ValueError("the caller has not cosigned it")
    except ValueError as problem:
        raise HTTPException(400, f"the note is refused, as {problem}") from None
    await site.change(lambda sql: tables.cosigned.put(sql, caller.pseudonym, value=note))


@router.get("/cosignatures")
async def cosignatures(site: Here) -> dict[str, str]:
    """The last checkpoint that each has cosigned."""
    return {member: note for (member,), note in (await site.query(tables.cosigned.under)).items()}


def _require(sql: Connection, sensible: bool, size: int) -> tables.Head:
    latest = proving.head(sql)
    if not (sensible and latest and size <= latest.attested):
        raise HTTPException(404, "the log has no such tree")
    return latest
