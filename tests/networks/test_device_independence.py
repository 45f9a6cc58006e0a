"""A result depends neither on the device nor on how threads share it."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils.rnn import pack_sequence
from torch.utils.data import DataLoader, TensorDataset

import fedbus
from devices import DEVICE, compute_relative_error, create_job, needs_gpu, run_fedbus, write_images
from fedbus.completing import completed
from fedbus.methods import method_for
from fedbus.methods.method import Turn
from fedbus.networks import state
from fedbus.networks.devices import slots, transfer
from fedbus.planning import make_plan
from fedbus.privacy.noise import NoiseSource
from fedbus_schemas import events

PRIVATE_STEPS = {"network.steps": 3, "network.sample_rate": 0.5, "privacy.noise_multiplier": 0.1}


def train(job, seed="seed"):
    method, basis, rows = job
    turn = Turn(0, len(rows), NoiseSource(seed))
    return method.learner(basis, rows)(basis, turn)["parameters"]


def train_task(task, keys):
    own = {
        "method": "fedavg",
        "network.model": "custom",
        "network.layout": state.layout(task.module),
    }
    plan = completed(make_plan(None, own | keys), None, [])[0]
    return train((method_for(plan), state.read(task.module), task.rows(plan)))


@pytest.fixture
def use_cpu(monkeypatch):
    """Calling it moves the rest of the test to the CPU."""

    def switch():
        pool = slots.LifoQueue()
        pool.put(slots.Slot(torch.device("cpu")))
        monkeypatch.setattr(slots, "_get_pool", lambda process_id: pool)

    return switch


@pytest.mark.parametrize("unit", ["off", "record"])
@pytest.mark.parametrize("model", ["cnn", "gin", pytest.param("resnet18", marks=needs_gpu)])
def test_a_seed_gives_the_same_bytes_alone_and_beside_other_threads(model, unit):
    keys = PRIVATE_STEPS if unit == "record" else {"network.batch_size": 8}
    job = create_job(
        model, unit, 30, **keys, **{"network.augment": (unit, model) == ("off", "cnn")}
    )
    seeds = ["a", "b", "c"] * 2
    with ThreadPoolExecutor(len(seeds)) as pool:
        together = [update.tobytes() for update in pool.map(lambda s: train(job, s), seeds)]
    assert together == [train(job, seed).tobytes() for seed in seeds[:3]] * 2
    assert len(set(together)) == 3


@pytest.mark.parametrize("keys", [{"method": "teacher"}, {"method": "fedavg"}])
def test_members_that_answer_in_threads_give_the_same_models_and_a_log_that_replays(found, keys):
    def run_job(**options):
        world = found(4, limits=events.Limits(refuse_drowned_plans=False), **options)
        models = [closed.model for closed in world.train(**keys)]
        assert world.audit().exact == 4
        return models

    assert run_job(member_thread_count=3) == run_job()


def test_a_shadow_on_shared_rows_trains_as_a_member_with_only_its_part():
    method, basis, rows = create_job("gin", "record", 30, **PRIVATE_STEPS)
    part, turn = np.arange(30) % 3 > 0, Turn(0, 20, NoiseSource("seed"))
    shadow = method.learners(basis, rows)(part)(basis, turn)["parameters"]
    assert compute_relative_error(shadow, train((method, basis, rows.take(part)))) < 1e-5


@needs_gpu
@pytest.mark.parametrize(
    ("model", "unit", "keys", "tolerance"),
    [
        ("mlp", "off", {"network.proximal": 0.5, "network.optimizer": "nesterov"}, 1e-4),
        ("gin", "off", {"network.optimizer": "adam", "network.learning_rate": 1e-3}, 0.02),
        ("gin", "record", PRIVATE_STEPS, 1e-3),
        ("cnn", "off", {"network.augment": True}, 0.2),  # bfloat16 against float32.
        ("cnn", "record", PRIVATE_STEPS, 0.05),
        ("resnet18", "record", PRIVATE_STEPS, 0.01),
    ],
)
def test_a_gpu_takes_the_same_steps_as_the_cpu(use_cpu, model, unit, keys, tolerance):
    job = create_job(model, unit, 30, **keys, **{"network.batch_size": 8})
    train(job, "earlier")  # So that the graphs are replayed, after another member used them.
    on_gpu = train(job)
    use_cpu()
    assert compute_relative_error(on_gpu, train(job)) < tolerance


@needs_gpu
@pytest.mark.parametrize("unit", ["off", "record"])
@pytest.mark.parametrize("model", ["mlp", "cnn", "gin", "resnet18"])
def test_scores_probes_and_blends_on_a_gpu_equal_the_cpu_s(use_cpu, model, unit):
    method, basis, rows = create_job(model, unit, **{"network.server": "adam"})
    changes = np.random.default_rng(0).normal(0, 0.01, (3, len(basis["parameters"])))
    updates = [{"parameters": change.astype(np.float32)} for change in changes]

    def measure():
        exact = method.create_reference_prober(basis, rows)
        blends = method.examiner(basis, rows).blends(basis, updates, 0)(np.tril(np.ones((3, 3))))
        scores = method.restore({}, basis).scores(rows.features)
        return exact.gradient(basis), exact.logits(basis), scores, blends

    on_gpu = measure()
    use_cpu()
    errors = [*map(compute_relative_error, on_gpu, measure())]
    assert np.less(errors, [1e-10, 1e-10, 1e-5, 1e-3]).all(), errors


@needs_gpu
@pytest.mark.parametrize("model", ["cnn", "gin"])
def test_rows_that_do_not_fit_the_gpu_give_the_same_bytes(monkeypatch, model):
    job = create_job(model, "record", 30, **PRIVATE_STEPS)
    resident = train(job)
    monkeypatch.setattr(transfer, "_RESIDENT_SHARE", 0)
    assert np.array_equal(train(job), resident)


@needs_gpu
@pytest.mark.parametrize("unit", ["off", "record"])
def test_no_step_reads_a_value_back_from_the_gpu(monkeypatch, unit):
    job, read = create_job("cnn", unit, 30, **PRIVATE_STEPS), state.read
    train(job)

    def read_result(module):
        torch.cuda.set_sync_debug_mode("default")
        return read(module)

    learner = job[0].learner(*job[1:])
    before = learner(job[1], turn := Turn(0, 30, NoiseSource("seed")))["parameters"]
    monkeypatch.setattr(state, "read", read_result)
    torch.cuda.set_sync_debug_mode("error")
    try:
        assert np.array_equal(learner(job[1], turn)["parameters"], before)
    finally:
        torch.cuda.set_sync_debug_mode("default")


@needs_gpu
@pytest.mark.parametrize("privacy", ["privacy.unit=off", "privacy.epsilon=8"])
@pytest.mark.parametrize("trains_on_gpu", [True, False])
def test_a_log_with_probes_replays_on_the_other_device(tmp_path, privacy, trains_on_gpu):
    environments = [os.environ, os.environ | {"CUDA_VISIBLE_DEVICES": ""}]
    trainer, auditor = environments if trains_on_gpu else reversed(environments)
    keys = ["method=fedavg", "rounds=2", "selection=projection", "roster_size=3", privacy]
    arguments = ["--split", 4, "--allow-drowned", "--out", tmp_path / "run"]
    arguments += [f"--set={key}" for key in keys]
    job = run_fedbus("simulate", write_images(tmp_path / "x.npz"), *arguments, environment=trainer)
    assert job.returncode == 0, job.stderr
    audit = run_fedbus("audit", "replay", tmp_path / "run", "--json", environment=auditor)
    assert audit.returncode == 0, audit.stdout + audit.stderr
    assert '"unchecked":[]' in "".join(audit.stdout.split())


CLASS_WEIGHTS = torch.tensor([1.0, 3.0])
LOSSES = {
    "module with class weights": lambda: nn.CrossEntropyLoss(CLASS_WEIGHTS.clone()),
    "closure with class weights": lambda: lambda x, y: functional.nll_loss(x, y, CLASS_WEIGHTS),
    "refused by autocast": lambda: lambda x, y: nn.BCELoss()(x[:, 1].sigmoid(), y.float()),
}


@pytest.mark.parametrize("unit", ["off", "record"])
@pytest.mark.parametrize("loss_name", LOSSES)
def test_a_member_s_loss_runs_on_its_model_s_device(loss_name, unit):
    torch.manual_seed(0)
    inputs, module = torch.randn(200, 4), nn.Sequential(nn.Linear(4, 2), nn.LogSoftmax(dim=1))
    dataset = TensorDataset(inputs, labels := (inputs[:, 0] > 0).long())
    task = fedbus.TorchTask(module, DataLoader(dataset, 20), LOSSES[loss_name]())
    keys = {"privacy.unit": unit, "network.learning_rate": 1, "network.steps": 9}
    train_task(task, PRIVATE_STEPS | keys)
    assert (module(inputs.to(DEVICE)).argmax(dim=1).cpu() == labels).float().mean() > 0.8


def test_a_loader_may_yield_packed_and_expanded_inputs_to_a_data_parallel_module():
    class Recurrent(nn.Module):
        def __init__(self):
            super().__init__()
            self.gru = nn.GRU(2, 3)

        def forward(self, sequences, offsets):
            return self.gru(sequences)[1][0] + offsets

    def collate(rows):
        sequences, labels = zip(*rows, strict=True)
        offsets = torch.zeros(3).expand(len(rows), 3)
        return pack_sequence(sequences, enforce_sorted=False), offsets, torch.tensor(labels)

    dataset = [(torch.randn(1 + index % 3, 2), index % 3) for index in range(12)]
    task = fedbus.TorchTask(
        nn.DataParallel(Recurrent()), DataLoader(dataset, 4, collate_fn=collate)
    )
    assert np.linalg.norm(train_task(task, {"privacy.unit": "off"})) > 0.01


@needs_gpu
def test_graphs_stay_valid_when_a_slot_s_cache_overflows():
    jobs = [create_job("gin", "record", 30, seed=seed, **PRIVATE_STEPS) for seed in range(6)]
    updates = [train(job).tobytes() for job in jobs]
    torch.cuda.empty_cache()
    assert [train(job).tobytes() for job in reversed(jobs)] == updates[::-1]


def test_training_restores_torch_s_settings_and_random_state():
    def read_settings():
        backends = torch.backends
        precisions = backends.cudnn.conv, backends.cuda.matmul, backends.mkldnn.matmul
        flags = [backends.cudnn.deterministic, *(each.fp32_precision for each in precisions)]
        return flags, torch.get_rng_state().tolist()

    before = read_settings()
    train(create_job("cnn", "record", seed=103, **PRIVATE_STEPS))
    assert read_settings() == before
