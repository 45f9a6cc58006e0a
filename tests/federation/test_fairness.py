"""Contributions, evaluations and the fair methods, through the real services."""

import threading
from statistics import fmean, median

import numpy as np
import pytest
from scipy.optimize import minimize
from sklearn.metrics import recall_score

import fedbus
import fedbus_fairness.handlers
from fedbus.data.files import read_table
from fedbus.data.rows import labelled_rows
from fedbus.methods import method_for
from fedbus.methods.fedminmax import onto_simplex
from fedbus.methods.method import Turn
from fedbus.rounds.measuring import evaluator, held_out, measure_ask, prober
from fedbus.runtime.embedded.chaos import Chaos
from fedbus.tensors import flatten
from fedbus_fairness.measures import jain
from fedbus_schemas import events
from support import TRUSTING, cheat, plan_and_public, table

OFF = {"privacy.unit": "off"}
GROUPS = {"fairness.attributes": ["venue=otc", "venue=dex"]}


def rows_of(name, plan, count=300):
    return labelled_rows(read_table(table(name, count)), plan)


def trusting(found, **options):
    world = found(0, **options)
    for name in "abcd":
        world.join(name, policy=TRUSTING)
    return world


def test_every_round_s_values_add_up_to_what_the_round_gained(found):
    world = trusting(found)
    closings = world.train(reference=True, rule="mean", **OFF)
    (job,) = world.logged(events.JobAdmitted)
    reference = rows_of("reference", job.plan)
    examiner = method_for(job.plan).examiner(world.bus.blobs.tensors(job.basis), reference)
    logits = [examiner.logits(world.bus.blobs.tensors(closed.model)) for closed in closings]
    losses = [np.minimum(6, np.logaddexp(0, z) - z * reference.labels).mean() for z in logits]
    valued = world.logged(events.RoundValued)
    assert [sum(w.value for w in v.members.values()) for v in valued] == pytest.approx(
        -np.diff(losses)
    )
    for member, worth in valued[-1].members.items():
        assert worth.total == pytest.approx(sum(v.members[member].value for v in valued))


@pytest.mark.slow
def test_a_larger_round_is_sampled_and_says_how_far_it_may_be_off(found):
    def worths(**keys):
        world = found(8)
        world.train(reference=True, rounds=1, **keys)
        return [*world.logged(events.RoundValued)[0].members.values()]

    exact, sampled = worths(), worths(**{"contributions.exact": 4, "contributions.samples": 15})
    for truth, worth in zip(exact, sampled, strict=True):
        assert truth.error == 0 < abs(worth.value - truth.value) < 5 * worth.error


def test_a_slow_valuation_holds_up_no_round(found, monkeypatch):
    release, shapley = threading.Event(), fedbus_fairness.handlers.shapley
    monkeypatch.setattr(
        fedbus_fairness.handlers, "shapley", lambda *given: release.wait(60) and shapley(*given)
    )
    world = found(3, real_time=True)
    world.start(reference=True)
    while not world.logged(events.JobFinished):
        world.bus.step()
    assert not world.logged(events.RoundValued)
    release.set()
    while len(world.logged(events.RoundValued)) < 3:
        world.bus.step()


def test_the_measures_follow_their_definitions(found):
    world = trusting(found)
    closings = world.train(reference=True, rounds=1, **OFF, **GROUPS, **{"fairness.holdout": 0.5})
    assert [closed.kind for closed in closings] == ["count", "train", "evaluate"]
    assert set(closings[0].n_samples.values()) == {150}
    (job,), (valued,) = world.logged(events.JobAdmitted), world.logged(events.RoundValued)
    method, local, received, gaps, worths = method_for(job.plan), [], [], [], []
    for name, trainer in world.trainers.items():
        rows, held, lesson = rows_of(name, job.plan), held_out(job.plan, 300), trainer.lesson("job")
        x, y, venue = rows.features[held], rows.labels[held], table(name)["venue"][held].to_numpy()
        flags = method.teacher(lesson, 0).scores(x) > 0.5
        received.append(np.mean(flags == y))
        local.append(np.mean((method.fit(rows.take(~held), lesson).scores(x) > 0.5) == y))
        worths.append(valued.members[world[name]].total)

        def gap(has, y=y, flags=flags):
            rates = [
                [recall_score(y[s], flags[s], pos_label=c) for c in (0, 1)] for s in (has, ~has)
            ]
            return np.abs(np.subtract(*rates)).max()

        gaps.append(median(gap(venue == value) for value in ("otc", "dex")))

    def index(accuracies):
        v = np.divide(accuracies, worths)
        return v.sum() ** 2 / (len(v) * (v**2).sum())

    (measures,) = (event.measures for event in world.logged(events.FairnessMeasured))
    four = [index(local), 1 - fmean(gaps), index(received), fmean(local)]
    assert [measures.f_j, measures.f_g, measures.f_r, measures.f_o] == pytest.approx(four)
    assert (measures.F_T, measures.unavailable) == (pytest.approx(fmean(four)), {})
    assert world.audit().exact == 3


