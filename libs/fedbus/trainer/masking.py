"""The member's steps in secure aggregation. Its secrets commit with the answer that uses them."""

import logging
from dataclasses import dataclass

from fedbus.methods import method_for
from fedbus.rounds.ring import Ring
from fedbus.rounds.secure_steps import first_transcript
from fedbus.runtime.keyring import Keyring
from fedbus.runtime.service import Context
from fedbus.secure.party import Abort, Party
from fedbus.secure.plans import MAX_SECURE_ROSTER, sharers, threshold
from fedbus.tensors import Array, flatten
from fedbus.trainer.releases import Declined, Releases
from fedbus.trainer.tables import SecureSum, sums
from fedbus_schemas.events import JobAdmitted, RoundOpened

log = logging.getLogger(__name__)


@dataclass
class Masking:
    member: str
    keyring: Keyring
    releases: Releases

    def answer(self, ctx: Context, job: JobAdmitted, opening: RoundOpened) -> Array:
        if not job.plan.secure_aggregation:
            raise Declined("the plan has no secure aggregation")
        own = self._begin(job, opening) if opening.kind == "keys" else sums.get(ctx.sql, job.job)
        if own is None:
            raise Declined("it is in no sum that is under way")
        sums.put(ctx.sql, job.job, value=None)  # After the last step, or an abort, its secrets go.
        try:
            found = self._step(ctx, job, opening, own)
        except Abort as abort:
            raise Declined(str(abort)) from None
        except (LookupError, ValueError) as error:
            raise Declined("the round's transcript is missing or malformed") from error
        if opening.kind != "unmask":
            sums.put(ctx.sql, job.job, value=own)
        return found

    def _begin(self, job: JobAdmitted, opening: RoundOpened) -> SecureSum:
        if len(opening.roster) > MAX_SECURE_ROSTER:
            raise Declined(f"a secure sum has at most {MAX_SECURE_ROSTER} members")
        keys, first = job.plan.secure, first_transcript(job.plan, job.basis, opening)
        needed, key = threshold(keys, len(opening.roster)), opening.roster[self.member].key
        # Any member that it cannot vouch for may be the operator, and add no noise at all.
        known = {key, *self.releases.policy.peers}
        pinned = all(seat.key in known for seat in opening.roster.values())
        if keys.shared_noise and not pinned and self.releases.policy.peers:
            log.warning("%s: not every member is pinned, so it adds all of its own noise", job.job)
        party = Party(
            context=first["context"].tobytes(),
            identities=[row.tobytes() for row in first["identities"]],
            place=list(opening.roster).index(self.member),
            threshold=needed,
        )
        return SecureSum(
            party=party,
            key=key,
            model=opening.base_model,
            counts=first["counts"].tolist(),
            sharers=sharers(job.plan, len(opening.roster)) if pinned else 1,
        )

    def _step(self, ctx: Context, job: JobAdmitted, opening: RoundOpened, own: SecureSum) -> Array:
        party, sign = own.party, self.keyring.load(own.key).sign
        if opening.kind == "keys":
            return party.advertise(sign)
        if opening.base_model != own.model:
            raise Abort("the model changed in the middle of a sum")
        transcript = ctx.blobs.tensors(opening.transcript or "none")
        if opening.kind == "shares":
            return party.share(transcript)
        if opening.kind == "survivors":
            return party.confirm(transcript, sign)
        if opening.kind == "unmask":
            return party.unmask(transcript)
        terms, statistic, turn = self.releases.statistic(ctx, job, opening, "train")
        ring = Ring.of(method_for(job.plan), terms, own.counts)
        words = ring.encode(flatten(statistic), party.place, own.sharers, ctx.noise, turn.release)
        return party.masked(transcript, words)
