"""`NoiseSource`'s Gaussian noise for CUDA tensors: the same keystream, transformed on the GPU."""

import math
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from itertools import batched, islice

import torch
from torch import Tensor

from fedbus.parallel import threads
from fedbus.privacy.keystream import MANTISSA_BITS, fill_keystream
from fedbus.tensors import Array

_CHUNK_WORDS = 1 << 21  # One thread's task. Smaller draws are grouped into blocks of this size.
_BLOCKS_AHEAD = 2


def generate_normals(keys: Sequence[bytes], size: int, device: torch.device) -> Iterator[Tensor]:
    """For each key, `size` standard normal values in float64, ready on the current stream."""
    blocks = batched(keys, max(1, _CHUNK_WORDS // size))
    with threads() as pool:
        started = (_start_block(pool, block, size) for block in blocks)
        pending, consumed = deque(islice(started, _BLOCKS_AHEAD)), deque[torch.cuda.Event]()
        while pending:
            host_words, tasks = pending.popleft()
            pending.extend(islice(started, 1))
            for task in tasks:
                task.result()
            yield from _transform(_upload(host_words, device))
            consumed.append(torch.cuda.current_stream(device).record_event())
            if len(consumed) > _BLOCKS_AHEAD:  # Otherwise noise would pile up ahead of the GPU.
                consumed.popleft().synchronize()


def _start_block(
    pool: ThreadPoolExecutor, keys: Sequence[bytes], size: int
) -> tuple[Tensor, list[Future[None]]]:
    words = torch.empty(len(keys), size, dtype=torch.int64, pin_memory=True)

    def fill_columns(columns: Array, start: int) -> None:
        for key, row in zip(keys, columns, strict=True):
            fill_keystream(key, row, start)

    return words, [
        pool.submit(fill_columns, words.numpy()[:, start : start + _CHUNK_WORDS], start)
        for start in range(0, size, _CHUNK_WORDS)
    ]


def _upload(host_words: Tensor, device: torch.device) -> Tensor:
    """On a stream of its own, so that the copy overlaps the step's kernels."""
    compute_stream = torch.cuda.current_stream(device)
    with torch.cuda.stream(copy_stream := _get_copy_stream(device)):
        words = host_words.to(device, non_blocking=True)
    compute_stream.wait_stream(copy_stream)
    words.record_stream(compute_stream)
    return words


def _transform(words: Tensor) -> Tensor:
    """The normal quantile of each word's uniform value. The uniform is exact in float64."""
    mantissas = (words >> (64 - MANTISSA_BITS)) & ((1 << MANTISSA_BITS) - 1)
    centred = mantissas.double().add_(0.5).mul_(2.0 ** (1 - MANTISSA_BITS)).sub_(1)
    return centred.erfinv_().mul_(math.sqrt(2))


@cache
def _get_copy_stream(device: torch.device) -> torch.cuda.Stream:
    """torch reuses streams from a pool for each priority, and no slot's may be handed out here."""
    return torch.cuda.Stream(device, priority=-1)
