"""Concurrent execution of the teacher ensemble's fits and predictions."""

import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from sklearn.exceptions import ConvergenceWarning
from threadpoolctl import ThreadpoolController

from lvcnet.deadline import Deadline
from lvcnet.ops.dispatch import disable_grad_on_cpu
from lvcnet.ops.threads import get_kernel_thread_count

_MAX_THREADS = 8


class Job[Result](NamedTuple):
    """A function of its deadline."""

    function: Callable[[Deadline], Result]
    uses_device: bool = False  # if so, it runs in the calling thread, which owns the device
    cost: float = 1  # relative to the other jobs, for the division of the time


def run_jobs[Result](jobs: Sequence[Job[Result]], deadline: Deadline) -> Iterator[Result]:
    """Yield the results in order. Each job has one thread, so they do not depend on the core count.

    joblib is not used, because after an error or Ctrl-C it leaves the started jobs running.
    """
    controller, lock = ThreadpoolController(), threading.Lock()
    thread_count, remaining_cost = (
        min(get_kernel_thread_count(), _MAX_THREADS),
        sum(job.cost for job in jobs),
    )

    def run_job(job: Job[Result]) -> Result:
        nonlocal remaining_cost
        with lock:
            job_deadline = deadline.take_fraction(thread_count * job.cost / remaining_cost)
            remaining_cost -= job.cost
        with disable_grad_on_cpu(), controller.limit(limits=1, user_api="openmp"):
            return job.function(job_deadline)

    executor = ThreadPoolExecutor(thread_count)
    try:
        with (
            controller.limit(limits=1, user_api="blas"),
            warnings.catch_warnings(action="ignore", category=ConvergenceWarning),
        ):
            futures = [
                None if job.uses_device or thread_count == 1 else executor.submit(run_job, job)
                for job in jobs
            ]
            for job, future in zip(jobs, futures, strict=True):
                yield run_job(job) if future is None else future.result()
    finally:
        executor.shutdown(cancel_futures=True)
