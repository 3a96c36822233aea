import threading

import pytest
import torch

from grabtorch._core import batching
from grabtorch._core.batching import map_batches, map_in_threads

CPU = torch.device("cpu")


def test_storage_and_batch_size_follow_gpu_memory(monkeypatch):
    gpu = torch.device("cuda")
    monkeypatch.setattr(batching, "_get_free_memory", lambda _: 4000)
    assert [batching.choose_storage_device(size, gpu) for size in (1000, 1001)] == [gpu, CPU]
    for gibibytes, expected in ((2, 64), (8, 128), (141, 1024)):
        monkeypatch.setattr(batching, "_get_memory_limit", lambda _, n=gibibytes: n * 2**30)
        assert (batching.choose_batch_size(gpu), batching.choose_batch_size(CPU)) == (expected, 64)


def test_map_in_threads_keeps_the_order_when_later_items_finish_first(threads):
    threads(2)
    second_finished = threading.Event()

    def square(item):
        if item == 0:
            assert second_finished.wait(timeout=30)
        elif item == 1:
            second_finished.set()
        return item**2

    assert list(map_in_threads(square, range(7), 4)) == [0, 1, 4, 9, 16, 25, 36]


@pytest.mark.parametrize(("max_threads", "prefetch", "expected"), [(2, 1, 4), (9, 1, 5), (2, 3, 6)])
def test_map_in_threads_bounds_the_submitted_items(threads, max_threads, prefetch, expected):
    threads(3)
    processed = []
    results = map_in_threads(processed.append, range(50), max_threads, prefetch)
    next(results)
    results.close()  # waits for the submitted items
    assert len(processed) <= expected  # the first result, the running items and `prefetch`


@pytest.mark.parametrize(
    ("item_count", "max_threads", "expected"),
    [(1, 4, [True]), (2, 1, [True, True]), (2, 2, [False, False]), (0, 4, [])],
)
def test_map_in_threads_runs_serial_work_on_the_calling_thread(item_count, max_threads, expected):
    identifiers = map_in_threads(lambda _: threading.get_ident(), range(item_count), max_threads)
    assert [identifier == threading.get_ident() for identifier in identifiers] == expected


def test_map_in_threads_raises_an_error_at_the_index_of_its_item():
    results = map_in_threads(lambda item: 6 // item, [3, 2, 0, 1], 2)
    assert (next(results), next(results)) == (2, 3)
    with pytest.raises(ZeroDivisionError):
        next(results)


def test_map_batches_includes_the_partial_last_batch():
    assert list(map_batches(list, range(5), 2)) == [[0, 1], [2, 3], [4]]
