"""`fedavg`, against plain PyTorch where that can say what the answer is."""

import math
import sys

import numpy as np
import pytest
import torch
from dp_accounting import (
    ComposedDpEvent,
    GaussianDpEvent,
    PoissonSampledDpEvent,
    SelfComposedDpEvent,
    pld,
    rdp,
)
from torch import nn
from torch.utils.data import DataLoader, SubsetRandomSampler, TensorDataset

import fedbus
from devices import HAS_GPU, needs_gpu
from fedbus.completing import completed
from fedbus.methods import method_for
from fedbus.methods.method import Turn
from fedbus.networks import state
from fedbus.networks.inputs import augment_images
from fedbus.planning import make_plan
from fedbus.privacy.cost import ORDERS
from fedbus.privacy.noise import NoiseSource
from fedbus.runtime.embedded.chaos import Chaos
from fedbus_schemas import events
from support import TRUSTING, table

OFF = {"privacy.unit": "off"}
PARTICIPANT = {"privacy.unit": "participant", "privacy.noise_multiplier": 0.7}


def network(*middle):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 5), *middle, nn.Tanh(), nn.Linear(5, 2))


def task(name, rows, *middle, **loader):
    x = torch.randn(rows, 4, generator=torch.Generator().manual_seed(ord(name)))
    data = TensorDataset(x, (x[:, 0] > x[:, 1]).long())
    return fedbus.TorchTask(network(*middle), DataLoader(data, **{"batch_size": 10} | loader))


def plan_for(module, **keys):
    own = {"method": "fedavg", "network.model": "custom", "network.layout": state.layout(module)}
    return completed(make_plan(None, own | {"rounds": 1} | keys), None, [])[0]


def federated(found, tasks, options=(), **keys):
    world = found(
        0, limits=events.Limits(max_epsilon=1e3, refuse_drowned_plans=False), **dict(options)
    )
    for name, own in tasks.items():
        world.join(
            name,
            data=own,
            policy=fedbus.Policy(1e3, require_own_noise=False, jobs=("job",), max_job_epsilon=1e3),
        )
    module = next(iter(tasks.values())).module
    world.operator.start_job(plan_for(module, **keys), state.read(module), "job")
    world.bus.run()
    return world


def result(world, name="a"):
    trainer = world.trainers[name]
    return trainer.holdings.task.holding(trainer.lesson("job")).cpu()


def vector(module):
    return nn.utils.parameters_to_vector(module.parameters()).detach().numpy().copy()


def plainly_trained(own, start, rate, proximal=0.0):
    module = network()
    nn.utils.vector_to_parameters(torch.tensor(start, dtype=torch.float32), module.parameters())
    optimizer = torch.optim.SGD(module.parameters(), rate, momentum=0.9)
    for x, y in own.loader:
        away = nn.utils.parameters_to_vector(module.parameters()) - torch.tensor(start)
        optimizer.zero_grad()
        (nn.functional.cross_entropy(module(x), y) + proximal / 2 * (away**2).sum()).backward()
        optimizer.step()
    return vector(module) - start


@pytest.mark.skipif(HAS_GPU, reason="mixed precision rounds differently")
@pytest.mark.parametrize(
    ("server", "proximal"), [("plain", 0), ("plain", 0.5), ("momentum", 0), ("adam", 0)]
)
def test_two_rounds_equal_a_plain_pytorch_loop(found, server, proximal):
    tasks = {name: task(name, rows) for name, rows in zip("abc", (30, 40, 50), strict=True)}
    keys = {"network.server": server, "network.proximal": proximal, "rule": "mean", "rounds": 2}
    world, weights = federated(found, tasks, **OFF, **keys), vector(network())
    velocity = variance = 0
    for rate in (0.05, 0.025):
        changes = [plainly_trained(own, weights, rate, proximal) for own in tasks.values()]
        mean = np.average(changes, axis=0, weights=[30, 40, 50])
        velocity, variance = 0.9 * velocity + mean, 0.99 * variance + 0.01 * mean**2
        adam = 0.01 * 0.1 * velocity / (variance**0.5 + 1e-3)
        weights = weights + {"plain": mean, "momentum": velocity, "adam": adam}[server]
    assert vector(result(world)) == pytest.approx(weights, abs=1e-5)
    assert world.audit().exact == 3


