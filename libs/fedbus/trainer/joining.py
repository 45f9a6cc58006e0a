"""`join`: from a member's file to its saved models, or to the page for counsel."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date
from os import PathLike
from pathlib import Path

from fedbus.errors import InputError, listed
from fedbus.methods import method_for
from fedbus.pages import page
from fedbus.privacy.gaussian import bounded
from fedbus.privacy.ledger import Ledger
from fedbus.remote.connection import Via
from fedbus.remote.gateway import Gateway, Refused, Unreachable
from fedbus.runtime.blobs import digest_of_file
from fedbus.runtime.invitation import Invitation
from fedbus.runtime.keyring import Keyring
from fedbus.trainer.consent import Review
from fedbus.trainer.folder import MemberFolder
from fedbus.trainer.following import Following, origin_of
from fedbus.trainer.policy import Policy, plan_digest
from fedbus.trainer.report import keep_account, write_report
from fedbus.trainer.saving import Saved, Source, save
from fedbus.trainer.stance import Standing
from fedbus.trainer.tables import ledger, read_id_hashes
from fedbus.trainer.trainer import Trainer
from fedbus_schemas.events import JobAdmitted
from fedbus_schemas.views import JobView


@dataclass
class Joining:
    """Run again with the same folder, it carries on."""

    invitation: Invitation
    data: PathLike[str]
    folder: MemberFolder
    policy: Policy
    label: str | None
    id: str | None
    progress: Callable[[str], object]
    alarms: tuple[str, ...] = ()  # About the log, once it has run.

    def __post_init__(self) -> None:
        invitation = self.invitation
        self.policy = replace(self.policy, reviewed=self.folder.reviewed())
        self._gateway = Gateway(invitation.reach(), invitation.charter, invitation.key)
        self._trainer = Trainer(
            self.data, self.folder.state, invitation, self.policy, label=self.label, id=self.id
        )
        self._digest = digest_of_file(Path(self.data))

    def dry_run(self) -> Path:
        """Writes the page for counsel. It enrols nobody, and only reads the list of jobs."""
        books = Ledger()
        if self.folder.has_joined:
            with self.folder.books() as (sql, identity):
                books = ledger(sql)
                self._trainer.adopt(identity.id_key, read_id_hashes(sql))
                if self.invitation.secret == self.folder.invitation().secret:
                    self._gateway.key = Keyring(self.folder.state / "keys").load(identity.key)
        try:
            jobs = self._open_jobs()
        except Unreachable as outage:
            self.progress(f"{outage}; the page describes a default job")
            jobs = []
        jobs = [job for job in jobs if job.job in self.policy.jobs or not self.policy.jobs]
        policy = replace(self.policy, reviewed={})
        review = Review(self.invitation.name, self._trainer.holdings, policy, books, jobs)
        text = page(f"Joining as {review.member}: for sign-off, {date.today()}", review.sections())
        for job in review.list_acceptable_jobs():
            review.holdings.log_doubts(job.job, job.plan)
        self.folder.note_reviewed({job.job: plan_digest(job.plan) for job in jobs})
        (path := self.folder.path / "consent.html").write_text(text, encoding="utf-8")
        return path

    def run(self, via: Via | None, rotate_key: bool, ask: Callable[[str], bool]) -> list[Saved]:
        self._check_before_enrolling()
        following, models = Following(self._trainer, self.progress, ask), self.folder.models
        with following.connected(via) as bus:
            self.folder.keep(self.invitation)
            if rotate_key:
                self._trainer.rotate_key()
            saved = following.until_done(bus, self._save, lambda job: (models / job).exists())
            self.alarms = following.await_receipts()
            for job in saved:
                with suppress(Unreachable, Refused):
                    keep_account(following.gateway, self.folder, job)
        if results := [result for result in saved.values() if result]:
            write_report(self.folder)
        following.raise_failure()
        return results

    def _open_jobs(self) -> list[JobAdmitted]:
        views = self._gateway.view("/jobs", list[JobView])
        return [view.admitted for view in views if view.stage != "finished"]

    def _check_before_enrolling(self) -> None:
        jobs = []
        try:
            jobs = self._open_jobs()
        except Refused:
            pass  # The invitation is used, or bad. Enrolment tells which.
        except Unreachable:
            if not self.folder.has_joined:
                raise  # The first time, a wrong address is likelier than an outage.
        if not (self.policy.jobs or self.policy.standing or self.policy.asks):
            running = f" (under way: {listed(job.job for job in jobs)})" if jobs else ""
            raise InputError(
                f"no job is approved, and there is no terminal to ask at; give --job ID{running}, "
                "--standing-policy FILE or --approve-all"
            )
        for job in jobs:
            if self.policy.approves(job, date.today()):
                self._trainer.rows(job.plan)

    def _save(self, job: Standing) -> Saved:
        self.progress(f"{job.job}: fitting its own model, with and without what the job published")
        trainer = self._trainer
        if method_for(plan := job.admitted.plan).fits_locally and not len(trainer.rows(plan)):
            raise InputError(" ".join(trainer.holdings.doubts(plan)))
        origin = origin_of(job)
        trainer.published(job.job).keep(self.folder.state, job.job)
        source, lesson = Source(trainer.holdings, self._digest), trainer.lesson(job.job)
        spent, member = bounded(trainer.epsilon()), self.invitation.name
        return save(self.folder, job.job, member, source, origin, lesson, spent, job.rounds)
