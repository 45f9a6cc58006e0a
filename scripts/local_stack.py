"""docker-compose.yml without Docker: its commands and environment, as processes on loopback.

Volumes become folders, every host becomes 127.0.0.2 (where the gateway uses TLS, as it does on
any address but 127.0.0.1), and ports become free ones. The broker runs from Maven's jars, and the
database from the PostgreSQL that is installed.
"""

import argparse
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
import yaml

from fedbus.runtime.kafka.health import is_ready
from fedbus.runtime.settings import Settings

ROOT = Path(__file__).parents[1]
HOST = "127.0.0.2"
JARS = ROOT / ".tools" / "kafka"
FEDBUS = Path(sys.executable).with_name("fedbus")


def postgres_programs():
    on_path = shutil.which("initdb")
    debian = max(Path("/usr/lib/postgresql").glob("*/bin"), default=None)
    return debian or (on_path and Path(on_path).parent)


def kafka_jars():
    if not JARS.exists():
        target = f"-DoutputDirectory={JARS}.part"
        pom = ROOT / "infra" / "kafka" / "pom.xml"
        subprocess.run(
            ["mvn", "-q", "-B", "-f", pom, "dependency:copy-dependencies", target], check=True
        )
        Path(f"{JARS}.part").rename(JARS)
    return f"{JARS}/*"


def free_ports(count):
    with ExitStack() as held:
        sockets = [held.enter_context(socket.create_server((HOST, 0))) for _ in range(count)]
        return [listener.getsockname()[1] for listener in sockets]


def wait_until(done, what, seconds=90):
    give_up = time.monotonic() + seconds
    while not (result := done()):
        if time.monotonic() > give_up:
            raise TimeoutError(f"waited {seconds} s for {what}")
        time.sleep(0.1)
    return result


def kill_tree(process):
    """As `kill -9` does to a container."""
    with suppress(psutil.NoSuchProcess):
        process.suspend()  # So that it starts no more children.
        doomed = [process, *process.children(recursive=True)]
        for each in doomed:
            with suppress(psutil.NoSuchProcess):
                each.kill()
        process.wait()
        psutil.wait_procs(doomed[1:], timeout=1)


