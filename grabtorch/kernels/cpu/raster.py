"""Rasterizes triangles span by span, visiting only the pixels that they cover."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from grabtorch._core.op_registry import view_as_array
from grabtorch.kernels.cpu.arrays import convert_optional, fill_zeros
from grabtorch.kernels.cpu.interpolation import find_run_end
from grabtorch.kernels.cpu.intrinsics import Array, get_pointer, kernel, subroutine
from grabtorch.kernels.cpu.threads import claim_tasks, run_parallel

Point = tuple[float, float, float]


@subroutine
def _find_integer_range(low: float, high: float, length: int) -> tuple[Any, Any]:
    """Returns the half-open range of integers from `low` to `high`, within `range(length)`."""
    start = np.ceil(min(max(low, 0.0), np.float64(length)))
    return np.int32(start), np.int32(np.floor(max(min(high, length - 1.0), -1.0)) + 1)


@subroutine
def _find_spans(
    top: Point, middle: Point, bottom: Point, rows: tuple[int, int], width: int, spans: Array
) -> None:
    """Computes each row's span in a separate, vectorized pass, so that drawing needs no division.

    Two triangles that share an edge get equal intersections with it, so the mesh is watertight.
    """
    starts, stops = get_pointer(spans[0]), get_pointer(spans[1])
    for row in range(rows[1] - rows[0]):
        y = np.float64(np.int32(rows[0] + row))
        long_x = top[0] + (y - top[1]) * (bottom[0] - top[0]) / (bottom[1] - top[1])
        is_above = y < middle[1]
        upper_x, upper_y = top[0] if is_above else middle[0], top[1] if is_above else middle[1]
        dx = middle[0] - top[0] if is_above else bottom[0] - middle[0]
        dy = middle[1] - top[1] if is_above else bottom[1] - middle[1]
        short_x = middle[0] if y == middle[1] else upper_x + (y - upper_y) * dx / dy
        left, right = min(long_x, short_x), max(long_x, short_x)
        starts[row], stops[row] = _find_integer_range(left, right, width)


@subroutine
def _load_vertex(vertices: Array, index: int) -> Point:
    vertex = vertices[index]
    z = np.float64(vertex[2]) if len(vertex) == 3 else 0.0
    return np.float64(vertex[0]), np.float64(vertex[1]), z


@subroutine
def _compute_slopes(a: Point, b: Point, c: Point) -> tuple[float, float, float, float, float]:
    """Returns twice the signed area, then the x and y derivatives of the weights of `b` and `c`."""
    bx, by, cx, cy = b[0] - a[0], b[1] - a[1], c[0] - a[0], c[1] - a[1]
    area = bx * cy - by * cx
    return area, cy / area, -cx / area, -by / area, bx / area


@subroutine
def _draw_triangle(index: int, a: Point, b: Point, c: Point, spans: Array, out: tuple) -> None:
    """Depth-tests triangle `index` against one image's (indices, weights, depth) `out`."""
    height, width = out[0].shape
    area, db_dx, db_dy, dc_dx, dc_dy = _compute_slopes(a, b, c)
    if not 0 < abs(area) < math.inf:
        return
    has_depth = a[2] != 0 or b[2] != 0 or c[2] != 0
    top, middle = (a, b) if a[1] <= b[1] else (b, a)
    middle, bottom = (middle, c) if middle[1] <= c[1] else (c, middle)
    top, middle = (top, middle) if top[1] <= middle[1] else (middle, top)

    rows = _find_integer_range(top[1], bottom[1], height)
    _find_spans(top, middle, bottom, rows, width, spans)
    starts, stops = get_pointer(spans[0]) - rows[0], get_pointer(spans[1]) - rows[0]
    for y in range(rows[0], rows[1]):
        indices, depth = get_pointer(out[0]) + y * width, get_pointer(out[2]) + y * width
        weights = get_pointer(out[1]) + 3 * y * width
        b_start, c_start = db_dy * (y - a[1]), dc_dy * (y - a[1])
        x, stop = np.intp(starts[y]), np.intp(stops[y])
        column = np.float64(x)
        while x < stop:
            u, v = db_dx * (column - a[0]) + b_start, dc_dx * (column - a[0]) + c_start
            z = a[2] + u * (b[2] - a[2]) + v * (c[2] - a[2]) if has_depth else 0.0
            if np.float32(z) < np.float32(depth[x]):
                indices[x], depth[x] = index, z
                weights[3 * x], weights[3 * x + 1], weights[3 * x + 2] = 1 - u - v, u, v
            x, column = x + 1, column + 1


@kernel
def _rasterize(tasks: Array, spans: Array, vertices: Array, triangles: Array, out: tuple) -> None:
    for image in claim_tasks(tasks):
        points, planes = vertices[image], (out[0][image], out[1][image], out[2][image])
        indices, depth = get_pointer(planes[0]), get_pointer(planes[2])
        for pixel in range(planes[0].size):
            indices[pixel], depth[pixel] = -1, math.inf
        fill_zeros(get_pointer(planes[1]), planes[1].size)
        for index, corners in enumerate(triangles):
            a, b = _load_vertex(points, corners[0]), _load_vertex(points, corners[1])
            _draw_triangle(index, a, b, _load_vertex(points, corners[2]), spans, planes)


