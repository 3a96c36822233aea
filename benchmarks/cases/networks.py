"""Cases of the layers and losses for other networks, and of `local_binary_pattern`."""

from functools import partial

import torch

import grabtorch as g
from cases.base import TEMPERATURE, Case, Cases, render_faces


def build_operator_cases(device: torch.device | str) -> Cases:
    crops = render_faces().crops
    floats, build_case = crops / 255, partial(Case, batch_sizes=(1, 64))
    compute_bits = partial(g.grab_bits, scales=[9])
    return {
        "grab_bits": build_case(compute_bits, (crops,)),
        "grab_bits, soft": build_case(
            partial(compute_bits, temperature=TEMPERATURE), (floats,), has_backward=True
        ),
        "GRABLoss": build_case(
            g.GRABLoss([3], reduction="none"), (floats, floats.roll(1, 0)), has_backward=True
        ),
        "local_binary_pattern, P=8, R=1": Case(partial(g.local_binary_pattern, P=8, R=1), (crops,)),
        "local_binary_pattern, P=24, R=3, uniform": Case(
            partial(g.local_binary_pattern, P=24, R=3, method="uniform"), (crops,)
        ),
    }
