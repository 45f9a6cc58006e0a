"""Small synthetic tables, and a real federation with handles for tests to pull."""

import contextlib
import io
import sys
import zlib
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from sqlalchemy import select

import fedbus
from fedbus import cli
from fedbus.completing import completed, given_for
from fedbus.data.files import read_table
from fedbus.data.rows import labelled_rows
from fedbus.planning import make_plan
from fedbus.privacy.cost import FREE
from fedbus.privacy.noise import NoiseSource
from fedbus.runtime.records import Outgoing
from fedbus.runtime.signing import Rejection, sign, unseal
from fedbus.simulation.federation import Federation
from fedbus.trainer.policy import Policy
from fedbus_privacy_accountant.tables import Spend
from fedbus_schemas import events
from fedbus_schemas.topics import Role

SHARED = Path(__file__).parents[2] / "shared"


def willing(*limits, **more):
    return Policy(*limits, standing=fedbus.StandingPolicy(), **{"max_job_epsilon": 1e6} | more)


TRUSTING = willing(require_own_noise=False)


def shared(path):
    if not (SHARED / path).exists():
        pytest.skip(f"the real data is not at ../shared/{path}")
    return SHARED / path


def slow(values):
    return [pytest.param(value, marks=pytest.mark.slow) for value in values]


def table(name, rows=300):
    random = np.random.default_rng(zlib.crc32(name.encode()))
    volume, spread = random.lognormal(size=rows), random.normal(size=rows)
    venue = random.choice(["dex", "otc", "spot"], rows)
    risk = np.log(volume) - spread + (venue == "otc") + random.normal(0, 0.4, rows)
    columns = {"volume": volume, "spread": spread, "venue": venue, "label": 1 * (risk > 1.2)}
    return pd.DataFrame(columns).round(4)


def plan_and_public(**keys):
    public = read_table(table("public", 120))
    plan, _ = completed(make_plan(None, {"rounds": 3} | keys), public, [public])
    return plan, given_for(plan, public)


def cheat(alter, rounds=None):
    """A trainer that passes each answer, in those rounds, through `alter(trainer, update)`."""

    class Cheat(fedbus.Trainer):
        def answer(self, ctx, opening):
            update = super().answer(ctx, opening)
            return alter(self, update) if rounds is None or opening.round in rounds else update

    return Cheat


def claiming(n_samples, rounds=None):
    return cheat(lambda _, update: update.model_copy(update={"n_samples": n_samples}), rounds)


def sending(change, rounds=(1,)):
    """A trainer that sends `change(gradient)`, as an array or as raw bytes."""

    def alter(trainer, update):
        changed = change(trainer.updates.tensors(update.tensors)["gradient"])
        if isinstance(changed, bytes):
            return update.model_copy(update={"tensors": trainer.updates.put(changed)})
        digest = trainer.updates.put_tensors({"gradient": changed})
        return update.model_copy(update={"tensors": digest})

    return cheat(alter, rounds)


class World(Federation):
    def __init__(self, home, limits=None, **options):
        super().__init__(home, limits, **{"durable": False, "noise": NoiseSource("ours")} | options)
        self.folder, self.trainers = home, {}

    def join(self, name, kind=None, data=None, policy=None, ceiling=1000, invitation=None, **own):
        invitation = invitation or self.operator.admit(name, ceiling)
        data = table(name) if data is None else data
        trainer = (kind or fedbus.Trainer)(
            data,
            self.folder / "members" / name,
            invitation,
            policy or willing(),
            NoiseSource(name),
            **own,
        )
        trainer.connect(self.bus)
        self.bus.settle()
        self.trainers[name] = trainer
        return trainer

    def restarted(self, **tables):
        """Closes every party, and opens each again from its files, some with new tables."""
        self.bus.close()
        world = World(self.folder)
        for name, old in self.trainers.items():
            world.join(
                name, type(old), tables.get(name, old.table), old.policy, invitation=old.invitation
            )
        return world

    def __getitem__(self, name):
        return self.trainers[name].member

    def start(self, job="job", reference=False, **keys):
        plan, given = plan_and_public(**keys)
        rows = labelled_rows(read_table(table("reference")), plan) if reference else None
        return self.operator.start_job(plan, given, job, rows)

    def train(self, job="job", **keys):
        self.start(job, **keys)
        self.bus.run()
        return self.logged(events.RoundClosed, job=job)

    def until(self, kind, /, **fields):
        """Runs until such an event is published, and returns it as signed."""
        for record in self.bus.follow():
            with contextlib.suppress(Rejection):
                if _matches((signed := unseal(record.value)).event, kind, fields):
                    return signed
        raise AssertionError(f"no {kind.__name__} with {fields} was published")

    def logged(self, kind, /, **fields):
        self.bus.settle()
        decisions = (unseal(e.entry.envelope).event for e in self.published(events.EntryLogged))
        return [event for event in decisions if _matches(event, kind, fields)]

    def rejections(self):
        return [rejection.reason for rejection in self.logged(events.EventRejected)]

    def findings(self, name, round, job="job"):
        verdicts = self.logged(events.UpdateJudged, job=job, round=round, member=self[name])
        return [(finding.check, finding.action) for v in verdicts for finding in v.findings]

    def key_of(self, name):
        return self.trainers[name]._worker.key

    def send(self, event, key, source=Role.MEMBER, **header):
        header = {"federation": self.charter.name, "time": self.bus.now()} | header
        signed = sign(event, key, source=source, **header)
        self.bus.publish(Outgoing.of(signed))
        return signed

    def cost(self, name):
        database = self.workers[Role.ACCOUNTANT].database
        with database.read() as db:
            return sum(db.scalars(select(Spend.cost).filter_by(member=self[name])), FREE)

    def epsilon(self, name):
        return self.cost(name).epsilon(1e-5)

    def audit(self):
        """Verifies the log and replays it."""
        self.export_log(self.folder)
        return fedbus.replay(self.folder)


def _matches(event, kind, fields):
    return isinstance(event, kind) and all(getattr(event, k) == v for k, v in fields.items())


@dataclass
class Exit:
    code: int
    out: str
    err: str


def command(*arguments):
    """Runs `fedbus` in this process. An exception that it lets through fails the test."""
    out, err = io.StringIO(), io.StringIO()
    with (
        mock.patch.object(sys, "argv", ["fedbus", *map(str, arguments)]),
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
        pytest.raises(SystemExit) as exit,
    ):
        cli.main()
    return Exit(exit.value.code, out.getvalue(), err.getvalue())
