"""The budget, at the accountant and at the member, and the noise in what is really sent."""

import math

import numpy as np
import pytest
from scipy import stats

import fedbus
from fedbus.methods import method_for
from fedbus.methods.method import Turn
from fedbus.privacy.gaussian import cost_of, epsilon_of
from fedbus.privacy.noise import NoiseSource
from fedbus.runtime.signing import unseal
from fedbus.runtime.stored_rounds import accepted_updates
from fedbus_schemas import events
from fedbus_schemas.topics import Role
from support import TRUSTING, plan_and_public, table, willing


def sent_by(world, name):
    signed = (unseal(record.value) for record in world.bus.log.read(f"updates.{world[name]}"))
    return [s.event for s in signed if isinstance(s.event, events.UpdateSubmitted)]


def test_the_noise_in_updates_as_sent_is_what_was_charged(found):
    world = found(0)
    for name in "abc":
        # The product's own secret noise, not the tests' seeded source.
        invitation = world.operator.admit(name, 1000)
        world.trainers[name] = fedbus.Trainer(
            table(name), world.folder / name, invitation, willing()
        )
        world.trainers[name].connect(world.bus)
    world.train(rounds=30, **{"privacy.epsilon": 10})

    (job,), tensors, residuals = world.logged(events.JobAdmitted), world.bus.blobs.tensors, []
    openings = world.logged(events.RoundOpened)
    for name, trainer in world.trainers.items():
        learner = method_for(job.plan).learner(tensors(job.basis), trainer.rows(job.plan))
        for opening, update in zip(openings[1:], sent_by(world, name)[1:], strict=True):
            exact = learner(tensors(opening.base_model), Turn())["gradient"]
            sigma = opening.terms.clip / math.sqrt(opening.roster[world[name]].charged)
            residuals += [*(tensors(update.tensors)["gradient"] * update.n_samples - exact) / sigma]
    assert len(residuals) > 2000
    assert np.std(residuals) == pytest.approx(1, abs=0.09)
    assert stats.kstest(residuals, "norm").pvalue > 1e-8


def test_the_row_count_leaves_once_and_with_its_charged_noise(found):
    world = found(8)
    for job in range(4):
        world.train(f"job-{job}", rounds=1, seed=job)
    assert len({update.n_samples for update in sent_by(world, "a")[:2]}) == 1
    sigma = world.logged(events.RoundOpened)[0].roster[world["a"]].charged ** -0.5
    errors = [u.n_samples - 300 for name in world.trainers for u in sent_by(world, name)[::2]]
    assert np.std(errors) == pytest.approx(sigma, rel=0.4)


@pytest.mark.parametrize("noise_at", ["member", "aggregator", "both"])
def test_soft_labels_are_noised_where_the_plan_says(found, noise_at):
    world = found(0, limits=events.Limits(max_epsilon=1e6))
    for name in "abc":
        world.join(name, policy=willing(max_epsilon=1e6, require_own_noise=False))
    privacy = {"unit": "participant", "noise_multiplier": 0.05, "noise_at": noise_at}
    closed = world.train(method="soft-labels", rule="mean", rounds=1, clip=2, privacy=privacy)[1]

    (job,), blobs = world.logged(events.JobAdmitted), world.bus.blobs
    accepted = accepted_updates(blobs, closed.commitments, closed.n_samples)
    sent = {member: update.tensors["change"] for member, update in accepted.items()}
    rows = world.trainers["a"].rows(job.plan)
    learner = method_for(job.plan).learner(blobs.tensors(job.basis), rows)
    at_member = sent[world["a"]] - learner({"soft_labels": np.full(120, 0.5)}, Turn())["change"]
    mean = sum(closed.weights[member] * change for member, change in sent.items())
    at_aggregator = blobs.tensors(closed.direction)["change"] - mean

    expected = 0.1 * (noise_at != "aggregator"), 0.1 / 3 * (noise_at != "member")
    assert (at_member.std(), at_aggregator.std()) == pytest.approx(expected, rel=0.25, abs=1e-12)
    assert world.logged(events.RoundOpened)[1].terms.cost == pytest.approx((2 / 0.05) ** 2)
    assert len(world.audit().unchecked) == (noise_at != "member")


