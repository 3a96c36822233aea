from fractions import Fraction

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from oracles import build_random_mesh

from grabtorch import interpolate, rasterize
from grabtorch.geometry import scan

# Triton's interpreter also computes the lanes that a mask discards.
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning:triton")

ONE_TRIANGLE = torch.tensor([[0, 1, 2]])


def rasterize_naively(vertices, triangles, size):
    """Tests every pixel against every triangle, in exact arithmetic."""
    index, weights, depth = torch.full(size, -1), torch.zeros(*size, 3), torch.full(size, torch.inf)
    points = [[*map(Fraction, vertex), 0][:3] for vertex in vertices.tolist()]

    def compute_cross(o, p, q):
        return (p[0] - o[0]) * (q[1] - o[1]) - (p[1] - o[1]) * (q[0] - o[0])

    for y, x in np.ndindex(size):
        nearest = np.inf
        for triangle_index, (a, b, c) in enumerate([points[i] for i in row] for row in triangles):
            if area := compute_cross(a, b, c):
                fractions = [
                    compute_cross((x, y), p, q) / area for p, q in ((b, c), (c, a), (a, b))
                ]
                z = sum(
                    share * corner[2] for share, corner in zip(fractions, (a, b, c), strict=True)
                )
                if min(fractions) >= 0 and z < nearest:
                    index[y, x], depth[y, x], nearest = triangle_index, float(z), z
                    weights[y, x] = torch.tensor([*map(float, fractions)])
    return index, weights, depth


def create_scenes():
    torch.manual_seed(1)
    disjoint = torch.arange(18).view(6, 3)
    degenerate = [[1, 1], [3, 3], [5, 5], [2, 2], [2, 2], [2, 2], [-9, 0], [-1, 0], [-5, 9]]
    huge = [[-1e9, -1e9], [1e9, -1e9], [0, 1e9]]
    return {
        "crossing depths": (torch.rand(18, 3) * 20 - 4, disjoint),
        "integer corners": (torch.randint(-1, 13, (18, 2)).float(), disjoint),
        "degenerate, off screen, huge": (torch.tensor(degenerate + huge), disjoint[:4]),
        "no triangles": (torch.rand(3, 3), disjoint[:0]),
    }


@given(st.integers(0, 2000), st.sampled_from([1, 0.5, 0.1, 1 / 3, 1e-6]), st.integers(0, 99))
def test_a_mesh_has_no_gaps_and_its_weights_reproduce_the_pixel_positions(count, step, seed):
    vertices, triangles = build_random_mesh(count, (40, 50), step, seed)
    actual = rasterize(vertices[None], triangles, (40, 50))
    assert actual.mask.all()
    assert torch.equal(
        actual.triangle, scan.find_nearest_triangles(vertices[None], triangles.long(), 40, 50)
    )
    pixels = torch.cartesian_prod(torch.arange(40), torch.arange(50)).flip(1).view(1, 40, 50, 2)
    torch.testing.assert_close(interpolate(vertices, triangles, actual), pixels.double())


def test_any_number_of_triangles_on_one_pixel():
    depths = torch.randperm(20_000).float()
    corners = torch.tensor([[-1.0, -1], [3, -1], [-1, 3]]).repeat(len(depths), 1)
    vertices = torch.cat([corners, depths.repeat_interleave(3)[:, None]], 1)
    actual = rasterize(vertices[None], torch.arange(len(vertices)).view(-1, 3), (1, 1))
    assert actual.triangle == depths.argmin()


def test_gradients_reach_vertices_and_attributes():
    vertices, triangles = create_scenes()["crossing depths"]

    def render(vertices, attributes):
        actual = rasterize(vertices[None], triangles, (7, 8))
        return interpolate(attributes, triangles, actual), actual.depth.nan_to_num(posinf=0)

    inputs = vertices.double().requires_grad_(), torch.rand(18, 2).double().requires_grad_()
    assert torch.autograd.gradcheck(render, inputs, fast_mode=True)
    with torch.no_grad():
        fused = render(*inputs)
    torch.testing.assert_close(render(*inputs), fused)


def test_composes_with_compile_vmap_and_an_empty_batch():
    vertices = torch.rand(3, 2, 3, 3) * 9

    def render(vertices):
        return interpolate(vertices, ONE_TRIANGLE, rasterize(vertices, ONE_TRIANGLE, (6, 7)))

    expected = torch.stack([render(batch) for batch in vertices])
    torch.testing.assert_close(torch.func.vmap(render)(vertices), expected)
    compiled = torch.compile(render, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(compiled(vertices[0]), expected[0])
    assert render(vertices[0, :0]).shape == (0, 6, 7, 3)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"triangles": torch.tensor([[0, 1, 3]])}, r"outside 0 to 2, at index \[0, 2\]"),
        ({"triangles": torch.tensor([[0, -1, 2]])}, "outside 0 to 2"),
        ({"triangles": ONE_TRIANGLE.float()}, "integers"),
        ({"vertices": torch.full((1, 3, 2), torch.inf)}, "NaN or infinite"),
        ({"vertices": torch.zeros(3, 2)}, r"\(B, V, 2 or 3\)"),
        ({"size": (0, 4)}, "size must be"),
    ],
)
def test_invalid_input_raises(change, message):
    with pytest.raises(ValueError, match=message):
        rasterize(
            **{"vertices": torch.rand(1, 3, 2), "triangles": ONE_TRIANGLE, "size": (4, 4)} | change
        )
