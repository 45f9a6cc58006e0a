"""Runs one service's handlers so that each event takes effect exactly once. A bus drives it."""

import logging
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from sqlalchemy import Connection, bindparam, func, select, union

from fedbus.privacy.noise import NoiseSource
from fedbus.runtime import inbox, outbox, parking, rejections, telemetry
from fedbus.runtime.blobs import BlobStore
from fedbus.runtime.database import Database, lock
from fedbus.runtime.keys import PrivateKey
from fedbus.runtime.outbox import Handled
from fedbus.runtime.records import Record
from fedbus.runtime.service import Access, Context, Events, NotYet, Service
from fedbus.runtime.signing import Rejection, Signed, authorise
from fedbus.runtime.tables import deadlines, parked, unsent
from fedbus_schemas.events import Charter
from fedbus_schemas.topics import Topic

log = logging.getLogger(__name__)

_OVERDUE = select(deadlines.table.c.subject).where(deadlines.table.c.value <= bindparam("now"))
_UNFINISHED = union(select(parked.c.shard), select(unsent.c.shard))

Arrival = tuple[Record, Signed]
# Records, in the work's own transaction, that it is done. False: another replica has done it.
Claim = Callable[[Connection], bool]


@dataclass
class Worker:
    """One thread's worth of a service. Each shard, in each replica, has its own."""

    service: Service
    database: Database
    charter: Charter
    key: PrivateKey
    blobs: BlobStore
    now: Callable[[], float]
    noise: NoiseSource = field(default_factory=NoiseSource)
    access: Access | None = None
    shard: str = ""
    on_commit: Callable[[], object] = lambda: None

    def __post_init__(self) -> None:
        # Hints that spare a query when there is nothing to find. `resume` distrusts them.
        self.maybe_parked, self._maybe_unsent = True, False
        self._bursts: dict[str, rejections.Burst] = defaultdict(rejections.Burst)

    def resume(self) -> None:
        """Picks up after a start or a crash, its own or another replica's."""
        with self.database.read() as sql:
            self.maybe_parked, self._maybe_unsent = True, outbox.holds_any(sql, self.shard)
        self.unpark()

    def receive(self, records: Sequence[Record]) -> list[Record]:
        """Returns those that must be offered again, because their lane is full."""
        arrivals = self._unseen([*filter(None, map(self._open, records))])
        if len(arrivals) > 1 and not self.maybe_parked:
            try:
                self._commit(arrivals, self._first_sight(*arrivals))
                return []
            except (NotYet, Rejection):
                pass  # Nothing has changed, and each is now tried alone.
        refused: list[Record] = []
        for record, signed in arrivals:
            behind = any(
                (r.topic, r.partition) == (record.topic, record.partition) for r in refused
            )
            if behind or not self._accept(record, signed):
                refused.append(record)
        return refused

    def act(self, action: Callable[[Context], Events], subject: str = "") -> None:
        """Runs something that no event caused, with a handler's guarantees."""
        self._transact([self.service.part("", subject)], lambda sql: [self._run(sql, None, action)])

    def unpark(self) -> None:
        while self.maybe_parked:
            with self.database.read() as sql:
                heads = parking.heads(sql, self.shard)
            self.maybe_parked = bool(heads)
            # After each success, start again from the oldest: it may have been waiting for that.
            if not any(map(self._retry, heads)):
                return

    def flush(self, publish: outbox.Publish) -> None:
        if self._maybe_unsent:
            outbox.send(self.database, self.shard, publish)
            self._maybe_unsent = False

    def next_deadline(self) -> float | None:
        with self.database.read() as sql:
            columns = deadlines.table.c.value, parked.c.expires
            times = [sql.scalar(select(func.min(column))) for column in columns]
        return min((time for time in times if time is not None), default=None)

    def overdue(self) -> list[str]:
        with self.database.read() as sql:
            return list(sql.scalars(_OVERDUE, {"now": self.now()}))

    def fire(self, subject: str) -> None:
        def if_still_due(ctx: Context) -> Events:
            if (at := deadlines.get(ctx.sql, subject)) is not None and at <= ctx.now:
                ctx.clear_deadline(subject)
                yield from self.service.deadline_handler(ctx, subject)

        self.act(if_still_due, subject)

    def unfinished_shards(self) -> list[str]:
        with self.database.read() as sql:
            return list(sql.scalars(_UNFINISHED))

    def sweep(self, before: float) -> None:
        """Forgets what is older than the federation keeps things."""

        def forget(ctx: Context) -> Events:
            inbox.forget(ctx.sql, before)
            self.service.sweeper(ctx, before)
            return ()

        self.act(forget)

    def _open(self, record: Record) -> Arrival | None:
        try:
            authorise(signed := record.signed, self.charter)
            if signed.event.topic_name != record.topic:
                raise Rejection(f"{signed.message.type} does not belong on this topic")
        except Rejection as rejection:
            self._reject_record(record, str(rejection))
            return None
        return (record, signed) if self.service.handlers_for(signed.event) else None

    def _unseen(self, arrivals: list[Arrival]) -> list[Arrival]:
        if not arrivals:
            return []
        with self.database.read() as sql:
            first_seen = inbox.positions(sql, [signed.id for _, signed in arrivals])
        unseen = []
        for record, signed in arrivals:
            if signed.id not in first_seen:
                first_seen[signed.id] = record.position
                unseen.append((record, signed))
            elif signed.from_member and first_seen[signed.id] != record.position:
                self._reject_record(record, f"this {signed.message.type} is a replay")
        return unseen

    def _accept(self, record: Record, signed: Signed) -> bool:
        lane = f"{record.topic}/{record.partition}/{self.shard}"
        if signed.from_member:
            lane = record.position  # Its own, so that a bogus event holds up nothing behind it.
        ahead, patient = 0, True
        if self.maybe_parked:
            with self.database.read() as sql:
                if signed.from_member:
                    patient = len(parking.from_member(sql, record.topic)) < parking.MAX_PER_MEMBER
                else:
                    ahead = parking.length(sql, lane)
        if ahead >= parking.MAX_PER_LANE:
            return False

        claim = self._first_sight((record, signed))
        if not ahead and self._attempt(record, signed, claim, patient=patient):
            self.unpark()
            return True
        self.maybe_parked = True
        expires = self.now() + parking.MEMBER_SECONDS if signed.from_member else None
        with self.database.write() as sql:
            claim(sql)
            parking.park(sql, record, shard=self.shard, lane=lane, expires=expires)
        return True

    def _retry(self, head: parking.Parked) -> bool:
        patient = head.expires is None or self.now() < head.expires
        return self._attempt(head.record, head.record.signed, head.remove, patient=patient)

    def _attempt(self, record: Record, signed: Signed, claim: Claim, *, patient: bool) -> bool:
        """False when the event has to wait."""
        try:
            self._commit([(record, signed)], claim)
        except (NotYet, Rejection) as problem:
            if patient and isinstance(problem, NotYet):
                return False
            self._report(record, signed, claim, f"{signed.message.type}: {problem}")
        return True

    def _commit(self, arrivals: Sequence[Arrival], claim: Claim) -> None:
        def handle(sql: Connection, record: Record, signed: Signed) -> Handled:
            with telemetry.handling(self.service.role, signed, record.headers):
                return self._run(sql, signed, self.service.handle)

        parts = [self.service.part(record.topic, signed.event.scope) for record, signed in arrivals]
        self._transact(parts, lambda sql: [handle(sql, *a) for a in arrivals] if claim(sql) else [])

    def _reject_record(self, record: Record, reason: str) -> None:
        is_guard = Topic.of(record.topic).guard is self.service.role
        if is_guard and (count := self._bursts[record.topic].add(self.now())):
            with self.database.read() as sql:
                logged = inbox.positions(sql, [record.position])
            if not logged:
                self._report(
                    record, None, self._marking({record.position: record.position}), reason, count
                )

    def _report(
        self, record: Record, signed: Signed | None, claim: Claim, reason: str, count: int = 1
    ) -> None:
        def report(sql: Connection) -> list[Handled]:
            return [
                self._run(sql, signed, lambda ctx: rejections.report(ctx, record, reason, count))
            ]

        self._transact(
            [self.service.part(record.topic, "")], lambda sql: report(sql) if claim(sql) else []
        )

    def _transact(self, parts: Sequence[str], work: Callable[[Connection], list[Handled]]) -> None:
        with self.database.write() as sql:
            lock(sql, *parts)
            handled = work(sql)
            self._maybe_unsent |= outbox.enqueue(sql, self.service, self.shard, handled)
        self.on_commit()
        for event in (event for each in handled for event in each.events if event.logged):
            log.info(event.type_name, extra={"fields": {"job": event.scope or None}})

    def _run(
        self, sql: Connection, trigger: Signed | None, action: Callable[[Context], Events]
    ) -> Handled:
        ctx = Context(
            sql, self.now(), self.charter, self.blobs, self.noise, self.access, self.key, trigger
        )
        events = list(action(ctx))
        ctx.flush()
        return Handled(ctx, events, telemetry.trace_headers(), self.now())

    def _first_sight(self, *arrivals: Arrival) -> Claim:
        return self._marking({signed.id: record.position for record, signed in arrivals})

    def _marking(self, positions: dict[str, str]) -> Claim:
        def claim(sql: Connection) -> bool:
            inbox.mark(sql, positions, self.now())
            return True  # If another replica was quicker, the insert fails.

        return claim
