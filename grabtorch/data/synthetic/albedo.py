"""Procedural albedo of a synthetic person: skin, eyes, brows, lips and hair."""

from functools import partial

import torch
from torch import Generator, Tensor
from torch.nn import functional as F

from grabtorch.face.generic_head import POINT_POSITIONS, compute_frontal_weights, compute_gaussian


def sample_uniform(generator: Generator, low: float, high: float) -> float:
    return low + (high - low) * float(torch.rand((), generator=generator))


def generate_smooth_noise(generator: Generator, cells: tuple[int, int], size: torch.Size) -> Tensor:
    noise = torch.randn(1, 1, *cells, generator=generator)
    return F.interpolate(noise, size, mode="bicubic", align_corners=True)[0, 0]


def _soft_step(distance: Tensor, width: float) -> Tensor:
    """Returns the coverage at a signed `distance`, positive inside, from an edge of `width`."""
    return (0.5 + distance / width).clamp(0, 1)


def generate_albedo(surface: Tensor, generator: Generator) -> Tensor:
    """Returns the `(rows, columns)` albedo of a head surface, with parts at `POINT_POSITIONS`."""
    signed_x, y, z = surface.unbind(-1)
    x, frontal_weights = signed_x.abs(), compute_frontal_weights(surface.shape[1])
    (inner, _), (outer, _), _, (wing, nose_y) = POINT_POSITIONS[2:6]
    (corner, mouth_y), (_, top), (_, bottom) = POINT_POSITIONS[7:]
    sample = partial(sample_uniform, generator)

    def generate_noise(rows: int, columns: int) -> Tensor:
        return generate_smooth_noise(generator, (rows, columns), x.shape)

    def blend(alpha: Tensor, value: float | Tensor) -> None:
        albedo.add_((value - albedo) * alpha * frontal_weights)

    # Skin, moles, wrinkles and beard.
    skin, strands = sample(0.42, 0.85), generate_noise(24, 150)
    coarse, medium, fine = (generate_noise(cells, cells) for cells in (10, 28, 70))
    albedo = skin * (1 + 0.03 * coarse + 0.025 * medium + 0.02 * fine)
    hair = sample(0.2, 0.75) ** 2 * (1 + 0.25 * strands)
    for _ in range(int(sample(0, 5))):
        mole = compute_gaussian(signed_x - sample(-0.9, 0.9), y - sample(-0.7, 1.6), 0.03, 0.03)
        blend(mole, 0.5 * skin)
    age = sample(0, 1)
    wrinkles = (y * sample(24, 40) + 0.8 * generate_noise(6, 14)).sin().clamp_min(0)
    wrinkles *= compute_gaussian(x, y + 0.7, 0.7, 0.22)
    fold_x = x - wing - 0.04 - sample(0.3, 0.6) * (y - nose_y)
    folds = compute_gaussian(fold_x, y - 0.85, 0.045, 0.26)
    blend(0.35 * age * wrinkles + (0.15 + 0.4 * age) * folds, 0.5 * skin)
    beard = _soft_step(y - 0.76 + 0.25 * x.square(), 0.2) * _soft_step(2 - y, 0.2)
    blend(max(0, sample(-1.6, 0.85)) * beard, hair * (1 + 0.3 * generate_noise(120, 120)))

    # Eyes and brows.
    eye_x = x - (inner + outer) / 2
    lid = (1 - (eye_x / ((outer - inner) / 2)).square()).clamp_min(-1) * sample(0.07, 0.115)
    blend(sample(0.2, 0.55) * compute_gaussian(eye_x, y - 0.02, 0.32, 0.2), 0.5 * skin)
    blend(0.5 * compute_gaussian(eye_x, y + lid + sample(0.04, 0.09), 0.24, 0.02), 0.4 * skin)
    opening = _soft_step(torch.minimum(y + lid, 0.7 * lid - y), 0.025)
    radius = torch.hypot(eye_x, y + 0.015)
    blend(opening, 0.85)
    blend(opening * _soft_step(0.095 - radius, 0.025), sample(0.1, 0.4))
    blend(opening * _soft_step(0.04 - radius, 0.02), 0.03)
    lashes = compute_gaussian(eye_x, y + lid, 9, sample(0.016, 0.03))
    blend(lashes * _soft_step(lid + 0.01, 0.03), 0.06)
    arch = sample(0.24, 0.38) - sample(0.2, 0.8) * (eye_x - 0.06).square()
    arch += sample(-0.05, 0.15) * eye_x
    thickness = sample(0.035, 0.08) * (1 - ((eye_x - 0.02) / sample(0.32, 0.4)) ** 4)
    blend(0.85 * _soft_step(thickness - (y + arch).abs(), 0.06), 0.7 * hair)

    # Nose and lips.
    blend(0.85 * compute_gaussian(x - 0.13, y - nose_y - 0.03, sample(0.055, 0.08), 0.035), 0.1)
    blend(0.45 * compute_gaussian(x - wing, y - nose_y + 0.03, 0.03, 0.08), 0.4 * skin)
    fullness = (1 - (x / corner).square()).clamp_min(-1)
    peaks = 0.25 * compute_gaussian(x - 0.11, 0 * y, 0.06, 1)
    upper = mouth_y - (mouth_y - top) * (fullness + peaks)
    lips = _soft_step(torch.minimum(y - upper, mouth_y + (bottom - mouth_y) * fullness - y), 0.04)
    blend(lips, skin * sample(0.55, 0.85) * (1 + 0.05 * strands))
    lip_line = compute_gaussian(0 * x, y - mouth_y - sample(-0.01, 0.03) * fullness, 1, 0.02)
    blend(0.9 * lip_line * _soft_step(fullness, 0.2), 0.1)

    hairline = sample(-1.3, -0.8) + sample(-0.15, 0.15) * signed_x + 0.04 * generate_noise(3, 40)
    hairline += sample(1, 2.2) * _soft_step(z - 0.85, 1.1).square()
    return albedo.lerp(hair, _soft_step(hairline - y, 0.12)).clamp(0, 1)
