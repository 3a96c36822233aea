"""One benchmark run: it measures each case once, and writes every figure to one CSV file."""

import argparse
import importlib.metadata
import os
import platform
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numba
import torch
from baselines.definition import check_case
from cases import GROUPS, build_cases
from cases.base import Case
from gpu_counter import count_on_gpu
from harness import Call, measure_peak_megabytes, time_interleaved
from llvmlite.binding import get_host_cpu_features, get_host_cpu_name
from results import Results, Row, merge_rows, write_rows

_PACKAGES = ("torch", "numba", "opencv-contrib-python-headless", "scikit-image", "ptlbp")
_MAX_QUICK_BATCH_SIZE = 64


class Baseline(NamedTuple):
    name: str
    build_call: Callable[[Case], Call]
    target: str = ""
    """For its time divided by grabtorch's."""


class Session(Results):
    """Measures cases on `options.device`. Leaving a `with` block writes `options.out`."""

    def __init__(self, options: argparse.Namespace, old_rows: Sequence[Row] = ()) -> None:
        """`old_rows` are written too, except for the figures that are measured again."""
        super().__init__()
        self.options, self.thread_count = options, torch.get_num_threads()
        self.forward_seconds: dict[tuple[str, int], float] = {}
        self._start = time.perf_counter()
        for name, value in _describe_environment(options).items():
            self.add_row(Row("environment", name, "", value))
        self._old_rows = merge_rows([*old_rows], self.rows)  # fails before anything is measured

    def __exit__(self, error: object, *details: object) -> None:
        if error is None:
            self.write_file()
        print(f"\nFinished in {time.perf_counter() - self._start:.0f} s")
        super().__exit__(error, *details)

    def write_file(self) -> None:
        if self.options.out:
            write_rows(self.options.out, merge_rows(self._old_rows, self.rows))

    def is_selected(self, name: str) -> bool:
        """Returns whether `--cases` selects the case or the figure `name`."""
        return not self.options.cases or any(text in name for text in self.options.cases)

    def find_case(self, name: str) -> tuple[str, Case]:
        """Returns the group and the case. Only the groups up to that one are built."""
        for group in GROUPS:
            if case := build_cases(group, self.options.device).get(name):
                return group, case
        raise KeyError(f"name must be that of a case, got {name!r}")

    def get_batch_sizes(self, case: Case) -> list[int]:
        limit = _MAX_QUICK_BATCH_SIZE if self.options.quick else max(case.batch_sizes)
        return [case.batch_sizes[0], *(size for size in case.batch_sizes[1:] if size <= limit)]

    def get_round_count(self, round_count: int) -> int:
        return 1 if self.options.quick else round_count

    def measure_case(
        self, name: str, batch_size: int, baselines: Sequence[Baseline] = (), round_count: int = 5
    ) -> None:
        """Checks and measures a case, interleaved with `baselines`, unless it has been measured."""
        if not self.is_selected(name):
            return
        if (name, batch_size) in self.forward_seconds:
            assert not baselines, f"baselines of {name!r} must be in its first measurement"
            return
        device, (group, case) = self.options.device, self.find_case(name)
        case = case.to_batch(batch_size, device)
        check_case(case)
        calls = case.get_timed_calls()
        baseline_calls = {baseline.name: baseline.build_call(case) for baseline in baselines}
        # A baseline evicts the case's data from the caches, which a longer round amortizes.
        round_seconds = 0.06 if baselines else 0.02
        round_count = self.get_round_count(round_count)
        seconds = time_interleaved(calls | baseline_calls, round_count, round_seconds)
        values = {metric: seconds[metric] for metric in calls}
        *_, own_seconds = values.values()
        if batch_size == case.batch_sizes[len(case.batch_sizes) // 2]:
            values["peak_megabytes"] = measure_peak_megabytes(case.run, device)
            if device == "cuda":
                values["launches"], values["synchronizations"], _ = count_on_gpu(case.run).totals
        for metric, value in values.items():
            self.add_row(Row(group, name, metric, value, batch_size))
        for baseline in baselines:
            row = Row(
                "baselines", name, "seconds", seconds[baseline.name], batch_size, baseline.name
            )
            speedup = seconds[baseline.name] / own_seconds
            self.add_row(row)
            self.add_row(row._replace(metric="speedup", value=speedup, target=baseline.target))
        self.forward_seconds[name, batch_size] = seconds["forward_seconds"]

    def check_time_ratio(self, name: str, reference: str, label: str, target: str) -> None:
        """Times two cases alternately at batch 64. `label` describes `reference`."""
        if self.is_selected(name):
            device = self.options.device
            calls = {x: self.find_case(x)[1].to_batch(64, device).run for x in (name, reference)}
            seconds = time_interleaved(calls, self.get_round_count(9))
            ratio = seconds[name] / seconds[reference]
            self.check_target(f'Time of "{name}" over that of {label}', ratio, target)

    def measure_group(self, group: str, prefixes: str | tuple[str, ...] = "") -> None:
        """Measures the cases of `group` whose name starts with one of `prefixes`."""
        for name, case in build_cases(group, self.options.device).items():
            for batch_size in self.get_batch_sizes(case) if name.startswith(prefixes) else ():
                self.measure_case(name, batch_size, round_count=3 if batch_size > 64 else 5)


def find_instruction_set() -> str:
    """Returns the widest x86 vector extension that Numba compiles for, or else the architecture."""
    features = numba.config.CPU_FEATURES
    features = get_host_cpu_features().flatten() if features is None else features
    names = {"+avx512f": "AVX-512", "+avx2": "AVX2"}
    return next((names[x] for x in names if x in features.split(",")), platform.machine())


def select_target(avx2_speedup: int, avx512_speedup: int) -> str:
    return f">= {avx512_speedup if find_instruction_set() == 'AVX-512' else avx2_speedup}"


def _describe_environment(options: argparse.Namespace) -> dict[str, str]:
    processor = Path("/proc/cpuinfo").read_text().partition("model name")[2].partition("\n")[0]
    processor = processor.strip(": \t") or platform.machine()
    capability = torch.backends.cpu.get_cpu_capability()
    cores = f"{len(os.sched_getaffinity(0))} cores"
    target_name = numba.config.CPU_NAME or get_host_cpu_name()
    gpu = {"GPU": torch.cuda.get_device_name()} if options.device == "cuda" else {}
    return {
        "CPU": f"{processor}, {cores}, {capability}",
        "Instruction set of the kernels": f"{find_instruction_set()}, tuned for {target_name}",
        **gpu,
        "Python": platform.python_version(),
        **{name: _find_version(name) for name in _PACKAGES},
        "Run": "reduced, so its figures are not reliable" if options.quick else "full",
    }


def _find_version(package: str) -> str:
    return next((x.version for x in importlib.metadata.distributions(name=package)), "none")


def build_parser(description: str) -> argparse.ArgumentParser:
    """Returns a parser of the options that `Session` reads."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--out", type=Path, metavar="FILE.csv", help="where to write the figures")
    parser.add_argument("--quick", action="store_true", help="one round, and no large inputs")
    help_text = "only the cases and figures whose name contains one of these"
    parser.add_argument("--cases", nargs="+", default=[], metavar="TEXT", help=help_text)
    parser.set_defaults(device="cpu")
    return parser
