"""Where a study's jobs run."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence

from fedbus.methods import Method
from fedbus.methods.fedavg import FedAvg
from fedbus.parallel import in_processes


def map_jobs[S, T](
    run: Callable[[S], T], jobs: Sequence[S], methods: Iterable[type[Method]]
) -> Iterator[T]:
    """On every core, unless they train networks and this process has started the GPU's driver.

    A forked worker could then not use the GPU, so the jobs run here, one after another.
    """
    if "torch" in sys.modules and any(issubclass(method, FedAvg) for method in methods):
        cuda = sys.modules["torch"].cuda
        # `is_available` starts the driver too, and only a forked process can tell that it has.
        if cuda.device_count() and all(in_processes(_is_cuda_unusable, [None])):
            return map(run, jobs)
    return in_processes(run, jobs)


def _is_cuda_unusable(_: None) -> bool:
    return bool(sys.modules["torch"].cuda._is_in_bad_fork())