def test_every_charge_is_logged_before_any_answer_to_it(found):
    world = found(3)
    world.train()
    order = [(e.round, type(e)) for e in world.logged((events.RoundOpened, events.UpdateJudged))]
    expected = [events.RoundOpened, *[events.UpdateJudged] * 3]
    assert order == [(round, kind) for round in range(4) for kind in expected]


def test_jobs_compose_exactly(found):
    world = found(3)
    world.train("one")
    world.train("two", **{"privacy.epsilon": 4})
    exact = epsilon_of(cost_of(3, 1e-5) + cost_of(4, 1e-5), 1e-5)
    assert world.epsilon("a") == world.trainers["a"].epsilon() == pytest.approx(exact)


def test_scenario_11_spend_survives_a_restart_and_stops_rounds_until_it_is_raised(found):
    world = found(3, limits=events.Limits(max_epsilon=3))
    world.train("first", **{"privacy.epsilon": 2.9})
    with world.restarted() as world:
        assert world.epsilon("a") == pytest.approx(2.9)
        rest = epsilon_of(cost_of(3.2, 1e-5) - cost_of(2.9, 1e-5), 1e-5)
        world.train("second", rounds=1, **{"privacy.epsilon": rest})

        (withheld,) = world.logged(events.RoundWithheld)
        assert withheld.omitted[world["a"]].reason.endswith("of 3, and this round would reach 3.2")
        assert [update.tensors for update in sent_by(world, "a") if update.job == "second"] == [
            None
        ]
        assert world.epsilon("a") == pytest.approx(2.9, abs=0.01)

        for name in "ab":
            world.operator.raise_budget(world[name], 4)
        assert world.logged(events.JobFinished, job="second") == []
        assert world.epsilon("a") < 3  # Below quorum nobody is charged.
        world.operator.raise_budget(world["c"], 4)
        assert len(world.logged(events.JobFinished, job="second")) == 1
        assert [raised.by for raised in world.logged(events.BudgetRaised)] == ["operator"] * 3
        assert world.epsilon("a") == pytest.approx(3.2)


def test_rounds_go_on_without_a_member_whose_budget_is_spent(found):
    world = found(3, limits=events.Limits(max_epsilon=4))
    world.train("first")
    world.join("fresh")
    for name in "ab":
        world.operator.raise_budget(world[name], None)
    closings = world.train("second")
    assert [len(closed.participants) for closed in closings] == [4, 4, 3, 3]
    assert world.epsilon("c") <= 4 < world.epsilon("a")
    with pytest.raises(fedbus.InputError, match="already 4"):
        world.operator.raise_budget(world["c"], 2)


def test_scenario_12_reading_epsilon_changes_nothing_and_a_sixth_round_raises_it(found):
    world = found(3)
    world.start(rounds=6)
    world.until(events.RoundClosed, round=5)
    readings = {(world.epsilon("a"), world.trainers["a"].epsilon()) for _ in range(3)}
    ((accountants, own),) = readings
    world.bus.run()
    assert accountants == own == world.logged(events.RoundClosed)[5].cumulative_epsilon
    assert world.epsilon("a") > own


def test_a_job_with_privacy_off_is_recorded_as_unbounded(found):
    world = found(0)
    for name in "abc":
        world.join(name, policy=TRUSTING)
    assert world.train("open", **{"privacy.unit": "off"})[-1].cumulative_epsilon is None
    assert world.train("private") == []
    assert world.epsilon("a") == world.trainers["a"].epsilon() == math.inf


