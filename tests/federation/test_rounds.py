"""Rosters, deadlines and outages."""

from itertools import permutations

import numpy as np
import pytest

import fedbus
from fedbus.data.files import read_table
from fedbus.data.rows import labelled_rows
from fedbus.methods import method_for
from fedbus.models.metrics import average_precision
from fedbus.privacy.noise import NoiseSource
from fedbus.rounds.close import Accepted, Setting, close
from fedbus.runtime.records import Outgoing
from fedbus.runtime.signing import unseal
from fedbus.tensors import to_bytes
from fedbus_schemas import events
from fedbus_schemas.topics import Role
from support import TRUSTING, claiming, plan_and_public, sending, table


def models(world):
    return [closed.model for closed in world.logged(events.RoundClosed)]


def test_a_rounds_record_has_the_audit_fields(found):
    world = found(3)
    last = world.train()[-1]
    multiplier = method_for(plan_and_public()[0]).schedule.noise_multiplier
    assert last.round_id == "job/3"
    assert last.participants == tuple(world[name] for name in "abc")
    assert last.excluded_participants == last.weight_capped_participants == ()
    assert (last.noise_multiplier, last.dp_delta) == (multiplier, 1e-5)
    assert last.dp_epsilon_consumed == pytest.approx(fedbus.epsilon(multiplier, 1))
    assert last.cumulative_epsilon == pytest.approx(3)
    assert last.aggregated_update_norm > 0
    assert last.timestamp.utcoffset().total_seconds() == 0


@pytest.mark.parametrize("method", ["teacher", "soft-labels"])
def test_scenario_2_an_exchange_with_no_fraud_takes_part_and_gets_a_model(found, method):
    world, clean = found(0), table("clean", 400).query("label == 0").head(200)
    for name in "abc":
        world.join(name, policy=TRUSTING)
    trainer = world.join("clean", data=clean, policy=TRUSTING)
    keys = {"method": method} | ({"privacy.unit": "off"} if method == "soft-labels" else {})
    assert all(len(closed.participants) == 4 for closed in world.train(rounds=2, **keys))

    plan, _ = plan_and_public(**keys)
    test = labelled_rows(read_table(table("test")), plan)
    student = method_for(plan).fit(trainer.rows(plan), trainer.lesson("job"))
    assert average_precision(test.labels, student.scores(test.features)) > 0.7


def test_scenario_3_columns_and_categories_are_matched_by_name(found):
    tidy, shuffled = found(3), found(2)
    rows = table("c")[["label", "venue", "spread", "volume"]]
    shuffled.join("c", data=rows.assign(venue=rows.venue.str.upper()).rename(columns=str.title))
    tidy.train()
    shuffled.train()
    assert models(shuffled) == models(tidy)


def test_scenario_3_a_member_without_a_column_declines_and_names_it(found):
    world = found(3)
    world.join("d", data=table("d").rename(columns={"spread": "margin"}))
    assert all(closed.succeeded for closed in world.train())
    assert [d.reason for d in world.logged(events.JobDeclined)] == [
        "its table has no column 'spread'"
    ]
    assert world.epsilon("d") == 0


def test_scenario_5_zero_samples_fail_the_round_and_the_job_goes_on(found):
    world = found(0)
    for name in "ab":
        world.join(name, claiming(0, rounds=[1]))
    counted, failed, trained = world.train(rounds=2, quorum=2)
    assert world.findings("a", 1) == world.findings("b", 1) == [("samples", "refused")]
    assert (failed.succeeded, failed.model) == (False, counted.model)
    assert trained.succeeded


def test_scenario_7_an_update_for_an_earlier_round_enters_neither(found):
    world = found(4)
    world.start(rounds=7)
    world.until(events.RoundOpened, round=4)
    offline = world.bus.detach(world["d"])
    world.until(events.RoundOpened, round=5)
    stale = events.UpdateSubmitted(job="job", round=4, member=world["d"], n_samples=300)
    world.send(stale, world.key_of("d"))
    world.bus.attach(world["d"], offline, world.trainers["d"].updates)
    world.bus.run()

    verdicts = world.logged(events.UpdateJudged, member=world["d"])
    assert [(v.round, v.outcome) for v in verdicts[4:6]] == [(4, "absent"), (4, "late")]
    included = [world["d"] in closed.participants for closed in world.logged(events.RoundClosed)]
    assert (included[4], included[5], included[-1]) == (False, False, True)