def rasterize(vertices: Tensor, triangles: Tensor, out: tuple[Tensor, Tensor, Tensor]) -> None:
    """Fills the triangle indices, barycentric weights and depths of a batch."""
    inputs = view_as_array(vertices), view_as_array(triangles)
    outputs = tuple(view_as_array(tensor) for tensor in out)

    def run_tasks(tasks: Array) -> None:
        _rasterize(tasks, np.empty((2, outputs[0].shape[1]), np.int32), *inputs, outputs)

    run_parallel(run_tasks, len(vertices), 4 * outputs[0].size)


@subroutine
def _backpropagate_run(
    vertices: Array, corners: Array, y: int, columns: tuple[int, int], gradients: tuple[Array, ...]
) -> None:
    """Adds the gradient of the `columns` of row `y`, which all belong to the triangle `corners`.

    Moving a vertex by `d` changes a pixel as moving the pixel by `-d * weight` would.
    """
    grad_weights, grad_depth, grad_vertices = gradients
    a, b = _load_vertex(vertices, corners[0]), _load_vertex(vertices, corners[1])
    c = _load_vertex(vertices, corners[2])
    _, db_dx, db_dy, dc_dx, dc_dy = _compute_slopes(a, b, c)
    # The weights are linear in x, so each gradient's sum and first moment in x suffice.
    sum_b = sum_c = sum_z = moment_b = moment_c = moment_z = 0.0
    if len(grad_weights):
        row = get_pointer(grad_weights) + 3 * y * grad_weights.shape[1]
        for x in range(*columns):
            dx, grad_a = x - a[0], np.float64(row[3 * x])
            grad_b, grad_c = row[3 * x + 1] - grad_a, row[3 * x + 2] - grad_a
            sum_b, moment_b = sum_b + grad_b, moment_b + grad_b * dx
            sum_c, moment_c = sum_c + grad_c, moment_c + grad_c * dx
    if len(grad_depth):
        row = get_pointer(grad_depth) + y * grad_depth.shape[1]
        for x in range(*columns):
            sum_z, moment_z = sum_z + row[x], moment_z + row[x] * (x - a[0])
        sum_b, moment_b = sum_b + sum_z * (b[2] - a[2]), moment_b + moment_z * (b[2] - a[2])
        sum_c, moment_c = sum_c + sum_z * (c[2] - a[2]), moment_c + moment_z * (c[2] - a[2])
    sums = (-db_dx * sum_b - dc_dx * sum_c, -db_dy * sum_b - dc_dy * sum_c, sum_z)
    moments = (-db_dx * moment_b - dc_dx * moment_c, -db_dy * moment_b - dc_dy * moment_c, moment_z)
    for axis in range(vertices.shape[1]):
        grad_b = db_dx * moments[axis] + db_dy * (y - a[1]) * sums[axis]
        grad_c = dc_dx * moments[axis] + dc_dy * (y - a[1]) * sums[axis]
        grad_vertices[corners[0], axis] += sums[axis] - grad_b - grad_c
        grad_vertices[corners[1], axis] += grad_b
        grad_vertices[corners[2], axis] += grad_c


@kernel
def _rasterize_backward(
    tasks: Array, vertices: Array, triangles: Array, indices: Array, gradients: tuple[Array, ...]
) -> None:
    _, height, width = indices.shape
    for image in claim_tasks(tasks):
        grads = gradients[0][image], gradients[1][image], gradients[2][image]
        for y in range(height):
            row, start = get_pointer(indices[image, y]), 0
            while start < width:
                stop = find_run_end(row, start, width)
                if row[start] >= 0:
                    corners = triangles[row[start]]
                    _backpropagate_run(vertices[image], corners, y, (start, stop), grads)
                start = stop


def rasterize_backward(
    vertices: Tensor,
    triangles: Tensor,
    indices: Tensor,
    grad_weights: Tensor | None,
    grad_depth: Tensor | None,
) -> Tensor:
    """Returns the gradient of `vertices`, given each pixel's triangle in `indices`."""
    arrays = [view_as_array(tensor) for tensor in (vertices, triangles, indices)]
    batch_size, dtype, grad_vertices = len(vertices), arrays[0].dtype, np.zeros(vertices.shape)
    weights = convert_optional(grad_weights, (batch_size, 0, 0, 0), dtype)
    grads = weights, convert_optional(grad_depth, (batch_size, 0, 0), dtype), grad_vertices
    work = 3 * indices.numel()
    run_parallel(lambda tasks: _rasterize_backward(tasks, *arrays, grads), batch_size, work)
    return torch.from_numpy(grad_vertices).to(vertices.dtype)
