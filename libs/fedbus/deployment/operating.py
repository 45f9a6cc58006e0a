"""The operator's commands that take more than one call."""

import getpass
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path

from fedbus.auditor.checker import log_key
from fedbus.auditor.export import blobs_named, write_log
from fedbus.auditor.pseudonyms import sign_pseudonyms
from fedbus.auditor.tail import Tail
from fedbus.completing import submission
from fedbus.data.files import read_table
from fedbus.data.formats import TableFile
from fedbus.errors import InputError, listed
from fedbus.merkle.checkpoint import Checkpoint
from fedbus.methods import method_class, method_for
from fedbus.operator import Operator
from fedbus.planning import files_named, make_plan
from fedbus.privacy.cost import Cost
from fedbus.privacy.gaussian import or_infinite
from fedbus.privacy.ledger import Charge, Ledger, job_like, jobs_left
from fedbus.remote.gateway import Gateway
from fedbus.runtime.blobs import BlobStore, MissingBlob
from fedbus.runtime.files import write_whole
from fedbus.runtime.home import Home
from fedbus.runtime.settings import Settings
from fedbus.runtime.stored_rounds import evidence
from fedbus_schemas.events import Event, LogEntry, UpdateJudged
from fedbus_schemas.topics import Role, Topic
from fedbus_schemas.views import FederationView, JobView, MemberView


class Console:
    """An operator who holds the key in FEDERATED_HOME, at the gateway that shares that folder."""

    def __init__(self, by: str | None = None) -> None:
        settings = Settings.read(operator=by)
        home = Home(settings.home)
        charter, key = home.charter, home.key(Role.OPERATOR)
        self.gateway = Gateway(home.gateway, charter, key)
        self.operator = Operator(self.gateway, key, settings.operator or getpass.getuser())

    def invite(self, name: str, max_n_samples: int, *, auditor: bool) -> str:
        address = self.gateway.view("/federation", FederationView).address
        invitation = self.operator.admit(name, max_n_samples, auditor=auditor)
        return invitation.model_copy(update={"address": address}).encode()

    def members(self) -> list[MemberView]:
        return self.gateway.view("/members", list[MemberView])

    def pseudonyms(self) -> str:
        names = {view.member.pseudonym: view.name or "" for view in self.members()}
        return sign_pseudonyms(names, self.gateway.charter, self.gateway.key)

    def jobs_left(self, view: MemberView, like: float | None) -> dict[str, float | int | None]:
        """For its most used rows, and for new ones, at ε = `like`."""
        delta, cap = self.gateway.charter.limits.delta, or_infinite(view.max_epsilon)
        books = Ledger.of(
            Charge(
                job,
                Cost(or_infinite(charge.cost), charge.renyi),
                book=charge.book,
                cohorts=charge.cohorts,
            )
            for job, charge in view.charges.items()
        )
        book = books.charges[-1].book if books.charges else ""
        last = self.jobs(books.charges[-1].job)[0].admitted.plan if books.charges else None
        job = job_like(like, method_for(last).schedule.total_cost if last else None, delta)
        return {
            "job_epsilon": job.epsilon(delta),
            "jobs_left": jobs_left(books.most(), job, cap, delta),
            "jobs_left_for_new_rows": jobs_left(books.newcomer(book), job, cap, delta),
        }

    def pseudonym(self, name: str) -> str:
        known = {view.name: view.member.pseudonym for view in self.members()}
        if name not in known:
            raise InputError(f"no member is named {name!r}; the members are {listed(known)}")
        return known[name]

    def jobs(self, job: str | None = None) -> list[JobView]:
        jobs = {view.admitted.job: view for view in self.gateway.view("/jobs", list[JobView])}
        if job and job not in jobs:
            raise InputError(f"no job is named {job!r}; the jobs are {listed(jobs) or 'none'}")
        return [jobs[job]] if job else list(jobs.values())

    def start_job(
        self,
        file: Path,
        job: str | None,
        settings: dict[str, str],
        apply_format: Callable[[Path], TableFile] = TableFile,
    ) -> str:
        plan = make_plan(file, settings, self.gateway.view("/federation", FederationView).quorum)
        files = files_named(file)
        public, reference = (
            read_table(apply_format(files[k])) if k in files else None
            for k in ("public", "reference")
        )
        if public is None and "weights" not in files and method_class(plan).needs_public_rows(plan):
            raise InputError(f'{file} must name its public rows: public = "FILE"')
        plan, given, rows = submission(plan, public, reference, files.get("weights"))
        return self.operator.start_job(plan, given, job, rows)

    def export(self, out: Path, job: str | None, *, with_updates: bool) -> int:
        """The whole log, since it proves nothing in part, and perhaps what replays one job."""
        if job:
            self.jobs(job)
        if (out / "audit.jsonl").exists():
            raise InputError(f"{out} already holds a log; choose another --out")
        out.mkdir(parents=True, exist_ok=True)
        self.operator.announce_export(job, with_updates=with_updates)
        cosigned = self.gateway.view("/log/cosignatures", dict[str, str])  # None is past the seal.
        seal, key = self.operator.seal_log(), log_key(self.gateway.charter)
        size, blobs = Checkpoint.open(seal.seal, key).size, BlobStore(out / "blobs")

        def entries() -> Iterator[LogEntry]:
            checked = Tail.start(self.gateway.charter).follow(
                partial(self.gateway.read, Topic.AUDIT)
            )
            for entry, signed in islice(checked, size):
                yield entry
                if with_updates and signed.event.scope == (job or signed.event.scope):
                    self._copy(signed.event, blobs)

        write_log(out, self.gateway.charter, entries(), seal)
        for member, note in cosigned.items():
            write_whole(out / "cosigned" / member, note.encode(), durable=False)
        return size

    def _copy(self, event: Event, blobs: BlobStore) -> None:
        for digest in blobs_named(event):
            with suppress(MissingBlob):  # It has expired. Replay reports that.
                self.gateway.download(digest, blobs)
                if isinstance(event, UpdateJudged) and (update := evidence(blobs, digest).tensors):
                    self.gateway.download(update, blobs)
