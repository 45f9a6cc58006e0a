import numpy as np
import pytest
from dp_accounting import GaussianDpEvent, ZCDpEvent, rdp

import fedbus
from fedbus.data.files import read_table
from fedbus.data.rows import labelled_rows
from fedbus.methods import method_for
from fedbus.methods.method import Turn
from fedbus.privacy.cost import ORDERS
from fedbus.runtime.embedded.chaos import Chaos
from fedbus.tensors import flatten
from fedbus_schemas import events
from support import TRUSTING, cheat, slow, table, willing

SECURE = {"secure_aggregation": True, "rounds": 1}
OFF = SECURE | {"privacy.unit": "off"}


def federation(found, names="abcdefgh", policy=TRUSTING, **options):
    world = found(0, **options)
    for size, name in enumerate(names):
        world.join(name, data=table(name, 200 + 20 * size), policy=policy)
    return world


def error_of(world, closed):
    """What was unmasked, less the plain aggregate of the same members' rows."""
    (job,), blobs = world.logged(events.JobAdmitted), world.bus.blobs
    opening = world.logged(events.RoundOpened, round=closed.round)[0]
    method, basis, model = (
        method_for(job.plan),
        blobs.tensors(job.basis),
        blobs.tensors(opening.base_model),
    )
    counts = world.logged(events.RoundClosed, round=0)[0].n_samples
    trainers = [t for t in world.trainers.values() if t.member in closed.weights]
    sums = (
        method.learner(basis, labelled_rows(read_table(t.table), job.plan))(model, Turn())
        for t in trainers
    )
    rows = sum(counts[member] for member in closed.weights)
    return flatten(blobs.tensors(closed.direction)) - sum(map(flatten, sums)) / rows, rows


@pytest.mark.parametrize("step", [3, *slow([1, 2, 4, 5])])
def test_a_quarter_may_drop_out_at_any_step(found, step):
    world = federation(found)
    world.start(**OFF)
    world.until(events.RoundOpened, round=step)
    for name in "cf":
        world.bus.detach(world[name])
    world.bus.run()
    closed = world.logged(events.RoundClosed)[-1]
    assert (closed.kind, closed.trained, len(closed.weights)) == (
        "unmask",
        True,
        8 if step > 3 else 6,
    )
    error, rows = error_of(world, closed)
    assert np.abs(error).max() <= 8 * 2**-25 * 2160 / rows
    assert world.audit().exact == 6


@pytest.mark.slow
def test_below_the_threshold_no_share_is_asked_for(found):
    world = federation(found)
    world.start(**OFF)
    world.until(events.RoundOpened, kind="masked")
    for name in "abc":
        world.bus.detach(world[name])
    world.bus.run()
    closings = world.logged(events.RoundClosed)
    assert [(c.kind, c.succeeded) for c in closings[-2:]] == [("shares", True), ("masked", False)]
    assert world.logged(events.JobFinished)[0].model is None


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.slow
def test_crashes_and_a_restart_in_mid_sum_change_nothing(found, seed):
    calm, stormy = (
        federation(found, "abc"),
        federation(found, "abc", chaos=Chaos(seed, crashes=1.0)),
    )
    expected = calm.train(**SECURE)[-1]
    stormy.start(**SECURE)
    stormy.until(events.RoundOpened, round=2 + seed)
    with stormy.restarted() as again:
        again.bus.run()
        assert again.logged(events.JobFinished)[0].model == expected.model != None  # noqa: E711
        assert again.audit().exact == 6


