"""Sending an update, and reading the global model."""

from base64 import b64encode
from functools import partial
from typing import Any

from fastapi import APIRouter, HTTPException
from fastapi.concurrency import run_in_threadpool
from pydantic import Base64Bytes

from fedbus.runtime.blobs import digest_of
from fedbus.runtime.signing import Signed
from fedbus_gateway import queries, tables
from fedbus_gateway.web.callers import known, only
from fedbus_gateway.web.limits import StrictRoute
from fedbus_gateway.web.routes import admissible
from fedbus_gateway.web.site import Here, Site
from fedbus_schemas import events
from fedbus_schemas.envelope import Envelope
from fedbus_schemas.topics import Topic
from fedbus_schemas.types import JobId

router = APIRouter(route_class=StrictRoute)

_LOG_LAG_SECONDS = 2  # The `rounds` topic tells of an opening a little before the log does.


class Update(Envelope, defer_build=False):
    tensors_b64: Base64Bytes | None = None  # The safetensors file whose digest the event holds.


@router.post("/federated/update")
async def update(body: Update, site: Here) -> dict[str, Any]:
    """The envelope's own signature says who sends it."""
    # First, so that no stranger's payload is ever parsed.
    key = body.signatures[0].keyid
    view = await site.query(lambda sql: queries.owner(sql, key))
    if view is None or view.member.key != key or view.member.auditor:
        raise HTTPException(400, "its sender is not registered")
    signed = site.checked(Envelope.model_validate(body.model_dump(exclude={"tensors_b64"})))
    caller = await known(site, key)
    tensors = body.tensors_b64 or b""
    await admissible(site, caller, signed, len(body.payload) + len(tensors))
    if not isinstance(sent := signed.event, events.UpdateSubmitted):
        await site.forward(signed)
        return {"accepted": True, "reason": "ok"}
    opening = await _answered(site, signed, sent)
    if tensors:
        if digest_of(tensors) != sent.tensors:
            raise HTTPException(400, "tensors_b64 does not have the digest that the event names")
        await run_in_threadpool(site.blobs.put, tensors)

    if isinstance(verdict := (await site.decision_on(signed)).event, events.EventRejected):
        raise HTTPException(400, verdict.reason)
    assert isinstance(verdict, events.UpdateJudged)
    included = await site.query(lambda sql: tables.included.get(sql, sent.job, sent.round))
    return {
        "accepted": verdict.outcome == "included",
        "reason": "; ".join(f.reason for f in verdict.findings if f.action == "refused") or "ok",
        "pending_valid": included or 0,
        "quorum": opening.quorum,
        "n_samples_effective": verdict.n_samples,
        "n_samples_clamped": verdict.n_samples < sent.n_samples,
    }


async def _answered(site: Site, signed: Signed, sent: events.UpdateSubmitted) -> events.RoundOpened:
    """Verification checks all this too. But it keeps an early update for minutes, and logs only
    a member's first few refusals, so the caller would wait for an answer that never comes."""
    where = f"round {sent.round} of job {sent.job}"
    opened = partial(queries.opened_at, job=sent.job, round=sent.round)
    if not (offset := await site.wait_for(Topic.AUDIT, opened, _LOG_LAG_SECONDS)):
        raise HTTPException(400, f"{where} has not opened")
    opening = await run_in_threadpool(queries.opening, site.database, offset)
    if (seat := opening.roster.get(sent.member)) is None or seat.key != signed.key:
        raise HTTPException(400, f"its key is not on the roster of {where}")
    earlier = await site.query(lambda sql: queries.verdicts(sql, sent.member, sent.job, sent.round))
    for verdict in (entry.event for entry in earlier):
        if verdict["trigger"] != signed.id and verdict["data"]["outcome"] != "absent":
            raise HTTPException(400, f"it is a second update for {where}, and the first stands")
    return opening


@router.get("/federated/global-model", dependencies=[only("operator", "member")])
async def global_model(site: Here, job: JobId | None = None) -> dict[str, Any]:
    """Of that job, or else of the newest."""
    if (view := await site.query(lambda sql: queries.job(sql, job))) is None:
        return {"global_soft_labels_b64": None, "round_id": None, "job": None}
    labels = None
    if view.model and view.steps > view.failed:
        labels = (await run_in_threadpool(site.blobs.tensors, view.model)).get("soft_labels")
    name, opened = view.admitted.job, view.open_round
    return {
        "global_soft_labels_b64": None
        if labels is None
        else b64encode(labels.astype("<f8").tobytes()).decode(),
        "round_id": f"{name}/{opened.round}" if opened else None,
        "job": name,
        "stage": view.stage,
        "round": opened.round if opened else None,
        "kind": opened.kind if opened else None,
        "unanswered": view.unanswered,
        "base_model": view.model,
        "basis": view.admitted.basis,
    }
