"""A member's own network is tried before any charge, and trains on the rows that its loader has."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset, WeightedRandomSampler

import fedbus
from devices import HAS_GPU
from fedbus.completing import completed
from fedbus.networks import state
from fedbus.planning import make_plan
from fedbus_schemas import events
from support import willing

INPUTS = torch.randn(32, 4, generator=torch.Generator().manual_seed(0))
DATASET = TensorDataset(INPUTS, (INPUTS[:, 0] > 0).long())


def run_job(found, create_task, **keys):
    world = found(0, limits=events.Limits(refuse_drowned_plans=False))
    for name in "abc":
        world.join(name, data=(task := create_task()), policy=willing(require_own_noise=False))
    own = {
        "method": "fedavg",
        "network.model": "custom",
        "network.layout": state.layout(task.module),
    }
    plan = completed(make_plan(None, own | {"rounds": 1} | keys), None, [])[0]
    world.operator.start_job(plan, start := state.read(task.module), "job")
    world.bus.run()
    return world, start


@pytest.mark.parametrize("unit", ["record", "off"])
@pytest.mark.parametrize(
    ("input_size", "dataset", "cause"),
    [(4, [{"x": x, "y": y} for x, y in DATASET], "a row must be a tuple"), (5, DATASET, "shapes")],
    ids=["rows are dicts", "wrong width"],
)
def test_a_network_that_cannot_run_declines_before_any_charge(
    found, caplog, input_size, dataset, cause, unit
):
    def create_task():
        return fedbus.TorchTask(nn.Linear(input_size, 2), DataLoader(dataset, 8))

    world, _ = run_job(found, create_task, **{"privacy.unit": unit})
    assert all("trial step" in declined.reason for declined in world.logged(events.JobDeclined))
    assert (world.logged(events.RoundOpened), world.trainers["a"].epsilon()) == ([], 0)
    assert cause in caplog.text


@pytest.mark.skipif(HAS_GPU, reason="on CUDA a label out of range is a fatal assertion")
def test_a_row_that_raises_is_left_out_and_the_operator_sees_no_failure(found, caplog):
    labels = DATASET.tensors[1].index_fill(0, torch.tensor([7]), 2)

    def create_task():
        return fedbus.TorchTask(nn.Linear(4, 2), DataLoader(TensorDataset(INPUTS, labels), 8))

    world, _ = run_job(found, create_task, **{"network.sample_rate": 1, "network.steps": 1})
    assert len(world.logged(events.RoundClosed)[1].participants) == 3
    assert "leaves out each row that raises" in caplog.text


@pytest.mark.parametrize("bad_index", [0, 7])
@pytest.mark.parametrize(
    "bad_row", [None, (torch.zeros(9), torch.tensor(0))], ids=["raises", "misshapen"]
)
def test_a_row_that_cannot_be_loaded_is_left_out(found, bad_index, bad_row):
    def create_task():
        rows = [bad_row if index == bad_index else row for index, row in enumerate(DATASET)]
        return fedbus.TorchTask(nn.Linear(4, 2), DataLoader(rows, 8))

    world, _ = run_job(found, create_task, **{"network.sample_rate": 0.5, "network.steps": 4})
    assert len(world.logged(events.RoundClosed)[1].participants) == 3


def test_a_loss_that_needs_one_hot_targets_passes_the_trial(found):
    def create_task():
        dataset = TensorDataset(INPUTS, torch.eye(2)[DATASET.tensors[1]])
        return fedbus.TorchTask(
            nn.Linear(4, 2),
            DataLoader(dataset, 8),
            lambda x, y: -torch.distributions.OneHotCategorical(logits=x).log_prob(y).mean(),
        )

    assert len(run_job(found, create_task)[0].logged(events.RoundClosed)[1].participants) == 3


@pytest.mark.parametrize("unit", ["record", "off"])
def test_a_bfloat16_network_trains(found, unit):
    def create_task():
        torch.manual_seed(0)
        dataset = TensorDataset(INPUTS.bfloat16(), DATASET.tensors[1])
        return fedbus.TorchTask(nn.Linear(4, 2).bfloat16(), DataLoader(dataset, 8))

    world, start = run_job(found, create_task, **{"privacy.unit": unit})
    assert (
        np.abs(world.trainers["a"].lesson("job")["parameters"] - start["parameters"]).max() > 0.01
    )


@pytest.mark.parametrize(
    "options",
    [
        {"batch_sampler": [[0, 4, 8, 12], [16, 20, 24, 28]]},
        {"sampler": list(range(0, 32, 4)), "batch_size": 3, "drop_last": True},
        {"sampler": DistributedSampler(DATASET, num_replicas=4, rank=0, shuffle=False)},
        {"sampler": WeightedRandomSampler([1.0, 0, 0, 0] * 8, 2)},
    ],
)
def test_only_the_rows_that_the_sampler_yields_take_part(options):
    task = fedbus.TorchTask(nn.Linear(4, 2), DataLoader(DATASET, **options))
    assert task.rows(None).features.tolist() == list(range(0, 32, 4))
