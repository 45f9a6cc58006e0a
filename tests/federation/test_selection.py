"""Policies that learn, through the real services."""

import pytest

import fedbus
from fedbus.runtime.embedded.chaos import Chaos
from fedbus_schemas import events
from fedbus_schemas.topics import Role
from support import TRUSTING, cheat, slow, table

FEW = {"roster_size": 3, "reference": True, "privacy.unit": "off", "rule": "mean"}


def boast(trainer, update):
    sent = trainer.updates.tensors(update.tensors) if update.tensors else {}
    if "loss" not in sent:
        return update
    claim = {"gradient": 1000 * sent["gradient"], "loss": 0 * sent["loss"]}
    return update.model_copy(update={"tensors": trainer.updates.put_tensors(claim)})


def with_liars(found, **options):
    world = found(0, **options)
    for name in "xy":
        flipped = table(name).assign(label=lambda rows: 1 - rows["label"])
        world.join(name, cheat(boast), flipped, TRUSTING)
    for name in "abcd":
        world.join(name, policy=TRUSTING)
    return world


def rosters(world, kind="train", job="job"):
    names = {trainer.member: name for name, trainer in world.trainers.items()}
    openings = world.logged(events.RoundOpened, kind=kind, job=job)
    return ["".join(names[member] for member in opening.roster) for opening in openings]


@pytest.mark.parametrize("selection", ["vdn", *slow(["projection", "reputation"])])
def test_flippers_that_lie_about_their_loss_are_not_picked(found, selection):
    world = with_liars(found)
    world.train(selection=selection, rounds=5, **FEW)
    # Reputation learns only by trying each of them.
    assert sum(name in "xy" for name in "".join(rosters(world)[3:])) <= (selection == "reputation")
    ranking = world.logged(events.RoundProposed, kind="train")[-1].ranking
    assert list(ranking.values()) == sorted(ranking.values(), reverse=True)
    assert set(list(ranking)[-2:]) == {world["x"], world["y"]}
    replayed = world.audit()
    assert (replayed.exact, replayed.unchecked) == (replayed.rounds, [])


def test_a_third_are_probed_each_round_in_turn(found):
    world = with_liars(found)
    world.train(selection="projection", probe_share=0.34, **FEW)
    probed = rosters(world, "probe")
    assert [*map(len, probed)] == [2, 2, 2]
    assert sorted("".join(probed)) == sorted("abcdxy")


def test_probes_are_charged_within_the_job_s_epsilon(found):
    world = found(3)
    world.train(selection="projection", roster_size=3, reference=True)
    assert [o.kind for o in world.logged(events.RoundOpened)] == ["count", *["probe", "train"] * 3]
    assert 2.999 < world.epsilon("a") == world.trainers["a"].epsilon() <= 3


@pytest.mark.parametrize("selection", slow(["vdn", "reputation"]))
def test_a_policy_s_state_outlasts_restarts_and_is_its_job_s_own(found, selection):
    def rankings(world):
        names = {trainer.member: name for name, trainer in world.trainers.items()}
        proposals = world.logged(events.RoundProposed, kind="train", job="job")
        return [{names[m]: score for m, score in p.ranking.items()} for p in proposals]

    keys = FEW | {"selection": selection, "rounds": 11 if selection == "vdn" else 4}
    calm, stormy = with_liars(found), with_liars(found, chaos=Chaos(3))
    calm.train(**keys)
    stormy.start(**keys)
    if selection == "vdn":  # Reputations, unlike a policy's state, do cross jobs.
        stormy.start("other", **keys | {"rounds": 2, "seed": 5})
    stormy.until(events.RoundClosed, job="job", round=2 * keys["rounds"] - 4)
    with stormy.restarted() as again:
        again.bus.run()
        assert rankings(again) == rankings(calm)


@pytest.mark.slow
def test_members_may_join_go_silent_and_be_revoked_under_vdn(found):
    world = with_liars(found)
    world.start(selection="vdn", rounds=5, **FEW)
    world.until(events.RoundClosed, round=2)
    world.operator.revoke("a")
    world.bus.detach(world["b"])
    world.join("e", policy=TRUSTING)
    world.bus.run()
    assert rosters(world)[-1] == "cde"
    assert world.logged(events.JobFinished)[0].model


@pytest.mark.parametrize(("selection", "rounds"), [("projection", 3), ("reputation", 1)])
@pytest.mark.slow
def test_only_a_policy_that_needs_contributions_waits_for_them(found, selection, rounds):
    world = with_liars(found)
    world.bus.detach(Role.FAIRNESS)
    world.train(selection=selection, **FEW)
    assert len(rosters(world)) == rounds
    world.bus.attach(Role.FAIRNESS, world.workers[Role.FAIRNESS])
    world.bus.run()
    assert len(rosters(world)) == len(world.logged(events.RoundValued)) == 3


@pytest.mark.parametrize(
    ("keys", "reason"),
    [
        ({"selection": "vdn", "roster_size": 3}, "needs the operator's reference rows"),
        ({"selection": "vdn", "reference": True}, "roster_size must be set"),
        ({"selection": "vdn", "method": "soft-labels"} | FEW, "no gradient to probe"),
        (
            {
                "selection": "reputation",
                "roster_size": 3,
                "rule": "mean",
                "privacy.noise_at": "aggregator",
            },
            "would rank updates before",
        ),
    ],
)
def test_a_policy_that_cannot_work_is_refused(found, keys, reason):
    with pytest.raises(fedbus.InputError, match=reason):
        found().start(**keys)