def test_jain_s_index_has_its_known_ends():
    assert (jain([0, 0]), jain([1e200, 1e200]), jain([3, 0, 0, 0])) == (1, 1, 0.25)


def test_a_harmful_member_is_named_and_left_out_of_the_ratios(found):
    world = found(3)
    world.join("d", data=table("d").assign(label=lambda rows: 1 - rows["label"]))
    world.train(reference=True, **{"fairness.every": 3, "privacy.epsilon": 8})
    (measured,) = world.logged(events.FairnessMeasured)
    assert measured.left_out == (world["d"],)
    assert 0.9 < measured.measures.f_r <= 1


def test_a_private_job_charges_its_evaluations_and_hides_local_models(found):
    world = found()
    closings = world.train(rounds=3, **GROUPS, **{"fairness.every": 2})
    assert [c.kind for c in closings] == [
        "count",
        "train",
        "train",
        "evaluate",
        "train",
        "evaluate",
    ]
    openings = world.logged(events.RoundOpened)
    assert "local" not in openings[-1].terms.shapes
    spent = sum(opening.terms.noise_multiplier**-2 for opening in openings)
    assert world.cost("a").gaussian == pytest.approx(spent)
    assert 2.999 < world.epsilon("a") == world.trainers["a"].epsilon() <= 3
    last = world.logged(events.FairnessMeasured)[-1].measures
    assert (last.f_j, last.f_g, last.f_r, last.f_o, last.F_T) == (None,) * 5
    assert "local models" in last.unavailable["f_o"]
    assert "reference rows" in last.unavailable["f_r"]
    assert "above the noise" in last.unavailable["f_g"]
    assert not [v for v in world.logged(events.UpdateJudged) if v.findings]


@pytest.mark.parametrize("method", ["teacher", "fedavg"])
@pytest.mark.parametrize("kind", ["probe", "evaluate"])
def test_one_row_moves_a_measure_no_further_than_its_clip(kind, method):
    plan, given = plan_and_public(method=method, selection="vdn", roster_size=3, **GROUPS)
    method, rows = method_for(plan), rows_of("a", plan, 30)
    basis = method.prepare(given)
    model = method.start(basis, [1000] * 4)
    name = "coefficients" if "coefficients" in model else "parameters"
    model[name] = np.random.default_rng(0).normal(size=model[name].shape).astype(model[name].dtype)
    rows.features[0], rows.features[1] = np.nan, 1e38

    def told(some):
        learner = (
            prober(method, basis, some) if kind == "probe" else evaluator(method, basis, some, None)
        )
        return flatten(learner(model, Turn()))

    moves = [np.linalg.norm(told(rows) - told(rows.take(np.arange(30) != row))) for row in range(8)]
    assert 0.5 < max(moves) / measure_ask(method, kind, model).clip < 1 + 1e-4
    assert not told(rows.take(np.arange(0))).any()


@pytest.mark.parametrize(
    ("method", "misshapen"),
    [
        (
            "elm",
            lambda m: {"gram": np.ones(3), "moments": np.ones((9, 2, 1)), "size": np.full(1, 2)},
        ),
        ("soft-labels", lambda m: {"soft_labels": m["soft_labels"][:-1]}),
        ("teacher", lambda m: m | {"coefficients": m["coefficients"][None, :, None]}),
        ("fedminmax", lambda m: m | {"shares": np.ones(1), "importance": np.ones(1)}),
    ],
)
def test_a_misshapen_model_fails_whatever_the_rows_are(method, misshapen):
    plan, given = plan_and_public(method=method, **GROUPS)
    method, rows = method_for(plan), rows_of("a", plan, 30)
    basis = method.prepare(given)
    model = misshapen(method.start(basis, [1000] * 4))
    for some in (rows.take(np.arange(size)) for size in (0, 1, 9, 30)):
        trains = plan.method == "fedminmax"
        learner = method.learner(basis, some) if trains else evaluator(method, basis, some, None)
        with pytest.raises(ValueError):
            learner(model, Turn())


def test_a_member_declines_a_kind_of_round_that_its_plan_lacks(found):
    class Misled(fedbus.Trainer):
        def answer(self, ctx, opening):
            asked = opening.model_copy(update={"kind": "probe"}) if opening.round else opening
            return super().answer(ctx, asked)

    world = found(3)
    world.join("d", Misled)
    world.train(rounds=1)
    (verdict,) = world.logged(events.UpdateJudged, member=world["d"], round=1)
    assert "no round of kind probe" in verdict.findings[0].reason


def test_a_wild_evaluation_gives_a_bounded_figure(found):
    def wild(trainer, update):
        tensors = {
            name: t * 0 + [1e300, -1e299]
            for name, t in trainer.updates.tensors(update.tensors).items()
        }
        return update.model_copy(update={"tensors": trainer.updates.put_tensors(tensors)})

    world = trusting(found)
    world.join("e", cheat(wild, rounds=[2]), policy=TRUSTING)
    world.train(rounds=1, **OFF, **{"fairness.every": 1})
    assert 0.5 < world.logged(events.FairnessMeasured)[0].measures.f_o <= 1


