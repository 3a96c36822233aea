"""Soft histograms, forward and backward, against their baselines: `python benchmarks/soft.py`."""

import importlib.util
from functools import partial

from baselines import libraries, plain_torch
from cases.base import SEVEN_SCALES, TEMPERATURE, Case
from harness import Call, measure_statement
from session import Baseline, Session, build_parser, select_target


def build_plain_torch(case: Case, *, is_factored: bool) -> Call:
    layer = plain_torch.build_soft_layer(*case.inputs, [3], is_factored=is_factored)
    return case._replace(function=layer).run


def run_suite(session: Session) -> None:
    baselines = [
        Baseline("PyTorch, 16×16 factored", partial(build_plain_torch, is_factored=True), ">= 7"),
        Baseline("PyTorch, 256 codes per pixel", partial(build_plain_torch, is_factored=False)),
    ]
    target = select_target(300, 400)
    if importlib.util.find_spec("ptlbp"):
        baselines.append(Baseline("ptlbp", libraries.build_ptlbp, target))
    else:
        session.check_target("Speedup over ptlbp, which is not installed", 0, target)
    session.measure_case("soft, scale 3", 8, baselines, round_count=3)
    for group in ("options", "sizes"):
        session.measure_group(group, "soft")
    for name in ("soft, circle, 36 bins", "soft, learned circle, 10 bins"):
        reference = "soft, learned scale" if "learned" in name else "soft, fractional scale"
        session.check_time_ratio(name, reference, "a fractional square", "<= 1.5")
    if session.options.cases:
        return

    options = f"{SEVEN_SCALES}, temperature={TEMPERATURE}, norm='sqrt', learn=['scales']"
    _, megabytes = measure_statement(
        "layer(torch.rand(256, 150, 130, requires_grad=True)).square().sum().backward()",
        f"import grabtorch; layer = grabtorch.GRAB({options})",
    )
    name = "MB that a first training step on 256 faces at seven scales adds to a process"
    session.check_target(name, megabytes, "<= 1000")


if __name__ == "__main__":
    with Session(build_parser(__doc__).parse_args()) as main_session:
        run_suite(main_session)
