"""A member's trainer: handlers like a service's, over the member's own key, ledger and rows."""

from collections.abc import Callable
from functools import partial
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd
from sqlalchemy import func, select
from sqlalchemy.orm import Session

from fedbus.data.cells import fold
from fedbus.data.files import Source
from fedbus.data.rows import Rows
from fedbus.data.table import Table
from fedbus.errors import CheckFailed, InputError
from fedbus.methods import method_for
from fedbus.methods.method import Contribution
from fedbus.privacy.cost import FREE
from fedbus.privacy.gaussian import bounded
from fedbus.privacy.noise import NoiseSource
from fedbus.rounds.secure_steps import ANSWER
from fedbus.runtime import copies
from fedbus.runtime.blobs import BlobStore
from fedbus.runtime.bus import Bus
from fedbus.runtime.invitation import Invitation
from fedbus.runtime.keyring import Keyring
from fedbus.runtime.keys import public, signature, vouching
from fedbus.runtime.service import Context, Events, Service
from fedbus.runtime.worker import Worker
from fedbus.tensors import Array, Tensors
from fedbus.trainer.holdings import Holdings, IdKey, OwnNetwork, unique_ids
from fedbus.trainer.masking import Masking
from fedbus.trainer.policy import Policy
from fedbus.trainer.published import Published
from fedbus.trainer.reading import read_member_table, store_format, tolerate_bad_cells
from fedbus.trainer.releases import Declined, Releases
from fedbus.trainer.stance import Stance, Standing
from fedbus.trainer.tables import (
    Base,
    Identity,
    Participation,
    answered,
    answers,
    kept_for,
    ledger,
    leftovers,
    read_id_hashes,
    sums,
)
from fedbus_schemas.events import (
    SECURE_STEPS,
    JobAdmitted,
    JobFinished,
    Present,
    RollCall,
    RotateKey,
    RoundClosed,
    RoundOpened,
    Tracking,
    UpdateSubmitted,
)
from fedbus_schemas.plan import Plan
from fedbus_schemas.topics import Role

if TYPE_CHECKING:
    from fedbus.networks.workload import TorchTask
    from fedbus.remote.connection import Via