def test_qfedavg_takes_the_paper_s_step():
    keys = {"fairness.q": 2, "fairness.lipschitz": 10, "network.batch_size": 1000}
    plan, basis = plan_and_public(method="qfedavg", **OFF, **keys)
    fair, plain = method_for(plan), method_for(plan.model_copy(update={"method": "fedavg"}))
    model, members = fair.start(basis, []), [rows_of("a", plan), rows_of("b", plan, 40)]
    pulls, curvature = 0, 0
    for rows in members:
        p = plain.restore({}, basis).scores(rows.features)
        loss = -np.log(np.where(rows.labels, p, 1 - p)).mean()
        u = -10 * plain.learner(basis, rows)(model, Turn())["parameters"]
        pulls, curvature = pulls + loss**2 * u, curvature + 2 * loss * (u @ u) + 10 * loss**2
    sent = [fair.learner(basis, rows)(model, Turn(n_samples=len(rows))) for rows in members]
    stepped = fair.apply(
        basis, model, {name: (sent[0][name] + sent[1][name]) / 2 for name in sent[0]}, 0
    )
    assert stepped["parameters"] - model["parameters"] == pytest.approx(
        -pulls / curvature, abs=2e-5
    )


def test_ditto_pulls_a_lasting_personal_model_towards_the_shared_one():
    keys = {"fairness.pull": 2, "fairness.personal_epochs": 1, "network.batch_size": 1000}
    plan, basis = plan_and_public(method="ditto", **OFF, **keys)
    method, rows, turn = method_for(plan), rows_of("a", plan), Turn()
    model, learner = method.start(basis, []), method.learner(basis, rows)
    learner(model, turn)
    before, moved = dict(turn.kept), model | {"parameters": model["parameters"] + 0.01}
    sent = learner(moved, turn)
    slope = method.prober(basis, rows).gradient(before) / len(rows)
    expected = before["parameters"] - 0.1 * (
        slope + 2 * (before["parameters"] - moved["parameters"])
    )
    assert turn.kept["parameters"] == pytest.approx(expected, abs=1e-6)
    assert sent["parameters"] == pytest.approx(learner(moved, Turn())["parameters"], abs=1e-4)


@pytest.mark.parametrize("seed", range(4))
def test_the_simplex_projection_is_the_nearest_point(seed):
    point = np.random.default_rng(seed).normal(size=5)
    adds_up = {"type": "eq", "fun": lambda x: x.sum() - 1}
    nearest = minimize(
        lambda x: ((x - point) ** 2).sum(),
        np.full(5, 0.2),
        bounds=[(0, 1)] * 5,
        constraints=adds_up,
    )
    assert onto_simplex(point) == pytest.approx(nearest.x, abs=1e-3)


@pytest.mark.slow
def test_fedminmax_lowers_the_rare_class_s_loss(found):
    def rare_loss(method):
        world = trusting(found)
        world.train(method=method, rounds=6, rule="mean", **OFF, **{"fairness.group_rate": 0.2})
        (job,) = world.logged(events.JobAdmitted)
        rows, lesson = rows_of("test", job.plan), world.trainers["a"].lesson("job")
        return -np.log(
            method_for(job.plan).restore({}, lesson).scores(rows.features[rows.labels == 1])
        ).mean()

    assert rare_loss("fedminmax") < 0.8 * rare_loss("fedavg")


@pytest.mark.parametrize("method", ["ditto", "qfedavg", "fedminmax"])
@pytest.mark.slow
def test_a_fair_method_is_private_by_default_and_outlasts_crashes(found, method):
    def lessons(chaos):
        world = found(3, chaos=chaos)
        world.train(method=method, rounds=2, **{"network.steps": 2, "privacy.epsilon": 8})
        assert 7.9 < world.epsilon("a") == world.trainers["a"].epsilon() <= 8
        assert world.audit().exact == 3
        return [
            trainer.lesson("job")["parameters"].tobytes() for trainer in world.trainers.values()
        ]

    calm = lessons(None)
    assert len(set(calm)) == (3 if method == "ditto" else 1)
    assert lessons(Chaos(1)) == calm


@pytest.mark.parametrize(
    ("keys", "reason"),
    [
        ({"fairness.attributes": "venue=moon"}, "holds 'dex', 'otc', 'spot', and not 'moon'"),
        ({"fairness.attributes": "volume"}, "up to 32 values"),
        ({"fairness.attributes": "sex"}, "write the attribute as sex=VALUE"),
        ({"method": "qfedavg", "compression": "top-k"}, "would spoil"),
        ({"method": "fedminmax", "privacy.unit": "participant"}, "tells of one member"),
    ],
)
def test_a_plan_that_cannot_be_fair_says_why(found, keys, reason):
    with pytest.raises(fedbus.InputError, match=reason):
        found().start(**keys)
