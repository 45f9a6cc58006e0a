"""torch's process-wide kernel settings. They are changed under one lock, and then restored."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from threading import RLock

import torch

# Held while a thread launches a network's kernels, and not while the GPU runs them.
LAUNCH_LOCK = RLock()
_CONVOLUTIONS = torch.backends.cudnn.conv  # type: ignore[attr-defined]


@contextmanager
def configure_kernels(device: torch.device, *, allow_tf32: bool) -> Iterator[None]:
    """Selects kernels that repeat their results. `allow_tf32` is for convolutions in training."""
    if device.type != "cuda":
        yield
        return
    with (
        LAUNCH_LOCK,
        _override(torch.backends.cudnn, benchmark=False, deterministic=True),
        _override(_CONVOLUTIONS, fp32_precision="tf32" if allow_tf32 else "ieee"),
        set_matmul_precision(device, "ieee"),
    ):
        yield


def set_matmul_precision(device: torch.device, precision: str) -> AbstractContextManager[None]:
    """On a GPU the caller holds `LAUNCH_LOCK`."""
    backend = torch.backends.cuda if device.type == "cuda" else torch.backends.mkldnn
    return _override(backend.matmul, fp32_precision=precision)


def use_convolution_precision(device: torch.device) -> AbstractContextManager[None]:
    """For matrix products that stand in for a convolution."""
    precision = _CONVOLUTIONS.fp32_precision if device.type == "cuda" else "ieee"
    return set_matmul_precision(device, precision)


@contextmanager
def _override(settings: object, **values: object) -> Iterator[None]:
    with ExitStack() as stack:
        for name, value in values.items():
            stack.callback(setattr, settings, name, getattr(settings, name))
            setattr(settings, name, value)
        yield
