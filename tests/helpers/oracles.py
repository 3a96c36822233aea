"""Naive reference implementations and test inputs, which share no code with the package."""

import itertools
import math
from fractions import Fraction

import numpy as np
import torch
from scipy.spatial import Delaunay

POSITIONS = {
    "grab": [[1, 2, 4], [3, None, 6], [5, 7, 8]],
    "lbp": [[1, 2, 3], [8, None, 4], [7, 6, 5]],
}


def list_neighbours(bit_order):
    """Returns (bit, dy, dx) for each neighbour."""
    cells = itertools.product(range(3), repeat=2)
    layout = POSITIONS[bit_order]
    return [(layout[y][x] - 1, y - 1, x - 1) for y, x in cells if layout[y][x]]


def to_pair(scale):
    return scale if isinstance(scale, tuple | list) else (scale, scale)


def compute_naive_codes(image, scale, blur=3, threshold=0, bit_order="grab"):
    """Returns one image's codes, in exact rational arithmetic."""
    height, width = image.shape
    white = {torch.uint8: 255, torch.uint16: 65535}.get(image.dtype, 1)
    pixels = [[Fraction(value) / white for value in row] for row in image.tolist()]
    scale = to_pair(scale)
    blur_width, blur_height = scale if blur == "scale" else (blur, blur)

    def get_pixel(rows, y, x):
        return rows[min(max(y, 0), height - 1)][min(max(x, 0), width - 1)]

    window = list(
        itertools.product(
            range(-(blur_height // 2), blur_height // 2 + 1),
            range(-(blur_width // 2), blur_width // 2 + 1),
        )
    )
    means = [
        [
            sum(get_pixel(pixels, y + j, x + i) for j, i in window) / len(window)
            for x in range(width)
        ]
        for y in range(height)
    ]

    def sample_bilinear(y, x):
        top, left = math.floor(y), math.floor(x)
        return sum(
            (1 - abs(y - j)) * (1 - abs(x - i)) * get_pixel(means, j, i)
            for j, i in itertools.product((top, top + 1), (left, left + 1))
        )

    radius_x, radius_y = (max(1, (Fraction(k) - 1) / 2) for k in scale)
    codes = torch.zeros(height, width, dtype=torch.uint8)
    for y, x in itertools.product(range(height), range(width)):
        codes[y, x] = sum(
            2**bit
            for bit, dy, dx in list_neighbours(bit_order)
            if means[y][x] - sample_bilinear(y + dy * radius_y, x + dx * radius_x) >= threshold
        )
    return codes


def build_region_masks(size, grid=None, boxes=None):
    """Returns an (R, H, W) mask of each region's pixels."""
    y, x = torch.meshgrid(*map(torch.arange, size), indexing="ij")
    if boxes is not None:
        return torch.stack([(a <= x) & (x < c) & (b <= y) & (y < d) for a, b, c, d in boxes])
    region = (y * grid[0] // size[0]) * grid[1] + x * grid[1] // size[1]
    return region == torch.arange(grid[0] * grid[1])[:, None, None]


def is_uniform(code, bit_order):
    ring = sorted(list_neighbours(bit_order), key=lambda n: math.atan2(n[1], n[2]))
    bits = [code >> bit & 1 for bit, _, _ in ring]
    return np.count_nonzero(np.diff([*bits, bits[0]])) <= 2


def normalize_counts(counts, patterns="all", norm="l1", bit_order="grab"):
    if patterns == "uniform":
        uniform = torch.tensor([is_uniform(code, bit_order) for code in range(256)])
        counts = torch.cat([counts[..., uniform], counts[..., ~uniform].sum(-1, keepdim=True)], -1)
    if norm != "counts":
        counts = counts / counts.sum(-1, keepdim=True).clamp_min(1e-300)
    return counts.clamp_min(1e-300).sqrt() if norm == "sqrt" else counts


def compute_naive_counts(codes, region_masks, mask=None):
    weights = region_masks.double() * (1 if mask is None else mask)
    flat = codes.flatten().numpy()
    return torch.tensor(np.array([np.bincount(flat, w.flatten(), 256) for w in weights.numpy()]))


def compute_naive_soft_counts(
    image, scale, threshold, temperature, region_masks, mask=None, blur=3, bit_order="grab"
):
    """Returns one image's (R, 256) float64 soft counts, from all 256 probabilities per pixel."""
    height, width = image.shape
    blur_width, blur_height = to_pair(blur)
    padding = (blur_width // 2, blur_width // 2, blur_height // 2, blur_height // 2)
    padded = torch.nn.functional.pad(image.double()[None], padding, mode="replicate")
    means = torch.nn.functional.avg_pool2d(padded, (blur_height, blur_width), stride=1)[0]

    def build_sampler(length, sign, k):
        """Returns the matrix that reads each pixel's neighbour along one axis."""
        offset = torch.as_tensor((k - 1) / 2 if k >= 3 else 1)
        step = int(offset.detach())
        near, far = (
            torch.eye(length).double()[(torch.arange(length) + sign * n).clamp(0, length - 1)]
            for n in (step, step + 1)
        )
        return near + (offset - step) * (far - near)

    probabilities = torch.ones(height, width, 256, dtype=torch.float64)
    for bit, dy, dx in list_neighbours(bit_order):
        neighbour = (
            build_sampler(height, dy, scale[1]) @ means @ build_sampler(width, dx, scale[0]).T
        )
        sign = 2 * (torch.arange(256) >> bit & 1) - 1
        probabilities = (
            probabilities
            * (sign * ((means - neighbour - threshold) / temperature)[..., None]).sigmoid()
        )
    return torch.einsum(
        "rhw,hwc->rc", region_masks.double() * (1 if mask is None else mask), probabilities
    )


def create_tied_images(*shape):
    """Returns uint8 images with four grey levels, so that many comparisons are ties."""
    return torch.randint(0, 4, shape, dtype=torch.uint8) + 200


def build_random_mesh(count, size, step, seed):
    """Returns a triangulation that covers the image, with vertices at multiples of `step`."""
    far = np.array(size[::-1]) - 1.0
    inner = np.round(np.random.default_rng(seed).random((count, 2)) * far / step) * step
    points = np.concatenate([[[0, 0], [far[0], 0], [0, far[1]], far], inner.clip(0, far)])
    return torch.tensor(points), torch.tensor(Delaunay(points).simplices)
