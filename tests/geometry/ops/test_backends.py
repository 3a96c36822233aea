"""The geometry ops against their tensor-op definitions, and under torch's transforms."""

import pytest
import torch
from backends import skip_if_interpreted, use_definitions, with_kernels, with_triton

import grabtorch
from grabtorch import Fragments, interpolate, rasterize, warp_affine, warp_piecewise
from grabtorch.geometry.transforms import fit_inverse_similarity, invert_affine

# Triton's interpreter also computes the lanes that a mask discards.
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning:triton")

SIZE = (7, 18)
TRIANGLES = torch.tensor([[0, 1, 2], [3, 2, 1], [4, 1, 3]])
VERTICES = torch.tensor([[-2.0, -1, 3], [15, 0, 2], [1, 9, 4], [12, 7, 1], [21, 3, 5]])
TARGET_EYES = [(6, 3), (12, 3)]
CROP = {"size": SIZE, "target": TARGET_EYES}


def create_inputs(dtype=torch.float64):
    return {
        "images": torch.rand(2, 2, 8, 14, dtype=dtype),
        "matrices": torch.eye(2, 3) + torch.rand(2, 2, 3, dtype=dtype) / 2,
        "vertices": VERTICES + torch.rand(2, 5, 3, dtype=dtype),
        "source": VERTICES[:, :2] + torch.rand(2, 5, 2, dtype=dtype),
        "attributes": torch.rand(2, 5, 3, dtype=dtype),
    }


def render_attributes(vertices, attributes):
    fragments = rasterize(vertices, TRIANGLES, SIZE)
    depth = torch.where(fragments.mask, fragments.depth, 0)
    return interpolate(attributes, TRIANGLES, fragments) + depth[..., None]


def warp_to_each_target(images, source, vertices):
    return warp_piecewise(images, source, vertices[..., :2], TRIANGLES, SIZE)


def warp_to_shared_target(images, source, vertices):
    return warp_piecewise(images, source, vertices[0, :, :2], TRIANGLES, SIZE)


CASES = {
    "interpolate": (render_attributes, ["vertices", "attributes"]),
    "shared attributes": (lambda v, a: render_attributes(v, a[0]), ["vertices", "attributes"]),
    "affine": (lambda x, m: warp_affine(x, m, SIZE), ["images", "matrices"]),
    "piecewise": (warp_to_each_target, ["images", "source", "vertices"]),
    "shared target": (warp_to_shared_target, ["images", "source", "vertices"]),
}
MAIN_CASES = ["interpolate", "affine", "piecewise"]


def create_case(name, device="cpu", dtype=torch.float64):
    function, names = CASES[name]
    inputs = create_inputs(dtype)
    return function, [inputs[key].to(device).requires_grad_() for key in names]


def compute_output_and_gradients(function, inputs):
    output = function(*inputs)
    grad_output = torch.arange(output.numel()).sin().view(output.shape).to(output)
    leaves = [x for x in inputs if x.requires_grad]
    return [x.cpu() for x in (output.detach(), *torch.autograd.grad(output, leaves, grad_output))]


def compute_expected(function, inputs):
    with use_definitions():
        inputs = [x.detach().cpu().requires_grad_(x.requires_grad) for x in inputs]
        return compute_output_and_gradients(function, inputs)


def assert_only_last_is_invalid(batch):
    if batch.is_floating_point():
        assert batch[-1].isnan().all()
        assert not batch[:-1].isnan().any()
    else:
        assert not batch[-1].any()
        assert batch[:-1].any()


@with_kernels
@pytest.mark.parametrize("name", CASES)
def test_outputs_and_gradients_match_the_definition(device, name):
    skip_if_interpreted(name in ("shared attributes", "piecewise"))
    function, inputs = create_case(name, device)
    actual = compute_output_and_gradients(function, inputs)
    torch.testing.assert_close(actual, compute_expected(function, inputs))


@with_kernels
@pytest.mark.parametrize("name", MAIN_CASES)
@pytest.mark.parametrize("index", [0, -1])
def test_float32_gradient_of_a_single_input(device, name, index):
    skip_if_interpreted(name != "affine")
    function, inputs = create_case(name, device, torch.float32)
    inputs = [x.detach().requires_grad_(x is inputs[index]) for x in inputs]
    actual = compute_output_and_gradients(function, inputs)
    torch.testing.assert_close(actual, compute_expected(function, inputs), rtol=1e-3, atol=1e-3)


