"""`check` and `close` over a blob store, just as the services and replay both run them."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from datetime import datetime
from functools import lru_cache
from pathlib import Path
from threading import get_ident
from typing import cast

import numpy as np

from fedbus.data.rows import Rows
from fedbus.methods import Method, method_for
from fedbus.methods.examiner import Examiner, Prober
from fedbus.privacy.noise import NoiseSource
from fedbus.rounds.check import Judgement, check
from fedbus.rounds.close import Accepted, Setting, close
from fedbus.rounds.record import closing_record
from fedbus.rounds.secure_steps import first_transcript
from fedbus.rounds.terms import terms_for
from fedbus.rules import RULES
from fedbus.runtime.blobs import AlteredBlob, BlobStore, MissingBlob
from fedbus.runtime.signing import unseal
from fedbus.tensors import MAX_HEADER_BYTES, TensorFile, Tensors
from fedbus_schemas.events import (
    Evidence,
    History,
    JobAdmitted,
    Limits,
    RoundClosed,
    RoundOpened,
    RoundRequest,
    Terms,
    UpdateJudged,
    UpdateSubmitted,
)
from fedbus_schemas.plan import Plan


def check_stored(
    blobs: BlobStore,
    opening: RoundOpened,
    update: UpdateSubmitted,
    history: History,
    limits: Limits,
) -> Judgement:
    direction = opening.direction if opening.kind == "train" else None
    return check(
        opening,
        update,
        tensors=_update_path(blobs, opening, update),
        direction=TensorFile(blobs.path(direction)) if direction else None,
        history=history,
        growth_factor=limits.growth_factor,
    )


def close_stored(
    blobs: BlobStore,
    job: JobAdmitted,
    opening: RoundOpened,
    verdicts: Mapping[str, UpdateJudged],
    *,
    memory: str | None,
    noise: NoiseSource,
    store: Callable[[Tensors], str],
    time: datetime,
) -> RoundClosed:
    """`memory` is the last closing's."""
    probing = opening.kind == "probe"
    needs_reference = probing or RULES[job.plan.rule].needs_reference
    setting = setting_for(blobs, job, opening, with_reference=needs_reference)
    if probing:
        prober = _get_prober(blobs, job.plan, job.basis, str(job.reference_rows), get_ident())
        setting = replace(setting, prober=prober)
    if opening.kind == "keys":
        setting = replace(setting, transcript=first_transcript(job.plan, job.basis, opening))
    elif opening.transcript:
        setting = replace(setting, transcript=blobs.tensors(opening.transcript))
    if memory:
        setting = replace(setting, memory=blobs.tensors(memory))
    included = {m: v for m, v in verdicts.items() if v.outcome == "included"}
    commitments = {member: str(verdict.commitment) for member, verdict in included.items()}
    counts = {member: verdict.n_samples for member, verdict in included.items()}
    closing = close(opening, accepted_updates(blobs, commitments, counts), setting, noise)
    return closing_record(
        opening,
        verdicts,
        closing,
        model=None if closing.model is None else store(closing.model),
        direction=None if closing.aggregate is None else store(closing.aggregate),
        transcript=None if closing.transcript is None else store(closing.transcript),
        memory=memory if closing.memory is None else store(closing.memory),
        delta=job.plan.privacy.delta,
        time=time,
    )


def setting_for(
    blobs: BlobStore, job: JobAdmitted, opening: RoundOpened, *, with_reference: bool
) -> Setting:
    rows = job.reference_rows if with_reference else None
    return Setting(
        method_for(job.plan),
        blobs.tensors(job.basis),
        blobs.tensors(opening.base_model) if opening.base_model else None,
        Rows.from_tensors(blobs.tensors(rows)) if rows else None,
    )


def stored_terms(blobs: BlobStore, method: Method, request: RoundRequest) -> Terms:
    model = {} if request.kind == "count" else blobs.tensors(str(request.base_model))
    transcript = blobs.tensors(request.transcript) if request.transcript else None
    return terms_for(method, request.kind, model, transcript)


def reference_examiner(blobs: BlobStore, job: JobAdmitted, most: int) -> tuple[Rows, Examiner]:
    """A fixed sample of the reference rows. Each thread prepares them once for a job."""
    return _examiner(blobs, job.plan, job.basis, str(job.reference_rows), most, get_ident())


@lru_cache(maxsize=4)
def _examiner(
    blobs: BlobStore, plan: Plan, basis: str, reference: str, most: int, thread: int
) -> tuple[Rows, Examiner]:
    rows = Rows.from_tensors(blobs.tensors(reference))
    rows = rows.take(np.sort(np.random.default_rng(0).permutation(len(rows))[:most]))
    return rows, method_for(plan).examiner(blobs.tensors(basis), rows)


@lru_cache(maxsize=4)
def _get_prober(blobs: BlobStore, plan: Plan, basis: str, reference: str, thread: int) -> Prober:
    rows = Rows.from_tensors(blobs.tensors(reference))
    return method_for(plan).create_reference_prober(blobs.tensors(basis), rows)


def accepted_updates(
    blobs: BlobStore, commitments: Mapping[str, str], n_samples: Mapping[str, int]
) -> dict[str, Accepted]:
    accepted = {}
    for member, commitment in commitments.items():
        found = evidence(blobs, commitment)
        tensors = blobs.tensors(found.tensors) if found.tensors else {}
        update = cast(UpdateSubmitted, unseal(found.update, vouched=True).event)
        accepted[member] = Accepted(n_samples[member], tensors, found.norm or 0.0, update.n_samples)
    return accepted


def evidence(blobs: BlobStore, commitment: str) -> Evidence:
    return Evidence.model_validate_json(blobs.get(commitment))


def _update_path(blobs: BlobStore, opening: RoundOpened, update: UpdateSubmitted) -> Path | None:
    largest = 8 * opening.terms.size + MAX_HEADER_BYTES
    try:
        path = blobs.path(update.tensors) if update.tensors else None
    except (MissingBlob, AlteredBlob):
        return None
    return path if path and path.stat().st_size <= largest else None
