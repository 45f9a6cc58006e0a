import secrets
from typing import Any

from sqlalchemy import func, select

from fedbus.rounds.revisions import ARITHMETIC_REVISION
from fedbus.runtime.certificates import MEMBER_DAYS
from fedbus.runtime.keys import is_signed, vouching
from fedbus.runtime.service import Context, Events, Rejection, Service
from fedbus.runtime.settings import DAY
from fedbus_admission.plans import validated_basis, with_rule
from fedbus_admission.tables import Admitted, Base, Job, UsedKey
from fedbus_schemas import events
from fedbus_schemas.topics import Role

INVITATION_SECONDS = 7 * DAY
RENEWAL_SECONDS = MEMBER_DAYS * DAY / 2

service = Service(Role.ADMISSION, Base.metadata)


@service.on(events.AdmitMember)
def admit(ctx: Context, command: events.AdmitMember) -> Events:
    member = _find(ctx, name=command.name)
    if member is None:
        member = Admitted(
            name=command.name,
            pseudonym=secrets.token_hex(32),
            admissions=0,
            auditor=command.auditor,
        )
    if member.auditor != command.auditor:
        raise Rejection("one name cannot be both a member and an auditor")
    if not (command.auditor or command.max_n_samples):
        raise Rejection("a member needs a max_n_samples above 0")
    member.max_n_samples = command.max_n_samples
    member.admissions += 1
    member.revoked = False
    member.invitation, member.invited_at = command.invitation, ctx.now
    yield events.MemberAdmitted(
        by=command.by, invitation=command.invitation, **_changed(ctx, member)
    )


@service.on(events.RevokeMember)
def revoke(ctx: Context, command: events.RevokeMember) -> Events:
    if (member := _find(ctx, name=command.name)) is None:
        # The reason is logged, so the name is not in it.
        raise Rejection("no member has that name")
    yield events.MemberRevoked(by=command.by, **_remove(ctx, member))


@service.on(events.Leave)
def let_go(ctx: Context, request: events.Leave) -> Events:
    member = _find(ctx, pseudonym=request.member)
    if member is None or member.key != ctx.signed.key:
        raise Rejection("it is not signed by that member's current key")
    yield events.MemberLeft(**_remove(ctx, member))


@service.on(events.Enrol)
def enrol(ctx: Context, request: events.Enrol) -> Events:
    # The request's own signature proves that its sender holds the key.
    member = _find(ctx, pseudonym=request.member)
    yield events.MemberEnrolled(**_use_invitation(ctx, member, ctx.signed.key, request.voucher))


@service.on(events.RegisterKey)
def register(ctx: Context, command: events.RegisterKey) -> Events:
    member = _find(ctx, name=command.name)
    if member and member.key:
        raise Rejection("it already has a key; revoke it and admit it again to replace that")
    changed = _use_invitation(ctx, member, command.key, command.voucher)
    yield events.MemberEnrolled(by=command.by, **changed)


@service.on(events.RotateKey)
def rotate(ctx: Context, request: events.RotateKey) -> Events:
    member = _find(ctx, pseudonym=request.member)
    if member is None or member.key is None:
        raise Rejection("it is not enrolled")
    _check_voucher(member, ctx.signed.key, request.voucher, by=member.key)
    _set_key(ctx, member, ctx.signed.key)
    yield events.KeyRotated(**_changed(ctx, member))


@service.on_deadline
def renew_certificate(ctx: Context, pseudonym: str) -> Events:
    if (member := _find(ctx, pseudonym=pseudonym)) and member.key:
        _certify(ctx, member, member.key)
        yield events.CertificateRenewed(**_changed(ctx, member))


@service.on(events.SubmitJob)
def admit_job(ctx: Context, command: events.SubmitJob) -> Events:
    if ctx.db.get(Job, command.job):
        raise Rejection(f"there is already a job named {command.job}")
    try:
        given = ctx.blobs.tensors(command.public_rows)
        reference = ctx.blobs.tensors(command.reference_rows) if command.reference_rows else None
    except (LookupError, ValueError) as error:
        raise Rejection("the plan's public or reference rows are missing or unreadable") from error
    plan = with_rule(command.plan, has_reference=reference is not None)
    ceilings = ctx.db.scalars(
        select(Admitted.max_n_samples).filter_by(revoked=False, auditor=False)
    ).all()
    basis = validated_basis(plan, given, reference, ceilings, ctx.charter.limits)
    ctx.db.add(Job(id=command.job))
    yield events.JobAdmitted(
        job=command.job,
        plan=plan,
        public_rows=command.public_rows,
        reference_rows=command.reference_rows,
        basis=ctx.blobs.put_tensors(basis),
        revision=_revision(ctx),
        by=command.by,
        arithmetic=ARITHMETIC_REVISION,
    )


def _use_invitation(
    ctx: Context, member: Admitted | None, key: str, voucher: str | None
) -> dict[str, Any]:
    if member is None or member.invitation is None:
        raise Rejection("it has no invitation, or has used it")
    if ctx.now > member.invited_at + INVITATION_SECONDS:
        raise Rejection("its invitation has expired")
    if voucher is not None:
        _check_voucher(member, key, voucher, by=member.invitation)
    member.invitation = None
    _set_key(ctx, member, key)
    return _changed(ctx, member)


def _remove(ctx: Context, member: Admitted) -> dict[str, Any]:
    member.revoked, member.invitation = True, None
    _set_key(ctx, member, None)
    return _changed(ctx, member)


def _check_voucher(member: Admitted, key: str, voucher: str, *, by: str) -> None:
    if not is_signed(vouching(member.pseudonym, key), by=by, signature=voucher):
        raise Rejection("neither its invitation nor its current key vouches for the new key")


def _set_key(ctx: Context, member: Admitted, key: str | None) -> None:
    """The broker changes before the commit. If that fails, the event comes again."""
    if key:
        if ctx.db.get(UsedKey, key):
            raise Rejection("that key has been enrolled before")
        ctx.db.add(UsedKey(key=key))
    if ctx.access and member.key:
        ctx.access.withdraw(member.pseudonym, member.key)
    member.key, member.certificate = key, None
    if key:
        _certify(ctx, member, key)


def _certify(ctx: Context, member: Admitted, key: str) -> None:
    if ctx.access:
        member.certificate = ctx.access.grant(member.pseudonym, key, auditor=member.auditor)
        ctx.set_deadline(member.pseudonym, ctx.now + RENEWAL_SECONDS)


def _find(ctx: Context, **identity: str) -> Admitted | None:
    return ctx.db.scalar(select(Admitted).filter_by(**identity))


def _revision(ctx: Context) -> int:
    return ctx.db.scalar(select(func.max(Admitted.revision))) or 0


def _changed(ctx: Context, member: Admitted) -> dict[str, Any]:
    member.revision = _revision(ctx) + 1
    ctx.db.add(member)
    ctx.db.flush()
    public_view = events.Member.model_validate(member, from_attributes=True)
    return {"member": public_view, "revision": member.revision}
