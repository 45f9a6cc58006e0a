"""Each bad update is refused or clamped with a reason in the log, and the round goes on."""

import numpy as np
import pytest

import fedbus
from fedbus.rules import RULES
from fedbus.runtime.keys import PrivateKey
from fedbus.runtime.records import Outgoing
from fedbus.runtime.signing import sign
from fedbus.tensors import to_bytes
from fedbus_schemas import events
from fedbus_schemas.topics import Role
from support import TRUSTING, cheat, claiming, sending, table


def everyone_trained(world):
    closings = world.logged(events.RoundClosed)
    return [len(closed.participants) for closed in closings] == [len(world.trainers)] * 4


@pytest.mark.parametrize("rule", [rule for rule in RULES if rule != "reference"])
@pytest.mark.parametrize("poison", [np.nan, np.inf])
def test_scenario_4_a_non_finite_update_leaves_the_aggregate_of_the_others(found, rule, poison):
    world = found(3)
    world.join("d", sending(lambda gradient: np.r_[poison, gradient[1:]]))
    closed = world.train(rule=rule, rounds=1)[1]
    assert world.findings("d", 1) == [("finiteness", "refused")]
    assert closed.excluded_participants == (world["d"],)

    verdicts = {v.member: v for v in world.logged(events.UpdateJudged, round=1)}
    others = [verdicts[world[name]] for name in "abc"]
    updates = np.stack([world.bus.blobs.tensors(v.evidence.tensors)["gradient"] for v in others])
    counts = np.array([verdict.n_samples for verdict in others])
    aggregate = world.bus.blobs.tensors(closed.direction)["gradient"]
    assert aggregate == pytest.approx(fedbus.aggregate(updates, rule, counts, closed.byzantine))


@pytest.mark.parametrize(
    "change",
    [
        lambda gradient: gradient[:-1],
        lambda gradient: gradient[:1],
        lambda gradient: gradient[None],
        lambda gradient: gradient.astype(np.int64),
        lambda gradient: to_bytes({"other": gradient}),
        lambda gradient: to_bytes({}),
        lambda gradient: np.zeros(200_000),
        lambda gradient: b"not tensors",
    ],
    ids=["short", "one", "matrix", "integers", "name", "empty", "huge", "junk"],
)
def test_a_wrong_shape_is_refused(found, change):
    world = found(3)
    world.join("d", sending(change))
    assert all(closed.succeeded for closed in world.train(rounds=2))
    assert world.findings("d", 1) == [("shape", "refused")]
    assert world.findings("d", 2) == []
    assert world.audit().exact == 3


@pytest.mark.parametrize("scale", [1e3, 1e300])
def test_an_overlong_update_is_cut_to_the_bound(found, scale):
    world = found(3)
    world.join("d", sending(lambda gradient: gradient * scale))
    closed = world.train(rule="mean", rounds=1)[1]
    assert world.findings("d", 1) == [("norm", "clamped")]
    assert closed.aggregated_update_norm < world.logged(events.RoundOpened)[1].terms.clip / 2


def test_a_claim_of_a_billion_samples_is_clamped_and_then_capped(found):
    world = found(3)
    world.join("d", claiming(10**9), ceiling=5000)
    closed = world.train(rounds=1)[1]
    assert world.findings("d", 0) == world.findings("d", 1) == [("ceiling", "clamped")]
    assert closed.n_samples[world["d"]] == 5000
    assert closed.weights[world["d"]] == 0.5
    assert closed.weight_capped_participants == (world["d"],)


def test_a_claim_cannot_creep_up_within_a_job(found):
    world = found(3)
    world.join("d", claiming(600, rounds=[1]))
    counted, trained = world.train(rounds=1)
    assert world.findings("d", 1) == [("samples", "clamped")]
    assert trained.n_samples == counted.n_samples


def test_every_finding_is_recorded_not_just_the_first(found):
    def everything(trainer, update):
        tensors = trainer.updates.put_tensors({"gradient": np.array([np.nan])})
        wrong = {"n_samples": 10**9, "base_model": "0" * 64, "tensors": tensors}
        return update.model_copy(update=wrong)

    world = found(3)
    world.join("d", cheat(everything, [1]), ceiling=10**6)
    world.train(rounds=1)
    checks = [check for check, _ in world.findings("d", 1)]
    assert checks == ["base-model", "ceiling", "growth", "samples", "shape", "finiteness"]


def test_growth_of_less_than_three_times_is_accepted(found):
    world = found(3)
    world.train("first", rounds=1)
    world.bus.detach(world["c"])
    world.join("c", data=table("c", 899), invitation=world.trainers["c"].invitation)
    assert world.train("second", rounds=1)[1].n_samples[world["c"]] > 850
    assert world.findings("c", 0, "second") == []


def test_a_count_that_triples_bars_the_member_until_it_is_admitted_again(found):
    world = found(3)
    invitation = world.join("d", ceiling=10_000).invitation
    world.train("first", rounds=1)
    world.bus.detach(world["d"])
    world.join("d", data=table("d", 1500), invitation=invitation)
    second = world.train("second", rounds=1)
    assert world.findings("d", 0, "second") == [("growth", "refused")]
    assert world["d"] not in second[1].outcomes
    assert world.epsilon("d") < world.epsilon("a")

    world.bus.detach(world["d"])
    world.join("d", invitation=invitation)  # Shrinking again does not lift the bar.
    world.train("third", rounds=1)
    assert world.findings("d", 0, "third") == [("growth", "refused")]

    world.start("fourth")
    world.until(events.UpdateJudged, job="fourth", member=world["d"])
    world.operator.admit("d", 10_000)
    world.bus.run()
    assert world["d"] in world.logged(events.RoundClosed, job="fourth")[-1].participants
    assert world.audit().unchecked == []