class Processes:
    """Named children with a log each. Leaving the block ends them all."""

    def __init__(self, folder, **variables):
        self.folder, self.processes = Path(folder).resolve(), {}
        self.variables = os.environ | variables
        (self.folder / "logs").mkdir(parents=True, exist_ok=True)

    def __enter__(self):
        return self

    def __exit__(self, *error):
        for name in list(self.processes):
            self.kill(name)

    def spawn(self, name, command, environment=None, user=None):
        with (self.folder / "logs" / f"{name}.log").open("ab") as log:
            self.processes[name] = psutil.Popen(
                [str(part) for part in command],
                env=environment or self.variables,
                user=user,
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        return self.processes[name]

    def kill(self, name):
        if (process := self.processes.pop(name)).poll() is None:
            kill_tree(process)

    def log(self, name):
        path = self.folder / "logs" / f"{name}.log"
        return path.read_text() if path.exists() else ""


class Server(Processes):
    """`fedbus server`, in place of the whole stack."""

    def __init__(self, folder, *arguments, **variables):
        self.home = Path(folder, "home")
        super().__init__(folder, FEDERATED_HOME=str(self.home), **variables)
        self.command = [FEDBUS, "server", "--port", *free_ports(1), *arguments]

    def start(self):
        before = self.log("server").count("serving http")
        self.spawn("server", self.command)
        wait_until(lambda: self.log("server").count("serving http") > before, "the server")
        return self


class Stack(Processes):
    def __init__(self, folder, **variables):
        super().__init__(folder, **{"FEDERATED_PUBLIC_HOST": HOST} | variables)
        self.home = self.folder / "gateway"
        known = self.folder / "ports.json"  # Invitations and the broker's data remember them.
        if not known.exists():
            names = ["8001", "9092", "9093", "9094", "5432"]
            known.write_text(json.dumps(dict(zip(names, free_ports(5), strict=True))))
        self.ports = json.loads(known.read_text())
        self.services = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]
        self.long_running = [n for n, s in self.services.items() if "restart" in s]

    def up(self):
        self.complete("keys")
        self.start("kafka")
        self.start("postgres")
        self.complete("init")
        ours = [name for name in self.long_running if name not in self.processes]
        for name in ours:
            self.start(name)
        self.wait_ready(*ours)
        return self

    def start(self, name):
        """`verification.2` is a second replica."""
        environment, user = self.environment(name), None
        if name == "kafka":
            command = self._kafka(environment)
        else:
            command = [self._local(part) for part in self.services[name.split(".")[0]]["command"]]
            if name == "postgres":
                command, user = self._postgres(command, environment)
        return self.spawn(name, command, environment, user)

    def complete(self, name):
        failed = self.start(name).wait()
        del self.processes[name]
        if failed:
            raise RuntimeError(f"{name} failed:\n{self.log(name)}")

    def kill(self, name):
        super().kill(name)
        for marker in self.folder.glob(f"*/ready-{name}"):
            marker.unlink()
        if name == "postgres":  # A container's next process could not have the old one's number.
            (self.folder / "postgres" / "data" / "postmaster.pid").unlink(missing_ok=True)

    def ready(self, name):
        if self.processes[name].poll() is not None:
            raise RuntimeError(f"{name} has stopped:\n{self.log(name)[-3000:]}")
        settings = Settings(home=self.environment(name)["FEDERATED_HOME"], instance=name)
        return is_ready(settings)

    def wait_ready(self, *names, seconds=90):
        wait_until(lambda: all(map(self.ready, names)), f"{names} to be ready", seconds)

    def environment(self, name):
        declared = self.services[name.split(".")[0]].get("environment", {})
        own = {key: self._local(value) for key, value in declared.items() if value is not None}
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        return self.variables | own | {"FEDERATED_INSTANCE": name, "PATH": path}

    def _local(self, value):
        text = re.sub(
            r"\b(kafka|postgres)(?=:\d)|0\.0\.0\.0|(?<=https://)localhost", HOST, str(value)
        )
        text = re.sub(r"\b\d{4}\b", lambda port: str(self.ports.get(port[0], port[0])), text)
        text = text.replace("/state/", f"{self.folder}/")
        return re.sub(
            r"\$\$|\$\{(\w+):-(.*?)\}",
            lambda m: self.variables.get(m[1]) or m[2] if m[1] else "$",
            text,
        )

    def _kafka(self, environment):
        """What the image's entry point does."""
        properties = self.folder / "kafka" / "server.properties"
        properties.write_text(
            "".join(
                f"{key.removeprefix('KAFKA_').lower().replace('_', '.')}={environment[key]}\n"
                for key in self.services["kafka"]["environment"]
                if key.startswith("KAFKA_")
            )
        )
        java = ["java", "-Xmx1g", "-XX:+UseSerialGC", "-Dlog4j2.level=WARN", "-cp", kafka_jars()]
        if not Path(environment["KAFKA_LOG_DIRS"]).exists():
            storage = ["kafka.tools.StorageTool", "format", "-t", environment["CLUSTER_ID"]]
            subprocess.run(
                [*java, *storage, "-c", properties], check=True, stdout=subprocess.DEVNULL
            )
        return [*java, "kafka.Kafka", properties]

    def _postgres(self, command, environment):
        programs, data = postgres_programs(), Path(environment["PGDATA"])
        password = environment["POSTGRES_PASSWORD_FILE"]
        user = "nobody" if os.geteuid() == 0 else None  # PostgreSQL will not run as root.
        if not data.exists():
            if user:
                self.folder.chmod(0o711)
                for path in (data.parent, password):
                    shutil.chown(path, user)
            options = ["-U", "postgres", "--pwfile", password, "-E", "UTF8", "--no-sync"]
            initdb = [programs / "initdb", *options, *environment["POSTGRES_INITDB_ARGS"].split()]
            subprocess.run(
                initdb, env=environment, user=user, cwd="/", check=True, capture_output=True
            )
        return [programs / command[0], *command[1:], "-c", "unix_socket_directories="], user


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", help="for its state; PostgreSQL's user must be able to enter it")
    parser.add_argument("--profile", choices=["demo"])
    arguments = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), Stack(arguments.folder) as stack:
        stack.up()
        print(f"Ready, with logs in {stack.folder / 'logs'}. In another terminal:")
        print(f"  export FEDERATED_HOME={stack.home}")
        print("  scripts/fedbus admit NAME --max-n-samples 10000", flush=True)
        if arguments.profile:
            start_demo(stack)
        while True:
            time.sleep(1)
            for name in stack.long_running:
                if stack.processes[name].poll() is not None:
                    stack.kill(name)
                    stack.start(name)


def start_demo(stack):
    (stack.folder / "demo").mkdir(exist_ok=True)
    stack.complete("demo")
    return [stack.start(name) for name in stack.services if name.startswith("exchange-")]


if __name__ == "__main__":
    main()
