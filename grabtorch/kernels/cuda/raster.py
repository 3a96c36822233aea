"""Rasterizes a batch in three launches: clear, depth test, and resolve. Also its gradient.

Each pixel keeps the smallest 64-bit key: the depth, then the triangle's index. Coverage
and depth are computed in float64 with no fused products, as the definition computes them.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from grabtorch.kernels.cuda.indexing import is_finite, load_triple, locate_pixels
from grabtorch.kernels.cuda.interpolation import (
    RUN_BLOCK,
    find_runs,
    load_corners,
    scatter_to_corners,
)
from grabtorch.kernels.cuda.launch import ceil_div, jit_entry_point, launch
from grabtorch.kernels.cuda.scatter import compute_sums

_EMPTY_KEY = tl.constexpr(2**63 - 1)
_GROUP_SIZE = tl.constexpr(32)  # triangles in a program: one for each thread
_MAX_SMALL_SIDE = tl.constexpr(16)  # of a bounding box that one thread draws alone
_TILE_ROWS, _TILE_COLUMNS = tl.constexpr(4), tl.constexpr(8)
_CLEAR_BLOCK, _RESOLVE_BLOCK = 2048, 256
_TARGET_PROGRAM_COUNT = 16384  # about four waves of one-warp programs on a large GPU
_MIN_WORKER_PIXELS, _MAX_WORKER_PIXELS = 2**8, 2**17


@triton.jit
def _load_triangle(vertices, corners, mask, DIMENSIONS: tl.constexpr):
    points = ()
    for corner in tl.static_range(3):
        vertex = vertices + corners[corner] * DIMENSIONS
        x, y = tl.load(vertex, mask, 0).to(tl.float64), tl.load(vertex + 1, mask, 0).to(tl.float64)
        z = tl.load(vertex + 2, mask, 0).to(tl.float64) if DIMENSIONS == 3 else 0 * x
        points += ((x, y, z),)
    return points


@triton.jit
def _compute_area(a, b, c):
    return (b[0] - a[0]) * (c[1] - a[1]) - (b[1] - a[1]) * (c[0] - a[0])


@triton.jit
def _compute_slopes(a, b, c, EXACT: tl.constexpr):
    """Returns the x and y derivatives of the weights of `b` and `c`. `EXACT` divides four times."""
    area, edges = _compute_area(a, b, c), (c[1] - a[1], a[0] - c[0], a[1] - b[1], b[0] - a[0])
    if EXACT:
        slopes = edges[0] / area, edges[1] / area, edges[2] / area, edges[3] / area
    else:
        scale = 1 / area
        slopes = edges[0] * scale, edges[1] * scale, edges[2] * scale, edges[3] * scale
    return slopes


@triton.jit
def _compute_barycentric(a, b, c, slopes, x, y):
    """Returns the weights of `b` and `c` at a pixel, and its depth."""
    dx, dy = x - a[0], y - a[1]
    weight_b, weight_c = slopes[0] * dx + slopes[1] * dy, slopes[2] * dx + slopes[3] * dy
    return weight_b, weight_c, a[2] + weight_b * (b[2] - a[2]) + weight_c * (c[2] - a[2])


@triton.jit
def _select_point(condition, p, q):
    return tl.where(condition, p[0], q[0]), tl.where(condition, p[1], q[1])


@triton.jit
def _sort_pair(p, q):
    return _select_point(p[1] > q[1], q, p), _select_point(p[1] > q[1], p, q)


@triton.jit
def _sort_by_y(a, b, c):
    # Pairs only: Triton 3.6 confuses calls that split the same arguments into different tuples.
    top, middle = _sort_pair((a[0], a[1]), (b[0], b[1]))
    middle, bottom = _sort_pair(middle, (c[0], c[1]))
    top, middle = _sort_pair(top, middle)
    return top, middle, bottom


@triton.jit
def _intersect_edge(upper, lower, y):
    return upper[0] + (y - upper[1]) * (lower[0] - upper[0]) / (lower[1] - upper[1])


@triton.jit
def _find_integer_range(low, high, length):
    """Returns the half-open range of integers from `low` to `high`, within `range(length)`."""
    start = tl.ceil(tl.minimum(tl.where(low > 0, low, 0), length)).to(tl.int32)
    return start, tl.floor(tl.minimum(tl.where(high > -1, high, -1), length - 1)).to(tl.int32) + 1


@triton.jit
def _draw_rows(keys, width, index, a, b, c, first_rows, row_stop, row_step, COLUMNS: tl.constexpr):
    """Depth-tests the rows `range(first_rows, row_stop, row_step)`, with `COLUMNS` lanes to a row.

    `first_rows` has a value for each lane. The triangle has one too, or is the same for all.
    """
    slopes = _compute_slopes(a, b, c, True)
    top, middle, bottom = _sort_by_y(a, b, c)
    for row_offset in range(0, tl.max(row_stop - first_rows), row_step):
        y = first_rows + row_offset
        is_above = y < middle[1]
        upper, lower = _select_point(is_above, top, middle), _select_point(is_above, middle, bottom)
        short_x = tl.where(y == middle[1], middle[0], _intersect_edge(upper, lower, y))
        long_x = _intersect_edge(top, bottom, y)
        left, right = tl.minimum(long_x, short_x), tl.maximum(long_x, short_x)
        start, stop = _find_integer_range(left, right, width)
        stop = tl.where(y < row_stop, stop, start)
        for column_offset in range(0, tl.max(stop - start), COLUMNS):
            x = start + column_offset + tl.arange(0, _GROUP_SIZE) % COLUMNS
            depth = _compute_barycentric(a, b, c, slopes, x, y)[2].to(tl.float32)
            bits = (depth + 0.0).to(tl.int32, bitcast=True)  # -0 becomes 0
            key = (bits ^ (bits >> 31 & 0x7FFFFFFF)).to(tl.int64) << 32 | index
            tl.atomic_min(keys + (y * width + x), key, x < stop, sem="relaxed")


@triton.jit
def _find_bounds(a, b, c, height, width):
    """Returns a triangle's range of rows, empty if it covers no pixel, and its column count."""
    top, _, bottom = _sort_by_y(a, b, c)
    row_start, row_stop = _find_integer_range(top[1], bottom[1], height)
    left, right = tl.minimum(tl.minimum(a[0], b[0]), c[0]), tl.maximum(tl.maximum(a[0], b[0]), c[0])
    start, stop = _find_integer_range(left, right, width)
    area = _compute_area(a, b, c)
    return row_start, tl.where((area != 0) & is_finite(area), row_stop, row_start), stop - start


