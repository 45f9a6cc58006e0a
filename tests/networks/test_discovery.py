"""A GPU that is present and not used is explained. `nvidia-smi` and CUDA's answers are mocks."""

import os
from unittest import mock

import pytest
import torch

from devices import needs_gpu
from fedbus.methods import METHODS, method_for
from fedbus.networks.devices import discovery, slots
from fedbus.studies.scheduling import map_jobs
from fedbus_schemas.plan import Plan

OLD_DRIVER = (
    "The NVIDIA driver on your system is too old (found version 12020). Please update your driver."
)


def describe():
    return discovery.discover_devices.__wrapped__().describe()


@pytest.fixture
def install_driver(tmp_path, monkeypatch):
    def install(script="echo 'Tesla T4, 535.54'"):
        (program := tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\n{script}\n")
        program.chmod(0o755)

    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: True)
    monkeypatch.setattr(
        torch.cuda, "current_device", mock.Mock(side_effect=RuntimeError(OLD_DRIVER))
    )
    return install


def test_a_machine_without_a_gpu_needs_no_explanation(install_driver):
    assert describe() == method_for(Plan()).describe_device() == "CPU"


def test_an_old_driver_is_named_with_the_one_that_torch_needs(install_driver, monkeypatch):
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    install_driver()
    assert describe() == (
        "CPU; the GPU (Tesla T4, driver 535.54) is not used: CUDA 13.0, which needs driver 580 or "
        "later, cannot start: The NVIDIA driver on your system is too old (found version 12020)"
    )


def test_each_other_cause_is_named(install_driver, monkeypatch):
    install_driver()
    assert "method teacher runs on the CPU" in method_for(Plan()).describe_device()
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert "CUDA_VISIBLE_DEVICES is ''" in describe()
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: False)
    assert "built without CUDA" in describe()
    monkeypatch.setattr(discovery, "find_spec", lambda name: None)
    assert "pip install '.[torch]'" in describe()
    install_driver("echo 'Driver/library version mismatch'; exit 18")
    assert "nvidia-smi failed: Driver/library version mismatch" in describe()


def test_a_gpu_that_is_too_old_for_torch_is_left_out_and_the_others_are_used(install_driver):
    with mock.patch.multiple(
        torch.cuda,
        current_device=lambda: 2,
        device_count=lambda: 3,
        get_device_name=["P100", "T4", "H100"].__getitem__,
        get_device_capability=[(6, 0), (7, 5), (9, 0)].__getitem__,
        get_arch_list=lambda: ["sm_75", "sm_90a", "sm_120", "compute_120"],
    ):
        assert describe() == (
            "cuda:2 (H100), cuda:1 (T4); cuda:0 (P100) is not used: it is sm_60, and "
            f"torch {torch.__version__} needs sm_75 or later"
        )


def test_concurrent_members_take_each_gpu_in_turn(monkeypatch):
    monkeypatch.setattr(slots, "discover_devices", lambda: discovery.Discovery({1: "", 0: ""}, ()))
    monkeypatch.setattr(torch.cuda, "Stream", lambda device: None)
    pool = slots._get_pool.__wrapped__(0)
    assert [pool.get().device.index for _ in range(slots.count_gpu_slots())] == [1, 0] * 3
    assert pool.empty()


@needs_gpu
def test_a_real_gpu_is_named():
    assert describe().startswith(f"cuda:0 ({torch.cuda.get_device_name(0)})")


def get_process_id(_):
    return os.getpid()


@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
@pytest.mark.parametrize(("method", "forks"), [("fedavg", False), ("teacher", True)])
def test_a_study_does_not_fork_away_from_a_gpu_that_is_in_use(monkeypatch, method, forks):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "_is_in_bad_fork", lambda: True)
    (process_id,) = map_jobs(get_process_id, [None], [METHODS[method]])
    assert (process_id != os.getpid()) == forks
