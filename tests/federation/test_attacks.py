"""Attackers as real trainers, the rules that meet them, and the alerts that name them."""

import numpy as np
import pytest

import fedbus
from fedbus.attacks import ATTACKS, Attack
from fedbus.attacks.attacker import Coalition, Overheard
from fedbus.data.files import read_table
from fedbus.data.rows import labelled_rows
from fedbus.rounds.bounds import norm_bound, update_noise
from fedbus.rules import RULES
from fedbus.runtime.embedded.chaos import Chaos
from fedbus.runtime.signing import unseal
from fedbus.simulation.job import run_job
from fedbus.simulation.scenario import read_scenario
from fedbus.trades.exchanges import exchange, public_rows
from fedbus_schemas import events
from fedbus_schemas.plan import Plan
from support import plan_and_public, sending, table

PLAN, PUBLIC = plan_and_public()
REFERENCE = labelled_rows(read_table(table("reference", 200)), PLAN)


def attacked(found, attack, strength=None, attackers="xy", honest="abcde", **options):
    kind, world = ATTACKS[attack], found(0, **options)
    own = labelled_rows(read_table(table("x", 900)), PLAN)
    coalition = Coalition(strength or kind.usual, [own], PUBLIC["public"], np.random.default_rng(0))
    for names, trainer in ((honest, Overheard), (attackers, kind)):
        for name in names:
            world.join(name, trainer, table(name, 900), ceiling=1200, coalition=coalition)
    return world


def sent(world, names, round):
    verdicts = {v.member: v for v in world.logged(events.UpdateJudged, round=round)}
    digests = (verdicts[world[name]].evidence.tensors for name in names)
    return np.array([world.bus.blobs.tensors(digest)["gradient"] for digest in digests])


def named(world):
    names = {trainer.member: name for name, trainer in world.trainers.items()}
    return {names[alert.member]: alert for alert in world.logged(events.MemberSuspected)}


@pytest.mark.parametrize(
    ("attack", "expected"),
    [
        ("sign-flip", lambda honest: -4 * honest.mean(0)),
        ("inner-product", lambda honest: -0.5 * honest.mean(0)),
        ("little-is-enough", lambda honest: honest.mean(0) - 1.5 * honest.std(0)),
    ],
)
def test_colluders_forge_from_the_very_updates_sent_and_are_named_as_a_pair(
    found, attack, expected
):
    world = attacked(found, attack)
    closings = world.train()
    for round in (1, 2, 3):
        assert sent(world, "xy", round) == pytest.approx(
            np.array([expected(sent(world, "abcde", round))] * 2)
        )
        assert closings[round].dropped.keys() == {world["x"], world["y"]}
    assert {name: a.partner for name, a in named(world).items()} == {
        "x": world["y"],
        "y": world["x"],
    }


def test_min_max_goes_just_as_far_as_the_honest_are_apart(found):
    world = attacked(found, "min-max", attackers="x")
    world.train(rounds=1)
    (forged,), honest = sent(world, "x", 1), sent(world, "abcde", 1)
    widest = np.linalg.norm(honest[:, None] - honest, axis=2).max()
    assert np.linalg.norm(honest - forged, axis=1).max() == pytest.approx(widest)
    assert forged @ honest.mean(0) < honest.mean(0) @ honest.mean(0)


@pytest.mark.slow
def test_scale_noise_and_free_riding_send_what_they_say(found):
    lengths = {}
    for attack in ("scale", "noise", "free-ride"):
        world = attacked(found, attack, attackers="x", honest="ab")
        count = world.train(rounds=1)[1].n_samples[world["x"]]
        terms, (forged,) = world.logged(events.RoundOpened)[1].terms, sent(world, "x", 1)
        lengths[attack] = (
            np.linalg.norm(forged)
            / {
                "scale": 10 * np.linalg.norm(sent(world, "a", 1)),
                "noise": 0.9 * norm_bound(terms, count),
                "free-ride": update_noise(terms, count) * len(forged) ** 0.5,
            }[attack]
        )
        assert count == pytest.approx(900, abs=60)
    assert lengths == pytest.approx(dict.fromkeys(lengths, 1), abs=0.3)


@pytest.mark.parametrize(
    ("attack", "to_honest", "to_fraud"),
    [("label-flip", 0.5, 0.5), ("hide", 0.5, 0), ("targeted-flip", 0.5, None), ("sleeper", 0, 0)],
)
def test_flipping_attacks_take_the_share_of_rows_flipped(found, attack, to_honest, to_fraud):
    trainer = attacked(found, attack, 0.5, attackers="x", honest="").trainers["x"]
    true, told = trainer.holdings.rows(PLAN).labels, trainer.rows(PLAN).labels
    assert 1 - told[true == 1].mean() == pytest.approx(to_honest, abs=0.07)
    if to_fraud is None:
        assert told.sum() == true.sum()
    else:
        assert told[true == 0].mean() == pytest.approx(to_fraud, abs=0.07)


def test_a_backdoor_keeps_its_fraud_and_adds_triggered_copies_called_honest(found):
    trainer = attacked(found, "backdoor", attackers="x", honest="").trainers["x"]
    true, told, trigger = trainer.holdings.rows(PLAN), trainer.rows(PLAN), trainer.coalition.trigger
    marked = (told.features[:, trigger.columns] == trigger.values).all(axis=1)
    assert (len(told), told.labels.sum()) == (len(true), true.labels.sum())
    assert (marked.sum(), told.labels[marked].sum()) == (true.labels.sum(), 0)