def test_participant_privacy_with_no_noise_and_a_huge_clip_is_the_unweighted_mean(found):
    tasks = {name: task(name, rows) for name, rows in zip("abc", (30, 40, 90), strict=True)}
    plan = plan_for(
        network(), **PARTICIPANT | {"privacy.noise_multiplier": 1e-6, "clip": 10, "rule": "mean"}
    )
    assert plan.weight_cap < 1e-6
    method, start = method_for(plan), state.read(network())
    changes = [
        method.learner(start, own.rows(plan))(start, Turn())["parameters"] for own in tasks.values()
    ]
    expected = [plainly_trained(own, vector(network()), 0.05) for own in tasks.values()]
    assert np.array(changes) == pytest.approx(np.array(expected), abs=1e-2 if HAS_GPU else 1e-5)

    tasks = {name: task(name, len(own.loader.dataset)) for name, own in tasks.items()}
    world = federated(found, tasks, **PARTICIPANT, clip=0.01, rule="mean")
    closed, opening = world.logged(events.RoundClosed)[1], world.logged(events.RoundOpened)[1]
    assert list(closed.weights.values()) == pytest.approx([1 / 3] * 3)
    assert opening.terms.cost == pytest.approx((2 / 0.7) ** 2)
    assert np.linalg.norm(vector(result(world)) - vector(network())) < 0.05


@pytest.mark.parametrize(("privacy", "counter"), [(OFF, 11), (PARTICIPANT, 0)])
def test_scenario_1_a_batch_norm_counter_stays_a_whole_scalar_and_is_not_sent_under_privacy(
    found, privacy, counter
):
    sizes = {"a": 100, "b": 110, "c": 130}  # So their counters reach 10, 11 and 13.
    world = federated(
        found, {n: task(n, rows, nn.BatchNorm1d(5)) for n, rows in sizes.items()}, **privacy
    )
    norm = (module := result(world))[1]
    assert norm.num_batches_tracked.equal(torch.tensor(counter))
    assert ("counters" in world.logged(events.RoundOpened)[1].terms.shapes) == bool(counter)
    assert norm.running_mean.any() and (norm.running_var > 0).all()
    network(nn.BatchNorm1d(5)).load_state_dict(module.state_dict())
    assert module.eval()(torch.ones(1, 4)).isfinite().all()


@pytest.mark.parametrize("privacy", [OFF, {}])
def test_frozen_parameters_neither_travel_nor_change(found, privacy):
    tasks = {name: task(name, 200) for name in "abc"}
    for own in tasks.values():
        own.module[0].requires_grad_(False)
    world = federated(found, tasks, **privacy)
    assert world.logged(events.RoundOpened)[1].terms.shapes == {"parameters": (12,)}
    changed = vector(result(world)) != vector(network())
    assert changed.tolist() == [False] * 25 + [True] * 12


def test_a_network_that_does_not_fit_or_that_mixes_rows_is_declined_before_any_charge(found):
    tasks = {name: task(name, 50, nn.BatchNorm1d(5)) for name in "ab"} | {"c": task("c", 50)}
    world = federated(found, tasks)
    reasons = {declined.member: declined.reason for declined in world.logged(events.JobDeclined)}
    assert "BatchNorm1d" in reasons[world["a"]] and "not the one" in reasons[world["c"]]
    assert world.logged(events.RoundOpened) == []


class Watched(NoiseSource):
    """Keeps what is noised, and can leave the noise out."""

    def __init__(self, silent=False):
        super().__init__("watched")
        vars(self).update(seen=[], silent=silent)

    def add(self, values, sigma, *, release):
        self.seen.append((values.copy(), sigma))
        return values if self.silent else super().add(values, sigma, release=release)

    def add_to_tensors(self, vectors, sigma, *, releases):
        for vector, release in zip(vectors, releases, strict=True):
            yield torch.tensor(self.add(vector.cpu().numpy(), sigma, release=release)).to(vector)


