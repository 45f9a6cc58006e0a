"""Recomputing every verdict and every round from the log and the stored updates."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from fedbus.auditor.verify import decisions
from fedbus.errors import CheckFailed
from fedbus.methods import method_for
from fedbus.privacy.noise import NoiseSource
from fedbus.rounds.revisions import EARLIER_ARITHMETIC, list_revised_fields
from fedbus.runtime.blobs import AlteredBlob, BlobStore, DistrustedBlobs, MissingBlob, digest_of
from fedbus.runtime.causality import stream_name
from fedbus.runtime.signing import Rejection, Signed, unseal
from fedbus.runtime.stored_rounds import check_stored, close_stored, evidence, stored_terms
from fedbus.tensors import Tensors, to_bytes
from fedbus_schemas import events
from fedbus_schemas.topics import Role

TOLERANCE = 1e-6
_TENSORS = ("model", "direction", "memory", "transcript")
_AFTER_SECRET_NOISE = {"model", "direction", "aggregated_update_norm"}


@dataclass
class Replayed:
    rounds: int = 0  # Of every kind.
    exact: int = 0  # Recomputed to the same bytes.
    within_tolerance: int = 0
    unchecked: list[str] = field(default_factory=list)


def replay(folder: str | PathLike[str], key: str | PathLike[str] | None = None) -> Replayed:
    """Verifies the folder's log, then raises CheckFailed at the first step that does not follow."""
    folder = Path(folder)
    auditor = _Auditor(DistrustedBlobs(folder / "blobs"))
    for index, signed in enumerate(decisions(folder / "audit.jsonl", key or folder / "audit.pub")):
        event, place = signed.event, f"entry {index} ({signed.message.type})"
        if isinstance(event, events.RoundEvent):
            place = f"entry {index} ({signed.message.type}, round {event.round} of {event.job})"
        try:
            auditor.follow(signed)
        except MissingBlob as missing:
            auditor.result.unchecked.append(f"{place}: {missing}")
        except (AlteredBlob, Rejection) as problem:
            raise CheckFailed(f"{place} does not replay: {problem}") from None
        except (KeyError, ValueError) as problem:
            raise CheckFailed(f"{place} does not follow from the log ({problem!r})") from None
    return auditor.result


