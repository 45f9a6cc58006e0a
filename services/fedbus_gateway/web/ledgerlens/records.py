"""Rounds' records, and the key that they verify under."""

import json
from base64 import b64encode
from typing import Annotated, Any

from cryptography.hazmat.primitives import serialization
from fastapi import APIRouter, Depends, Query

from fedbus_gateway import queries
from fedbus_gateway.web.callers import administrator
from fedbus_gateway.web.site import Here
from fedbus_schemas import events

router = APIRouter()

_RECORD = {
    "round_id",
    "participants",
    "excluded_participants",
    "weight_capped_participants",
    "aggregated_update_norm",
    "dp_epsilon_consumed",
    "cumulative_epsilon",
    "dp_delta",
    "noise_multiplier",
    "timestamp",
}


@router.get("/federated/server-public-key")
async def server_public_key(site: Here) -> dict[str, str]:
    der = site.key.public_key().public_bytes(
        serialization.Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo
    )
    return {"public_key_der_b64": b64encode(der).decode()}


@router.get("/admin/federated/audit-log", dependencies=[Depends(administrator)])
@router.get(
    "/v1/admin/federated/audit-log", dependencies=[Depends(administrator)], include_in_schema=False
)
async def audit_log(
    site: Here, limit: Annotated[int, Query(ge=1, le=1000)] = 50
) -> list[dict[str, Any]]:
    """Rounds' records, newest first, each with the envelope that aggregation signed."""

    def signed(entry: events.LogEntry) -> dict[str, Any]:
        record = {name: entry.event["data"][name] for name in sorted(_RECORD)}
        record |= {"index": entry.index, "envelope": entry.envelope.model_dump(mode="json")}
        proof = site.key.sign(json.dumps(record, sort_keys=True).encode())
        return record | {"_signature_hex": proof.hex()}

    return [*map(signed, await site.query(lambda sql: queries.closings(sql, limit)))]
