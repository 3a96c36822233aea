import threading

import numba
import pytest
import torch
from torch.utils.data import DataLoader

from grabtorch import grab_histograms
from grabtorch.kernels.cpu import threads as cpu_threads


class HistogramDataset(torch.utils.data.Dataset):
    def __init__(self, images):
        self.images = images

    def __len__(self):
        return 1

    def __getitem__(self, index):
        torch.set_num_threads(2)
        return grab_histograms(self.images, [3])


@pytest.mark.parametrize("start_method", ["fork", "spawn"])
@pytest.mark.slow
def test_dataloader_workers_run_after_the_parent_started_threads(start_method, threads):
    threads(2)
    images = torch.randint(0, 256, (16, 150, 130), dtype=torch.uint8)
    expected = grab_histograms(images, [3])
    loader = DataLoader(
        HistogramDataset(images),
        None,
        num_workers=1,
        multiprocessing_context=start_method,
        timeout=90,
    )
    assert torch.equal(next(iter(loader)), expected)


@pytest.mark.parametrize("thread_count", [1, 3])
def test_thread_count_follows_torch_set_num_threads(thread_count, threads, monkeypatch):
    from grabtorch.kernels.cpu import hard

    thread_ids, barrier = set(), threading.Barrier(thread_count, timeout=30)

    def run_parallel(job, *arguments):
        def record_thread(tasks):
            thread_ids.add(threading.get_ident())
            barrier.wait()
            job(tasks)

        cpu_threads.run_parallel(record_thread, *arguments)

    monkeypatch.setattr(hard, "run_parallel", run_parallel)
    threads(thread_count)
    grab_histograms(torch.zeros(64, 150, 130, dtype=torch.uint8), [3])
    assert len(thread_ids) == thread_count


def test_each_task_is_claimed_once(threads):
    threads(3)
    claimed, task_count = [], 10_000

    @numba.njit(nogil=True)
    def list_tasks(tasks):
        return [task for task in cpu_threads.claim_tasks(tasks)]  # noqa: C416 (Numba)

    cpu_threads.run_parallel(lambda tasks: claimed.extend(list_tasks(tasks)), task_count, 10**9)
    assert sorted(claimed) == list(range(task_count))


def test_a_worker_exception_reaches_the_caller(threads):
    def fail_in_worker(_tasks):
        if threading.get_ident() != caller_id:
            raise MemoryError("worker")

    threads(2)
    caller_id = threading.get_ident()
    with pytest.raises(MemoryError, match="worker"):
        cpu_threads.run_parallel(fail_in_worker, 2, 10**9)
