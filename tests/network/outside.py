"""Handles on a running federation, from outside: its operator, and members that a test steps."""

import json
import os
from functools import partial
from itertools import count
from unittest import mock

import fedbus
import local_stack
from fedbus.auditor.tail import Tail
from fedbus.deployment.operating import Console
from fedbus.privacy.noise import NoiseSource
from fedbus.remote.bus import RemoteBus
from fedbus.remote.connection import Connection
from fedbus.remote.gateway import Gateway
from fedbus.runtime.invitation import Invitation
from fedbus_schemas.topics import Topic
from local_stack import FEDBUS, wait_until
from support import command, plan_and_public, table, willing

ADMIN_KEY = "a-key-for-tests"
_names = count()


Server = partial(local_stack.Server, LEDGERLENS_ADMIN_API_KEY=ADMIN_KEY)


class Member:
    """A real trainer over the network, which answers only when it is stepped."""

    def __init__(self, name, invitation, home, via, data=None, kind=fedbus.Trainer):
        self.name, self.invitation, self.home = name, Invitation.decode(invitation), home
        self.pseudonym, self.topic = self.invitation.member, f"updates.{self.invitation.member}"
        self.gateway = Gateway(
            self.invitation.address, self.invitation.charter, self.invitation.key
        )
        self.link = Connection(self.gateway, home, via, lambda line: None)
        self.bus, policy = RemoteBus(self.link, home), willing(20, require_own_noise=False)
        data = table(name[0]) if data is None else data
        self.trainer = kind(data, home, self.invitation, policy, NoiseSource(name[0]))
        self.trainer.connect(self.bus)

    def sent(self, job):
        """How many rounds of the job it has answered, the count included."""
        return sum(s.counted + s.rounds for s in self.trainer.standings() if s.job == job)


class Outside:
    def __init__(self, processes, home, folder):
        self.processes, self.home, self.folder = processes, home, folder
        with mock.patch.dict(os.environ, FEDERATED_HOME=str(home)):
            self.console = Console("tester")
        self.operator, self.members, self.names, self.jobs = self.console.operator, [], [], []

    def fedbus(self, *arguments):
        with mock.patch.dict(os.environ, FEDERATED_HOME=str(self.home)):
            return command(*arguments)

    def name(self, prefix):
        self.names.append(f"{prefix}-{next(_names)}")
        return self.names[-1]

    def invite(self, prefix, ceiling=1000):
        name = self.name(prefix)
        return name, self.console.invite(name, ceiling, auditor=False)

    def member(self, prefix, via=None, ceiling=1000, **options):
        name, invitation = self.invite(prefix, ceiling)
        self.members.append(Member(name, invitation, self.folder / name, via, **options))
        return self.members[-1]

    def join(self, name, invitation, data, *arguments):
        options = ["--invite", invitation, "--data-path", data, "--out", self.folder / name]
        return self.processes.spawn(name, [FEDBUS, "join", "--approve-all", *options, *arguments])

    def start(self, job=None, **keys):
        self.jobs.append(self.operator.start_job(*plan_and_public(**keys), job))
        return self.jobs[-1]

    def job(self, job):
        return self.console.jobs(job)[0]

    def step_until(self, members, done, seconds=45):
        def stepped():
            for member in members:
                if not done(member):
                    member.bus.step(0.02)
            return all(map(done, members))

        wait_until(stepped, "the members", seconds)

    def answer(self, members, job, round):
        """Steps each until it has answered that round, and no further."""
        self.step_until(members, lambda member: member.sent(job) > round)

    def finish(self, members, job):
        self.step_until(
            members, lambda m: any(s.job == job and s.ended for s in m.trainer.standings())
        )
        wait_until(lambda: self.job(job).stage == "finished", "the log to catch up")

    def logged(self, kind, /, **fields):
        """From the whole log, which is verified on the way."""
        gateway = self.console.gateway
        entries = Tail.start(gateway.charter).follow(
            lambda at: gateway.read(Topic.AUDIT, at, wait=0)
        )
        events = (signed.event for _, signed in entries if isinstance(signed.event, kind))
        return [e for e in events if all(getattr(e, key) == value for key, value in fields.items())]

    def awaited(self, kind, /, **fields):
        return wait_until(lambda: self.logged(kind, **fields), f"{kind.__name__} {fields}")

    def spent(self, member):
        return json.loads(self.fedbus("budget", member.name, "--json").out)[member.name]["spent"]

    def replay(self, job):
        out = self.folder / f"export-{next(_names)}"
        assert (
            self.fedbus("audit", "export", "--job", job, "--with-updates", "--out", out).code == 0
        )
        replayed = fedbus.replay(out)
        assert not [line for line in replayed.unchecked if job in line]
        return replayed

    def close(self):
        """Leaves nobody for a later test's job to wait for."""
        for job in self.console.jobs():
            if job.stage != "finished":
                self.fedbus("job", "stop", job.admitted.job)
        for name in self.names:
            if name in self.processes.processes:
                self.processes.kill(name)
            self.fedbus("revoke", name)
        for member in self.members:
            member.link.close()