def test_a_tiny_member_is_neither_excluded_nor_clipped_by_its_own_noise(found):
    world = found(3)
    world.join("tiny", data=table("tiny", 2))
    for job in ("one", "two", "three"):
        world.train(job)
    assert [v.findings for v in world.logged(events.UpdateJudged)] == [()] * 48
    assert world.logged(events.MemberSuspected) == []


def test_the_cosine_is_always_recorded_and_excludes_only_where_a_threshold_is_set(found):
    world = found(3)
    world.join("d", sending(np.negative, rounds=[2]))
    world.train("lenient", rounds=2)
    world.train("strict", rounds=2, min_cosine=-0.2)
    (verdict,) = world.logged(events.UpdateJudged, job="lenient", round=2, member=world["d"])
    assert (verdict.outcome, verdict.evidence.cosine < -0.2) == ("included", True)
    assert world.findings("d", 2, "strict") == [("cosine", "refused")]


def test_a_forged_update_is_refused_and_does_not_displace_the_real_one(found):
    world = found(3)
    world.start()
    world.until(events.RoundOpened, round=1)
    forged = events.UpdateSubmitted(job="job", round=1, member=world["a"], n_samples=1)
    world.send(forged, world.key_of("b"))
    good = sign(
        forged, world.key_of("a"), federation=world.charter.name, source=Role.MEMBER, time=0
    )
    other = sign(
        forged, world.key_of("a"), federation=world.charter.name, source=Role.MEMBER, time=1
    )
    spliced = good.envelope.model_copy(update={"payload": other.envelope.payload})
    world.bus.publish(Outgoing(forged.topic_name, spliced.model_dump_json().encode(), {}))
    world.bus.run()

    assert everyone_trained(world)
    assert sorted(world.rejections()) == [
        "its signature is wrong",
        "update.submitted: its signature is not by the member's key for round 1 of job job",
    ]


def test_a_replayed_update_is_refused_on_its_own_topic_and_on_another(found):
    world = found(3)
    world.start()
    first = Outgoing.of(world.until(events.UpdateSubmitted, round=1, member=world["a"]))
    world.until(events.RoundOpened, round=2)
    world.bus.publish(first)
    world.bus.publish(Outgoing(f"updates.{world['b']}", first.value, {}))
    world.bus.run()
    assert everyone_trained(world)
    assert sorted(world.rejections()) == [
        "this update.submitted is a replay",
        "update.submitted does not belong on this topic",
    ]


def test_a_second_update_is_refused_and_the_first_stands(found):
    world = found(3)
    world.start()
    first = world.until(events.UpdateSubmitted, round=1, member=world["a"]).event
    world.send(first.model_copy(update={"n_samples": 7}), world.key_of("a"))
    world.bus.run()
    assert world.logged(events.RoundClosed)[1].n_samples[world["a"]] == first.n_samples
    assert ["second update" in reason for reason in world.rejections()] == [True]


def test_an_unadmitted_sender_is_refused(found):
    world, stranger, key = found(3), "f" * 64, PrivateKey.generate()
    world.start()
    world.until(events.RoundOpened, round=1)
    world.send(events.UpdateSubmitted(job="job", round=1, member=stranger, n_samples=9), key)
    world.send(events.Present(job="job", member=stranger), key)
    world.bus.run()
    assert everyone_trained(world)
    assert world.rejections() == [
        "update.submitted: its sender is not on the roster of round 1 of job job",
        "job.present: its key is not enrolled",
    ]


def test_a_member_cannot_stall_the_log_or_its_topic_with_causes_that_never_come(found):
    world = found(3)
    world.start()
    world.until(events.RoundOpened, round=1)
    for round in range(100, 112):
        update = events.UpdateSubmitted(job="job", round=round, member=world["a"])
        world.send(update, world.key_of("a"), after={"admission/": 999}, sequence=5)
    world.bus.run()
    assert everyone_trained(world)
    assert ["has not opened" in reason for reason in world.rejections()] == [True] * 12
    assert world.audit().exact == 4


def test_a_flood_of_junk_stops_no_round_and_is_logged_as_a_count(found):
    world = found(3)
    world.start()
    for junk in [b"", b"\xff\x00", b"[" * 10_000, b'{"payload": 1}'] * 75:
        world.bus.publish(Outgoing(f"updates.{world['a']}", junk, {}))
    world.bus.run()
    assert everyone_trained(world)
    counts = [rejection.count for rejection in world.logged(events.EventRejected)]
    assert counts == [*range(1, 17), 32, 64, 128, 256]


@pytest.mark.parametrize(
    "keys", [{"privacy.unit": "off"}, {"privacy.noise_at": "aggregator", "rule": "mean"}]
)
def test_without_the_members_own_noise_the_log_holds_only_commitments(found, keys):
    world = found(0)
    for name in "abc":
        world.join(name, policy=TRUSTING)
    world.train(rounds=2, **keys)
    world.export_log(world.folder)
    log = (world.folder / "audit.jsonl").read_text()

    for verdict in world.logged(events.UpdateJudged, round=2):
        evidence = events.Evidence.model_validate_json(world.bus.blobs.get(verdict.commitment))
        for secret in (evidence.salt, evidence.tensors, evidence.norm, evidence.cosine):
            assert secret
            assert str(secret) not in log
    assert world.logged(events.RoundAssessed) == []
    assert len(list(world.published(events.RoundAssessed))) == 2
