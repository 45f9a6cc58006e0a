"""Times this machine's first GPU beside PyTorch and Opacus, and writes the tables of docs/gpu.md.

usage: scripts/run --dev python benchmarks/gpu.py [TABLE...]
"""

import os
import statistics
import subprocess
import sys
import time
from itertools import pairwise
from pathlib import Path

import torch

import gpu_baselines
import gpu_jobs
from fedbus.methods import method_for
from fedbus.methods.method import Turn
from reporting import report

PRIVATE_ROW_COUNT, PRIVATE_STEP_COUNT, PRIVATE_MEMBER_COUNT = 2560, 10, 3
ROSTER_SIZE, ROW_COUNT, EPOCH_COUNT, BATCH_SIZE = 15, 1000, 5, 32


def measure_seconds(function):
    """The median of three calls, after one that warms up."""
    times = []
    for _ in range(4):
        function()
        torch.cuda.synchronize()
        times.append(time.perf_counter())
    return statistics.median(stop - start for start, stop in pairwise(times))


class BusyMeter:
    """The share of the time between `start` and `stop` in which at least one kernel ran."""

    def start(self):
        self._profile = torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA])
        self._profile.start()
        self._started = time.perf_counter()

    def stop(self):
        elapsed = time.perf_counter() - self._started
        self._profile.stop()
        kernels = sorted(
            (event.start_ns(), event.end_ns())
            for event in self._profile.profiler.kineto_results.events()
            if event.device_type().name == "CUDA" and not event.name().startswith("Memcpy")
        )
        busy = latest = 0
        for start, stop in kernels:
            busy += max(0, stop - max(start, latest))
            latest = max(latest, stop)
        self.share = f"{busy / 1e9 / elapsed:.0%}"


def measure_busy_share(function):
    (meter := BusyMeter()).start()
    function()
    torch.cuda.synchronize()
    meter.stop()
    return meter.share


def measure_rounds(scenario):
    """The first round's seconds, the median of the next ones', and the last one's busy share."""
    meter, last = BusyMeter(), scenario.plan.rounds

    def profile_last_round(round_number):
        if round_number == last - 1:
            meter.start()
        elif round_number == last:
            meter.stop()

    first, *later, _ = gpu_jobs.time_rounds(scenario, profile_last_round)
    return first, statistics.median(later), meter.share


def describe_machine():
    yield "GPU", "CPU cores", "torch", "Python"
    yield torch.cuda.get_device_name(), os.cpu_count(), torch.__version__, sys.version.split()[0]


def measure_private_step():
    yield "DP-SGD on ResNet-18", "Milliseconds a step", "Lead over Opacus", "GPU busy"
    opacus = gpu_baselines.create_opacus_client(PRIVATE_ROW_COUNT, PRIVATE_STEP_COUNT)
    baseline = measure_seconds(opacus) / PRIVATE_STEP_COUNT
    yield "Opacus's defaults", 1e3 * baseline, "", measure_busy_share(opacus)
    del opacus
    torch.cuda.empty_cache()

    keys = {
        "network.model": "resnet18",
        "network.steps": PRIVATE_STEP_COUNT,
        "network.sample_rate": 1 / PRIVATE_STEP_COUNT,
        "privacy.noise_multiplier": 1.0,
        "rounds": 5,
    }
    scenario = gpu_jobs.create_image_scenario(PRIVATE_MEMBER_COUNT, PRIVATE_ROW_COUNT, keys)
    method = method_for(scenario.plan)
    learner = method.learner(scenario.given, next(iter(scenario.rows.values())))
    model = method.start(scenario.given, [])

    def train():
        learner(model, Turn(n_samples=PRIVATE_ROW_COUNT))

    step = measure_seconds(train) / PRIVATE_STEP_COUNT
    lead = f"{baseline / step:.1f}×"
    yield "fedbus: one member's training", 1e3 * step, lead, measure_busy_share(train)
    _, seconds, busy = measure_rounds(scenario)
    step = seconds / (PRIVATE_MEMBER_COUNT * PRIVATE_STEP_COUNT)
    yield "fedbus: a whole round of three members", 1e3 * step, f"{baseline / step:.1f}×", busy


def measure_selection_round():
    yield "15 members on ResNet-18", "Seconds", "Lead over the eager loops", "GPU busy"
    sizes = ROW_COUNT, EPOCH_COUNT, BATCH_SIZE
    eager = ROSTER_SIZE * measure_seconds(gpu_baselines.create_eager_client(*sizes))
    yield "Eager PyTorch loops alone", eager, "", ""
    tuned = ROSTER_SIZE * measure_seconds(gpu_baselines.create_tuned_client(*sizes))
    yield "Tuned PyTorch loops alone", tuned, f"{eager / tuned:.1f}×", ""
    keys = gpu_jobs.read_selection_keys() | {"selection": "random", "rounds": 5}
    first, seconds, busy = measure_rounds(gpu_jobs.create_image_scenario(50, ROW_COUNT, keys))
    yield "fedbus: a whole round", seconds, f"{eager / seconds:.1f}×", busy
    yield "fedbus: the first round", first, f"{eager / first:.1f}×", ""


def measure_other_jobs():
    yield "Job", "Seconds on the GPU", "Seconds on the CPU", "Lead"
    for name, (description, _) in gpu_jobs.JOBS.items():
        gpu, cpu = (time_in_process(name, extra) for extra in ({}, {"CUDA_VISIBLE_DEVICES": ""}))
        yield description, gpu, cpu, f"{cpu / gpu:.1f}×"


def time_in_process(name, environment):
    command = [sys.executable, Path(gpu_jobs.__file__), name]
    return float(subprocess.check_output(command, env=os.environ | environment))


TABLES = {
    "machine": describe_machine,
    "private-step": measure_private_step,
    "selection-round": measure_selection_round,
    "other-jobs": measure_other_jobs,
}

if __name__ == "__main__":
    from fedbus.networks.devices.discovery import discover_devices

    os.environ["CUDA_VISIBLE_DEVICES"] = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
    if not discover_devices().gpus and "--help" not in sys.argv:
        sys.exit(f"This benchmark needs a GPU, and the device is: {discover_devices().describe()}")
    report("gpu.md", TABLES, __doc__)
