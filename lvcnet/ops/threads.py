"""Thread counts for torch and the compiled kernels, and a parallel loop over rows."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import lru_cache

import torch

# The number of multiply-adds that justifies the overhead of scheduling a chunk on a thread.
_MIN_CHUNK_WORK = 10_000_000

_lock = threading.Lock()
# One entry for each active `use_one_torch_thread` context.
_saved_thread_counts: list[int] = []


@contextmanager
def use_one_torch_thread() -> Iterator[None]:
    """Limit torch, but not the compiled kernels, to one thread for a series of small operations.

    Torch's worker threads busy-wait between operations. With two processes on the same cores, each
    would spend its time waiting for a worker that the other process has preempted.
    """
    with _lock:
        _saved_thread_counts.append(get_kernel_thread_count())
        torch.set_num_threads(1)
    try:
        yield
    finally:
        with _lock:
            torch.set_num_threads(_saved_thread_counts.pop())


def get_kernel_thread_count() -> int:
    """Return the thread count that torch has outside `use_one_torch_thread`."""
    return next(iter(_saved_thread_counts), torch.get_num_threads())


def _reset_after_fork() -> None:
    """Limit a forked child to one thread: it would deadlock on torch's uninherited workers."""
    global _lock
    _lock = threading.Lock()
    _get_thread_pool.cache_clear()
    torch.set_num_threads(1)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_after_fork)


def parallel_for_rows(
    process_chunk: Callable[[int, int], None], n_rows: int, work_per_row: int
) -> None:
    """Call `process_chunk(start, stop)` on all rows, on up to `get_kernel_thread_count()` threads.

    `work_per_row` is an estimate in multiply-adds. The kernels release the GIL. Python threads,
    unlike Numba's threading layers, are safe after a fork and with concurrent callers.
    joblib is not used because it polls for results, which adds about 10 ms to a call.
    """
    n_threads = get_kernel_thread_count()
    n_chunks = min(n_rows * work_per_row // _MIN_CHUNK_WORK, 8 * n_threads)
    if n_threads == 1 or n_chunks < 4:
        process_chunk(0, n_rows)
        return
    chunk_rows = -(-n_rows // (n_chunks * 64)) * 64  # rounded up to a multiple of any `LANES`
    chunk_starts = iter(range(0, n_rows, chunk_rows))

    def process_remaining_chunks() -> None:
        for start in chunk_starts:
            process_chunk(start, min(start + chunk_rows, n_rows))

    with ThreadPoolExecutor(n_threads - 1) as pool:
        futures = [pool.submit(process_remaining_chunks) for _ in range(n_threads - 1)]
        process_remaining_chunks()
        for future in futures:
            future.result()


def parallel_map[Item](function: Callable[[Item], None], items: Sequence[Item]) -> None:
    """Call `function`, which releases the GIL, on each of `items`, on the kernels' threads."""
    n_threads = min(get_kernel_thread_count(), len(items))
    list((map if n_threads < 2 else _get_thread_pool(n_threads).map)(function, items))


@lru_cache(maxsize=1)
def _get_thread_pool(n_threads: int) -> ThreadPoolExecutor:
    """Starting threads for each call would take as long as a training step."""
    return ThreadPoolExecutor(n_threads)