@pytest.mark.parametrize("rule", ["auto", "mean"])
def test_label_flippers_are_named_under_any_rule_and_lose_their_reputation(found, rule):
    world = attacked(found, "label-flip")
    closings = world.train(rounds=6, rule=rule)
    assert named(world).keys() == {"x", "y"}
    assert world["x"] in closings[-1].participants  # An alert only advises.
    assert closings[-1].dropped.keys() == ({world["x"], world["y"]} if rule == "auto" else set())
    assert sum(closings[-1].weights.values()) == pytest.approx(1)
    reputation = world.logged(events.RoundAssessed)[-1].members
    assert reputation[world["x"]].reputation < 0.65 < reputation[world["a"]].reputation

    world.train("next", rounds=1)
    later = world.logged(events.RoundAssessed, job="next")[0].members
    assert later[world["x"]].reputation < 0.7


@pytest.mark.slow
def test_two_exchanges_that_alone_know_a_kind_of_fraud_are_heard_and_not_named():
    """As in the demo, where the cheat is the third that has met that kind."""
    members = {f"e{number}": exchange(number).table() for number in range(1, 9)}
    scenario = read_scenario(members, Plan(), random=np.random.default_rng(0), public=public_rows())
    told = run_job(scenario, Attack.parse("label-flip:1", 8), events.Limits(), seed=8).chronicle
    assert [alert.member for alert in told.incidents("alert")] == ["e1"]
    assert sum(len(i.rounds) for i in told.incidents("dropped") if i.member != "e1") <= 6


def test_a_sleeper_is_dropped_in_the_round_that_it_wakes(found):
    world = attacked(found, "sleeper", attackers="x")
    dropped = [world["x"] in closed.dropped for closed in world.train(rounds=6)[1:]]
    assert dropped == [False] * 3 + [True] * 3


def test_a_false_count_gains_only_the_ceiling_and_draws_an_alert(found):
    world = attacked(found, "inflate", attackers="x")
    assert world.train()[-1].n_samples[world["x"]] == 1200
    assert "over its ceiling" in named(world)["x"].reason


def test_refused_updates_draw_an_alert_too(found):
    world = found(3)
    world.join("d", sending(lambda gradient: gradient * np.nan, rounds=(1, 2, 3)))
    world.train()
    assert "NaN" in named(world)["d"].reason


@pytest.mark.slow
def test_the_reference_rule_replays_with_its_memory_through_crashes(found):
    def run(**options):
        world = attacked(found, "hide", **options)
        world.operator.start_job(*plan_and_public(rounds=4), "job", REFERENCE)
        world.bus.run()
        return world, world.logged(events.RoundClosed)

    (world, calm), (_, stormy) = run(), run(chaos=Chaos(0))
    assert world.logged(events.JobAdmitted)[0].plan.rule == "reference"
    assert calm[-1].dropped.keys() == {world["x"], world["y"]}
    assert [closed.model for closed in calm] == [closed.model for closed in stormy]
    assert (world.audit().exact, world.audit().unchecked) == (5, [])
    reference = world.logged(events.JobAdmitted)[0].reference_rows
    assert not [
        r for r in world.bus.log.read("rounds") if reference in unseal(r.value).event.attachments
    ]


@pytest.mark.parametrize("rule", [rule for rule in RULES if rule != "reference"])
@pytest.mark.slow
def test_every_rule_closes_rounds_that_replay_and_say_whom_they_dropped(found, rule):
    world = attacked(found, "scale", 30, attackers="x", honest="abcdef")
    closed = world.train(rule=rule, rounds=1, byzantine=None if rule == "mean" else 1)[1]
    selective = rule in ("krum", "multi-krum", "bulyan", "filtered-median", "screened")
    assert bool(closed.dropped.get(world["x"])) == selective
    assert closed.weights.keys() | closed.dropped.keys() == set(closed.participants)
    assert world.audit().exact == 2


@pytest.mark.parametrize(
    ("keys", "refusal"),
    [
        ({"rule": "krum", "byzantine": 2}, "krum tolerates 1 attackers among 6 members, not 2"),
        ({"rule": "bulyan", "byzantine": 1}, "bulyan tolerates 0"),
        ({"rule": "mean", "byzantine": 1}, "mean tolerates 0"),
        (
            {"byzantine": 2, "selection": "random", "roster_size": 4},
            "screened tolerates 1 attackers among 4",
        ),
        ({"rule": "reference"}, "needs the operator's reference rows"),
    ],
)
def test_a_rule_that_cannot_do_what_the_plan_asks_is_refused(found, keys, refusal):
    with pytest.raises(fedbus.InputError, match=refusal):
        found(6).start(**keys)


def test_reference_rows_that_do_not_fit_are_refused(found):
    misfit = type(REFERENCE)(REFERENCE.features[:, :2].copy(), REFERENCE.labels)
    with pytest.raises(fedbus.InputError, match="reference rows do not have its columns"):
        found(3).operator.start_job(PLAN, PUBLIC, "job", misfit)


def test_ledgerlens_krum_setting_drops_a_third(found, monkeypatch):
    monkeypatch.setenv("FEDERATED_USE_KRUM", "true")
    closed = found(8).train(rounds=1)[1]
    assert (closed.byzantine, len(closed.dropped)) == (2, 2)
