"""Measures the time and the memory of calls and of processes."""

import ctypes
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import torch

Call = Callable[[], object]

# grabtorch reuses the memory of up to this many freed results.
_REUSED_RESULT_COUNT = 4
# A child's peak memory starts at its parent's, so this small process starts the command.
_LAUNCHER = """
import resource, subprocess, sys, time
start = time.perf_counter()
status = subprocess.call(sys.argv[1:])
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024)
sys.exit(status)
"""


class ProcessResult(NamedTuple):
    seconds: float
    peak_megabytes: float
    output: str


def time_call(call: Call, repeat_count: int = 1, thread_count: int = 1) -> float:
    """Returns the mean seconds of `repeat_count` calls."""
    torch.set_num_threads(thread_count)
    start = time.perf_counter()
    for _ in range(repeat_count):
        call()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return (time.perf_counter() - start) / repeat_count


def time_interleaved(
    calls: dict[str, Call],
    round_count: int = 5,
    round_seconds: float = 0.02,
    thread_counts: dict[str, int] | None = None,
) -> dict[str, float]:
    """Returns each call's median seconds. The calls alternate, so system load affects all equally.

    In each round a call is repeated for about `round_seconds`, on one thread unless
    `thread_counts` has its name.
    """

    def time_named_call(name: str, repeat_count: int = 1) -> float:
        return time_call(calls[name], repeat_count, (thread_counts or {}).get(name, 1))

    for name in calls:
        time_named_call(name)  # the warm-up
    repeat_counts = {name: max(1, int(round_seconds / time_named_call(name))) for name in calls}
    rounds = [
        {name: time_named_call(name, repeat_counts[name]) for name in calls}
        for _ in range(round_count)
    ]
    return {name: statistics.median(seconds[name] for seconds in rounds) for name in calls}


def print_times(title: str, seconds: dict[str, float]) -> None:
    print(f"\n{title}")
    for name, value in seconds.items():
        print(f"  {name:<60}{1e6 * value:>14,.2f} µs")


def capture_graph(call: Call) -> Call:
    """Returns a function that replays `call` as a CUDA graph, which takes almost no host time."""
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(3):
            call()
    with torch.cuda.graph(graph, stream=stream):
        call()
    return lambda call=call: graph.replay()  # the default keeps the call's tensors alive


def _read_peak_resident_bytes() -> int:
    return 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])


def measure_peak_megabytes(call: Call, device: str = "cpu") -> float:
    """Returns what one `call` adds to the peak memory of `device`, its result included.

    On the CPU this is the resident set, which covers torch, NumPy and Numba. It requires glibc.
    """
    if device == "cuda":
        allocated_bytes = torch.cuda.memory_allocated()
        torch.cuda.reset_peak_memory_stats()
        call()
        return (torch.cuda.max_memory_allocated() - allocated_bytes) / 1e6
    # These results are kept, so that the measured call has to allocate its own.
    results = [call() for _ in range(_REUSED_RESULT_COUNT)]
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak to the current size
    resident_bytes = _read_peak_resident_bytes()
    results.append(call())
    return (_read_peak_resident_bytes() - resident_bytes) / 1e6


def run_python(*arguments: object) -> ProcessResult:
    """Runs `python ARGUMENTS`, without the working directory on the module search path."""
    command = [sys.executable, "-c", _LAUNCHER, sys.executable, "-P", *map(str, arguments)]
    process = subprocess.run(command, capture_output=True, text=True)
    if process.returncode:
        sys.exit(process.stderr)
    output, _, figures = process.stdout.rstrip().rpartition("\n")
    seconds, peak_bytes = map(float, figures.split())
    return ProcessResult(seconds, peak_bytes / 1e6, output)


def measure_statement(statement: str, setup: str = "") -> tuple[float, float]:
    """Returns the seconds of `statement` in a new process, and the MB that it adds to the peak.

    `torch` is imported, and `setup` is run, before the measurement starts.
    """
    code = f"""
import resource, time, torch
{setup}
def get_peak(): return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6
initial_peak, start = get_peak(), time.perf_counter()
{statement}
print(time.perf_counter() - start, get_peak() - initial_peak)
"""
    seconds, megabytes = run_python("-c", code).output.split()
    return float(seconds), float(megabytes)