@with_triton
@pytest.mark.parametrize("name", ["interpolate", "affine"])
def test_deterministic_gradients_do_not_depend_on_the_batch_order(device, name):
    skip_if_interpreted(name != "affine")
    function, inputs = create_case(name, device)
    torch.use_deterministic_algorithms(True)
    try:
        actual = torch.autograd.grad(function(*inputs).square().sum(), inputs)
        flipped = function(*(x.flip(0) for x in inputs))
        repeated = torch.autograd.grad(flipped.square().sum(), inputs)
    finally:
        torch.use_deterministic_algorithms(False)
    torch.testing.assert_close(actual, repeated, rtol=0, atol=0)
    with use_definitions():
        expected = torch.autograd.grad(function(*inputs).square().sum(), inputs)
    torch.testing.assert_close(actual, expected)


@with_kernels
@pytest.mark.parametrize("dtype", [torch.uint8, torch.uint16])
@pytest.mark.parametrize("name", ["affine", "piecewise"])
def test_integer_warps_round_the_float_result(device, name, dtype):
    skip_if_interpreted(name != "affine" and dtype == torch.uint16)
    function, (images, *geometry) = create_case(name, device, torch.float32)
    white = torch.iinfo(dtype).max
    levels = (images.detach().cpu() * white).round()
    actual = function(levels.to(dtype).to(device), *geometry)
    with use_definitions():
        expected = function(levels.double(), *(x.cpu().double() for x in geometry))
    assert actual.dtype == dtype
    assert (actual.cpu().double() - expected).abs().max() < 0.5 + 1e-5 * white


@with_kernels
def test_integer_warps_round_half_to_even(device):
    images = torch.arange(6, dtype=torch.uint8, device=device).view(1, 1, 6)
    shift = torch.tensor([[[1, 0, -0.5], [0, 1, 0]]])
    assert warp_affine(images, shift, (1, 5)).tolist() == [[[0, 2, 2, 4, 4]]]


@with_kernels
def test_transforms_match_the_definitions_for_broadcast_and_strided_inputs(device):
    points, matrices = torch.rand(3, 1, 2, 140).double().mT, torch.rand(2, 3, 2).double().mT
    target = torch.rand(2, 140, 2).double()
    target[1, 135, 0] = torch.nan

    def compute_all(points, target, matrices):
        return [
            invert_affine(matrices),
            grabtorch.transform_points(matrices, points),
            grabtorch.transform_points(matrices[0], target[0]),
            grabtorch.similarity_from_eyes(points[..., :2, :], target[0, :2]),
            fit_inverse_similarity(target[0, :2], points[:, 0, :2]),
        ]

    with use_definitions():
        expected = compute_all(points, target, matrices)
        expected.append(grabtorch.fit_similarity(points, target))
    points, target, matrices = (x.to(device) for x in (points, target, matrices))
    actual = compute_all(points, target, matrices)
    actual.append(torch.ops.grabtorch.fused_fit_similarity(points, target, True, False))
    torch.testing.assert_close(actual, expected, check_device=False)


@with_triton
def test_small_and_large_triangles_shared_among_programs(device):
    small = torch.rand(34, 1, 3) * 32 + torch.rand(34, 3, 3) * 5
    large = torch.rand(3, 3, 3) * 60 - 14
    vertices = torch.cat([large[:2], small, large[2:]]).view(1, -1, 3)
    triangles = torch.arange(111).view(-1, 3)
    with use_definitions():
        expected = rasterize(vertices, triangles, (26, 30))
    actual = rasterize(vertices.to(device), triangles, (26, 30))
    torch.testing.assert_close(actual, expected, check_device=False)


