"""Members and auditors against a live log, and against an operator who forks it."""

import json
import shutil
from unittest import mock

import pytest
from outside import Outside, Server

import fedbus
from fedbus.trainer import witness
from fedbus.trainer.witness import Witness
from fedbus_schemas import events
from local_stack import wait_until
from support import command


def check(member):
    return Witness(member.gateway, member.home, member.pseudonym).check(member.trainer.answered())


def test_each_update_gets_a_receipt_and_the_auditor_learns_who_cosigned(either, tmp_path):
    members = [either.member(prefix) for prefix in ("a", "b", "=1+1")]
    either.finish(members, job := either.start(rounds=1))
    found = check(members[2])
    assert (found.receipts, found.waiting, found.alarms) == (2, {}, ())

    out = tmp_path / "out"
    assert either.fedbus("audit", "export", "--format", "csv", "--out", out).code == 0
    assert "update.judged" in (out / "audit.csv").read_text()
    key = ("--key", out / "audit.pub")
    assert (
        "update.judged"
        in command("audit", "check", members[2].home / f"receipts/{job}/1.json", *key).out
    )
    (names := tmp_path / "names").write_text(either.fedbus("members", "--pseudonyms").out)
    cosigned = ("--checkpoint", out / "cosigned" / members[2].pseudonym)
    verify = ("audit", "verify", out / "audit.jsonl", *key, *cosigned, "--names", names)
    assert f"cosigned by {members[2].name}\n" in command(*verify).out
    names.write_text(names.read_text().replace(members[2].name, "another"))
    assert command(*verify).code == 1


@pytest.mark.slow
def test_an_update_that_was_acknowledged_and_dropped_raises_an_alarm(embedded, monkeypatch):
    members = [embedded.member(prefix) for prefix in "abc"]
    embedded.answer(members, job := embedded.start(rounds=1, quorum=2, deadline=3), 0)
    with mock.patch.object(members[0].link, "publish"):
        embedded.answer(members, job, 1)
    assert not check(members[0]).alarms
    embedded.awaited(events.RoundClosed, job=job, round=1)
    monkeypatch.setattr(witness, "GRACE_SECONDS", 0)
    alarms = wait_until(lambda: check(members[0]).alarms, "the alarm")
    assert alarms == (
        f"its update for round {job}/1 was acknowledged, but is missing from the log",
    )


@pytest.mark.slow
def test_tail_goes_on_from_where_it_stopped(embedded, tmp_path):
    def tailed():
        done = embedded.fedbus("audit", "tail", "--no-follow", "--json", "--out", tmp_path)
        assert done.code == 0, done.err
        return [json.loads(line)["index"] for line in done.out.splitlines()]

    members = [embedded.member(prefix) for prefix in "abc"]
    embedded.answer(members, job := embedded.start(rounds=1), 0)
    before = tailed()
    embedded.finish(members, job)
    after = tailed()
    assert before + after == list(range(len(before + after)))
    assert after


@pytest.mark.slow
def test_two_members_that_are_shown_different_logs_find_out(tmp_path):
    with Server(tmp_path / "one") as one, Server(tmp_path / "two") as two:
        first = Outside(one.start(), one.home, tmp_path)
        for name in "ab":
            command("key", "--invite", first.invite(name)[1], "--out", tmp_path / name)
        one.kill("server")
        shutil.copytree(one.home, two.home)
        sides = [Outside(server.start(), server.home, tmp_path) for server in (one, two)]
        urls = [("--server-url", side.console.gateway.address.url) for side in sides]
        tail = ("audit", "tail", "--no-follow", "--out", tmp_path / "auditor")
        for name, side, url in zip("ab", sides, urls, strict=True):
            side.invite("someone")
            assert command("audit", "receipts", "--out", tmp_path / name, *url).code == 0
        assert sides[0].fedbus(*tail).code == 0
        assert "the log has forked" in sides[1].fedbus(*tail).err

        theirs = ("--checkpoint", tmp_path / "b/state/checkpoint")
        for more in (theirs, ()):  # The alarm stays.
            done = command("audit", "receipts", "--out", tmp_path / "a", *urls[0], *more)
            assert (done.code, "the log has forked" in done.err) == (1, True)
        sides[0].fedbus("audit", "export", "--out", tmp_path / "export")
        with pytest.raises(fedbus.CheckFailed, match="has forked"):
            fedbus.check_proof(tmp_path / "a/state/fork.json", tmp_path / "export/audit.pub")
