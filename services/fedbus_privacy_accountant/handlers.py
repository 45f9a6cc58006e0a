from datetime import timedelta

from sqlalchemy import update

from fedbus.methods import method_for
from fedbus.privacy.cost import FREE
from fedbus.privacy.gaussian import bounded, or_infinite
from fedbus.rounds.terms import cost_of_round
from fedbus.runtime import copies
from fedbus.runtime.service import Context, Events, Rejection, Service
from fedbus.runtime.stored_rounds import stored_terms
from fedbus_privacy_accountant.ledger import Accounts
from fedbus_privacy_accountant.tables import Base, RaisedCap, Spend
from fedbus_schemas import events
from fedbus_schemas.topics import Role

service = Service(Role.ACCOUNTANT, Base.metadata)
copies.follow_members(service)
copies.follow_jobs(service)


@service.on(events.RoundProposed)
def charge_and_open(ctx: Context, proposal: events.RoundProposed) -> Events:
    plan = copies.job(ctx, proposal.job).plan
    members = copies.enrolled(ctx, since_revision=proposal.revision)
    method, counting = method_for(plan), proposal.kind == "count"
    terms = stored_terms(ctx.blobs, method, proposal)
    accounts = Accounts(ctx, proposal.job)

    charges, omitted = {}, {}
    for member in proposal.counts:
        spend = accounts.spend(member, proposal.tracking.get(member), method.schedule)
        # A member draws its count once for a job, so asking for it again reveals nothing.
        cost = FREE if counting and spend.cost else cost_of_round(method, proposal.kind)
        if member not in members:
            omitted[member] = events.Omission(cause="revoked", reason="it is no longer a member")
        elif overdraft := accounts.budget(spend).overdraft(cost, method.schedule):
            omitted[member] = events.Omission(cause="budget", reason=overdraft)
        else:
            charges[member] = spend, cost
    if len(charges) < proposal.quorum:
        yield events.RoundWithheld(job=proposal.job, round=proposal.round, omitted=omitted)
        return

    roster = {}
    for member, (spend, cost) in charges.items():
        accounts.charge(spend, cost)
        roster[member] = events.Seat(
            **members[member].model_dump(include={"key", "max_n_samples", "admissions"}),
            n_samples=proposal.counts[member],
            charged=bounded(cost.gaussian),
            spent=bounded(accounts.ledger(member).most().epsilon(ctx.charter.limits.delta)),
            book=spend.book if counting and spend.book else None,
            cohorts=tuple(spend.cohorts) if counting and spend.book else None,
        )
    yield events.RoundOpened(
        **proposal.model_dump(include=set(events.RoundRequest.model_fields)),
        terms=terms,
        roster=roster,
        omitted=omitted,
        deadline=ctx.time + timedelta(seconds=plan.deadline),
    )


@service.on(events.RaiseBudget)
def raise_budget(ctx: Context, command: events.RaiseBudget) -> Events:
    cap = Accounts(ctx, job="").cap(command.member)
    if or_infinite(command.max_epsilon) <= cap:
        raise Rejection(f"that member's cap is already {cap:g}")
    ctx.db.merge(RaisedCap(member=command.member, max_epsilon=or_infinite(command.max_epsilon)))
    yield events.BudgetRaised(**command.model_dump())


@service.on(events.JobFinished)
def release_promises(ctx: Context, finished: events.JobFinished) -> None:
    ctx.db.execute(update(Spend).filter_by(job=finished.job).values(promised=FREE))


def confirm_revocation(ctx: Context, gone: events.MemberChanged) -> Events:
    yield events.RevocationRecorded(member=gone.member.pseudonym)


service.on(events.MemberRevoked)(confirm_revocation)
service.on(events.MemberLeft)(confirm_revocation)
