"""A trainer over the network, until its jobs end."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeVar

from fedbus.errors import CheckFailed, InputError, listed
from fedbus.fitting.detector import Detector, Origin
from fedbus.methods import method_for
from fedbus.privacy.gaussian import bounded
from fedbus.remote.bus import RemoteBus
from fedbus.remote.connection import Connection, Via
from fedbus.remote.gateway import POLL_SECONDS, Gateway, Refused, Unreachable
from fedbus.runtime.files import exclusive
from fedbus.trainer.consent import describe
from fedbus.trainer.holdings import OwnNetwork
from fedbus.trainer.stance import Standing
from fedbus.trainer.trainer import Trainer
from fedbus.trainer.witness import GRACE_SECONDS, Witness, Witnessed

T = TypeVar("T")
log = logging.getLogger(__name__)

_QUIET_SECONDS = 1.0
_WITNESS_SECONDS = 60.0
_LOG_LAG_SECONDS = 10.0


def origin_of(job: Standing) -> Origin:
    return Origin(job=job.job, epsilon=bounded(job.epsilon), plan=job.admitted.plan)


@dataclass
class Following:
    trainer: Trainer
    progress: Callable[[str], object]
    ask: Callable[[str], bool] = lambda question: False
    _failures: list[Exception] = field(default_factory=list)

    @contextmanager
    def connected(self, via: Via | None) -> Iterator[RemoteBus]:
        invitation, home = self.trainer.invitation, self.trainer.home
        self.gateway = gateway = Gateway(invitation.reach(), invitation.charter, invitation.key)
        with (
            exclusive(home, "join"),
            closing(Connection(gateway, home, via, self.progress)) as link,
        ):
            self.trainer.connect(bus := RemoteBus(link, home))
            self.progress(f"{invitation.name} is enrolled, and listening over {link.via}")
            yield bus

    def models(self, via: Via | None) -> dict[str, Any]:
        policy = self.trainer.policy
        if not (policy.jobs or policy.standing):
            raise InputError("no job is approved; give the trainer fedbus.Policy(jobs=[...])")
        with self.connected(via) as bus:
            over = {job.job for job in self.trainer.standings() if job.ended} - set(policy.jobs)
            models = self.until_done(bus, self._model, over.__contains__)
            self.await_receipts()
        self.raise_failure()
        return models

    def raise_failure(self) -> None:
        """For a model that could not be fitted. That depends on the rows, so it waits until the
        member has done all that the operator can see."""
        if self._failures:
            raise self._failures[0]

    def await_receipts(self) -> tuple[str, ...]:
        """The log lags a little behind the rounds. Returns any alarms."""
        start = time.monotonic()
        while (found := self._witness()) and found.waiting and not found.alarms:
            if time.monotonic() - start > _LOG_LAG_SECONDS + GRACE_SECONDS * bool(found.closed):
                break
            time.sleep(0.3)
        return found.alarms if found else ()

    def _witness(self) -> Witnessed | None:
        trainer = self.trainer
        try:
            found = Witness(self.gateway, trainer.home, trainer.member).check(trainer.answered())
        except (Unreachable, Refused):  # The broker alone is enough to train.
            return None
        for alarm in found.alarms[:5]:
            log.error("ALARM: %s", alarm)
        return found

    def until_done(
        self, bus: RemoteBus, keep: Callable[[Standing], T], is_kept: Callable[[str], bool]
    ) -> dict[str, T | None]:
        """Until the named jobs have ended, or with none named until it has a new model."""
        saved: dict[str, T | None] = {}
        shown: dict[str, int] = {}
        announced: set[str] = set()
        wait, named = _QUIET_SECONDS, set(self.trainer.policy.jobs)
        witnessed = time.monotonic()
        while True:
            news = bus.step(wait)
            if time.monotonic() - witnessed > _WITNESS_SECONDS:
                self._witness()
                witnessed = time.monotonic()
            known = self.trainer.standings()
            jobs = [job for job in known if job.approved or (job.ended and job.counted)]
            running = [job for job in jobs if not job.ended]
            for job in running:
                if not job.objection and job.job not in announced:
                    announced.add(job.job)
                    device = method_for(job.admitted.plan).describe_device()
                    self.progress(f"{job.job}: device: {device}")
                    self._warn(job)
                if job.counted and shown.get(job.job) != job.rounds:
                    self._show(job)
                    shown[job.job] = job.rounds

            undecided = [job for job in known if job.approved is None and not job.ended]
            if undecided and not news:  # Until then it may be reading of jobs that are long over.
                self._decide(undecided[0])
                continue
            if any(not job.objection for job in running):
                wait = _QUIET_SECONDS if undecided else POLL_SECONDS
                continue
            learned = (job for job in jobs if job.ended and job.counted and job.has_model)
            for job in learned:
                if not (job.job in saved or is_kept(job.job)):
                    saved[job.job] = self._try_keep(keep, job)
            waiting = named - {job.job for job in jobs if job.ended}
            if shown and not (saved or running or waiting):
                raise CheckFailed(
                    f"{listed(shown)} ended with no round that succeeded, so there is no model"
                )
            if (saved or named) and not waiting:
                return saved
            if news:
                wait = _QUIET_SECONDS
            elif running:
                job = running[0]
                raise InputError(
                    f"{self.trainer.table.name} cannot join {job.job}: {job.objection}"
                )
            elif wait != POLL_SECONDS:
                wait = POLL_SECONDS
                if refused := [job.job for job in known if not (job.approved or job.ended)]:
                    self.progress(f"not approved, and so declined: {listed(refused)}")
                self.progress(f"waiting for {listed(waiting) or 'a new job'} to be started")

    def _try_keep(self, keep: Callable[[Standing], T], job: Standing) -> T | None:
        try:
            return keep(job)
        except Exception as error:
            self.progress(f"{job.job}: no model could be saved: {error}")
            self._failures.append(error)
            return None

    def _decide(self, job: Standing) -> None:
        if job.objection:
            self.progress(f"{job.job} is declined: {job.objection}")
            self.trainer.decide(job.job, False)
            return
        self._warn(job)
        offer = describe(
            job.admitted, self.trainer.policy.delta, self.trainer.rows(job.admitted.plan)
        )
        self.trainer.decide(job.job, self.ask(f"{offer} Take part?"))

    def _show(self, job: Standing) -> None:
        plan = job.admitted.plan
        if job.rounds:
            self.progress(f"{job.job}: sent round {job.rounds} of {plan.rounds}")
            return
        taking_part, rows = len(self.trainer.taking_part(job.job)), len(self.trainer.rows(plan))
        resting = f"; {rows - taking_part:,} have spent their budget" * (taking_part < rows)
        self.progress(f"{job.job}: sent a noisy count of its {taking_part:,} rows{resting}")

    def _warn(self, job: Standing) -> None:
        self.trainer.holdings.log_doubts(job.job, job.admitted.plan)

    def _model(self, job: Standing) -> object:
        plan, lesson = job.admitted.plan, self.trainer.lesson(job.job)
        if isinstance(self.trainer.holdings, OwnNetwork):
            return self.trainer.holdings.task.holding(lesson)
        return Detector(
            origin_of(job), method_for(plan).fit(self.trainer.rows(plan), lesson), lesson
        )
