"""What each release stored still opens. The archives hold synthetic rows and throwaway keys."""

import json
import re
import sqlite3
import tarfile
from base64 import urlsafe_b64decode, urlsafe_b64encode
from contextlib import closing
from pathlib import Path

import pandas as pd
import pytest
from outside import Member, Outside, Server

import fedbus
from fedbus.methods import METHODS
from fedbus.runtime.invitation import Invitation
from fedbus.simulation.federation import Federation
from fedbus.trainer.folder import MemberFolder
from fedbus.trainer.published import Published
from local_stack import ROOT
from stored_state import PLANS
from support import command

ARCHIVES = sorted((ROOT / "tests" / "stored").glob("*.tar.xz"))


@pytest.fixture(autouse=True, params=ARCHIVES, ids=lambda path: path.name)
def _unpacked(request, tmp_path, monkeypatch):
    with tarfile.open(request.param) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FEDERATED_KEEP_DAYS", "100000")  # Or its updates would expire one day.


def said(*arguments):
    done = command(*arguments)
    assert done.code == 0, done.err
    return done.out


def is_as_noted(text, name):
    """A later version may say more, and may round otherwise."""

    def holds(now, then):
        if isinstance(then, dict):
            return all(holds(now[key], value) for key, value in then.items())
        if isinstance(then, list):
            return len(now) == len(then) and all(map(holds, now, then))
        return now == pytest.approx(then)

    return holds(json.loads(text), json.loads(Path("expected", name).read_text()))


def test_each_method_s_model_gives_the_same_scores():
    assert set(PLANS) == METHODS.keys() - {"echo"}, "add the method to scripts/stored_state.py"
    for model in [*Path("models").iterdir(), Path("members/a/members/a").resolve()]:
        expected = pd.read_csv(f"expected/{model.name}.csv")["score"].to_numpy()
        assert expected.std() > 0
        assert fedbus.load(model).predict("rows/new.csv") == pytest.approx(expected, abs=1e-5)


def test_a_run_and_a_member_s_folder_are_read_offline():
    replayed = fedbus.replay("run")
    assert replayed.exact + replayed.within_tolerance == replayed.rounds == 3
    for folder in ("run", "members/a"):
        assert "Did joining help?" in Path(said("report", folder).strip()).read_text()
    assert is_as_noted(said("budget", "--out", "members/a", "--json"), "own-budget.json")
    assert 0 < Published.read(Path("members/a/state"), "first").weight < 1


def test_the_federation_goes_on_from_where_it_stopped(tmp_path, monkeypatch):
    monkeypatch.setenv("FEDERATED_HOME", "home")
    with Server(tmp_path) as server:
        outside = Outside(server.start(), server.home, tmp_path)
        url = outside.console.gateway.address.url
        assert is_as_noted(said("budget", "--json"), "budget.json")
        members = [
            Member(
                name,
                MemberFolder(Path("members", name)).invitation(url=url).encode(),
                Path("members", name, "state"),
                "http",
                data=f"rows/{name}.csv",
                kind=lambda *given: fedbus.Trainer(*given, id="id"),
            )
            for name in "abc"
        ]
        before = outside.spent(members[0])
        said("job", "start", "rows/plan.toml", "--name", "second")
        outside.finish(members, "second")
        assert (outside.job("second").steps, outside.job("second").failed) == (2, 0)
        assert 0 < before < outside.spent(members[0])

        there = "--server-url", url
        assert "has not forked" in said("audit", "receipts", "--out", "members/a", *there)
        invitation = Path("invitation").read_text().strip()
        news = said("audit", "tail", "--invite", invitation, "--no-follow", *there)
        assert "job.finished second" in news and "job.admitted first" not in news
        said("audit", "export", "--with-updates")

    replayed = fedbus.replay("export")
    assert replayed.exact + replayed.within_tolerance == replayed.rounds > 6
    log = "export/audit.jsonl", "export/audit.pub"
    verified = fedbus.verify_log(*log, "members/b/state/checkpoint", "pseudonyms")
    assert [verified.names[member] for member in verified.cosigners] == ["b"]
    assert "update.judged" in fedbus.check_proof("members/b/state/receipts/first/1.json", log[1])


def made_later(text):
    later, changes = re.subn(r'("version": ?)1\b', r"\g<1>99", text, count=1)
    assert changes
    return later


LATER = {
    "models/elm/model.json": "predict models/elm rows/new.csv",
    "run/result.json": "report run",
    "run/audit.jsonl": "audit verify run/audit.jsonl --key run/audit.pub",
    "members/a/models/first/result.json": "report members/a",
    "members/a/state/witness.json": "report members/a",
    "members/a/state/accounts/first": "report members/a",
    "members/a/state/receipts/first/0.json": (
        "audit check members/a/state/receipts/first/0.json --key run/audit.pub"
    ),
}


def test_a_later_version_of_each_file_is_refused():
    for name, arguments in LATER.items():
        own = (path := Path(name)).read_text()
        path.write_text(made_later(own))
        refused = command(*arguments.split())
        assert refused.code and "version 99, so it needs a later fedbus" in refused.err, name
        path.write_text(own)

    invitation = Path("invitation").read_text().strip()
    (place,) = Path("auditor/state").glob("tail-*.json")
    place.write_text(made_later(place.read_text()))
    assert "later fedbus" in command("audit", "tail", "--invite", invitation).err
    with pytest.raises(fedbus.InputError, match="the invitation has version 99"):
        Invitation.decode(
            urlsafe_b64encode(made_later(urlsafe_b64decode(invitation).decode()).encode()).decode()
        )


def test_a_later_database_is_refused():
    for path in ("home/bus.sqlite", "members/a/state/trainer.sqlite"):
        with closing(sqlite3.connect(path)) as database, database:
            database.execute("UPDATE alembic_version SET version_num = version_num || '99'")
    with pytest.raises(fedbus.InputError, match=r"bus\.sqlite is from a later fedbus"):
        Federation("home")
    assert "trainer.sqlite is from a later fedbus" in command("budget", "--out", "members/a").err