def test_scenario_7_a_slow_member_on_the_next_roster_is_accepted_there(found):
    world = found(3)
    world.start(rounds=5)
    update = world.until(events.UpdateSubmitted, round=4, member=world["a"]).event
    world.until(events.RoundOpened, round=5)
    world.send(update, world.key_of("a"))
    world.bus.run()
    assert len(world.rejections()) == 1
    assert world["a"] in world.logged(events.RoundClosed)[5].participants
    assert world.audit().exact == 6


def test_scenario_8_a_timer_closes_the_round_and_the_log_names_the_absentee(found):
    world = found(3)
    world.start(quorum=2, deadline=10)
    opened = world.until(events.RoundOpened, round=1).message.time
    world.bus.detach(world["c"])
    world.bus.run()

    closed = world.logged(events.RoundClosed)[1]
    assert (closed.timestamp - opened).total_seconds() == pytest.approx(10)
    assert (closed.succeeded, closed.outcomes[world["c"]]) == (True, "absent")
    assert world["c"] not in world.logged(events.RoundOpened)[2].roster


def test_scenario_9_a_member_that_restarts_while_sending_counts_once(found, monkeypatch):
    world = found(3)
    world.start()
    world.until(events.RoundOpened, round=1)
    publish, topic = world.bus.publish, f"updates.{world['a']}"

    def lose_connection(outgoing):
        publish(outgoing)
        if outgoing.topic == topic:
            raise ConnectionError

    monkeypatch.setattr(world.bus, "publish", lose_connection)
    with pytest.raises(ConnectionError):
        world.bus.run()
    with world.restarted() as world:
        world.bus.run()
        sent = [unseal(record.value) for record in world.bus.log.read(topic)]
        first, again = (s.to_bytes() for s in sent if getattr(s.event, "round", None) == 1)
        assert first == again
        assert len(world.logged(events.MemberEnrolled)) == 3
        assert len(world.logged(events.UpdateJudged, round=1, member=world["a"])) == 1
        assert world.trainers["a"].epsilon() == pytest.approx(3)


def test_scenario_10_the_aggregator_keeps_two_updates_through_a_restart(found):
    calm, world = found(3), found(3)
    calm.train()
    world.start()
    world.until(events.RoundOpened, round=1)
    world.bus.detach(world["c"])
    assert len(world.logged(events.UpdateJudged, round=1)) == 2
    with world.restarted() as world:
        world.bus.run()
        assert models(world) == models(calm)


def test_an_outage_of_verification_past_the_deadline_loses_no_update(found):
    calm, world = found(3), found(3)
    calm.train()
    world.start()
    world.until(events.RoundOpened, round=1)
    verification = world.bus.detach(Role.VERIFICATION)
    world.bus.run()
    assert len(models(world)) == 1
    world.bus.attach(Role.VERIFICATION, verification)
    world.bus.run()
    assert models(world) == models(calm)


def test_scenario_17_a_repeated_decision_is_one_entry_and_one_charge(found):
    world = found(3)
    world.start()
    repeated = [world.until(kind, round=1) for kind in (events.RoundProposed, events.RoundOpened)]
    for signed in repeated:
        world.bus.publish(Outgoing.of(signed))
    world.bus.run()
    for logged in list(world.bus.log.read("audit"))[-3:]:
        world.bus.publish(Outgoing("audit", logged.value, {}))
    assert [opening.round for opening in world.logged(events.RoundOpened)] == [0, 1, 2, 3]
    assert world.epsilon("a") == pytest.approx(3)
    assert world.audit().exact == 4


