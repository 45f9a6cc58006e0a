"""`kill -9`, on the real stack. Nothing restarts but what was killed."""

import subprocess
import threading
import time

import pytest

from fedbus.runtime.home import Home
from fedbus.runtime.service import SERVICES
from fedbus_schemas import events
from local_stack import HOST, postgres_programs, wait_until
from support import World, table

pytestmark = pytest.mark.stack


def restart(stack, *names):
    for name in names:
        stack.start(name)
    stack.wait_ready(*SERVICES)


def test_each_part_is_killed_in_mid_round_and_the_job_ends_as_if_none_was(
    on_kafka, stack, tmp_path
):
    """Scenarios 10, 17 and 18 are among these."""
    victims = [*SERVICES, "postgres", "kafka"]
    job = "each-part-killed"  # Seeded noise follows the job's name, so both runs need one.
    with World(tmp_path / "calm") as calm:
        for name in "abc":
            calm.join(name)
        models = [closed.model for closed in calm.train(job, rounds=len(victims))]

    *first, last = members = [
        on_kafka.member(prefix, via)
        for prefix, via in zip("abc", ["kafka", "http", "kafka"], strict=True)
    ]
    on_kafka.answer(members, on_kafka.start(job, rounds=len(victims)), 0)
    for round, victim in enumerate(victims, 1):
        on_kafka.answer(first, job, round)  # Two updates are acknowledged.
        stack.kill(victim)
        during = threading.Thread(target=on_kafka.answer, args=([last], job, round), daemon=True)
        if victim not in SERVICES:
            wait_until(lambda: not any(map(stack.ready, SERVICES)), "readiness to fail", 20)
        during.start()
        began = time.time()
        stack.start(victim)
        if victim in SERVICES:
            wait_until(lambda v=victim: stack.ready(v), f"{victim} to work again", 10)
        stack.wait_ready(*SERVICES)
        print(f"{victim} was working again after {time.time() - began:.1f} s")
        during.join(90)
    on_kafka.finish(members, job)

    closings, openings = (
        on_kafka.logged(kind, job=job) for kind in (events.RoundClosed, events.RoundOpened)
    )
    assert [closed.model for closed in closings] == models
    assert [opening.round for opening in openings] == list(range(len(victims) + 1))
    assert [on_kafka.spent(member) for member in members] == [pytest.approx(3)] * 3
    assert on_kafka.replay(job).exact >= len(models)


def test_kills_while_rounds_are_in_full_flight_lose_and_repeat_nothing(on_kafka, stack, tmp_path):
    """Scenario 9 too: a trainer is killed, and rejoins without enrolling again."""
    invitations = dict(on_kafka.invite(prefix) for prefix in "abc")

    def join(name):
        table(name[0]).to_csv(tmp_path / f"{name}.csv", index=False)
        path = tmp_path / f"{name}.csv"
        return on_kafka.join(name, invitations[name], path, "--max-job-epsilon=9")

    for name in invitations:
        join(name)
    wait_until(lambda: all("listening" in stack.log(name) for name in invitations), "the members")
    job, watched = on_kafka.start(rounds=40, **{"privacy.epsilon": 9}), next(iter(invitations))
    victims = [
        "audit",
        "robust-aggregation",
        "privacy-accountant",
        "verification",
        "client-selection",
    ]
    for number, victim in enumerate([*victims, [*invitations][1], "postgres", "kafka"], 1):
        wait_until(lambda n=number: f"round {4 * n} of" in stack.log(watched), "the job to move")
        stack.kill(victim)
        join(victim) if victim in invitations else stack.start(victim)
    assert [stack.processes[name].wait(120) for name in invitations] == [0] * 3
    stack.wait_ready(*SERVICES)

    wait_until(lambda: on_kafka.job(job).stage == "finished", "the log to catch up")
    assert [len(c.participants) for c in on_kafka.logged(events.RoundClosed, job=job)] == [3] * 41
    assert len(on_kafka.logged(events.UpdateJudged, job=job)) == 3 * 41
    assert on_kafka.logged(events.RoundOpened, job=job)[-1].roster.popitem()[
        1
    ].spent == pytest.approx(9)
    assert on_kafka.replay(job).exact >= 41


