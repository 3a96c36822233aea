"""Runs serial kernels on `torch.get_num_threads()` threads.

Numba's own OpenMP layer does not survive the fork that starts a DataLoader worker, and a
`ThreadPoolExecutor` adds 10% to a job of 1 ms. Here every thread runs the same
kernel, and claims task indices from an atomic counter, so one that starts late claims fewer.
"""

import functools
import os
import threading
from collections.abc import Callable, Iterator
from queue import SimpleQueue
from typing import Any

import numpy as np
import torch

from grabtorch.kernels.cpu.intrinsics import Array, fetch_and_increment, get_pointer, subroutine

# About 100 µs of the cheapest kernel's work: below that, waking a thread costs more than it saves.
_MIN_WORK_PER_THREAD = 100_000


@subroutine
def claim_tasks(tasks: Array) -> Iterator[int]:
    """Yields the task indices that this thread claims. `tasks` is (counter, task count)."""
    task = fetch_and_increment(get_pointer(tasks))
    while task < tasks[1]:
        yield task
        task = fetch_and_increment(get_pointer(tasks))


def _run_job(job: Callable[[Array], object], tasks: Array, errors: SimpleQueue[Any]) -> None:
    try:
        job(tasks)
    except Exception as error:
        errors.put(error)
    else:
        errors.put(None)


@functools.cache
def _get_worker_queue(_worker_index: int, _process_id: int) -> SimpleQueue[Any]:
    """Starts a worker on first use. Keyed by process, since a forked child inherits no threads."""
    jobs: SimpleQueue[Any] = SimpleQueue()

    def run_jobs() -> None:
        while True:
            _run_job(*jobs.get())

    threading.Thread(target=run_jobs, name="grabtorch", daemon=True).start()
    return jobs


def create_tasks(task_count: int) -> Array:
    tasks = np.zeros(2, np.intp)
    tasks[1] = task_count
    return tasks


def can_split(work: int) -> bool:
    """Returns whether `work` is enough for several threads, whatever torch's thread count."""
    return work >= 2 * _MIN_WORK_PER_THREAD


def count_threads(work: int) -> int:
    """Returns the thread count for `work`, whose unit is the cost of one pixel's hard code."""
    return min(torch.get_num_threads(), work // _MIN_WORK_PER_THREAD) if can_split(work) else 1


def run_parallel(job: Callable[[Array], object], task_count: int, work: int) -> None:
    """Runs `job(tasks)` on `count_threads(work)` threads, this one included, and waits for all."""
    tasks = create_tasks(task_count)
    if (thread_count := count_threads(work)) == 1:
        job(tasks)
        return
    worker_indices = range(min(thread_count, task_count) - 1)
    errors: SimpleQueue[Exception | None] = SimpleQueue()
    for index in worker_indices:
        _get_worker_queue(index, os.getpid()).put((job, tasks, errors))
    job(tasks)
    for _ in worker_indices:
        if error := errors.get():
            raise error
