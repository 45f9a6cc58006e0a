"""A real federation on loopback, with its operator, and `fedbus join` processes for members."""

import os
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np

HERE = Path(__file__).parent.resolve()
sys.path.insert(0, str(HERE.parent / "scripts"))
sys.path.insert(0, str(HERE / "echo"))

from fedbus.deployment.operating import Console  # noqa: E402
from fedbus_schemas.plan import Column, Plan  # noqa: E402
from local_stack import FEDBUS, HOST, Processes, Server, Stack, free_ports, wait_until  # noqa: E402

__all__ = ["FEDBUS", "HERE", "HOST", "Processes", "deployed", "free_ports", "wait_until"]


class Deployment:
    def __init__(self, processes):
        os.environ["FEDERATED_HOME"] = str(processes.home)
        self.processes, self.console = processes, Console("benchmark")
        self.services, self.members = list(processes.processes), {}

    def join(self, name, table, *options):
        invitation = self.console.invite(name, 100_000, auditor=False)
        own = ["--invite", invitation, "--data-path", table, "--out", name, "--approve-all"]
        self.members[name] = [FEDBUS, "join", *own, *options]
        return self.processes.spawn(name, self.members[name])

    def restart(self, name):
        self.processes.kill(name)
        if name in self.members:
            self.processes.spawn(name, self.members[name])
        else:
            self.processes.start(name)

    @contextmanager
    def echoing(self, members, values, *, vias=(None,), **keys):
        """An endless job whose members send the model back. Yields its name."""
        table = self.processes.folder / "rows.csv"
        table.write_text("x,label\n" + "1,0\n2,1\n" * 50)
        names = [f"{members}-{values}-{number}" for number in range(members)]
        for number, name in enumerate(names):
            via = vias[number % len(vias)]
            self.join(name, table, "--trust-operator", *(["--via", via] if via else []))
        log = self.processes.log
        wait_until(lambda: all("listening" in log(name) for name in names), "members", 300)
        fixed = {"method": "echo", "rounds": 100_000, "seed": values, "columns": [Column(name="x")]}
        plan = Plan(**fixed, clip=1e6, deadline=3600, **keys)
        yield (job := self.console.operator.start_job(plan, {"nothing": np.ones(1)}))
        self.end(job)
        for name in names:
            self.processes.kill(name)
            self.console.operator.revoke(name)
            del self.members[name]

    def end(self, job):
        if self.console.jobs(job)[0].stage != "finished":
            self.console.operator.stop_job(job)
        wait_until(lambda: self.console.jobs(job)[0].stage == "finished", "the job to end", 300)

    def rounds(self, job):
        """Those that are in the log."""
        return self.console.jobs(job)[0].steps


@contextmanager
def deployed(door, folder):
    """`door` is "Kafka", for all of docker-compose.yml, or "HTTP", for `fedbus server`."""
    paths = os.pathsep.join(filter(None, [str(HERE / "echo"), os.environ.get("PYTHONPATH")]))
    with (Stack if door == "Kafka" else Server)(folder, PYTHONPATH=paths) as processes:
        yield Deployment(processes.up() if door == "Kafka" else processes.start())
