"""The operator's side: signed commands, each of which waits for the decision on it."""

import secrets
import time
from collections.abc import Iterator
from typing import Protocol, TypeVar

from fedbus.data.rows import Rows
from fedbus.errors import CheckFailed, InputError
from fedbus.methods import method_for
from fedbus.runtime.blobs import digest_of
from fedbus.runtime.invitation import Invitation
from fedbus.runtime.keys import PrivateKey, public
from fedbus.runtime.records import Outgoing
from fedbus.runtime.signing import Signed, sign
from fedbus.tensors import Tensors, to_bytes
from fedbus_schemas import events
from fedbus_schemas.plan import Plan
from fedbus_schemas.topics import Role

E = TypeVar("E", bound=events.Event)


class Desk(Protocol):
    """Where commands are handed in: a gateway, or a bus in this process."""

    charter: events.Charter

    def upload(self, digest: str, content: bytes) -> None: ...

    def publish(self, outgoing: Outgoing) -> None: ...

    def replies(self, to: Signed) -> Iterator[Signed]: ...


class Operator:
    def __init__(self, desk: Desk, key: PrivateKey, name: str = "operator") -> None:
        self._desk, self._key, self._name = desk, key, name

    def admit(self, name: str, max_n_samples: int, *, auditor: bool = False) -> Invitation:
        """Admitting a member again sets its ceiling and clears its history, but not its spend."""
        secret = PrivateKey.generate()
        command = events.AdmitMember(
            by=self._name,
            name=name,
            max_n_samples=max_n_samples,
            auditor=auditor,
            invitation=public(secret),
        )
        return Invitation(
            name=name,
            member=self._ask(command, events.MemberAdmitted).member.pseudonym,
            secret=secret.private_bytes_raw().hex(),
            charter=self._desk.charter,
        )

    def register(self, name: str, key: str, voucher: str | None) -> None:
        command = events.RegisterKey(by=self._name, name=name, key=key, voucher=voucher)
        self._ask(command, events.MemberEnrolled)

    def revoke(self, name: str) -> None:
        """Returns once no further round can open with this member."""
        command = self._send(events.RevokeMember(by=self._name, name=name))
        self._reply(self._reply(command, events.MemberRevoked), events.RevocationRecorded)

    def start_job(
        self, plan: Plan, given: Tensors, job: str | None = None, reference: Rows | None = None
    ) -> str:
        """`given` is from the method. Reference rows go only to a method that can use them."""
        labelled = None
        if reference and method_for(plan).can_examine:
            labelled = self._upload(reference.to_tensors())
        command = events.SubmitJob(
            by=self._name,
            job=job or f"job-{secrets.token_hex(4)}",
            plan=plan,
            public_rows=self._upload(given),
            reference_rows=labelled,
        )
        return self._ask(command, events.JobAdmitted).job

    def stop_job(self, job: str) -> None:
        self._ask(events.StopJob(by=self._name, job=job), events.JobStopped)

    def resume_job(self, job: str) -> None:
        self._ask(events.ResumeJob(by=self._name, job=job), events.JobResumed)

    def raise_budget(self, member: str, max_epsilon: float | None) -> None:
        """`member` is a pseudonym. None lifts the cap."""
        command = events.RaiseBudget(by=self._name, member=member, max_epsilon=max_epsilon)
        self._ask(command, events.BudgetRaised)

    def request_drill(self, drill: events.Drill, table: bytes) -> None:
        self._desk.upload(drill.table, table)
        self._ask(events.RequestDrill(by=self._name, drill=drill), events.DrillAccepted)

    def announce_export(self, job: str | None, *, with_updates: bool) -> None:
        command = events.ExportLog(by=self._name, job=job, with_updates=with_updates)
        self._ask(command, events.LogExported)

    def seal_log(self) -> events.LogSeal:
        return self._ask(events.SealLog(by=self._name), events.LogSealed).seal

    def _upload(self, tensors: Tensors) -> str:
        data = to_bytes(tensors)
        self._desk.upload(digest := digest_of(data), data)
        return digest

    def _ask(self, command: events.Command, decision: type[E]) -> E:
        event = self._reply(self._send(command), decision).event
        assert isinstance(event, decision)
        return event

    def _send(self, command: events.Command) -> Signed:
        federation = self._desk.charter.name
        signed = sign(
            command, self._key, federation=federation, source=Role.OPERATOR, time=time.time()
        )
        self._desk.publish(Outgoing.of(signed))
        return signed

    def _reply(self, to: Signed, decision: type[events.Event]) -> Signed:
        for reply in self._desk.replies(to):
            if isinstance(reply.event, events.EventRejected):
                raise InputError(reply.event.reason.removeprefix(f"{to.message.type}: "))
            if isinstance(reply.event, decision):
                return reply
        raise CheckFailed(
            f"{to.message.type} is not decided yet, as a service is down or behind; "
            "it will take effect when that service is back"
        )
