"""Per-row clipping against autograd on one row at a time, in float64 on the CPU."""

import math
from copy import deepcopy
from itertools import chain, repeat

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from devices import DEVICE, compute_relative_error, create_job
from fedbus.networks import state
from fedbus.networks.built_in import BuiltInWorkload
from fedbus.networks.clipping.clipper import GradientClipper
from fedbus.networks.clipping.gradients import GhostGradients
from fedbus.networks.devices import slots
from fedbus.networks.devices.kernels import configure_kernels


class Network(nn.Module):
    def __init__(self, function, **members):
        super().__init__()
        self.function = function
        for name, member in members.items():
            setattr(self, name, member)

    def forward(self, inputs):
        return self.function(self, inputs)


def add_in_place(network, inputs):
    output = network.layer(inputs)
    output += inputs
    return output.relu_()


def branch_on_value(network, inputs):
    return network.layer(inputs if inputs.sum() > 0 else -inputs)


def embed_with_positions(network, tokens):
    positions = torch.arange(tokens.shape[1], device=tokens.device)
    return network.layer(network.tokens(tokens) + network.positions(positions))


CPU = torch.device("cpu")
IMAGES, SEQUENCES = (4, 7, 6), (3, 8)
NETWORKS = {
    "linear": (lambda: nn.Sequential(nn.Linear(8, 5), nn.Tanh(), nn.Linear(5, 2)), (8,)),
    "ghost sequence": (lambda: nn.Sequential(nn.Linear(8, 150), nn.Linear(150, 150)), SEQUENCES),
    "ghost convolution": (
        lambda: nn.Sequential(nn.Conv2d(4, 48, 2), nn.Conv2d(48, 48, 3, 2, 1, bias=False)),
        IMAGES,
    ),
    "uneven convolution": (lambda: nn.Conv2d(4, 3, (3, 2), (2, 1), (0, 2), (1, 2)), IMAGES),
    "one position": (lambda: nn.Conv2d(4, 3, (7, 6)), IMAGES),
    "reflected padding": (lambda: nn.Conv2d(4, 3, 3, padding=1, padding_mode="reflect"), IMAGES),
    "grouped convolution": (lambda: nn.Conv2d(4, 4, 3, groups=2, padding="same"), IMAGES),
    "frames": (lambda: Network(lambda n, x: n.layer(x[0]), layer=nn.Conv2d(4, 3, 3)), (2, *IMAGES)),
    "norms": (lambda: nn.Sequential(nn.GroupNorm(2, 4), nn.LayerNorm(6), nn.PReLU()), IMAGES),
    "group norm": (
        lambda: nn.Sequential(nn.Conv2d(4, 6, 2), nn.GroupNorm(2, 6), nn.ReLU(inplace=True)),
        IMAGES,
    ),
    "group norm on frames": (
        lambda: Network(
            lambda n, x: n.norm(n.layer(x[0])), layer=nn.Conv2d(4, 4, 1), norm=nn.GroupNorm(2, 4)
        ),
        (3, *IMAGES),
    ),
    "in place": (lambda: Network(add_in_place, layer=nn.Linear(8, 8)), SEQUENCES),
    "called twice": (
        lambda: Network(lambda n, x: n.layer(n.layer(x).tanh()), layer=nn.Linear(8, 8)),
        (8,),
    ),
    "tied weight": (
        lambda: Network(
            lambda n, x: functional.linear(n.layer(x), n.layer.weight.T), layer=nn.Linear(8, 3)
        ),
        (8,),
    ),
    "unused layer": (
        lambda: Network(lambda n, x: n.layer(x), layer=nn.Linear(8, 3), spare=nn.Linear(2, 2)),
        (8,),
    ),
    "mixes rows": (
        lambda: Network(lambda n, x: n.layer(x + x.mean(dim=0)), layer=nn.Linear(8, 3)),
        (8,),
    ),
    "squeezes last": (
        lambda: Network(lambda n, x: n.layer(x).squeeze(), layer=nn.Linear(8, 3)),
        (8,),
    ),
    "branches": (lambda: Network(branch_on_value, layer=nn.Linear(8, 3)), (8,)),
    "embedding used twice": (
        lambda: Network(lambda n, x: n.tokens(x) @ n.tokens.weight.T, tokens=nn.Embedding(4, 6, 0)),
        None,
    ),
    "embeddings": (
        lambda: Network(
            embed_with_positions,
            tokens=nn.Embedding(4, 6, padding_idx=0),
            positions=nn.Embedding(5, 6),
            layer=nn.Linear(6, 2),
        ),
        None,
    ),
}


def compute_loss(output, target):
    return (output.reshape(len(target), -1).sin().sum(dim=1) - target).square().mean()


