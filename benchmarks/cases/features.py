"""Codes, histograms, lighting filters and weights."""

from functools import partial

import torch
from torch import Tensor

import grabtorch as g
from cases.base import (
    FACE_COUNT,
    FACE_SIZE,
    SEVEN_SCALES,
    TEMPERATURE,
    Case,
    Cases,
    generate_images,
    render_faces,
)

compute_hard = partial(g.grab_histograms, scales=[9])
compute_soft = partial(compute_hard, temperature=TEMPERATURE)


def _compute_mapped(images: Tensor, scale_map: Tensor, **options: float) -> Tensor:
    return g.grab_histograms(images, scale_map=scale_map, **options)


def _compute_tertile_maps() -> Tensor:
    landmarks = render_faces().crop_landmarks
    return g.PiecewiseScales(FACE_SIZE).fit(landmarks)(landmarks)


def build_operator_cases(device: torch.device | str) -> Cases:
    faces, maps = render_faces(), _compute_tertile_maps()
    crops, floats = faces.crops, faces.crops / 255
    adaptive = g.AdaptiveGRAB([9], temperature=TEMPERATURE).eval()
    density = g.mesh_density(faces.grid_points, FACE_SIZE)
    return {
        "grab_codes": Case(lambda x: g.grab_codes(x, [9]), (crops,)),
        "grab_histograms": Case(compute_hard, (crops,)),
        "grab_histograms, soft": Case(compute_soft, (floats,), has_backward=True),
        "grab_histograms, scale_map": Case(_compute_mapped, (crops, maps)),
        "grab_histograms, soft scale_map": Case(
            partial(_compute_mapped, temperature=TEMPERATURE), (floats, maps), has_backward=True
        ),
        "pool_codes": Case(g.pool_codes, (g.grab_codes(crops, [9])[:, 0],)),
        "GRAB": Case(g.GRAB([9]), (crops,)),
        "AdaptiveGRAB": Case(adaptive.to(device), (floats,), has_backward=True),
        "AdaptiveGRAB, hard": Case(adaptive.to_hard(), (crops,), tolerance=0.02),
        "self_quotient": Case(g.self_quotient, (floats,), has_backward=True),
        "second_derivative": Case(g.second_derivative, (floats,), has_backward=True),
        "soft_histogram": Case(
            lambda x: g.soft_histogram(x.flatten(1), 32), (floats,), has_backward=True
        ),
        "ScaleWeights": Case(
            g.ScaleWeights(2, 64).to(device), (faces.histograms,), has_backward=True
        ),
        "apply_density": Case(
            lambda x, d: g.apply_density(x, d, "boost"),
            (faces.histograms, density),
            has_backward=True,
        ),
    }


def build_option_cases(device: torch.device | str) -> Cases:
    crops, tertile_maps = render_faces().crops, _compute_tertile_maps()
    floats, corners = crops / 255, torch.randint(0, 110, (FACE_COUNT, 64, 2))
    boxes, masks = torch.cat([corners, corners + 17], -1), torch.rand(crops.shape)
    random_maps = 2.0 * torch.randint(1, 11, tertile_maps.shape) + 1  # 10 scales for each axis
    block_maps = random_maps[:, ::10, ::10].repeat_interleave(10, 1).repeat_interleave(10, 2)
    fractions = torch.rand(tertile_maps.shape)
    build_case = partial(Case, batch_sizes=(64,))

    def build_hard_case(**options: object) -> Case:
        return build_case(partial(compute_hard, **options), (crops,))

    def build_soft_case(**options: object) -> Case:
        layer = g.GRAB(**{"scales": [9], "temperature": TEMPERATURE} | options).to(device)
        return build_case(layer, (floats,), has_backward=True, parameters=(*layer.parameters(),))

    def build_soft_circle_case(patterns: str, *, is_learned: bool = False) -> Case:
        """Builds no layer, so that a version with no circles can list the other cases."""
        scales = torch.full((1, 2), 9.0, device=device, requires_grad=True)
        options = {"scales": scales if is_learned else [9], "patterns": patterns}
        function = partial(compute_soft, neighbourhood="circle", **options)
        return build_case(function, (floats,), has_backward=True, parameters=(scales,) * is_learned)

    build_circle_case = partial(build_hard_case, neighbourhood="circle")
    learned = ["scales", "threshold", "temperature"]
    return {
        "hard, seven scales": build_hard_case(scales=SEVEN_SCALES),
        "hard, float32 images": build_case(compute_hard, (floats,)),
        "hard, uniform patterns, square root": build_hard_case(patterns="uniform", norm="sqrt"),
        "hard, a mask per image": build_case(lambda x, m: compute_hard(x, mask=m), (crops, masks)),
        "hard, 64 boxes of 17×17 per image": build_case(
            lambda x, b: compute_hard(x, regions=b), (crops, boxes)
        ),
        "hard, blur by scale": build_hard_case(blur="scale"),
        "hard, fractional scale": build_hard_case(scales=[8.5]),
        "hard, circle": build_circle_case(),
        "hard, circle, 36 bins": build_circle_case(patterns="rotation-invariant"),
        "hard, circle, 10 bins": build_circle_case(patterns="rotation-invariant-uniform"),
        "hard, self-quotient lighting": build_hard_case(lighting="self_quotient"),
        "hard, scale_map of 10-pixel blocks": build_case(_compute_mapped, (crops, block_maps)),
        "hard, random scale_map": build_case(_compute_mapped, (crops, random_maps)),
        "hard, fractional scale_map": build_case(
            _compute_mapped, (crops, tertile_maps + fractions)
        ),
        "hard, random fractional scale_map": build_case(
            _compute_mapped, (crops, random_maps + fractions)
        ),
        # The baselines need too much memory for a larger batch.
        "soft, scale 3": build_soft_case(scales=[3])._replace(batch_sizes=(8,)),
        "soft, fractional scale": build_soft_case(scales=[8.5]),
        "soft, learned scale": build_soft_case(scales=[8.5], learn=["scales"]),
        "soft, circle, 36 bins": build_soft_circle_case("rotation-invariant"),
        "soft, learned circle, 10 bins": build_soft_circle_case(
            "rotation-invariant-uniform", is_learned=True
        ),
        "soft, seven scales": build_soft_case(scales=SEVEN_SCALES),
        "soft, seven learned scales": build_soft_case(scales=SEVEN_SCALES, learn=learned),
        "soft, uniform patterns, square root": build_soft_case(patterns="uniform", norm="sqrt"),
        "soft, every parameter learned": build_soft_case(
            scales=[8.5], mask=torch.ones(FACE_SIZE), learn=[*learned, "mask"]
        ),
        "soft, straight-through": build_soft_case(straight_through=True),
        "soft, self-quotient lighting": build_soft_case(lighting="self_quotient"),
        "soft, temperature 0.0001": build_soft_case(temperature=1e-4),
        "soft_histogram, 256 bins": build_case(
            lambda x: g.soft_histogram(x.flatten(1), 256), (floats,), has_backward=True
        ),
    }


def build_size_cases(_: torch.device | str) -> Cases:
    small, large = generate_images(256, (32, 32)), generate_images(1, (3000, 4000))
    build_large_case = partial(Case, batch_sizes=(1,), tolerance=None)
    return {
        "hard, 32×32": Case(compute_hard, (small,), batch_sizes=(1024,)),
        "hard, 4000×3000": build_large_case(compute_hard, (large,)),
        "soft, 32×32": Case(compute_soft, (small / 255,), has_backward=True, batch_sizes=(256,)),
        "soft, 4000×3000": build_large_case(compute_soft, (large / 255,), has_backward=True),
    }
