"""For `stored_state.py`: an embedded federation whose log holds every kind of round and decision.

It is closed in the middle of its last job, whose selection policy has learned from earlier rounds.
"""

from pathlib import Path

import numpy as np

import fedbus
from fedbus.completing import submission
from fedbus.data.files import read_table
from fedbus.planning import make_plan
from fedbus.simulation.federation import Federation
from fedbus_schemas.events import Limits, RoundClosed

HOME = Path("embedded")
MEMBERS = "uvwxyz"
UNFINISHED_JOB = "learned"
OFF = {"privacy.unit": "off", "rounds": 1}
JOBS = {
    "findings": {"rounds": 4},
    "ceiling": {"rounds": 2},
    "secure": {"rounds": 1, "secure_aggregation": True},
    "krum": OFF | {"rule": "krum"},
    "filtered": OFF | {"rule": "filtered-median"},
    "evaluated": OFF | {"fairness.attributes": ["venue=otc"], "fairness.every": 1},
    "secure-failure": OFF | {"secure_aggregation": True},
    "network": OFF | {"method": "fedavg", "selection": "projection", "roster_size": 3},
    UNFINISHED_JOB: OFF | {"selection": "vdn", "roster_size": 3, "rounds": 4},
}


class Cheat(fedbus.Trainer):
    """In some rounds it sends a NaN, too long an update, or a share that does not fit."""

    def answer(self, ctx, opening):
        update = super().answer(ctx, opening)
        if not update.tensors:
            return update
        ((name, values), *_) = (tensors := self.updates.tensors(update.tensors)).items()
        if opening.job == "secure-failure" and opening.kind in ("masked", "survivors"):
            values = np.random.default_rng(0).integers(
                256**values.itemsize, size=values.shape, dtype=values.dtype
            )
        elif opening.job in ("findings", "krum", "filtered"):
            values = values * (np.nan if opening.round == 2 else -1e4)
        return update.model_copy(
            update={"tensors": self.updates.put_tensors(tensors | {name: values})}
        )


def connect_members(federation):
    """Each one's invitation is kept beside its state, so that it can connect again."""
    trainers = []
    for name in MEMBERS:
        directory = HOME / "members" / name
        if not directory.exists():
            directory.mkdir(parents=True)
            invitation = federation.operator.admit(name, 1000)
            (directory / "invitation").write_text(invitation.encode())
        standing = fedbus.StandingPolicy()
        policy = fedbus.Policy(1e3, require_own_noise=False, standing=standing)
        kind, invitation = Cheat if name == "z" else fedbus.Trainer, directory / "invitation"
        trainers.append(kind(f"rows/{name}.csv", directory, invitation.read_text(), policy))
        trainers[-1].connect(federation.bus)
        federation.bus.settle()
    return trainers


def run_every_kind_of_round():
    public, reference = (read_table(f"rows/{name}.csv") for name in ("public", "reference"))
    with Federation(HOME, Limits(max_epsilon=1e3, refuse_drowned_plans=False)) as federation:
        connect_members(federation)
        for job, keys in JOBS.items():
            if job in ("ceiling", "secure"):  # For one job, it has more rows than its ceiling.
                federation.operator.admit("y", 40 if job == "ceiling" else 1000)
            own_reference = None if "secure" in job else reference
            plan, given, rows = submission(make_plan(None, keys), public, own_reference)
            records = federation.bus.follow()
            federation.operator.start_job(plan, given, job, rows)
            for event in (record.signed.event for record in records):
                if job == UNFINISHED_JOB and isinstance(event, RoundClosed) and event.round == 4:
                    return