class Trainer:
    """`home` keeps its keys, ledger and updates. Started on the same one, it carries on."""

    def __init__(
        self,
        data: "Source | Table | TorchTask",
        home: str | PathLike[str],
        invitation: Invitation | str,
        policy: Policy | None = None,
        noise: NoiseSource | None = None,
        *,
        label: str | None = None,
        id: str | None = None,
    ) -> None:
        """`label` is the member's name for the plan's label column, and `id` names its rows."""
        self.holdings: Holdings
        if isinstance(data, str | PathLike | pd.DataFrame | Table):
            table = data if isinstance(data, Table) else read_member_table(data, Path(home))
            self.holdings = Holdings(
                tolerate_bad_cells(table), label, IdKey.new(id) if id else None
            )
        else:
            self.holdings = OwnNetwork(data)
        self.table = self.holdings.table
        self.table.require(filter(None, [label]))
        if id:
            unique_ids(self.table, id)
        self.home = Path(home)
        self.invitation = (
            Invitation.decode(invitation) if isinstance(invitation, str) else invitation
        )
        self.member = self.invitation.member
        self.policy = policy or Policy()
        self._noise = noise or NoiseSource()
        self._keyring = Keyring(self.home / "keys")
        self._releases = Releases(self.holdings, self.rows, self.policy)
        self._masking = Masking(self.member, self._keyring, self._releases)
        self._stance = Stance(self.policy, self.holdings)

    def adopt(self, stored: IdKey | None, known_hashes: Array) -> None:
        """Once it has followed rows by id it always does, or every later row would be charged."""
        given = self.holdings.key
        if stored and given and fold(given.column) != fold(stored.column):
            raise InputError(
                f"the ledger in {self.home} follows column {stored.column!r}, not "
                f"{given.column!r}; under other ids, old rows would pass for new ones"
            )
        if stored and not given:
            unique_ids(self.table, stored.column)
        self.holdings.key = stored or given
        self.holdings.log_unknown_ids(known_hashes)

    def connect(self, bus: Bus) -> None:
        """Enrols if it has not yet, and from then on answers the rounds that it is asked to."""
        service = Service(Role.MEMBER, Base.metadata)
        service.on(JobAdmitted)(self._learn_of_job)
        service.on(RollCall)(self._answer_roll_call)
        service.on(RoundOpened)(self._answer_round)
        if self.policy.max_rounds:
            service.on(RoundClosed)(self._leave_when_done)
        service.on(JobFinished)(self._finish_job)

        self._bus = bus
        self.updates = BlobStore(self.home / "updates", durable=bus.durable)
        database = bus.database(self.home / "trainer.sqlite", service.tables)
        with database.read() as sql:
            identity, known_hashes = sql.execute(select(Identity)).first(), read_id_hashes(sql)
        if identity and identity.member != self.member:
            raise InputError(f"{self.home} belongs to another member than this invitation")
        self.adopt(identity.id_key if identity else None, known_hashes)
        store_format(self.table, self.home, durable=bus.durable)
        if identity and public(self.invitation.key) in identity.invitations:
            key = self._keyring.load(identity.key)
        else:
            key = self._keyring.create()  # Each invitation enrols a new key.
        charter = self.invitation.charter
        self._worker = Worker(service, database, charter, key, bus.blobs, bus.now, self._noise)
        self._worker.act(self._arrive)
        # Updates wait in the member's own store until they are committed, and only then travel.
        bus.attach(self.member, self._worker, attachments=self.updates)

    @property
    def key(self) -> str:
        """Its public key, for peers to pin."""
        return public(self._worker.key)

    def rotate_key(self) -> None:
        old, new = self._worker.key, self._keyring.create()

        def rotate(ctx: Context) -> Events:
            ctx.db.get_one(Identity, self.member).key = public(new)
            ctx.key = new
            yield RotateKey(
                member=self.member, voucher=signature(old, vouching(self.member, public(new)))
            )

        self._worker.act(rotate)
        self._worker.key = new
        self._bus.wake(self.member)

    def decide(self, job: str, approved: bool) -> None:
        """Answers for a job that the policy leaves open. Only a yes outlasts this run."""

        def record(ctx: Context) -> Events:
            ctx.db.get_one(Participation, job).approved = approved
            yield from self._presence(ctx, job)

        self._stance.asked.add(job)
        self._worker.act(record)
        self._bus.wake(self.member)

    def epsilon(self) -> float:
        """The most that any row has spent across all jobs, by its own books."""
        with self._worker.database.read() as sql:
            return ledger(sql).most().epsilon(self.policy.delta)

    def standings(self) -> list[Standing]:
        """Where it stands in each job that it has heard of."""
        with self._worker.database.read() as sql:
            return self._stance.standings(sql)

    def answered(self) -> list[tuple[str, int]]:
        with self._worker.database.read() as sql:
            return answered(sql)

    def taking_part(self, job: str) -> Rows:
        """The rows that a job uses. Only the member may know even how many they are."""
        with self._worker.database.read() as sql:
            own = Session(sql).get_one(Participation, job)
            return self._releases.taking_part(sql, own, self._stance.job(sql, job).plan)

    def published(self, job: str) -> Published:
        with self._worker.database.read() as sql:
            admitted, own = copies.jobs.get(sql, job), Session(sql).get(Participation, job)
        if not (admitted and own and own.model):
            raise CheckFailed(f"job {job} has not finished with a model")
        basis, model = map(self._bus.blobs.tensors, (admitted.basis, own.model))
        try:
            method_for(admitted.plan).validate_published(basis, model)
        except (LookupError, ValueError) as error:
            raise CheckFailed(f"job {job}'s final model does not fit its plan: {error}") from error
        return Published(basis, model, own.weight)

    def lesson(self, job: str) -> Tensors:
        """What a finished job published, for the member's own model to be made from."""
        found = self.published(job)
        with self._worker.database.read() as sql:
            rows = Session(sql).get_one(Participation, job).n_samples or 1
            plan, kept = self._stance.job(sql, job).plan, kept_for(sql, job)
        sent = Contribution(partial(self.taking_part, job), found.weight / rows, kept)
        return method_for(plan).lesson(found.basis, found.model, sent)

    def run(
        self, via: "Via | None" = None, progress: Callable[[str], object] = lambda line: None
    ) -> dict[str, Any]:
        """Joins over the network until the approved jobs end, and returns each one's model.

        That is its own module with the final weights, or else what `fedbus.load` would give.
        """
        from fedbus.trainer.following import Following

        return Following(self, progress).models(via)

    def rows(self, plan: Plan) -> Rows:
        """What it trains on."""
        return self.holdings.rows(plan)

    def answer(self, ctx: Context, opening: RoundOpened) -> UpdateSubmitted:
        """What it sends in a round, which may be a refusal."""
        job = copies.job(ctx, opening.job)
        update = partial(
            UpdateSubmitted,
            job=job.job,
            round=opening.round,
            member=self.member,
            base_model=opening.base_model,
        )
        if objection := self._stance.refusal(ctx, job):
            return update(declined=objection)
        try:
            if opening.kind == "count":
                return update(n_samples=self._releases.count(ctx, job, opening.roster[self.member]))
            if opening.kind in SECURE_STEPS:
                tensors = {ANSWER: self._masking.answer(ctx, job, opening)}
            else:
                tensors = self._releases.update(ctx, job, opening)
        except Declined as refusal:
            return update(declined=str(refusal))
        own = ctx.db.get_one(Participation, job.job)
        last = opening.kind in ("train", "unmask") and self._has_had_enough(own)
        return update(
            n_samples=own.n_samples or 0, tensors=self.updates.put_tensors(tensors), last=last
        )

    def _arrive(self, ctx: Context) -> Events:
        identity = ctx.db.get(Identity, self.member) or Identity(member=self.member, invitations=[])
        identity.id_key, identity.max_epsilon = self.holdings.key, self.policy.max_epsilon
        if identity.key != public(ctx.key):
            identity.key = public(ctx.key)
            identity.invitations = [*identity.invitations, public(self.invitation.key)]
            ctx.db.add(identity)
            yield self.invitation.enrolment(ctx.key)
        # Its policy or its table may have changed since it last said where it stood.
        for job in ctx.db.scalars(select(Participation.job).filter_by(finished=False)).all():
            yield from self._presence(ctx, job)

    def _learn_of_job(self, ctx: Context, admitted: JobAdmitted) -> None:
        # The first plan under a name stands, or the operator could change it after consent.
        if ctx.db.get(Participation, admitted.job) is None:
            copies.jobs.put(ctx.sql, admitted.job, value=admitted)
            number = ctx.db.scalar(select(func.count()).select_from(Participation))
            ctx.db.add(Participation(job=admitted.job, number=number))

    def _answer_roll_call(self, ctx: Context, call: RollCall) -> Events:
        if self.member in call.members:
            yield from self._presence(ctx, call.job)

    def _answer_round(self, ctx: Context, opening: RoundOpened) -> Events:
        seat = opening.roster.get(self.member)
        if not seat or not self._keyring.holds(seat.key) or ctx.time > opening.deadline:
            return
        if answers.get(ctx.sql, opening.job, opening.round) is None:
            update = self.answer(ctx, opening)
            answers.put(ctx.sql, opening.job, opening.round, value=update)
            ctx.key = self._keyring.load(seat.key)
            yield update

    def _leave_when_done(self, ctx: Context, closed: RoundClosed) -> None:
        own = ctx.db.get(Participation, closed.job)
        if own and not own.finished and closed.ends_a_step and self._has_had_enough(own):
            self._end(ctx, own, closed.model if closed.direction else None, closed.weights)

    def _has_had_enough(self, own: Participation) -> bool:
        return self.policy.max_rounds is not None and own.rounds >= self.policy.max_rounds

    def _finish_job(self, ctx: Context, finished: JobFinished) -> None:
        if (own := ctx.db.get(Participation, finished.job)) and not own.finished:
            self._end(ctx, own, finished.model, finished.weights)

    def _end(
        self, ctx: Context, own: Participation, model: str | None, weights: dict[str, float]
    ) -> None:
        own.model, own.weight = model, weights.get(self.member, 0.0)
        own.finished, own.promised = True, FREE
        leftovers.put(ctx.sql, own.job, value=None)
        sums.put(ctx.sql, own.job, value=None)
        self._releases.forget(own.job)

    def _presence(self, ctx: Context, name: str) -> Events:
        job, own = copies.job(ctx, name), ctx.db.get_one(Participation, name)
        if self._stance.approval(job, own) is None:
            return  # The job waits a little for silence, and not at all after a refusal.
        if refusal := "it has left the job" if own.finished else self._stance.refusal(ctx, job):
            yield Present(job=name, member=self.member, declined=refusal)
            return
        self.rows(job.plan)  # A missing extra stops it here, before any charge.
        key, limit = self.holdings.key, bounded(self.policy.max_epsilon)
        tracking = Tracking(book=key.book, max_epsilon=limit) if key else None
        yield Present(job=name, member=self.member, tracking=tracking)
