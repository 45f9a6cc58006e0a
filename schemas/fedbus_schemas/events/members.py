"""Who is in the federation."""

from pydantic import Field

from fedbus_schemas.events.base import Command, Event
from fedbus_schemas.topics import Role, Topic
from fedbus_schemas.types import MemberName, Name, Pseudonym, PublicKey, Signature, Value


class Member(Value):
    pseudonym: Pseudonym
    number: int  # Its place in the order of first admission, which is also every roster's order.
    key: PublicKey | None  # None until it enrols, and again once revoked.
    max_n_samples: int
    admissions: int  # How often the operator has admitted it; each time clears its history.
    auditor: bool  # It reads the log, and is on no roster.
    certificate: str | None  # For the broker, in PEM; None on the embedded bus.


class AdmitMember(Command):
    type_name = "member.admit"

    name: MemberName
    max_n_samples: int = Field(ge=0, le=2**53)
    auditor: bool = False
    invitation: PublicKey  # The secret half goes to the member and never crosses the bus.


class RevokeMember(Command):
    type_name = "member.revoke"

    name: MemberName


class RegisterKey(Command):
    """Enrolment for a client that sends a bare key, on the operator's word or an invitation's."""

    type_name = "member.register"

    name: Name
    key: PublicKey
    voucher: Signature | None


class Enrol(Event):
    """Signed by the key to be enrolled, which the invitation vouches for."""

    type_name = "member.enrol"
    sender = Role.MEMBER
    topic = Topic.ENROLMENTS

    member: Pseudonym
    voucher: Signature


class RotateKey(Event):
    """Signed by the new key, which the current key vouches for."""

    type_name = "member.rotate-key"
    sender = Role.MEMBER
    topic = Topic.ENROLMENTS

    member: Pseudonym
    voucher: Signature


class Leave(Event):
    """Signed by the member's current key."""

    type_name = "member.leave"
    sender = Role.MEMBER
    topic = Topic.ENROLMENTS

    member: Pseudonym


class MemberChanged(Event):
    sender = Role.ADMISSION
    topic = Topic.MEMBERS
    is_decision = True

    member: Member
    revision: int  # Counts every change to any member.


class MemberAdmitted(MemberChanged):
    type_name = "member.admitted"

    invitation: PublicKey
    by: Name


class MemberEnrolled(MemberChanged):
    type_name = "member.enrolled"

    by: Name | None = None  # Whoever registered the key, where the member did not itself.


class CertificateRenewed(MemberChanged):
    type_name = "member.certificate-renewed"


class KeyRotated(MemberChanged):
    type_name = "member.key-rotated"


class MemberRevoked(MemberChanged):
    type_name = "member.revoked"

    by: Name


class MemberLeft(MemberChanged):
    type_name = "member.left"


class RevocationRecorded(Event):
    """No round opened after this has the member on its roster."""

    type_name = "member.revocation-recorded"
    sender = Role.ACCOUNTANT
    topic = Topic.ROUNDS
    is_decision = True

    member: Pseudonym
