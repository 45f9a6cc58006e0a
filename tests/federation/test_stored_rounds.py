"""Each release's log of every kind of round still replays, and its unfinished job carries on."""

import json
import tarfile
from dataclasses import replace

import pytest

import fedbus
import stored_rounds
from fedbus.rounds.check import Judgement
from fedbus.rules import RULES
from fedbus.rules.reasons import MESSAGES
from fedbus.simulation.federation import Federation
from fedbus.trainer.witness import witnessed
from fedbus_schemas import events
from local_stack import ROOT

KINDS = "count", "train", "probe", "evaluate"
DECISIONS = "dropped", "failure", "excluded_participants", "readings"
# The first archive was made before these rounds were.
ARCHIVES = sorted({*(ROOT / "tests/stored").glob("*.xz")} - {ROOT / "tests/stored/0.1.0.tar.xz"})


@pytest.fixture
def reword_messages(monkeypatch):
    def reword():
        for code in MESSAGES:
            monkeypatch.setitem(MESSAGES, code, "reworded")
        for name in ("refuse", "clamp"):
            add = getattr(Judgement, name)
            monkeypatch.setattr(Judgement, name, lambda j, check, _, add=add: add(j, check, "new"))

    return reword


@pytest.mark.parametrize("archive", ARCHIVES, ids=lambda path: path.name)
def test_an_old_log_replays_after_rewording_and_its_job_finishes(
    archive, tmp_path, monkeypatch, reword_messages
):
    with tarfile.open(archive) as files:
        files.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    reword_messages()
    with Federation(stored_rounds.HOME) as federation:
        trainers = stored_rounds.connect_members(federation)
        federation.bus.run()
        closings = [*federation.published(events.RoundClosed)]
        jobs = {job.job for job in trainers[0].standings() if job.counted and job.ended}
        federation.export_log(stored_rounds.HOME)
    assert jobs == stored_rounds.JOBS.keys()
    assert sum(c.job == stored_rounds.UNFINISHED_JOB and c.trained for c in closings) == 4
    assert {closed.kind for closed in closings} == {*events.SECURE_STEPS, *KINDS}
    assert all(any(getattr(closed, name) for closed in closings) for name in DECISIONS)

    replayed = fedbus.replay(stored_rounds.HOME)
    assert replayed.rounds == len(closings)
    assert {line.partition("/")[0] for line in replayed.unchecked} <= {"ceiling", "network"}
    assert all("fedbus 0.1.0 computed it differently" in line for line in replayed.unchecked)


def test_a_new_log_replays_after_rewording_and_not_with_another_code(
    found, monkeypatch, reword_messages
):
    world = found(5)
    (closed,) = world.train(rule="krum", rounds=1)[1:]
    assert {*closed.dropped_codes.values()} == {"outlying"}
    reword_messages()
    assert world.audit().exact == 2
    krum = RULES["krum"]

    def decide(ballot):
        decision = krum.decide(ballot)
        return replace(decision, dropped=dict.fromkeys(decision.dropped, "far"))

    monkeypatch.setitem(RULES, "krum", replace(krum, decide=decide))
    with pytest.raises(fedbus.CheckFailed, match="dropped_codes"):
        fedbus.replay(world.folder)


def test_a_fork_alarm_from_before_codes_stays_permanent(tmp_path):
    stored = {"version": 1, "alarms": ["the log has forked", "its update is missing"]}
    (tmp_path / "witness.json").write_text(json.dumps(stored))
    assert witnessed(tmp_path).alarm_codes == ("fork", "missing")
