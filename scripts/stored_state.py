"""Writes tests/stored/VERSION[-SUFFIX].tar.xz: what small federations store, on synthetic rows.

Its keys are thrown away with it, and protect nothing. Once a version is released, its archive is
never made again: every later version must open it.
"""

import os
import shutil
import signal
import subprocess
import sys
import tarfile
import tempfile
from contextlib import chdir
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pandas as pd

import fedbus
import stored_rounds
from local_stack import ROOT, Processes, free_ports, wait_until

FEDBUS = Path(sys.executable).with_name("fedbus")
MEMBERS = ("a", "b", "c")
NETWORK = {"rounds": 1, "privacy.unit": "off"}
PLANS = {
    "teacher": {"rounds": 2},
    "soft-labels": {"rounds": 1, "privacy.unit": "off"},
    "elm": {"elm.neurons": 20},
    "fedavg": NETWORK,
    "qfedavg": NETWORK,
    "ditto": NETWORK,
    "fedminmax": NETWORK | {"fairness.attributes": ["venue=otc"]},
}
NOTICE = "Made by scripts/stored_state.py from synthetic rows. Every key here is throwaway.\n"


def synthetic(seed, rows):
    random = np.random.default_rng(seed)
    volume, venue = random.normal(size=rows), random.choice(["otc", "spot"], rows)
    label = 1 * (volume + (venue == "otc") > 1)
    return pd.DataFrame({"id": range(rows), "volume": volume, "venue": venue, "label": label})


def write_rows():
    Path("rows").mkdir()
    for seed, name in enumerate([*MEMBERS, "public", "reference", "new"]):
        table = synthetic(seed, 200 if name in MEMBERS else 40).round(3)
        table = table if name in MEMBERS else table.drop(columns="id")
        table.to_csv(f"rows/{name}.csv", index=False)


def write_more_rows():
    for seed, name in enumerate(stored_rounds.MEMBERS, 10):
        synthetic(seed, 200).round(3).to_csv(f"rows/{name}.csv", index=False)


def note_scores(model):
    scores = fedbus.load(model).predictions("rows/new.csv")
    Path("expected").mkdir(exist_ok=True)
    scores.to_csv(f"expected/{Path(model).name}.csv", index=False)


def simulate_each_method():
    files = [f"rows/{name}.csv" for name in MEMBERS]
    for method, keys in PLANS.items():
        options = {"public": "rows/public.csv", "test": "rows/new.csv", "drop": ["id"], "seed": 0}
        out = "run" if method == "teacher" else "scratch"
        fedbus.simulate(files, set=keys | {"method": method}, out=out, **options)
        shutil.move(f"{out}/members/a", Path("models", method))
        note_scores(f"models/{method}")
    for unwanted in ("scratch", "run/members"):
        shutil.rmtree(unwanted)


def run_a_job(processes):
    def run(*arguments, keep=None):
        said = subprocess.check_output([FEDBUS, *arguments], env=processes.variables, text=True)
        if keep:
            Path(keep).write_text(said)
        return said.strip()

    server = processes.spawn("server", [FEDBUS, "server", "--port", *free_ports(1)])
    wait_until(lambda: "serving" in processes.log("server"), "the server")
    invitations = {name: run("admit", name, "--max-n-samples", "1000") for name in MEMBERS}
    plan = 'rounds = 2\nfairness.every = 2\npublic = "public.csv"\nreference = "reference.csv"\n'
    Path("rows/plan.toml").write_text(plan)
    run("job", "start", "rows/plan.toml", "--name", "first")
    joins = []
    for name, invitation in invitations.items():
        join = ["join", "--invite", invitation, "--data-path", f"rows/{name}.csv", "--id", "id"]
        join += ["--out", f"members/{name}", "--job", "first"]
        if name == "a":
            run(*join, "--dry-run")
        joins.append(processes.spawn(name, [FEDBUS, *join]))
    assert not any(join.wait() for join in joins), [*map(processes.log, MEMBERS)]
    note_scores("members/a/models/first")

    run("admit", "auditor", "--auditor", keep="invitation")
    run("audit", "tail", "--invite", Path("invitation").read_text().strip(), "--no-follow")
    run("members", "--pseudonyms", keep="pseudonyms")
    run("budget", "--json", keep="expected/budget.json")
    run("budget", "--json", "--out", "members/a", keep="expected/own-budget.json")
    server.send_signal(signal.SIGINT)
    server.wait()
    for name in MEMBERS[1:]:  # They are like the first one's.
        shutil.rmtree(f"members/{name}/models")
        shutil.rmtree(f"members/{name}/members")


def anonymous(entry):
    if entry.name.endswith((".html", "-shm", "/lock")) or entry.name == "logs":
        return None
    if entry.isfile():
        content = Path(entry.name).read_bytes()
        assert not any(os.fsencode(path) in content for path in (Path.cwd(), ROOT)), entry.name
    return entry.replace(uid=0, gid=0, uname="", gname="", deep=False)


def main():
    archive = ROOT / "tests" / "stored" / f"{'-'.join([version('fedbus'), *sys.argv[1:]])}.tar.xz"
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        Path("README").write_text(NOTICE)
        Path("models").mkdir()
        write_rows()
        write_more_rows()
        simulate_each_method()
        stored_rounds.run_every_kind_of_round()
        with Processes(folder, FEDERATED_HOME="home", FEDERATED_OPERATOR="operator") as processes:
            run_a_job(processes)
        archive.parent.mkdir(exist_ok=True)
        with tarfile.open(archive, "w:xz") as tar:
            for path in sorted(Path().iterdir()):
                tar.add(path, filter=anonymous)
    print(f"{archive.relative_to(ROOT)}: {archive.stat().st_size:,} bytes")


if __name__ == "__main__":
    main()
