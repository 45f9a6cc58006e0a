"""Keeping the read models. Nearly all come from the log, so they show only what is logged."""

from typing import Literal

from fedbus.runtime.service import Context, Service
from fedbus_gateway import metrics, progress, proving, queries, tables
from fedbus_schemas import events
from fedbus_schemas.topics import Role, Topic
from fedbus_schemas.views import JobView, MemberView, Point

service = Service(Role.GATEWAY, tables.metadata, unhurried={Topic.AUDIT})

_FEED, _ENTRY = tables.feed.insert(), tables.entries.insert()


def relay(ctx: Context, event: events.Event) -> None:
    ctx.sql.execute(_FEED, {"envelope": ctx.signed.to_bytes().decode()})
    for digest in event.attachments:
        tables.published.put(ctx.sql, digest, value=True)


for event_type in events.EVENT_TYPES.values():
    if event_type.topic is Topic.ROUNDS:
        service.on(event_type)(relay)


@service.on(events.AdmitMember)
def keep_name(ctx: Context, command: events.AdmitMember) -> None:
    tables.names.put(ctx.sql, ctx.signed.id, value=command.name)


@service.on(events.LogSealed)
def keep_seal(ctx: Context, sealed: events.LogSealed) -> None:
    tables.seals.put(ctx.sql, ctx.signed.message.trigger, value=ctx.signed.to_bytes().decode())


@service.on(events.EntryLogged)
def keep_entry(ctx: Context, logged: events.EntryLogged) -> None:
    message, decision = logged.entry.event, queries.decision(logged.entry)
    judged = isinstance(decision, events.UpdateJudged)
    row = {
        "offset": logged.entry.index,
        "envelope": ctx.signed.to_bytes().decode(),
        "type": decision.type_name,
        "trigger": message["trigger"],
        "job": decision.scope,
        "round": message["data"].get("round"),
        "member": message["data"]["member"] if judged else None,
        "hashes": proving.grow(ctx.sql, logged.entry),
    }
    ctx.sql.execute(_ENTRY, row)
    if isinstance(decision, events.UpdateJudged):
        _count(ctx, decision)
    if isinstance(decision, events.MemberChanged | events.BudgetRaised):
        _update_member(ctx, decision, message["trigger"])
    elif isinstance(decision, events.JobAdmitted):
        tables.jobs.put(ctx.sql, decision.job, value=JobView(admitted=decision))
    elif isinstance(decision, events.RoundAssessed):
        for member, suspicion in decision.members.items():
            tables.reputations.put(ctx.sql, member, value=suspicion.reputation)
    elif progress.moves_a_job(decision) and (job := tables.jobs.get(ctx.sql, decision.scope)):
        tables.jobs.put(ctx.sql, decision.scope, value=progress.after(job, decision))
        _plot(ctx, job, decision)
        if isinstance(decision, events.RoundClosed) and job.open_round:
            metrics.round_time.record((decision.timestamp - job.open_round.opened).total_seconds())


def _count(ctx: Context, verdict: events.UpdateJudged) -> None:
    metrics.verdicts.add(1, {"outcome": verdict.outcome})
    if verdict.outcome == "included":
        before = tables.included.get(ctx.sql, verdict.job, verdict.round) or 0
        tables.included.put(ctx.sql, verdict.job, verdict.round, value=before + 1)


def _plot(ctx: Context, job: JobView, decision: events.Event) -> None:
    """`job` is as it was before the decision."""
    figures: dict[str, object]
    match decision:
        case events.RoundClosed() if progress.uses_a_round(decision):
            tables.steps.put(ctx.sql, decision.job, decision.round, value=(step := job.steps + 1))
            figures = {"epsilon": decision.cumulative_epsilon}
        case events.RoundValued():
            step = tables.steps.get(ctx.sql, decision.job, decision.round) or 0
            figures = {"score": decision.score}
        case events.FairnessMeasured():
            step, figures = decision.measures.step, {"fairness": decision.measures}
        case _:
            return
    point = tables.points.get(ctx.sql, job.admitted.job, step) or Point(step=step)
    tables.points.put(ctx.sql, job.admitted.job, step, value=point.model_copy(update=figures))


def _update_member(
    ctx: Context, change: events.MemberChanged | events.BudgetRaised, trigger: str
) -> None:
    if isinstance(change, events.BudgetRaised):
        if view := tables.members.get(ctx.sql, change.member):
            raised = view.model_copy(update={"max_epsilon": change.max_epsilon})
            tables.members.put(ctx.sql, change.member, value=raised)
        return
    member = change.member
    before = tables.members.get(ctx.sql, member.pseudonym)
    invitation = before.invitation if before else None
    if isinstance(change, events.MemberAdmitted):
        invitation = change.invitation
    elif isinstance(change, events.MemberEnrolled | events.MemberRevoked | events.MemberLeft):
        invitation = None
    gone: Literal["left", "revoked"] = (
        "left" if isinstance(change, events.MemberLeft) else "revoked"
    )
    view = MemberView(
        member=member,
        state="enrolled" if member.key else "invited" if invitation else gone,
        invitation=invitation,
        admitted_in=before.admitted_in if before else trigger,
        max_epsilon=before.max_epsilon if before else ctx.charter.limits.max_epsilon,
    )
    tables.members.put(ctx.sql, member.pseudonym, value=view)
    for key in filter(None, (member.key, invitation)):
        if tables.owners.get(ctx.sql, key) is None:  # Nobody takes over a key by enrolling it.
            tables.owners.put(ctx.sql, key, value=member.pseudonym)
