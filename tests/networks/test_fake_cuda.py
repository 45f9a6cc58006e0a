"""The CUDA branches on fake tensors, which have a device and a shape but need no GPU.

A backward pass needs a real one, so these are forward passes.
"""

import numpy as np
import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.nn import functional
from torch.utils.data import DataLoader

import fedbus
from devices import create_job
from fedbus.networks import architectures, built_in
from fedbus.networks.custom import CustomWorkload
from fedbus.networks.devices import transfer
from fedbus.networks.devices.kernels import configure_kernels

CUDA = torch.device("cuda", 0)


@pytest.fixture
def fake_cuda(monkeypatch):
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda tensor: tensor)
    return FakeTensorMode(allow_non_fake_inputs=True)


@pytest.mark.parametrize("free_bytes", [0, 1 << 30], ids=["rows on the host", "resident rows"])
@pytest.mark.parametrize("model", ["mlp", "cnn", "resnet18", "gin"])
def test_every_input_reaches_the_gpu(fake_cuda, monkeypatch, model, free_bytes):
    monkeypatch.setattr(transfer, "_get_free_bytes", lambda device: free_bytes)
    method, basis, rows = create_job(model, "off", **{"network.augment": model == "cnn"})
    with fake_cuda, torch.no_grad(), configure_kernels(CUDA, allow_tf32=False):
        workload = built_in.BuiltInWorkload(method.plan, basis, rows.features, rows.labels)
        with CUDA:
            module = built_in.build(method.plan)
        *inputs, labels = workload.gather(np.arange(4), CUDA, np.random.default_rng(0))
        output = module(*inputs)
    assert (output.shape, output.device, labels.device) == ((4, 1), CUDA, CUDA)


def test_class_weights_that_a_loss_captured_on_the_cpu_follow_the_model(fake_cuda):
    with fake_cuda:
        weights = torch.ones(2)
        task = fedbus.TorchTask(
            torch.nn.Identity(), DataLoader([]), lambda x, y: functional.nll_loss(x, y, weights)
        )
        _, loss = CustomWorkload(task).place_network(CUDA)
        batch = torch.zeros(3, 2, device=CUDA), torch.zeros(3, dtype=torch.long, device=CUDA)
        assert loss(*batch).device == CUDA


@pytest.mark.parametrize("shape", [(7, 7), (8, 8), (3, 13), (1, 1)])
def test_the_gpu_s_deterministic_pooling_equals_torch_s(monkeypatch, shape):
    images = torch.randn(2, 3, *shape)
    monkeypatch.setattr(torch.Tensor, "is_cuda", True)
    pooled = architectures._DeterministicMaxPool(4)(images)
    assert pooled.equal(functional.adaptive_max_pool2d(images, 4))
