"""Compares two versions: `python benchmarks/compare.py OLD NEW`. Exits with 1 if NEW is slower.

OLD and NEW are two CSV files from run.py, or two checkouts. Checkouts run this directory's cases
in two processes that alternate, which cancels most of the drift between separate runs. On shared
hardware, cores differ in speed: pin both processes to one with `taskset -c 0`.
"""

import argparse
import contextlib
import functools
import math
import multiprocessing
import statistics
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

from results import Row, read_rows

ROUND_COUNT, EXTRA_ROUND_COUNT, ROUND_SECONDS = 5, 16, 0.02


class Comparison(NamedTuple):
    label: str
    old_seconds: float
    new_seconds: float
    ratio: float
    """New over old: for checkouts, the median of the rounds' ratios."""


def compare_files(old_path: Path, new_path: Path) -> Iterator[Comparison]:
    """Yields grabtorch's times that are in both files, and prints those that only the old has."""
    old, new = (
        {
            row.label: float(row.value)
            for row in read_rows(path)
            if row.metric.endswith("seconds") and not row.baseline
        }
        for path in (old_path, new_path)
    )
    for label, seconds in old.items():
        if label in new:
            yield Comparison(label, seconds, new[label], new[label] / seconds)
        else:
            print(f"{label}: not in {new_path}")


# The next five functions run in a worker process. They import torch and grabtorch only there.
def import_checkout(directory: Path) -> None:
    sys.path.insert(0, str(directory))
    import grabtorch

    assert Path(grabtorch.__file__).is_relative_to(directory), f"{directory} has no grabtorch"


@functools.cache
def build_available_cases(group: str) -> dict[str, Any]:
    """Returns the cases of `group`, less those of each module that needs a newer export."""
    import torch
    from cases import GROUPS

    cases = {}
    for build in GROUPS[group]:
        torch.manual_seed(0)
        try:
            cases |= build("cpu")
        except AttributeError as error:
            print(f"Skipped {build.__module__}.{build.__name__}: {error}", flush=True)
    return cases


def list_timings(max_batch_size: float) -> list[Row]:
    from cases import GROUPS

    return [
        Row(group, name, metric, 0, batch_size)
        for group in GROUPS
        for name, case in build_available_cases(group).items()
        for batch_size in case.batch_sizes
        for metric in case.get_timed_calls()
        if batch_size <= max(max_batch_size, case.batch_sizes[0])
    ]


@functools.lru_cache(1)
def build_timer(row: Row) -> Callable[[], float]:
    from harness import time_call

    case = build_available_cases(row.group)[row.name].to_batch(row.batch_size)
    call = case.get_timed_calls()[row.metric]
    time_call(call)  # the warm-up
    return functools.partial(time_call, call, max(1, int(ROUND_SECONDS / time_call(call))))


def time_round(row: Row) -> float:
    return build_timer(row)()


def compare_checkouts(options: argparse.Namespace) -> Iterator[Comparison]:
    context = multiprocessing.get_context("spawn")
    with contextlib.ExitStack() as stack:
        workers = [
            stack.enter_context(ProcessPoolExecutor(1, context, import_checkout, (x.resolve(),)))
            for x in (options.old, options.new)
        ]
        listings = [worker.submit(list_timings, options.max_batch_size) for worker in workers]
        old_rows, new_rows = (listing.result() for listing in listings)
        for row in old_rows:
            if row not in new_rows or not any(text in row.label for text in options.filter):
                continue
            if error := workers[0].submit(time_round, row).exception():  # such as a newer option
                print(f"{row.label}: fails in {options.old}: {error}")
                continue
            rounds: list[list[float]] = []
            for round_count in (ROUND_COUNT, EXTRA_ROUND_COUNT):
                for _ in range(round_count):
                    rounds.append([x.submit(time_round, row).result() for x in workers])
                ratio = statistics.median(new / old for old, new in rounds)
                if ratio <= options.max_ratio:
                    break
            old, new = map(statistics.median, zip(*rounds, strict=True))
            yield Comparison(row.label, old, new, ratio)


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("old", type=Path, metavar="OLD")
    parser.add_argument("new", type=Path, metavar="NEW")
    parser.add_argument("--max-ratio", type=float, default=1.1, help="of new to old time")
    help_text = "with checkouts: only the timings whose label contains one of these"
    parser.add_argument("--filter", nargs="+", default=[""], help=help_text)
    help_text = "with checkouts: skip larger batches, except a case's smallest"
    parser.add_argument("--max-batch-size", type=int, default=math.inf, help=help_text)
    options = parser.parse_args(arguments)
    paths = (options.old, options.new)
    if not (all(map(Path.is_dir, paths)) or all(map(Path.is_file, paths))):
        parser.error(f"OLD and NEW must be two files or two directories, got {paths}")

    ratios = {}
    comparisons = compare_checkouts(options) if options.old.is_dir() else compare_files(*paths)
    for label, old_seconds, new_seconds, ratio in comparisons:
        ratios[label], flag = ratio, "  SLOWER" if ratio > options.max_ratio else ""
        print(f"{label:<84}{old_seconds:>11.4g}{new_seconds:>11.4g}{ratio:>7.2f}{flag}", flush=True)
    if not ratios:
        parser.error("OLD and NEW must have a timing in common, got none")
    slower = [label for label, ratio in ratios.items() if ratio > options.max_ratio]
    mean = statistics.geometric_mean(ratios.values())
    print(f"\nNew over old time: geometric mean {mean:.3f} of {len(ratios)} timings")
    print(f"Above {options.max_ratio:g}: {'; '.join(slower) or 'none'}")
    return 1 if slower else 0


if __name__ == "__main__":
    sys.exit(main())