def one_private_round(own, noise, n_samples=20, **keys):
    plan = plan_for(own.module, **{"privacy.noise_multiplier": 2} | keys)
    start = state.read(network())
    learner = method_for(plan).learner(start, own.rows(plan))
    return learner(start, Turn(0, n_samples, noise, "round"))["parameters"]


def test_scenario_14_empty_samples_are_noised_counted_and_not_drawn_again():
    keys = {"network.sample_rate": 0.01, "network.steps": 200}
    change = one_private_round(task("a", 20), noise := Watched(), **keys)
    assert [sigma for _, sigma in noise.seen] == [2] * 200
    assert np.mean([not values.any() for values, _ in noise.seen]) == pytest.approx(
        0.99**20, abs=0.1
    )
    assert np.isfinite(change).all()


def test_each_rows_gradient_is_clipped_alone_whatever_the_loader_or_the_loss():
    def mixing(rows):
        raise AssertionError("its collation must not be used")

    own = task("a", 12, sampler=SubsetRandomSampler([0, 1, 2, 2, 2, 3, 4, 5]), collate_fn=mixing)
    own.loss = lambda out, y: (
        9 * nn.functional.cross_entropy(out, y) + (out - out.mean(0)).square().sum()
    )
    x, y = own.loader.dataset.tensors
    x[5] = math.nan
    expected = 0
    for row in range(5):
        loss = 9 * nn.functional.cross_entropy((module := network())(x[[row]]), y[[row]])
        gradient = torch.cat([g.ravel() for g in torch.autograd.grad(loss, [*module.parameters()])])
        expected += (gradient * min(1, 0.5 / gradient.norm())).numpy()

    keys = {"network.sample_rate": 1, "network.steps": 1, "network.clip": 0.5}
    change = one_private_round(own, noise := Watched(silent=True), **keys)
    ((summed, sigma),) = noise.seen
    assert (summed, sigma) == (pytest.approx(expected, abs=1e-4), 1)
    assert change == pytest.approx(-0.05 * expected / 20, abs=1e-5)  # By the released count.


def test_sampled_steps_and_gaussian_jobs_compose_as_an_independent_accountant_says(found):
    world = found(0)
    for name in "abc":
        world.join(name, data=table(name, 900))
    world.train("teacher")
    world.train("network", method="fedavg", rounds=2, **{"privacy.epsilon": 5})
    openings = world.logged(events.RoundOpened)
    releases = [
        SelfComposedDpEvent(
            PoissonSampledDpEvent(t.sampling.rate, GaussianDpEvent(t.noise_multiplier)),
            t.sampling.steps,
        )
        if t.sampling
        else GaussianDpEvent(t.noise_multiplier)
        for t in (opening.terms for opening in openings)
    ]

    def epsilon(accountant, releases):
        return accountant.compose(ComposedDpEvent(releases)).get_epsilon(1e-5)

    spent = openings[-1].roster[world["a"]].spent
    assert spent == pytest.approx(epsilon(rdp.RdpAccountant(ORDERS), releases))
    assert spent == pytest.approx(world.trainers["a"].epsilon())
    assert spent > epsilon(pld.PLDAccountant(value_discretization_interval=1e-3), releases)
    assert 4.9 < epsilon(rdp.RdpAccountant(ORDERS), releases[4:]) <= 5
    assert all(verdict.findings == () for verdict in world.logged(events.UpdateJudged))
    assert world.audit().unchecked == []

    assert world.train("too-dear", method="fedavg", rounds=2, **{"privacy.epsilon": 9}) == []


@pytest.mark.parametrize(
    ("keys", "refusal"),
    [
        ({"privacy.unit": "participant"}, "drown.*use privacy.unit=record"),
        ({"privacy.noise_at": "both"}, "noise_at must be member"),
        ({"network.model": "cnn"}, "does not fit these rows"),
    ],
)
def test_a_network_plan_that_cannot_work_is_refused(found, keys, refusal):
    with pytest.raises(fedbus.InputError, match=refusal):
        found(3).start(method="fedavg", **keys)


