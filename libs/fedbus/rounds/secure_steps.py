"""The steps of secure aggregation as rounds: what each asks for, and what its closing passes on."""

import json
from base64 import b64decode
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import reduce
from hashlib import sha256

import numpy as np

from fedbus.methods import Method
from fedbus.rounds.bounds import norm_bound
from fedbus.rounds.ring import Ring
from fedbus.secure import collector, shamir
from fedbus.secure.plans import threshold
from fedbus.secure.transcript import (
    ADVERT_BYTES,
    SEALED_BYTES,
    SIGNATURE_BYTES,
    as_row,
)
from fedbus.tensors import Array, Tensors, norm
from fedbus_schemas.events import Kind, RoundOpened, Terms
from fedbus_schemas.plan import Plan

ANSWER = "answer"  # The name of the one tensor in each step's update.


@dataclass(frozen=True)
class Step:
    failure: str | None = None  # A reason code, as is each value of `dropped`.
    dropped: dict[str, str] = field(default_factory=dict)
    transcript: Tensors | None = None
    total: Array | None = None  # Of the masked updates.
    aggregate: Array | None = None
    weights: dict[str, float] = field(default_factory=dict)


def answer_form(
    kind: Kind, transcript: Tensors, method: Method, plain: Terms
) -> tuple[tuple[int, ...], str]:
    """Its shape and type. `plain` are the terms that the round would have had in the open."""
    if kind == "masked":
        return (plain.size,), Ring.of(method, plain, transcript["counts"].tolist()).word
    size = len(transcript.get("counts", ()))
    shapes: dict[Kind, tuple[int, ...]] = {
        "keys": (ADVERT_BYTES,),
        "shares": (size, SEALED_BYTES),
        "survivors": (SIGNATURE_BYTES,),
        "unmask": (size, shamir.SHARE_BYTES),
    }
    return shapes[kind], "uint8"


def first_transcript(plan: Plan, basis: str, opening: RoundOpened) -> Tensors:
    """Members sign its context, so all of one sum were told the same plan, model and roster."""
    seats = [[member, seat.key, seat.n_samples or 1] for member, seat in opening.roster.items()]
    told = [opening.job, opening.round, opening.step, opening.base_model, basis, seats]
    context = sha256(
        json.dumps([plan.model_dump(mode="json", exclude_defaults=True), told]).encode()
    )
    return {
        "context": as_row(context.digest()),
        "members": np.array([as_row(bytes.fromhex(member)) for member in opening.roster]),
        "identities": np.array([as_row(b64decode(seat.key)) for seat in opening.roster.values()]),
        "counts": np.array([seat.n_samples or 1 for seat in opening.roster.values()], np.uint64),
    }


def close_step(
    kind: Kind,
    answers: Mapping[str, Array],
    transcript: Tensors,
    total: Array | None,
    method: Method,
    plain: Terms,
) -> Step:
    members = [row.tobytes().hex() for row in transcript["members"]]
    sound = {
        place: answers[member]
        for place, member in enumerate(members)
        if member in answers and collector.counts(kind, transcript, place, answers[member])
    }
    unsound = [member for member in answers if members.index(member) not in sound]
    dropped = dict.fromkeys(unsound, "invalid-answer")
    needed = max(method.plan.quorum, threshold(method.plan.secure, len(members)))
    if len(sound) < needed:
        return Step("too-few-answers", dropped)
    if kind == "masked":
        survivors = np.isin(np.arange(len(members)), [*sound]).astype(np.uint8)
        return Step(None, dropped, transcript | {kind: survivors}, reduce(np.add, sound.values()))
    if kind != "unmask":
        return Step(None, dropped, transcript | {kind: collector.tabled(transcript, sound)})

    assert total is not None
    if (total := collector.unmasked(transcript, total, sound, needed)) is None:
        return Step("bad-shares", dropped)
    counts, places = transcript["counts"].tolist(), np.flatnonzero(transcript["masked"])
    ring = Ring.of(method, plain, counts)
    aggregate, weights = ring.decode(total, places), ring.sizes[places] / ring.sizes[places].sum()
    longest = weights @ [norm_bound(plain, counts[at]) for at in places]
    # Anything left of a mask fills the ring evenly, which an honest sum of many values never does.
    filled = np.abs(total.view(ring.word.removeprefix("u")) / 2.0 ** (8 * total.itemsize - 1))
    if norm(aggregate) > 1.01 * longest or (len(filled) >= 32 and np.median(filled) > 0.25):
        return Step("bad-sum", dropped)
    named = {members[at]: weight for at, weight in zip(places, weights.tolist(), strict=True)}
    return Step(None, dropped, aggregate=aggregate, weights=named)
