"""Everything that a member says about its rows, charged first to its own ledger."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from sqlalchemy import Connection

from fedbus.data.rows import Rows
from fedbus.methods import Method, method_for
from fedbus.methods.method import Learner, Turn
from fedbus.privacy.budget import Budget
from fedbus.privacy.cost import Cost
from fedbus.rounds.answer import compress_update, release_count, release_update
from fedbus.rounds.measuring import evaluator, held_out, prober
from fedbus.rounds.terms import cost_of_round, terms_for
from fedbus.runtime.service import Context
from fedbus.tensors import Tensors, to_bytes
from fedbus.trainer.holdings import Holdings
from fedbus.trainer.policy import Policy
from fedbus.trainer.tables import (
    Participation,
    cohorts,
    kept,
    kept_for,
    ledger,
    leftovers,
    read_id_hashes,
)
from fedbus_schemas.events import JobAdmitted, Kind, RoundOpened, Seat, Terms
from fedbus_schemas.plan import Plan

log = logging.getLogger(__name__)


class Declined(Exception):
    """The message goes to the operator, so it never depends on what the rows hold."""


@dataclass
class Releases:
    """The noise and the charge come from the plan. An opening's own figures are not trusted."""

    holdings: Holdings
    rows: Callable[[Plan], Rows]
    policy: Policy
    _learners: dict[tuple[str, Kind], Learner] = field(default_factory=dict)

    def count(self, ctx: Context, job: JobAdmitted, seat: Seat) -> int:
        own = ctx.db.get_one(Participation, job.job)
        if own.n_samples is None:
            method = method_for(job.plan)
            terms = terms_for(method, "count", {})
            if seat.book and not (self.holdings.key and self.holdings.key.book == seat.book):
                raise Declined("it was charged under a ledger that it no longer has")
            if self.holdings.key:
                own.book = self.holdings.key.book
                own.cohorts = self._choose_cohorts(ctx.sql, job, method, seat)
            own.cost += self._afford(ctx, own, method, "count")
            own.promised = method.schedule.total_cost
            if own.book:
                self._open_cohort(ctx.sql, job)
            rows = self.taking_part(ctx.sql, own, job.plan)
            own.n_samples = release_count(terms, len(rows), ctx.noise, f"{job.job}/count")
        return own.n_samples

    def update(self, ctx: Context, job: JobAdmitted, opening: RoundOpened) -> Tensors:
        if opening.kind == "train" and job.plan.secure_aggregation:
            raise Declined("the plan promised secure aggregation")
        terms, statistic, turn = self.statistic(ctx, job, opening, opening.kind)
        tensors = release_update(terms, statistic, turn.n_samples, ctx.noise, turn.release)
        if terms.compression == "none":
            return tensors
        return _compressed(ctx.sql, job.job, terms, tensors, turn.n_samples)

    def statistic(
        self, ctx: Context, job: JobAdmitted, opening: RoundOpened, kind: Kind
    ) -> tuple[Terms, Tensors, Turn]:
        """Charged and clipped, and still to be noised."""
        own, method = ctx.db.get_one(Participation, job.job), method_for(job.plan)
        if own.n_samples is None:
            raise Declined("it was asked to train before it had been counted")
        if own.finished:
            raise Declined("it has left the job")
        if kind != "train" and kind not in method.schedule.measure_costs:
            raise Declined(f"the plan has no round of kind {kind}")
        # Before the rows are touched, so that a round made to fail cannot be tried for free.
        own.cost += self._afford(ctx, own, method, kind)
        key, release = (job.job, kind), f"{job.job}/{opening.round}"
        rows = None if key in self._learners else self._chosen(ctx.sql, own, job.plan)
        turn = Turn(opening.step, own.n_samples, ctx.noise, release, kept_for(ctx.sql, job.job))
        try:
            basis, model = map(ctx.blobs.tensors, (job.basis, opening.base_model or "none"))
            method.validate_published(basis, model)
            if rows is not None:
                self._learners[key] = _learner(method, kind, basis, rows)
            terms, statistic = terms_for(method, kind, model), self._learners[key](model, turn)
            if {name: tensor.shape for name, tensor in statistic.items()} != terms.shapes:
                raise ValueError("its update would not have the round's shapes")
        except (LookupError, ValueError, TypeError) as error:
            log.error("%s: cannot train: %s", job.job, error)  # Only here may the cause be told.
            raise Declined("the round's model is missing or does not fit the method") from error
        if kind == "train":
            own.rounds += 1
            if turn.kept:
                kept.put(ctx.sql, job.job, value=to_bytes(turn.kept))
        return terms, statistic, turn

    def forget(self, job: str) -> None:
        self._learners = {key: each for key, each in self._learners.items() if key[0] != job}

    def _choose_cohorts(
        self, sql: Connection, job: JobAdmitted, method: Method, seat: Seat
    ) -> list[str]:
        """Those that the accountant has charged, and that by its own books can afford the job."""
        assert self.holdings.key
        books, cost = ledger(sql).committed(), method.schedule.total_cost
        limit = np.inf if job.plan.privacy.unit == "off" else self.policy.max_epsilon
        able = books.affording(self.holdings.key.book, cost, limit, self.policy.delta)
        charged = [name for name in able if seat.cohorts is None or name in seat.cohorts]
        return [*charged, job.job]

    def _open_cohort(self, sql: Connection, job: JobAdmitted) -> None:
        hashes, known = self.holdings.hashes(job.plan), read_id_hashes(sql)
        cohorts.put(sql, job.job, value=np.setdiff1d(hashes, known).tobytes())

    def taking_part(self, sql: Connection, own: Participation, plan: Plan) -> Rows:
        """The rows that it trains on."""
        return _for_training(plan, self._chosen(sql, own, plan))

    def _chosen(self, sql: Connection, own: Participation, plan: Plan) -> Rows:
        """A row that came after the count is in no cohort yet, and so waits for the next job."""
        if not own.book:
            return self.rows(plan)
        chosen = np.isin(self.holdings.hashes(plan), read_id_hashes(sql, own.cohorts))
        return self.rows(plan).take(chosen)

    def _afford(self, ctx: Context, own: Participation, method: Method, kind: Kind) -> Cost:
        ctx.flush()
        spent = ledger(ctx.sql).among(own.book, own.cohorts)
        cost = cost_of_round(method, kind)
        budget = Budget(self.policy.max_epsilon, self.policy.delta, spent, own.cost)
        if overdraft := budget.overdraft(cost, method.schedule):
            raise Declined(overdraft)
        return cost


def _learner(method: Method, kind: Kind, basis: Tensors, rows: Rows) -> Learner:
    plan, trained = method.plan, _for_training(method.plan, rows)
    if kind == "evaluate":
        judged = rows.take(held_out(plan, len(rows))) if plan.privacy.unit == "off" else rows
        return evaluator(method, basis, judged, lambda: trained)
    return prober(method, basis, trained) if kind == "probe" else method.learner(basis, trained)


def _for_training(plan: Plan, rows: Rows) -> Rows:
    held = held_out(plan, len(rows))
    return rows.take(~held) if held.any() else rows


def _compressed(
    sql: Connection, job: str, terms: Terms, update: Tensors, n_samples: int
) -> Tensors:
    before = leftovers.get(sql, job)
    unsent = np.frombuffer(before, np.float32) if before else None
    packed, unsent = compress_update(terms, update, n_samples, unsent)
    leftovers.put(sql, job, value=None if unsent is None else unsent.tobytes())
    return packed