@pytest.mark.parametrize("rule", ["mean", "geometric-median"])
def test_scenario_19_the_order_of_arrival_does_not_change_a_byte(found, rule):
    world = found(3)
    world.start()
    opening = world.until(events.RoundOpened, round=1).event
    terms = opening.terms.model_copy(update={"shapes": {"change": (1,)}, "clip": 1e9})
    method = method_for(plan_and_public(method="soft-labels", rule=rule)[0])
    values = dict(zip(opening.roster, [1e8, 1, -1e8], strict=True))

    closings = [
        close(
            opening.model_copy(update={"terms": terms}),
            {m: Accepted(10, {"change": np.float32([values[m]])}, abs(values[m])) for m in order},
            Setting(method, {}, {"soft_labels": np.zeros(1)}),
            NoiseSource(),
        )
        for order in permutations(values)
    ]
    assert len({to_bytes(closing.model) for closing in closings}) == 1
    assert closings[0].aggregate["change"][0] == pytest.approx(
        1 / 3 if rule == "mean" else 1, abs=0.7
    )


def test_a_random_roster_has_its_size_and_only_its_members_are_charged(found):
    world = found(6)
    world.train(rounds=6, selection="random", roster_size=3)
    counted, *trained = world.logged(events.RoundOpened)
    assert len(counted.roster) == 6
    assert {len(opening.roster) for opening in trained} == {3}
    assert len({tuple(opening.roster) for opening in trained}) > 2
    for name in world.trainers:
        picks = sum(world[name] in opening.roster for opening in trained)
        assert world.cost(name).gaussian == pytest.approx(
            counted.terms.cost + picks * trained[0].terms.cost
        )


def test_nothing_is_spent_while_members_are_offline(found):
    world = found(3)
    offline = world.bus.detach(world["c"])
    assert world.train() == []
    (waiting,) = world.logged(events.JobWaiting)
    assert waiting.reason == "it needs 3 members online, and has 1 offline, 2 online"
    assert world.epsilon("a") == 0

    world.bus.attach(world["c"], offline, world.trainers["c"].updates)
    world.bus.run()
    assert len(world.logged(events.JobFinished)) == 1


def test_a_newcomer_is_counted_and_then_trains(found):
    world = found(0)
    invitation = world.operator.admit("late", 1000)
    for name in "abc":
        world.join(name)
    world.start(rounds=4)
    world.until(events.RoundOpened, round=1)
    world.join("late", invitation=invitation)
    closings = world.logged(events.RoundClosed)
    assert [c.participants for c in closings[1:] if c.kind == "count"] == [(world["late"],)]
    assert world["late"] in closings[-1].participants
    assert world.audit().exact == 6


def test_three_failed_rounds_pause_a_job_until_the_operator_resumes_it(found):
    world = found(2)
    world.join("c", sending(lambda gradient: gradient * np.nan, rounds=[1, 2, 3]))
    assert [closed.succeeded for closed in world.train(rounds=5)] == [True, False, False, False]
    assert len(world.logged(events.JobPaused)) == 1

    world.operator.resume_job("job")
    assert [closed.succeeded for closed in world.logged(events.RoundClosed)[4:]] == [True, True]
    assert world.epsilon("a") == pytest.approx(3)


def test_a_stopped_job_closes_its_open_round_and_opens_no_other(found):
    world = found(3)
    world.start(rounds=9)
    world.until(events.RoundOpened, round=1)
    world.operator.stop_job("job")
    (finished,) = world.logged(events.JobFinished)
    assert models(world)[1:] == [finished.model]
    with pytest.raises(fedbus.InputError, match="no job named job is under way"):
        world.operator.resume_job("job")


def test_a_job_whose_every_round_failed_ends_without_a_model(found):
    world = found(2)
    world.join("c", sending(lambda gradient: gradient * np.nan))
    world.train(rounds=1)
    assert [finished.model for finished in world.logged(events.JobFinished)] == [None]
    with pytest.raises(fedbus.CheckFailed, match="not finished with a model"):
        world.trainers["a"].lesson("job")
