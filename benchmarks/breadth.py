"""Every case and every command: `python benchmarks/breadth.py`. It uses a GPU if there is one."""

import commands
import torch
from cases import EXPORTS_WITHOUT_CASE, GROUPS, build_cases
from session import Session, build_parser

import grabtorch

# Each case with a scale map, and the case with one scale that it is compared with.
SCALE_MAP_CASES = {
    "grab_histograms, scale_map": "grab_histograms",
    "hard, scale_map of 10-pixel blocks": "grab_histograms",
    "hard, random scale_map": "grab_histograms",
    "hard, fractional scale_map": "hard, fractional scale",
    "hard, random fractional scale_map": "hard, fractional scale",
}


def check_exports_have_cases(device: str) -> None:
    names = {name.split(",")[0] for name in build_cases("operators", device)}
    missing = set(grabtorch.__all__) - EXPORTS_WITHOUT_CASE - names
    assert not missing, f"each export needs a case, or an entry in EXPORTS_WITHOUT_CASE: {missing}"


def run_suite(session: Session) -> None:
    for group in GROUPS:
        session.measure_group(group)
    for name, reference in SCALE_MAP_CASES.items():
        session.check_time_ratio(name, reference, "one scale", "<= 3")


if __name__ == "__main__":
    parser = build_parser(__doc__)
    parser.add_argument("--only", choices=["operators", "commands"])
    commands.add_arguments(parser)
    parser.set_defaults(device="cuda" if torch.cuda.is_available() else "cpu")
    with Session(options := parser.parse_args()) as main_session:
        if options.only != "commands":
            check_exports_have_cases(options.device)
            run_suite(main_session)
        if options.only != "operators":
            commands.run_suite(main_session)
