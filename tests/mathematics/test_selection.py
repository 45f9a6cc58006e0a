import numpy as np
import pytest
import torch

from fedbus_client_selection.policies import network
from fedbus_client_selection.policies.field import Field, standardised
from fedbus_client_selection.policies.vdn import vdn


def test_the_q_network_learns_as_torch_s_would():
    random = np.random.default_rng(0)
    weights = network.first_weights(random)
    weights += random.normal(0, 0.1, len(weights))
    rows, slope = random.normal(size=(9, 5)), random.normal(size=(9, 2))
    theirs, moments = torch.tensor(weights, requires_grad=True), np.zeros((2, len(weights)))
    optimizer = torch.optim.Adam([theirs], 1e-4, weight_decay=1e-4)
    for count in (1, 2, 3):
        values = torch.tensor(rows)
        for block, width in zip(theirs.split([6 * 64, 65 * 64, 65 * 2]), (64, 64, 2), strict=True):
            values = values @ block.view(-1, width)[:-1] + block[-width:]
            values = values.relu() if width > 2 else values
        optimizer.zero_grad()
        (values * torch.tensor(slope)).sum().backward()
        torch.nn.utils.clip_grad_norm_([theirs], 1)
        optimizer.step()
        gradient = network.backward(weights, network.forward(weights, rows), slope)
        network.adam_step(weights, moments, gradient, count)
    assert weights == pytest.approx(theirs.detach().numpy(), abs=1e-8)


@pytest.mark.slow
def test_vdn_learns_from_rewards_whom_to_avoid_while_members_come_and_go():
    """The projection, which it starts by trusting, is noise here. Only the loss tells."""
    random, memory, loss, shares = np.random.default_rng(0), {}, 1.0, []
    for step in range(70):
        harmful = np.arange(random.integers(18, 25)) % 5 < 2
        nothing, noise = np.zeros(len(harmful)), random.normal(size=(2, len(harmful)))
        losses = standardised(2 * harmful + noise[1] / 2)
        field = Field(7, step, random, noise[0], losses, *[nothing] * 5, loss, memory)
        chosen = vdn(field).chosen
        assert chosen.sum() == 7
        shares.append(harmful[chosen].mean())
        loss = 1 + shares[-1] + random.normal(0, 0.03)
    assert np.mean(shares[-30:]) < 0.25  # By chance it would be 0.4.


def test_a_wild_figure_moves_nobody_else_s():
    figures = [1.0, 2.0, 3.0, 4.0, 5.0]
    assert standardised([*figures, 1e300])[:5] == pytest.approx(standardised([*figures, 7.0])[:5])