@pytest.mark.parametrize(
    ("keys", "policy", "reason"),
    [
        ({"privacy.unit": "off"}, None, "its own noise"),
        ({"privacy.noise_at": "aggregator", "rule": "mean"}, None, "its own noise"),
        ({}, willing(max_epsilon=2), "its own limit is 2"),
        ({"privacy.delta": 0.01}, willing(max_epsilon=3), "its own limit is 3"),
    ],
)
def test_a_member_refuses_a_plan_weaker_than_its_policy(found, keys, policy, reason):
    world = found(0)
    for name in "abc":
        world.join(name, policy=TRUSTING)
    world.join("wary", policy=policy)
    world.train(**keys)
    assert reason in world.logged(events.JobDeclined)[0].reason
    assert sent_by(world, "wary") == []
    assert world.epsilon("wary") == 0


@pytest.mark.parametrize("together", [False, True])
def test_a_member_takes_on_no_job_that_its_own_limit_would_cut_short(found, together):
    world = found(3)
    world.join("wary", policy=willing(max_epsilon=3.5))
    world.start("first")
    world.until(events.RoundOpened, round=1) if together else world.bus.run()
    assert all(closed.succeeded for closed in world.train("second"))
    (declined,) = world.logged(events.JobDeclined)
    assert (declined.job, "ε = 4.46" in declined.reason) == ("second", True)
    assert world.epsilon("wary") == world.trainers["wary"].epsilon() == pytest.approx(3)


class TestADishonestOperator:
    """It holds every service's key."""

    @pytest.fixture
    def world(self, found):
        world = found(0)
        for name in "abc":
            world.join(name)._worker.noise = NoiseSource()
        world.start()
        self.opening = world.until(events.RoundOpened, round=1).event
        world.bus.detach(Role.SELECTION)
        for role in (Role.ACCOUNTANT, Role.AUDIT, Role.AGGREGATION):
            world.bus.detach(role)
        world.bus.settle()
        return world

    def reopen(self, world, **changes):
        opening = self.opening.model_copy(update=changes)
        world.send(opening, world.home.key(Role.ACCOUNTANT), Role.ACCOUNTANT)
        world.bus.settle()
        return sent_by(world, "a")[2:]

    def test_cannot_get_fresh_noise_for_the_same_round(self, world):
        assert self.reopen(world) == []

    def test_cannot_get_a_second_count(self, world):
        (again,) = self.reopen(world, round=7, kind="count")
        assert again.n_samples == sent_by(world, "a")[0].n_samples

    def test_cannot_get_more_rounds_than_the_plan_pays_for(self, world):
        for round in range(2, 6):
            updates = self.reopen(world, round=round)
        assert [update.tensors is not None for update in updates] == [True, True, False, False]
        assert world.trainers["a"].epsilon() <= 3

    def test_cannot_lower_the_noise_by_the_opening_or_by_a_second_plan(self, world):
        (job,) = world.published(events.JobAdmitted)
        weak = job.model_copy(update={"plan": plan_and_public(**{"privacy.epsilon": 10})[0]})
        world.send(weak, world.home.key(Role.ADMISSION), Role.ADMISSION)
        terms = self.opening.terms
        self.reopen(world, round=2, terms=terms.model_copy(update={"noise_multiplier": 0}))

        first, second = (world.bus.blobs.tensors(u.tensors) for u in sent_by(world, "a")[1:])
        spread = np.std(first["gradient"] - second["gradient"]) * 300 / math.sqrt(2)
        assert spread > 0.45 * terms.noise_multiplier * terms.clip

    def test_cannot_crash_a_member_with_a_malformed_model(self, world):
        junk = world.bus.blobs.put_tensors({"coefficients": np.zeros(3)})
        (update,) = self.reopen(world, round=2, base_model=junk)
        assert "model" in update.declined


def test_a_standing_policy_s_columns_cover_the_label(found):
    world, features = found(3), ("volume", "spread", "venue")
    for name, columns in (("d", features), ("e", (*features, "label"))):
        world.join(name, policy=fedbus.Policy(standing=fedbus.StandingPolicy(columns=columns)))
    participants = world.train(rounds=1)[-1].participants
    assert [world[name] in participants for name in "de"] == [False, True]