class _Auditor:
    def __init__(self, blobs: BlobStore) -> None:
        self.result = Replayed()
        self._blobs = blobs
        self._limits = events.Limits()
        self._jobs: dict[str, events.JobAdmitted] = {}
        self._absent: set[str] = set()
        self._models: dict[str, str | None] = {}
        self._memories: dict[str, str | None] = {}
        self._transcripts: dict[str, str | None] = {}
        self._open: dict[tuple[str, int], events.RoundOpened] = {}
        self._verdicts: dict[tuple[str, int], list[tuple[int, events.UpdateJudged]]]
        self._verdicts = defaultdict(list)

    def follow(self, signed: Signed) -> None:
        if signed.event.scope in self._absent:
            self.result.rounds += isinstance(signed.event, events.RoundClosed)
            return
        match signed.event:
            case events.Charter() as charter:
                self._limits = charter.limits
            case events.JobAdmitted() as job:
                self._job(job)
            case events.RoundOpened() as opening:
                self._opening(opening)
            case events.UpdateJudged() as verdict if (verdict.job, verdict.round) in self._open:
                sequence = signed.message.sequence or 0
                self._verdicts[verdict.job, verdict.round].append((sequence, verdict))
                self._verdict(verdict)
            case events.RoundClosed() as closed:
                stream = stream_name(Role.VERIFICATION, closed.job)
                self._closing(closed, seen=signed.message.after.get(stream, 0))
            case events.JobFinished() as finished if finished.model:
                _same("the final model", finished.model, self._models.get(finished.job))

    def _job(self, job: events.JobAdmitted) -> None:
        self._jobs[job.job] = job
        try:
            self._blobs.path(job.basis)
        except MissingBlob:
            self._absent.add(job.job)
            self.result.unchecked.append(f"job {job.job}: its updates are not in this folder")

    def _opening(self, opening: events.RoundOpened) -> None:
        self._open[opening.job, opening.round] = opening
        _same("the base model", opening.base_model, self._models.get(opening.job))
        if opening.transcript:
            _same("the transcript", opening.transcript, self._transcripts.get(opening.job))
        terms = stored_terms(self._blobs, method_for(self._jobs[opening.job].plan), opening)
        _same("the round's terms", opening.terms.model_dump(), terms.model_dump())

    def _verdict(self, verdict: events.UpdateJudged) -> None:
        if verdict.outcome in ("late", "absent"):
            return
        if verdict.commitment is None:
            raise Rejection("it commits to no evidence")
        opening = self._open[verdict.job, verdict.round]
        found = evidence(self._blobs, verdict.commitment)
        _same("the evidence", verdict.evidence or found, found)
        signed = unseal(found.update)
        update = signed.event
        if not isinstance(update, events.UpdateSubmitted):
            raise Rejection("its evidence is not an update")
        _same(
            "the update's signer",
            (signed.key, update.job, update.round, update.member),
            (opening.roster[verdict.member].key, verdict.job, verdict.round, verdict.member),
        )
        if found.tensors:
            _same("the update's tensors", found.tensors, update.tensors)
            self._blobs.path(found.tensors)  # To a check, a lost blob would look like a bad update.

        judged = check_stored(self._blobs, opening, update, verdict.history, self._limits)
        _same("the outcome", verdict.outcome, judged.outcome)
        _same("the findings", *(_list_codes(each.findings) for each in (verdict, judged)))
        _same("the sample count", verdict.n_samples, judged.n_samples)
        _same("the norm", found.norm, judged.norm)
        _same("the cosine", found.cosine, judged.cosine)

    def _closing(self, closed: events.RoundClosed, *, seen: int) -> None:
        self.result.rounds += 1
        self._models[closed.job], self._transcripts[closed.job] = closed.model, closed.transcript
        memory, self._memories[closed.job] = self._memories.get(closed.job), closed.memory
        job, key = self._jobs[closed.job], (closed.job, closed.round)
        opening, computed = self._open.pop(key), {}
        verdicts = {v.member: v for sequence, v in self._verdicts.pop(key, ()) if sequence <= seen}
        if verdicts.keys() != opening.roster.keys():
            raise Rejection("it closed before every member had a verdict")

        def hold(tensors: Tensors) -> str:
            computed[digest := digest_of(to_bytes(tensors))] = tensors
            return digest

        ours = close_stored(
            self._blobs,
            job,
            opening,
            verdicts,
            memory=memory,
            noise=NoiseSource(),
            store=hold,
            time=closed.timestamp,
        )
        secret = job.plan.privacy.aggregator_adds_noise and ours.kind == "train" and ours.succeeded
        logged, recomputed = (_omit_messages(each, job) for each in (closed, ours))
        revised = list_revised_fields(job, opening, verdicts)
        unchecked = "the aggregator's noise is secret" if secret else None
        for name in logged:
            if name in _AFTER_SECRET_NOISE and secret:
                continue
            try:
                if name in _TENSORS and logged[name] and recomputed[name] in computed:
                    published = self._blobs.tensors(logged[name])
                    _same_tensors(name, published, computed[recomputed[name]])
                else:
                    _same(f"its {name}", logged[name], recomputed[name])
            except Rejection:
                if name not in revised:
                    raise
                unchecked = EARLIER_ARITHMETIC

        if unchecked:
            self.result.unchecked.append(f"{closed.round_id}: {unchecked}")
        elif (closed.model, closed.direction) == (ours.model, ours.direction):
            self.result.exact += 1
        else:
            self.result.within_tolerance += 1


def _list_codes(findings: Iterable[events.Finding]) -> list[tuple[str, str]]:
    return [(finding.check, finding.action) for finding in findings]


def _omit_messages(closed: events.RoundClosed, job: events.JobAdmitted) -> dict[str, Any]:
    """A job from before reason codes shows only who was dropped, and whether a step failed."""
    fields = closed.model_dump(exclude={"dropped_codes", "failure_code"})
    fields |= {"dropped": sorted(closed.dropped), "failure": closed.failure is not None}
    codes = {"dropped_codes": closed.dropped_codes, "failure_code": closed.failure_code}
    return fields | codes if job.arithmetic > 1 else fields


def _same(what: str, logged: object, recomputed: object) -> None:
    if not _close(logged, recomputed):
        raise Rejection(f"{what} is {logged!s:.200} in the log, but should be {recomputed!s:.200}")


def _close(a: object, b: object) -> bool:
    if isinstance(a, dict) and isinstance(b, dict):
        return a.keys() == b.keys() and all(_close(a[key], b[key]) for key in a)
    if isinstance(a, float) and isinstance(b, float):
        return math.isclose(a, b, rel_tol=TOLERANCE, abs_tol=TOLERANCE**2)
    return a == b


def _same_tensors(what: str, published: Tensors, recomputed: Tensors) -> None:
    same = published.keys() == recomputed.keys() and all(
        published[name].shape == tensor.shape
        and np.allclose(published[name], tensor, rtol=TOLERANCE, atol=TOLERANCE)
        for name, tensor in recomputed.items()
    )
    if not same:
        raise Rejection(f"the published {what} is not what the accepted updates give")
