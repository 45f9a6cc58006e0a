import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fedbus
from fedbus.data.rows import Rows
from fedbus.methods import elm, method_for
from fedbus.methods.method import Turn
from fedbus.models.ranks import ranked
from fedbus.models.ridge import Sums, best_solution
from fedbus.tensors import flatten
from fedbus_schemas import events
from support import TRUSTING, plan_and_public, table

ELM = {"method": "elm", "rounds": 1, "elm.neurons": 40}
OPEN_REGRESSION = ELM | {"privacy.unit": "off", "task": "regression", "bounds": [-2.5, 2.5]}


def measured(name, rows, sign=1):
    frame = table(name, rows)
    return frame.assign(label=sign * (np.log(frame.volume) - frame.spread) + frame.label)


def models(found, tables, **keys):
    world = found(0)
    for name, rows in tables.items():
        world.join(name, data=rows, policy=TRUSTING, ceiling=10_000)
    world.train(**keys)
    (job,) = world.logged(events.JobAdmitted)
    assert world.audit().exact == 2
    return world, method_for(job.plan), {n: t.rows(job.plan) for n, t in world.trainers.items()}


def test_with_privacy_off_it_equals_pooled_ridge_regression(found, monkeypatch):
    monkeypatch.setattr(elm, "_CHUNK_ROWS", 64)
    tables = {"a": measured("a", 30), "b": measured("b", 300), "c": measured("c", 3000)}
    world, method, rows = models(
        found, tables, **OPEN_REGRESSION, **{"elm.ridge": 0.5, "elm.share": 1}
    )
    layer, pooled = world.trainers["a"].lesson("job"), Rows.pooled([*rows.values()])
    ranks = ranked(layer, pooled.features)
    hidden = np.c_[np.ones(len(ranks)), ranks, np.tanh(ranks @ layer["weights"] + layer["biases"])]
    size = hidden.shape[1]
    stacked = np.vstack([hidden, 0.5**0.5 * np.eye(size)]), np.r_[pooled.labels, np.zeros(size)]
    expected = hidden @ np.linalg.lstsq(*stacked)[0]
    for name, own in rows.items():
        scores = method.fit(own, world.trainers[name].lesson("job")).scores(pooled.features)
        assert np.abs(scores - expected).max() < 1e-8


@pytest.mark.parametrize("sign", [1, -1])
def test_a_small_member_takes_from_the_others_only_what_helps_it(found, sign):
    tables = {"a": measured("a", 40, sign), "b": measured("b", 1000), "c": measured("c", 1000)}
    world, method, rows = models(found, tables, **OPEN_REGRESSION)
    world.join("test", data=measured("test", 500, sign))
    test, lesson = world.trainers["test"].rows(method.plan), world.trainers["a"].lesson("job")
    alone, federated = (
        np.mean(
            (method.fit(rows["a"], lesson, alone=alone).scores(test.features) - test.labels) ** 2
        )
        for alone in (True, False)
    )
    assert federated < (0.8 if sign == 1 else 1.1) * alone


def test_the_error_that_chooses_is_that_of_really_leaving_each_row_out():
    random = np.random.default_rng(0)
    h, y, other = (
        random.normal(size=(12, 4)),
        random.normal(size=(12, 2)),
        random.normal(size=(30, 4)),
    )
    others = Sums(other.T @ other, other.T @ random.normal(size=(30, 2)))
    errors = []
    for rest in ~np.eye(12, dtype=bool):
        gram = h[rest].T @ h[rest] + 0.3 * others.gram + 2 * np.eye(4)
        errors.append(
            h[~rest] @ np.linalg.solve(gram, h[rest].T @ y[rest] + 0.3 * others.moments) - y[~rest]
        )
    found = best_solution(Sums(h.T @ h, h.T @ y), others, h, y, 0.3, 2)
    assert found.error == pytest.approx(np.mean(np.square(errors)))


@pytest.mark.parametrize("method", ["elm", "teacher"])
@pytest.mark.parametrize("task", ["binary", "multiclass", "regression"])
def test_one_row_moves_a_private_release_by_at_most_the_clip(method, task):
    keys = {
        "method": method,
        "rounds": 1,
        "task": task,
        "classes": ["0", "1", "2"],
        "bounds": [0, 1],
    }
    plan, given_rows = plan_and_public(**keys)
    method = method_for(plan)
    model = method.start(basis := method.prepare(given_rows), [500] * 3)
    if "coefficients" in model:
        model["coefficients"] = model["coefficients"] + 3

    @given(
        st.lists(st.floats(), min_size=5, max_size=5), st.floats(allow_nan=False), st.integers(0, 2)
    )
    def check(features, value, kind):
        labels = {"binary": [kind % 2], "multiclass": np.eye(3)[[kind]], "regression": [value]}
        row = Rows(np.array([features]), np.array(labels[task], float))
        with np.errstate(all="ignore"):
            moved = np.linalg.norm(flatten(method.learner(basis, row)(model, Turn())))
        assert moved <= method.ask(model).clip * (1 + 1e-9)

    check()


def test_the_default_is_private_and_no_honest_update_is_clipped(found):
    world, method, rows = models(
        found, {name: table(name, 900) for name in "abc"}, method="elm", rounds=1
    )
    assert world.epsilon("a") == pytest.approx(3)
    assert all(verdict.findings == () for verdict in world.logged(events.UpdateJudged))
    scores = method.fit(rows["a"], world.trainers["a"].lesson("job")).scores(rows["b"].features)
    assert np.mean((scores > 0.5) == rows["b"].labels) > 0.85


@pytest.mark.parametrize("disguise", ["elm.hidden_noise", "elm.label_noise", "elm.decoys"])
def test_disguises_change_the_sums_and_are_never_counted_as_privacy(found, disguise):
    with pytest.raises(fedbus.InputError, match="are not privacy"):
        found(3).start(**ELM, **{disguise: 0.5})
    tables = {name: measured(name, 100) for name in "abc"}
    plain, disguised = (
        models(found, tables, **OPEN_REGRESSION, **{disguise: level})[0] for level in (0, 0.5)
    )
    assert (
        plain.logged(events.JobFinished)[0].model != disguised.logged(events.JobFinished)[0].model
    )
    assert disguised.epsilon("a") == np.inf