@pytest.mark.parametrize(("unpinned", "shares"), [("", 8 / 5), ("h", 8)])
def test_noise_is_shared_only_on_a_roster_that_is_all_pinned(found, unpinned, shares):
    peers = set()
    world = federation(found, policy=willing(peers=peers))
    peers.update(trainer.key for name, trainer in world.trainers.items() if name not in unpinned)
    closed = world.train(method="elm", **SECURE)[-1]
    (terms,), (error, rows) = (
        [o.terms for o in world.logged(events.RoundOpened, kind="masked")],
        error_of(world, closed),
    )
    # The outsider has pinned the rest, so it alone adds only a share.
    variance = shares if not unpinned else 7 + 1 / 5
    assert len(error) > 500
    assert (error * rows).std() == pytest.approx(
        variance**0.5 * terms.noise_multiplier * terms.clip, rel=0.07
    )

    count, oracle = world.logged(events.RoundOpened)[0].terms, rdp.RdpAccountant(ORDERS)
    oracle.compose(GaussianDpEvent(count.count_noise)).compose(
        ZCDpEvent((1.005 / terms.noise_multiplier) ** 2 / 2)
    )
    assert (
        world.epsilon("a")
        == world.trainers["a"].epsilon()
        == pytest.approx(oracle.get_epsilon(1e-5))
    )
    assert 2.97 < closed.cumulative_epsilon <= 3


@pytest.mark.slow
def test_a_member_sends_no_update_in_the_open_and_unmasks_once(found):
    def asking(kinds):
        class Pressed(fedbus.Trainer):
            def answer(self, ctx, opening):
                if opening.kind == kinds[0] == "unmask":
                    super().answer(ctx, opening)
                swapped = opening.model_copy(update={"kind": kinds[1]})
                return super().answer(ctx, swapped if opening.kind == kinds[0] else opening)

        return Pressed

    world = federation(found, "abcdef")
    world.join("g", asking(["masked", "train"]), policy=TRUSTING)
    world.join("h", asking(["unmask", "unmask"]), policy=TRUSTING)
    assert world.train(**OFF)[-1].trained
    reasons = [f.reason for verdict in world.logged(events.UpdateJudged) for f in verdict.findings]
    assert [reason.partition(": ")[2] for reason in reasons] == [
        "the plan promised secure aggregation",
        "it is in no sum that is under way",
    ]


def scrambled(trainer, update):
    answer = trainer.updates.tensors(update.tensors)["answer"]
    junk = np.frombuffer(np.random.default_rng(0).bytes(answer.nbytes), answer.dtype)
    digest = trainer.updates.put_tensors({"answer": junk.reshape(answer.shape)})
    return update.model_copy(update={"tensors": digest})


@pytest.mark.parametrize("step", range(1, 6))
@pytest.mark.slow
def test_junk_at_any_step_never_makes_a_wrong_model(found, step):
    world = found(0)
    world.join("z", cheat(scrambled, rounds=[step]), policy=TRUSTING)
    for name in "abcde":
        world.join(name, policy=TRUSTING)
    closed = world.train(**OFF)[-1]
    assert closed.trained == (step in (1, 4))
    assert np.abs(error_of(world, closed)[0]).max() < 1e-6 if closed.trained else closed.failure


@pytest.mark.slow
@pytest.mark.parametrize("method", ["fedavg", "qfedavg", "soft-labels", "elm"])
def test_every_method_gives_the_model_that_it_would_in_the_open(found, method):
    def model(**keys):
        world = federation(found, "abc")
        keys |= {"network.batch_size": 1000, "network.optimizer": "sgd", "method": method}
        return flatten(world.bus.blobs.tensors(world.train(**OFF | keys)[-1].model))

    equal = {} if method == "qfedavg" else {"weight_cap": 1}
    assert model() == pytest.approx(model(secure_aggregation=False, rule="mean", **equal), abs=1e-5)


@pytest.mark.parametrize(
    "keys",
    [
        {"rule": "median"},
        {"min_cosine": 0.1},
        {"weight_cap": 0.4},
        {"compression": "int8"},
        {"selection": "reputation", "roster_size": 3},
        {"privacy.noise_at": "aggregator"},
    ],
)
def test_a_plan_that_needs_single_updates_is_refused(found, keys):
    with pytest.raises(fedbus.InputError, match=f"{next(iter(keys))}.* needs single updates"):
        found(3).start(**SECURE | keys)


def test_a_roster_too_small_for_its_colluders_is_refused(found):
    with pytest.raises(fedbus.InputError, match="needs a roster of 5 to 100, not 4"):
        found().start(**SECURE, **{"secure.colluders": 2})