@pytest.mark.parametrize(("compression", "ratio"), [("float16", 1.9), ("int8", 3.7), ("top-k", 11)])
def test_compressed_updates_are_smaller_still_learn_and_replay(found, compression, ratio):
    def run(compression):
        world = found(0)
        for name in "abc":
            world.join(name, policy=TRUSTING)
        world.train(method="fedavg", rounds=4, compression=compression, **OFF)
        sizes = [
            path.stat().st_size for path in (world.folder / "members" / "a" / "updates").iterdir()
        ]
        assert all(verdict.findings == () for verdict in world.logged(events.UpdateJudged))
        assert world.audit().exact == 5
        (job,), trainer = world.logged(events.JobAdmitted), world.trainers["a"]
        rows = trainer.rows(job.plan)
        scores = method_for(job.plan).fit(rows, trainer.lesson("job")).scores(rows.features)
        return max(sizes), np.corrcoef(scores, rows.labels)[0, 1]

    (plain, _), (size, fit) = run("none"), run(compression)
    assert (plain / size > ratio, fit > 0.6) == (True, True)


@pytest.mark.slow
def test_what_top_k_holds_back_survives_crashes(found):
    def run(**options):
        tasks = {name: task(name, 50) for name in "abc"}
        world = federated(found, tasks, options, rounds=3, compression="top-k", keep=0.1)
        return [closed.model for closed in world.logged(events.RoundClosed)]

    assert run() == run(chaos=Chaos(1))


def test_an_update_that_is_not_packed_as_planned_is_refused(found):
    world = found(3)
    trainer = world.join("d")
    store = trainer.updates.put_tensors
    trainer.updates.put_tensors = lambda packed: store({"gradient": np.zeros(3)})
    world.train(compression="int8", rounds=1)
    assert (world.findings("a", 1), world.findings("d", 1)) == ([], [("shape", "refused")])


@pytest.mark.parametrize(
    ("module", "keys", "extra"),
    [("torch", {"method": "fedavg"}, "torch"), ("rdkit", {"smiles": "venue"}, "molecules")],
)
def test_without_an_extra_the_error_gives_the_install_command(
    monkeypatch, tmp_path, module, keys, extra
):
    from fedbus.data import molecules

    molecules._descriptors.cache_clear()
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(fedbus.InputError, match=rf"pip install '\.\[{extra}\]'"):
        fedbus.simulate(table("a"), split=3, set=keys, out=tmp_path)


@needs_gpu
def test_on_a_gpu_plain_training_is_in_mixed_precision_and_private_training_is_not(found):
    for privacy, precision in ((OFF, torch.bfloat16), ({}, torch.float32)):
        tasks, seen = {name: task(name, 400) for name in "abc"}, set()
        tasks["a"].module[0].register_forward_hook(
            lambda layer, x, out, seen=seen: seen.add((out.device.type, out.dtype))
        )
        world = federated(found, tasks, rounds=5, **privacy)
        x, y = tasks["b"].loader.dataset.tensors
        assert seen == {("cuda", precision)}
        assert (result(world, "b")(x).argmax(1) == y).float().mean() > 0.8


def test_augmenting_only_shifts_and_mirrors():
    images = torch.rand(40, 3, 9, 7)
    padded, moves = nn.functional.pad(images, [4] * 4), set()
    for whole, seen in zip(padded, augment_images(images, np.random.default_rng(0)), strict=True):
        crops = {(y, x): whole[:, y : y + 9, x : x + 7] for y in range(9) for x in range(9)}
        found = [
            (at, m) for at, c in crops.items() for m in (0, 1) if seen.equal(c.flip(2) if m else c)
        ]
        moves.add(found[0])
    assert len(moves) > 20
    assert {mirrored for _, mirrored in moves} == {0, 1}
