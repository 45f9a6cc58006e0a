"""Starting the app in `flower/` in each of Flower's three ways, on loopback and without TLS."""

import json
import os
import socket
from contextlib import contextmanager

from deployments import HERE, HOST, Processes, free_ports, wait_until
from environments import QUIET, environment

APP = HERE / "flower"
# Ray looks for a public address and for a cloud around it, so it gets no network but its own.
OFFLINE = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "-"]


@contextmanager
def flower(way, folder, **job):
    """`way` is "runtime", "direct" or "simulation". Yields a count of the rounds that are done."""
    programs = environment("flower" if job["work"] == "echo" else "flower-torch") / "bin"
    variables = QUIET | {
        "PATH": f"{programs}{os.pathsep}{os.environ['PATH']}",
        "PYTHONPATH": str(APP),
        "FLWR_HOME": str(folder),
        "JOB": json.dumps(job | {"folder": str(folder)}),
    }
    with Processes(folder, **variables) as processes:
        (marks := folder / "marks").touch()
        if way == "simulation":
            processes.spawn("server", [*OFFLINE, programs / "python", APP / "app.py"])
        else:
            (runtime if way == "runtime" else direct)(processes, programs, job["members"])
        yield lambda: max(0, marks.read_text().count("\n") - 1)


def runtime(processes, programs, members):
    port, *own_ports = free_ports(members + 1)
    address, plain = f"{HOST}:{port}", ["--insecure", "--host", HOST, "--port"]
    processes.spawn("server", [programs / "flower-superlink", *plain, port])
    wait_until(lambda: listening(port), "Flower's server")
    for member, own in enumerate(own_ports):
        options = [*plain, own, "--superlink", address, "--node-config", f"partition-id={member}"]
        processes.spawn(f"node-{member}", [programs / "flower-supernode", *options])
    settings = f'[superlink.here]\naddress = "{address}"\ninsecure = true\n'
    (processes.folder / "config.toml").write_text(settings)
    processes.spawn("run", [programs / "flwr", "run", APP, "here"])


def direct(processes, programs, members):
    (port,) = free_ports(1)
    command = [programs / "python", APP / "app.py", f"{HOST}:{port}"]
    processes.spawn("server", command)
    wait_until(lambda: listening(port), "Flower's server")
    for member in range(members):
        processes.spawn(f"client-{member}", [*command, member])


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0