def test_a_member_that_enrols_while_verification_is_down_is_heard(on_kafka, stack):
    members = [on_kafka.member(prefix) for prefix in "ab"]
    stack.kill("verification")
    members.append(on_kafka.member("c"))
    stack.start("verification")
    on_kafka.finish(members, job := on_kafka.start(rounds=1))
    assert on_kafka.logged(events.RoundClosed, job=job)[1].succeeded


def test_scenario_8_a_timer_closes_the_round_and_nothing_is_spent_while_too_few_are_online(
    on_kafka,
):
    a, b, c = members = [on_kafka.member(prefix) for prefix in "abc"]
    on_kafka.answer(members, job := on_kafka.start(rounds=3, quorum=2, deadline=10), 0)
    on_kafka.answer([a, b], job, 1)
    (closed,) = on_kafka.awaited(events.RoundClosed, job=job, round=1)
    assert (closed.succeeded, closed.outcomes[c.pseudonym]) == (True, "absent")

    on_kafka.answer([a], job, 2)
    (waiting,) = on_kafka.awaited(events.JobWaiting, job=job)
    assert set(waiting.missing) == {b.pseudonym, c.pseudonym}
    assert len(on_kafka.logged(events.RoundOpened, job=job)) == 3
    assert on_kafka.spent(c) < on_kafka.spent(a) < 3
    on_kafka.finish(members, job)


def test_scenario_11_spend_outlives_every_process(on_kafka, stack):
    members = [on_kafka.member(prefix) for prefix in "abc"]
    on_kafka.finish(members, on_kafka.start(rounds=1, **{"privacy.epsilon": 9.7}))
    for name in stack.long_running:
        stack.kill(name)
    stack.up()
    assert on_kafka.spent(members[0]) == pytest.approx(9.7)

    on_kafka.answer(members, job := on_kafka.start(rounds=1), 0)
    (withheld,) = on_kafka.awaited(events.RoundWithheld, job=job)
    assert "of 10, and this round would reach 10.5" in withheld.omitted[members[0].pseudonym].reason
    assert [opening.kind for opening in on_kafka.logged(events.RoundOpened, job=job)] == ["count"]


def test_services_refuse_a_backup_that_is_two_rounds_old(on_kafka, stack, tmp_path):
    def postgres(program, *arguments):
        login = ["-h", HOST, "-p", str(stack.ports["5432"]), "-U", "postgres", "-d", "postgres"]
        secret = {"PGPASSWORD": Home(stack.folder / "postgres").password()}
        subprocess.run([postgres_programs() / program, *login, *arguments], env=secret, check=True)

    members = [on_kafka.member(prefix) for prefix in "abc"]
    on_kafka.answer(members, job := on_kafka.start(rounds=4), 0)
    on_kafka.answer(members, job, 1)
    postgres("pg_dump", "-Fc", "-f", tmp_path / "old")
    for round in (2, 3):
        on_kafka.answer(members, job, round)
    on_kafka.awaited(events.RoundOpened, job=job, round=4)
    for name in SERVICES:
        stack.kill(name)
    postgres("pg_dump", "-Fc", "-f", tmp_path / "new")

    postgres("pg_restore", "--clean", tmp_path / "old")
    for name in (
        "privacy-accountant",
        "audit",
        "client-selection",
        "verification",
        "robust-aggregation",
    ):
        assert stack.start(name).wait(30) == 1
        assert "restore the database and the broker to the same moment" in stack.log(name)[-500:]
        stack.kill(name)

    postgres("pg_restore", "--clean", tmp_path / "new")
    restart(stack, *SERVICES)
    on_kafka.finish(members, job)
    assert on_kafka.spent(members[0]) == pytest.approx(3)
    assert on_kafka.replay(job).exact >= 5
