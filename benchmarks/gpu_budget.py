"""Launches, synchronizations and table copies of each operator: `python benchmarks/gpu_budget.py`.

It counts on the GPU if there is one, and otherwise on meta tensors. It exits 1 on a miss.
"""

import argparse
import sys

import torch
from cases import build_cases as build_group
from cases.base import Case, Cases
from gpu_counter import Counts, count_on_gpu, count_on_meta

BATCH_SIZE = 128
MAX_LAUNCHES = {
    "hard, seven scales": 3,
    "soft, seven scales, with backward": 10,
    "soft, seven learned scales, with backward": 24,
    "rasterize": 4,
    "rasterize, with backward": 8,
    "align_faces": 8,
    "normalize_pose": 30,
    "MeshCues": 150,
    "load_landmarker, a fit": 400,
    "load_model, an embedding": 100,
}
# These take or return NumPy arrays.
HOST_OPERATORS = {"GRABClassifier", "GRABTransformer"}


def build_cases(device: torch.device) -> Cases:
    """Returns each operator and each option with a budget, without and with its backward pass."""
    operators, cases = build_group("operators", device), {}
    for name, case in (build_group("options", device) | operators).items():
        variants = {name: case._replace(has_backward=False)}
        if case.has_backward:
            variants[f"{name}, with backward"] = case
        if name in operators.keys() - HOST_OPERATORS or variants.keys() & MAX_LAUNCHES.keys():
            cases |= {key: x.to_batch(BATCH_SIZE, device) for key, x in variants.items()}
    return cases


def count_case(case: Case) -> Counts:
    return (count_on_meta if case.inputs[0].is_meta else count_on_gpu)(case.run)


def is_within_budget(name: str, counts: Counts) -> bool:
    launches, synchronizations, copies = counts.totals
    return launches <= MAX_LAUNCHES.get(name, launches) and synchronizations == copies == 0


def report_case(name: str, case: Case, verbose: bool) -> bool:
    """Prints the counts of `case` beside its budget, and returns whether it is within it."""
    try:
        counts = count_case(case)
    except Exception as error:  # the other cases are still counted
        if verbose:
            raise
        print(f"{name:<48}MISSED  {error!r:.200}")
        return False
    is_met = is_within_budget(name, counts)
    cells = "".join(f"{n:>10}" for n in (*counts.totals, f"{MAX_LAUNCHES.get(name, '-')}/0/0"))
    print(f"{name:<48}{cells}{'' if is_met else '  MISSED'}")
    details = {"launch": counts.launches} if verbose else {}
    for kind, events in (details | {"sync": counts.synchronizations}).items():
        for source, count in events.items():
            print(f"    {count:>4} {kind:<8}{source[:150]}")
    return is_met


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("filters", nargs="*", help="count only the cases whose name contains one")
    parser.add_argument("--meta", action="store_true", help="use meta tensors even with a GPU")
    parser.add_argument("-v", "--verbose", action="store_true", help="list every launch")
    arguments = parser.parse_args()
    on_gpu = torch.cuda.is_available() and not arguments.meta
    cases = {
        name: case
        for name, case in build_cases(torch.device("cuda" if on_gpu else "meta")).items()
        if any(text in name for text in arguments.filters or [""])
    }
    if not cases:
        parser.error(f"filters must match the name of a case, got {arguments.filters}")
    print(f"{f'Batch {BATCH_SIZE}':<48}{'launches':>10}{'syncs':>10}{'copies':>10}{'budget':>10}")
    missed = [
        name for name, case in cases.items() if not report_case(name, case, arguments.verbose)
    ]
    device_name = torch.cuda.get_device_name() if on_gpu else "meta tensors"
    summary = f"{len(cases) - len(missed)} of {len(cases)} cases within budget on {device_name}"
    print(f"{summary}; missed: {'; '.join(missed)}" if missed else summary)
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