@pytest.mark.parametrize("dtype", [torch.float32, torch.uint8])
def test_unchecked_invalid_geometry_affects_only_its_image(unchecked_device, dtype):
    skip_if_interpreted(dtype == torch.uint8)
    inputs = {k: x.to(unchecked_device) for k, x in create_inputs(torch.float32).items()}
    images, source, vertices = (255 * inputs["images"]).to(dtype), inputs["source"], VERTICES
    inputs["matrices"][1, :, :2] = 1
    assert_only_last_is_invalid(warp_affine(images, inputs["matrices"], SIZE))
    eyes = torch.tensor([[[3.0, 3], [9, 4]], [[3, 3], [3, 3]]])
    assert_only_last_is_invalid(grabtorch.align_faces(images, eyes, **CROP)[0])
    landmarks = (4 * grabtorch.mean_shape() + 5).repeat(2, 1, 1)
    landmarks[1, -2, 0] = torch.nan
    for align in (grabtorch.align_landmarks, grabtorch.normalize_pose):
        assert_only_last_is_invalid(align(images, landmarks, **CROP)[0])
    vertices, invalid = vertices.to(source).expand(2, -1, -1), source.clone()
    invalid[1, 4, 0] = torch.inf
    assert_only_last_is_invalid(warp_to_each_target(images, invalid, vertices))
    assert_only_last_is_invalid(warp_to_each_target(images, source, invalid))


def test_unchecked_invalid_meshes_give_nan_and_no_triangle(unchecked_device):
    vertices = VERTICES.repeat(2, 1, 1).to(unchecked_device)
    valid = rasterize(vertices, TRIANGLES, SIZE)
    for index in (-1, 5):
        triangles = TRIANGLES.clone()
        triangles[2, 0] = index
        fragments = rasterize(vertices[:1], triangles, SIZE)
        assert (fragments.triangle == -1).all()
        assert fragments.barycentric.isnan().all()
        assert torch.equal(interpolate(vertices, triangles, valid)[..., 0].isnan(), valid[0] == 2)
    assert torch.equal(interpolate(vertices, TRIANGLES[:1], valid)[..., 0].isnan(), valid[0] > 0)
    vertices[1, 4, 2] = torch.nan
    fragments = rasterize(vertices, TRIANGLES[:2], SIZE)
    assert_only_last_is_invalid(fragments.mask)
    assert_only_last_is_invalid(fragments.barycentric)
    assert_only_last_is_invalid(fragments.depth)


def test_invalid_indices_and_fragments_raise_on_the_cpu():
    fragments, images = rasterize(VERTICES[None], TRIANGLES, SIZE), torch.rand(1, 4, 4)
    with pytest.raises(ValueError, match="triangle index above 1"):
        interpolate(VERTICES, TRIANGLES[:2], fragments)
    with pytest.raises(ValueError, match="vertex index outside 0 to 3"):
        interpolate(VERTICES[:4], TRIANGLES, fragments)
    with pytest.raises(ValueError, match="barycentric"):
        interpolate(VERTICES, TRIANGLES, Fragments(fragments[0], fragments[1][:, 1:], fragments[2]))
    with pytest.raises(ValueError, match="source has a NaN"):
        warp_piecewise(images, VERTICES[:, :2] / 0, VERTICES[:, :2], TRIANGLES)


@pytest.mark.parametrize("name", MAIN_CASES)
def test_compile_torch_func_and_empty_batches(name):
    function, inputs = create_case(name)
    expected = compute_output_and_gradients(function, inputs)
    compiled = torch.compile(function, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(compute_output_and_gradients(compiled, inputs), expected)

    def compute_loss(*inputs):
        return function(*inputs).square().sum()

    expected = torch.autograd.grad(compute_loss(*inputs), inputs)
    compute_gradients = torch.func.grad(compute_loss, tuple(range(len(inputs))))
    actual = torch.func.vmap(compute_gradients)(*(x[:, None] for x in inputs))
    torch.testing.assert_close([x[:, 0] for x in actual], list(expected))
    empty_inputs = [x[:0] for x in inputs]
    gradients = torch.autograd.grad(compute_loss(*empty_inputs), empty_inputs)
    assert [x.shape for x in gradients] == [x.shape for x in empty_inputs]


def test_double_backward_and_batched_gradients():
    function, inputs = create_case("interpolate")
    assert torch.autograd.gradgradcheck(function, inputs, fast_mode=True)
    for function, inputs in map(create_case, MAIN_CASES):
        assert torch.autograd.gradcheck(function, inputs, fast_mode=True, check_batched_grad=True)