def clip_each_row(module, loss, rows, weights, clip):
    module, total = deepcopy(module).cpu().double(), 0
    for row, weight in zip(rows, weights, strict=True):
        *inputs, target = (t.double() if t.is_floating_point() else t for t in row)
        gradients = torch.autograd.grad(
            loss(module(*inputs), target), [*module.parameters()], materialize_grads=True
        )
        gradient = torch.cat([part.ravel() for part in gradients])
        total += weight * gradient * min(1, clip / gradient.norm())
    return total.detach().numpy()


def sum_clipped(module, batch, clip, weights=None):
    weights = np.ones(len(batch[0])) if weights is None else weights
    with configure_kernels(DEVICE, allow_tf32=False):
        total = GradientClipper(module.to(DEVICE), compute_loss).sum_clipped(
            [tensor.to(DEVICE) for tensor in batch], torch.tensor(weights, device=DEVICE), clip
        )
    return total.double().cpu().numpy()


def create_case(name, row_count=5):
    torch.manual_seed(0)
    create_module, shape = NETWORKS[name]
    inputs = torch.randn(row_count, *shape) if shape else torch.randint(4, (row_count, 5))
    return create_module(), [inputs, torch.randn(row_count)]


@pytest.mark.parametrize("name", NETWORKS)
@pytest.mark.parametrize(("clip", "tolerance"), [(1e6, 1e-4), (0.1, 1e-3)])
def test_the_sum_equals_autograd_on_each_row_alone(name, clip, tolerance, caplog):
    (module, batch), weights = create_case(name), np.array([1, 0.5, 0, 1, 0.25])
    rows = zip(*(tensor.split(1) for tensor in batch), strict=True)
    expected = clip_each_row(module, compute_loss, rows, weights, clip)
    assert compute_relative_error(sum_clipped(module, batch, clip, weights), expected) < tolerance
    assert ("one row at a time" in caplog.text) == (name == "branches")


@pytest.mark.parametrize("model", ["gin", "cnn", "resnet18"])
def test_a_built_in_network_s_sum_equals_autograd_on_each_row_alone(model):
    method, basis, rows = create_job(model, row_count=3, **{"network.clip": 0.01})
    workload = BuiltInWorkload(method.plan, basis, rows.features, rows.labels)
    module, loss = workload.place_network(CPU)
    batches = [workload.gather_compact(np.array([i]), CPU) for i in range(len(rows))]
    expected = clip_each_row(module, loss, batches, np.ones(len(rows)), 0.01) / 0.01
    exact = method.create_reference_prober(basis, rows).gradient(basis)
    assert compute_relative_error(exact, expected) < 1e-9
    # With less precision, a few of the ResNet's ReLUs fall on the other side of 0.
    tolerance = {"gin": 1e-5, "cnn": 0.02, "resnet18": 0.1}[model]
    assert compute_relative_error(method.prober(basis, rows).gradient(basis), expected) < tolerance


@settings(max_examples=30)
@given(
    st.sampled_from(["linear", "ghost sequence", "ghost convolution", "group norm", "mixes rows"]),
    st.sampled_from([0, 1e-30, 1e-3, 1, 1e6, 1e19, 1e38, math.inf, math.nan]),
    st.sampled_from([1e-20, 1, 1e4, 1e20]),
)
def test_one_row_however_extreme_moves_the_sum_by_no_more_than_the_clip(name, scale, weight_scale):
    module, batch = create_case(name)
    batch[0][-1] *= scale
    with torch.no_grad():
        next(module.parameters()).mul_(weight_scale)
    with_row, without = (sum_clipped(module, batch, 0.5, np.r_[np.ones(4), w]) for w in (1, 0))
    assert np.linalg.norm(with_row - without) <= 0.5 * (1 + 1e-5)
    if weight_scale <= 1:  # Otherwise rounding, which depends on the batch's size, is amplified.
        others = sum_clipped(module, [tensor[:-1] for tensor in batch], 0.5)
        assert np.linalg.norm(without - others) < 1e-3


@pytest.mark.parametrize("scale", [1e-22, 1, 1e3, 1e6])
def test_the_ghost_norm_is_an_upper_bound_even_where_positions_cancel(scale):
    torch.manual_seed(0)
    inputs, gradients = scale * torch.randn(200, 1, 300), torch.randn(200, 1, 40)
    inputs = torch.cat([inputs, inputs * (1 + 1e-4 * torch.randn_like(inputs))], dim=1)
    gradients = torch.cat([gradients, -gradients], dim=1)
    exact = (gradients.double().mT @ inputs.double()).square().sum(dim=(1, 2))
    ghost = GhostGradients(inputs.to(DEVICE), gradients.to(DEVICE))
    assert (ghost.bound_squared_norms().cpu() >= exact).all()