@jit_entry_point
def clear_keys_kernel(keys, invalid_flags, pixel_count, BLOCK: tl.constexpr):
    image, pixel = locate_pixels(pixel_count, BLOCK)
    tl.store(keys + image * pixel_count + pixel, _EMPTY_KEY, pixel < pixel_count)
    tl.store(invalid_flags + image, 0)


@jit_entry_point
def depth_test_kernel(
    vertices, triangles, keys, invalid_flags, vertex_count, triangle_count, height, width,
    group_count, worker_count, DIMENSIONS: tl.constexpr,
):  # fmt: skip
    """`worker_count` programs share a group of triangles.

    The first validates the group and draws its small triangles, one in each thread. The large ones
    are distributed round-robin, and split by rows if they are fewer than the workers.
    """
    worker, group = tl.program_id(0) % worker_count, tl.program_id(0) // worker_count % group_count
    image = (tl.program_id(0) // (worker_count * group_count)).to(tl.int64)
    vertices += image * vertex_count * DIMENSIONS
    keys += image * height * width
    lane = tl.arange(0, _GROUP_SIZE)
    first_index = group.to(tl.int64) * _GROUP_SIZE
    index = first_index + lane
    corners, is_valid = load_corners(triangles, index, triangle_count, vertex_count)
    a, b, c = _load_triangle(vertices, corners, is_valid, DIMENSIONS)
    row_start, row_stop, column_count = _find_bounds(a, b, c, height, width)
    row_count = row_stop - row_start
    is_large = (row_count > 0) & (tl.maximum(row_count, column_count) > _MAX_SMALL_SIDE)

    if worker == 0:
        flag = invalid_flags + image + tl.zeros_like(lane)
        tl.store(flag, 1, (index < triangle_count) & ~is_valid)
        entry_count = vertex_count * DIMENSIONS
        for start in range(group * _GROUP_SIZE, entry_count, group_count * _GROUP_SIZE):
            coordinate = tl.load(vertices + start + lane, start + lane < entry_count, 0)
            tl.store(flag, 1, ~is_finite(coordinate))
        _draw_rows(keys, width, index, a, b, c, row_start, tl.where(is_large, 0, row_stop), 1, 1)

    rank, large_count = tl.cumsum(is_large.to(tl.int32), 0), tl.sum(is_large.to(tl.int32))
    band_count = tl.maximum(worker_count // tl.maximum(large_count, 1), 1)
    for task in range(worker, large_count * band_count, worker_count):
        large_index = first_index + tl.sum((rank <= task // band_count).to(tl.int32))
        large_corners, mask = load_corners(triangles, large_index, triangle_count, vertex_count)
        p, q, r = _load_triangle(vertices, large_corners, mask, DIMENSIONS)
        first_row, last_row, _ = _find_bounds(p, q, r, height, width)
        rows = first_row + task % band_count * _TILE_ROWS + lane // _TILE_COLUMNS
        row_step = band_count * _TILE_ROWS
        _draw_rows(keys, width, large_index, p, q, r, rows, last_row, row_step, _TILE_COLUMNS)


@jit_entry_point
def resolve_keys_kernel(
    vertices, triangles, keys, invalid_flags, vertex_count, triangle_count, height, width,
    weights, depth, DIMENSIONS: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    """Replaces each key with its triangle's index, and writes the weights and the depth."""
    image, pixel = locate_pixels(height * width, BLOCK)
    is_inside, position = pixel < height * width, image * height * width + pixel
    is_invalid = tl.load(invalid_flags + image) != 0
    key = tl.load(keys + position, is_inside, _EMPTY_KEY)
    index = tl.where((key == _EMPTY_KEY) | is_invalid, -1, key & 0x7FFFFFFF)
    corners, is_covered = load_corners(triangles, index, triangle_count, vertex_count)
    vertices += image * vertex_count * DIMENSIONS
    a, b, c = _load_triangle(vertices, corners, is_covered, DIMENSIONS)
    slopes = _compute_slopes(a, b, c, False)
    weight_b, weight_c, z = _compute_barycentric(a, b, c, slopes, pixel % width, pixel // width)
    background = tl.where(is_invalid, float("nan"), 0.0)
    tl.store(keys + position, index, is_inside)
    tl.store(depth + position, tl.where(is_covered, z, background + float("inf")), is_inside)
    weights += 3 * position
    tl.store(weights, tl.where(is_covered, 1 - weight_b - weight_c, background), is_inside)
    tl.store(weights + 1, tl.where(is_covered, weight_b, background), is_inside)
    tl.store(weights + 2, tl.where(is_covered, weight_c, background), is_inside)


@jit_entry_point
def rasterize_backward_kernel(
    vertices, triangles, indices, grad_weights, grad_depth,
    vertex_count, triangle_count, height, width, grad_vertices, scales,
    DIMENSIONS: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    """Moving a vertex by `d` changes a pixel as moving the pixel by `-d * weight` would."""
    dtype: tl.constexpr = vertices.dtype.element_ty
    image, pixel = locate_pixels(height * width, BLOCK)
    position, vertex_offset = image * height * width + pixel, image * vertex_count * DIMENSIONS
    index = tl.load(indices + position, pixel < height * width, -1)
    corners, is_covered = load_corners(triangles, index, triangle_count, vertex_count)
    a, b, c = _load_triangle(vertices + vertex_offset, corners, is_covered, DIMENSIONS)
    slopes = _compute_slopes(a, b, c, False)
    weight_b, weight_c, _ = _compute_barycentric(a, b, c, slopes, pixel % width, pixel // width)
    weights = (1 - weight_b - weight_c).to(dtype), weight_b.to(dtype), weight_c.to(dtype)

    zeros = tl.zeros([BLOCK], dtype)
    grad_b, grad_c, grad_z = zeros, zeros, zeros
    if grad_weights is not None:
        grad_a, grad_b, grad_c = load_triple(grad_weights + 3 * position, is_covered)
        grad_b, grad_c = grad_b - grad_a, grad_c - grad_a
    if grad_depth is not None:
        grad_z = tl.load(grad_depth + position, is_covered, 0)
        grad_b += grad_z * (b[2] - a[2]).to(dtype)
        grad_c += grad_z * (c[2] - a[2]).to(dtype)
    grads = (
        -(grad_b * slopes[0].to(dtype) + grad_c * slopes[2].to(dtype)),
        -(grad_b * slopes[1].to(dtype) + grad_c * slopes[3].to(dtype)),
        grad_z,
    )
    is_first, is_last = find_runs(indices + image * height * width, index, pixel, height * width)
    for axis in tl.static_range(2 if grad_depth is None else 3):
        scatter_to_corners(
            grad_vertices + vertex_offset + axis, DIMENSIONS,
            corners, weights, grads[axis], is_first, is_last & is_covered, scales, image,
        )  # fmt: skip


def _count_workers(group_count: int, pixel_count: int) -> int:
    """Returns how many programs share each of a batch's `group_count` groups of triangles."""
    occupancy_count = min(_TARGET_PROGRAM_COUNT // group_count, pixel_count // _MIN_WORKER_PIXELS)
    return max(occupancy_count, pixel_count // _MAX_WORKER_PIXELS, 1)


def rasterize(vertices: Tensor, triangles: Tensor, out: tuple[Tensor, Tensor, Tensor]) -> None:
    """Fills the triangle indices, barycentric weights and depths of a batch."""
    keys, weights, depth = out
    (batch_size, height, width), (_, vertex_count, dimensions) = keys.shape, vertices.shape
    pixel_count, group_count = (height * width, max(ceil_div(len(triangles), _GROUP_SIZE.value), 1))
    worker_count = _count_workers(batch_size * group_count, pixel_count)
    invalid_flags = keys.new_empty(batch_size, dtype=torch.int32)
    mesh = vertices, triangles, keys, invalid_flags, vertex_count, len(triangles), height, width
    launch(
        clear_keys_kernel, batch_size * ceil_div(pixel_count, _CLEAR_BLOCK),
        keys, invalid_flags, pixel_count, _CLEAR_BLOCK,
    )  # fmt: skip
    launch(
        depth_test_kernel, batch_size * group_count * worker_count,
        *mesh, group_count, worker_count, dimensions, num_warps=1, enable_fp_fusion=False,
    )  # fmt: skip
    launch(
        resolve_keys_kernel, batch_size * ceil_div(pixel_count, _RESOLVE_BLOCK),
        *mesh, weights, depth, dimensions, _RESOLVE_BLOCK, enable_fp_fusion=False,
    )  # fmt: skip


def rasterize_backward(
    vertices: Tensor,
    triangles: Tensor,
    indices: Tensor,
    grad_weights: Tensor | None,
    grad_depth: Tensor | None,
) -> Tensor:
    """Returns the gradient of `vertices`, given each pixel's triangle in `indices`."""
    (batch_size, height, width), (_, vertex_count, dimensions) = indices.shape, vertices.shape

    def run_pass(grad_vertices: Tensor, scales: Tensor | None) -> None:
        launch(
            rasterize_backward_kernel, batch_size * ceil_div(height * width, RUN_BLOCK),
            vertices, triangles, indices, grad_weights, grad_depth,
            vertex_count, len(triangles), height, width, grad_vertices, scales,
            dimensions, RUN_BLOCK, num_warps=1,
        )  # fmt: skip

    return compute_sums(run_pass, vertices, vertices.shape, 3 * height * width)
