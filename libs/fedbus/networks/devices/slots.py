"""A slot is one thread's share of a device: a stream, a memory budget and cached networks."""

import logging
import os
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from multiprocessing import parent_process
from queue import LifoQueue
from threading import Lock
from typing import Protocol, cast

import torch

from fedbus.networks.devices.discovery import discover_devices
from fedbus.networks.devices.kernels import LAUNCH_LOCK
from fedbus.parallel import CORES

log = logging.getLogger(__name__)

# One member's small batches leave most of a large GPU idle, so several train on it at once.
_SLOTS_PER_GPU = 3
_CPU_BUDGET_BYTES = 256 << 20
_CACHE_SIZE = 4
_POOL_LOCK = Lock()


class Releasable(Protocol):
    def release(self) -> None:
        """Destroys its CUDA graphs now, whatever still refers to it."""


@dataclass
class Slot:
    device: torch.device
    stream: torch.cuda.Stream | None = None
    _cache: dict[Hashable, Releasable] = field(default_factory=dict)

    @property
    def budget_bytes(self) -> int:
        """The memory that one micro-batch may take."""
        return _measure_budget(self.device) if self.stream else _CPU_BUDGET_BYTES

    def get_cached[T: Releasable](self, key: Hashable, create: Callable[[], T]) -> T:
        if key not in self._cache:
            with LAUNCH_LOCK:  # A CUDA graph must not be destroyed during a capture.
                if len(self._cache) >= _CACHE_SIZE:
                    # All go together: destroying one graph frees the stream's cuBLAS workspace,
                    # whose address the other graphs still hold.
                    while self._cache:
                        self._cache.popitem()[1].release()
                self._cache[key] = create()
        return cast(T, self._cache[key])


@contextmanager
def acquire_slot() -> Iterator[Slot]:
    """Waits for a free slot, and makes its stream the current one. Calls must not be nested."""
    with _POOL_LOCK:
        pool = _get_pool(os.getpid())
    slot = pool.get()
    try:
        if slot.stream is None:
            yield slot
            return
        slot.stream.wait_stream(torch.cuda.current_stream(slot.device))
        # Autograd's own thread is one for each GPU, so the slots would queue behind each other.
        with torch.cuda.stream(slot.stream), torch.autograd.set_multithreading_enabled(False):
            try:
                yield slot
            finally:
                slot.stream.synchronize()
    finally:
        pool.put(slot)


def count_gpu_slots() -> int:
    return len(discover_devices().gpus) * _count_slots_per_gpu()


def _count_slots_per_gpu() -> int:
    """A study's worker processes already share each GPU."""
    return 1 if parent_process() else _SLOTS_PER_GPU


@cache
def _get_pool(process_id: int) -> LifoQueue[Slot]:
    """A single thread always gets the same slot. Each further thread gets the next GPU.

    A forked process makes its own pool, and keeps its parent's, whose CUDA objects it cannot free.
    """
    discovery, pool = discover_devices(), LifoQueue[Slot]()
    if discovery.problems:
        log.warning("networks run on %s", discovery.describe())
    gpus = [torch.device("cuda", index) for index in discovery.gpus]
    first = process_id % len(gpus) if gpus and parent_process() else 0
    for device in reversed((gpus[first:] + gpus[:first]) * _count_slots_per_gpu()):
        pool.put(Slot(device, torch.cuda.Stream(device)))
    for _ in range(0 if gpus else CORES):
        pool.put(Slot(torch.device("cpu")))
    return pool


@cache
def _measure_budget(device: torch.device) -> int:
    """A power of two, so that small changes in the free memory do not change the sums' order."""
    free_bytes, _ = torch.cuda.mem_get_info(device)
    user_count = (os.cpu_count() or 1) if parent_process() else _SLOTS_PER_GPU
    return 1 << (free_bytes // (user_count + 1)).bit_length() >> 1