def test_a_class_weight_multiplies_its_row_s_gradient():
    torch.manual_seed(0)
    module, weights = nn.Linear(3, 2).to(DEVICE), torch.tensor([1.0, 100], device=DEVICE)
    inputs, labels = torch.randn(6, 3, device=DEVICE), torch.arange(6, device=DEVICE) % 2
    clipper = GradientClipper(module, nn.CrossEntropyLoss(weights))
    total = clipper.sum_clipped([inputs, labels], torch.ones(6, device=DEVICE), 1e6)
    functional.cross_entropy(module(inputs), labels, weights, reduction="sum").backward()
    assert torch.allclose(total, torch.cat([p.grad.ravel() for p in module.parameters()]), 1e-4)


def clamp_weight(network, tokens):
    with torch.no_grad():
        network.layer.weight.clamp_(-0.01, 0.01)
    return network.layer(tokens.float())


@pytest.mark.filterwarnings("ignore:There is a performance drop")
@pytest.mark.parametrize(
    "function",
    [
        clamp_weight,
        lambda network, tokens: network.table(tokens),
        lambda network, tokens: network.table(torch.arange(1).to(tokens.device)) + tokens,
    ],
    ids=["clamp", "max_norm", "max_norm on positions"],
)
def test_a_forward_pass_cannot_modify_the_parameters(function):
    module = Network(function, layer=nn.Linear(1, 9), table=nn.Embedding(4, 32, max_norm=1.0))
    before = state.read(module)["parameters"]
    total = sum_clipped(module, [torch.tensor([[3], [1]]), torch.zeros(2)], 1.0)
    assert np.array_equal(state.read(module)["parameters"], before)
    assert total.any()


@pytest.mark.parametrize(
    "function",
    [
        lambda network, x: network.last(network.first(x).squeeze()).log_softmax(dim=1),
        lambda network, x: checkpoint(network.last, network.first(x), use_reentrant=True),
        lambda network, x: network.last(network.first(x) if next(network.flags) else x),
        lambda network, x: network.last(network.first(x) @ network.aliases[0]),
    ],
    ids=["squeezes midway", "reentrant checkpoint", "skips a layer at first", "alias in a list"],
)
def test_a_network_that_vmap_cannot_follow_still_gets_its_gradient(function):
    torch.manual_seed(0)
    flags = chain([False], repeat(True))
    module = Network(function, first=nn.Linear(8, 8), last=nn.Linear(8, 3), flags=flags)
    module.aliases = [module.first.weight]
    batch = [torch.randn(4, 8, device=DEVICE), torch.randn(4, device=DEVICE)]
    total = sum_clipped(module, batch, 1e6)
    (4 * compute_loss(module(batch[0]), batch[1])).backward()
    expected = torch.cat([parameter.grad.ravel() for parameter in module.parameters()])
    assert compute_relative_error(total, expected.cpu().numpy()) < 1e-5


def test_overwriting_a_layer_s_input_fails_as_it_does_in_plain_pytorch(caplog):
    def overwrite_input(network, inputs):
        hidden = inputs * 2
        hidden += network.layer(hidden)
        return hidden

    module = Network(overwrite_input, layer=nn.Linear(8, 8))
    assert not sum_clipped(module, [torch.randn(3, 8), torch.zeros(3)], 1.0).any()
    assert "modified by an inplace operation" in caplog.text


def test_padding_that_overflows_does_not_change_other_molecules_gradients():
    method, basis, rows = create_job("gin")
    module, _ = BuiltInWorkload(method.plan, basis, rows.features, rows.labels).place_network(CPU)
    with torch.no_grad():  # This unit is off for every real atom, and huge for padding.
        first, _, second = module.layers[0]
        first.weight[0], first.bias[0], second.weight[:, 0] = 0, 1e30, 1e30
        first.weight[0, :13] = -1e31
    model = state.read(module)
    small, large, both = (
        method.prober(basis, rows.take(np.array(indices))).gradient(model)
        for indices in ([0, 1], [4], [0, 1, 4])
    )
    assert np.linalg.norm(small) > 0.1
    assert np.linalg.norm(both - small - large) < 1e-4


def test_micro_batches_follow_the_memory_budget_and_give_the_same_sum(monkeypatch):
    sizes, sum_batch = [], GradientClipper.sum_clipped

    def record_size(clipper, batch, weights, clip):
        sizes.append(len(weights))
        return sum_batch(clipper, batch, weights, clip)

    def compute_gradient(seed):  # A plan with another seed gets another replica.
        method, _, rows = create_job("cnn", row_count=50, seed=seed)
        basis = create_job("cnn")[1]
        return method.create_reference_prober(basis, rows).gradient(basis)

    monkeypatch.setattr(GradientClipper, "sum_clipped", record_size)
    whole = compute_gradient(101)
    assert min(sizes) >= 50
    sizes.clear()
    monkeypatch.setattr(slots.Slot, "budget_bytes", 4 << 20)
    assert compute_relative_error(compute_gradient(102), whole) < 1e-12
    assert 1 < max(sizes) < 25
