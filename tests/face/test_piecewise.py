import pytest
import torch
from scipy.ndimage import gaussian_filter

import grabtorch
from grabtorch.face.piecewise import build_triangle_families, compute_triangle_sizes
from grabtorch.face.points import FLIP_INDICES

SIZE = (150, 130)


def build_shapes(axis_scales):
    return grabtorch.mean_shape() * 40 * torch.tensor(axis_scales)[:, None] + torch.tensor([65, 60])


@pytest.mark.parametrize("layer", [0, 1])
def test_each_family_tiles_without_overlap_and_is_symmetric(layer):
    (face,) = build_shapes([[1.0, 1.0]]) + 0.123
    for axis, triangles in enumerate(build_triangle_families(layer)):
        coverage_counts = sum(
            grabtorch.rasterize(face[None], t[None], SIZE).mask.int() for t in triangles
        )
        assert coverage_counts.max() == 1
        assert coverage_counts[0, 70:115, 45:85].all()
        sets = {frozenset(t) for t in triangles.tolist()}
        assert sets == {frozenset(FLIP_INDICES[i] for i in t) for t in sets}
        size_along_axis, size_across_axis = (
            compute_triangle_sizes(face[:, a], triangles).mean() for a in (axis, 1 - axis)
        )
        assert size_along_axis < size_across_axis


def test_triangle_sizes_match_hand_computed_values():
    x, triangle = torch.tensor([1.0, 2.0, 9.0]), torch.tensor([[0, 1, 2]])
    assert compute_triangle_sizes(x, triangle) == 3
    assert compute_triangle_sizes(x, triangle, symmetric=True) == 8


@pytest.mark.parametrize(("rule", "counts"), [("tertiles", [4, 4, 4]), ("quartiles", [3, 6, 3])])
def test_quantile_rules_apply_per_axis_and_default_to_base(rule, counts):
    factors = torch.linspace(0.8, 1.2, 12)
    shapes = build_shapes(torch.stack([factors, factors.flip(0)], 1).tolist())
    shapes = torch.cat([shapes, shapes[:1] * torch.nan])
    maps = grabtorch.PiecewiseScales(SIZE, rule=rule).fit(shapes)(shapes)
    expected = torch.tensor([[5.0, 11], [7, 9], [9, 7]]).repeat_interleave(torch.tensor(counts), 0)
    assert torch.equal(maps[:12, 90, 55], expected)
    assert (maps[:, 0] == torch.tensor([7, 9])).all()
    assert (maps[12] == torch.tensor([7, 9])).all()


def test_continuous_scales_are_proportional_smooth_and_learnable():
    median_shape, stretched_shape = build_shapes([[1.0, 1.0]]), build_shapes([[1.2, 0.9]])
    sharp, smooth = (
        grabtorch.PiecewiseScales(SIZE, rule="continuous", overlap=True, smooth=smooth)
        for smooth in (0, 2)
    )
    with pytest.raises(ValueError, match="call fit"):
        sharp(stretched_shape)
    unblurred, blurred = (
        sharp.fit(median_shape)(stretched_shape).detach(),
        smooth.fit(median_shape)(stretched_shape),
    )
    assert unblurred[0, 90, 55].tolist() == pytest.approx([7 * 1.2, 9 * 0.9])
    expected = torch.from_numpy(gaussian_filter(unblurred, (0, 2, 2, 0), truncate=6))
    torch.testing.assert_close(blurred, expected, atol=1e-4, rtol=0)
    blurred.sum().backward()
    assert smooth.slope.grad.sign().tolist() == [1, -1]


def test_landmarks_without_a_batch_dimension_raise():
    shapes = build_shapes([(1, 1)])
    layer = grabtorch.PiecewiseScales(SIZE).fit(shapes)
    for method in (layer.fit, layer.forward):
        with pytest.raises(ValueError, match=r"shape \(B, 68, 2\), got \(68, 2\)"):
            method(shapes[0])
