"""Threads, for numpy and the trees, which release the interpreter's lock; processes, for jobs."""

import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from multiprocessing import get_context
from threading import Lock
from typing import Any

from threadpoolctl import ThreadpoolController, threadpool_limits

CORES = min(8, os.cpu_count() or 1)


@contextmanager
def threads(count: int = CORES) -> Iterator[ThreadPoolExecutor]:
    """After an error or an interrupt, it drops the queued tasks and waits for none."""
    pool = ThreadPoolExecutor(count)
    try:
        yield pool
    except BaseException:
        pool.shutdown(wait=False, cancel_futures=True)
        raise
    pool.shutdown()


def in_processes[S, T](work: Callable[[S], T], items: Sequence[S]) -> Iterator[T]:
    """`map`, on every core."""
    # Forked, so that a caller's script needs no guard for `__main__`.
    cores = os.cpu_count() or 1
    pool, started = ProcessPoolExecutor(cores, get_context("fork"), _one_thread), deque[Future[T]]()
    try:
        for item in items:
            started.append(pool.submit(work, item))
            if len(started) > 2 * cores:  # Or results would pile up in memory.
                yield started.popleft().result()
        while started:
            yield started.popleft().result()
    except KeyboardInterrupt:
        pool.kill_workers()
        raise
    finally:
        pool.shutdown(cancel_futures=True)


def _one_thread() -> None:
    os.environ["OMP_NUM_THREADS"] = "1"  # For the libraries that have yet to load.
    threadpool_limits(1)


def spread[S, T](work: Callable[[S], T], items: Sequence[S]) -> list[T]:
    """`map` for work too brief to start threads for. Each core takes one run of the items."""
    if len(items) < 2:
        return [*map(work, items)]
    size = -(-len(items) // CORES)
    own, *runs = (items[start : start + size] for start in range(0, len(items), size))
    with _single_threaded_blas:
        others = [_waiting().submit(lambda run: [*map(work, run)], run) for run in runs]
        results = [*map(work, own)]
        return results + [result for other in others for result in other.result()]


class _SingleThreadedBlas:
    """BLAS's own threads would fight ours for the cores. The last caller out restores them."""

    def __init__(self) -> None:
        self._lock, self._callers = Lock(), 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._callers:
                self._before = [library.num_threads for library in _blas()]
                self._set([1] * len(self._before))
            self._callers += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._callers -= 1
            if not self._callers:
                self._set(self._before)

    def _set(self, counts: list[int]) -> None:
        for library, count in zip(_blas(), counts, strict=True):
            library.set_num_threads(count)


_single_threaded_blas = _SingleThreadedBlas()


@cache
def _blas() -> list[Any]:
    return list(ThreadpoolController().select(user_api="blas").lib_controllers)


@cache
def _waiting() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(CORES)


os.register_at_fork(after_in_child=_waiting.cache_clear)  # Its threads are not in the child.
