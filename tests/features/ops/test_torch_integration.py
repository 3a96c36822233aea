import copy
import functools
import importlib
import pickle
from pathlib import Path

import pytest
import torch
from backends import run_python
from torch.autograd import forward_ad
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

import grabtorch
from grabtorch import GRAB, grab_histograms
from grabtorch.geometry.transforms import invert_affine

DEVICES = ["cpu", *["cuda"] * torch.cuda.is_available()]


def create_learnable_layer():
    learn = ["scales", "threshold", "temperature"]
    return GRAB([3, 6], grid=(2, 2), temperature=0.05, norm="sqrt", patterns="uniform", learn=learn)


def list_registered_ops():
    """Imports each module that registers an op, and returns the names in `torch.ops.grabtorch`."""
    package = Path(grabtorch.__file__).parent
    for path in package.rglob("*.py"):
        if "@register(" in path.read_text("utf-8"):
            importlib.import_module(
                ".".join(path.relative_to(package.parent).with_suffix("").parts)
            )
    return sorted(torch.ops.grabtorch)


class ArgumentRecorder(TorchDispatchMode):
    """Stores the arguments of the first call of each grabtorch op, by its name."""

    def __init__(self):
        super().__init__()
        self.arguments = {}

    def __torch_dispatch__(self, op, types, args, kwargs=None):
        if op.namespace == "grabtorch":
            self.arguments.setdefault(op.overloadpacket.__name__, args)
        return op(*args, **kwargs or {})


@functools.cache
def record_op_arguments(device):
    """Runs the public functions in both passes, and returns the arguments that each op gets."""
    torch.manual_seed(0)
    images, mask = (torch.rand(2, 8, 9, device=device, requires_grad=True) for _ in range(2))
    vertices = (9 * torch.rand(2, 4, 3, device=device)).requires_grad_()
    matrices = (torch.eye(2, 3) + torch.rand(2, 2, 3) / 4).to(device).requires_grad_()
    triangles = torch.tensor([[0, 1, 2], [1, 2, 3]], device=device)
    pooling = {"regions": torch.tensor([[0, 0, 5, 5]], device=device), "mask": mask[0].detach()}
    layer, points = create_learnable_layer().to(device), vertices.detach()[..., :2]
    with ArgumentRecorder() as recorder:
        fragments = grabtorch.rasterize(vertices, triangles, (6, 7))
        outputs = [
            layer(images, mask=mask, regions=pooling["regions"]),
            grabtorch.self_quotient(images, 3),
            grabtorch.grab_bits(images, layer.scales, temperature=layer.temperature),
            grabtorch.interpolate(vertices, triangles, fragments),
            grabtorch.warp_affine(images, matrices, (6, 7)),
            grabtorch.warp_piecewise(images, vertices[..., :2], points[0], triangles),
        ]
        sum(output.square().sum() for output in outputs).backward()
        images, matrices = images.detach(), matrices.detach()
        grab_histograms(images, [(3, 4.5)], patterns="uniform", norm="sqrt", **pooling)
        grabtorch.pool_codes(grabtorch.grab_codes(images, [3], lighting="dxx"), **pooling)
        grabtorch.local_binary_pattern(grabtorch.self_quotient(images), 8, 1.5)
        grabtorch.transform_points(invert_affine(matrices), points)
        grabtorch.fit_similarity(points[:, :2], points[0, 2:])
        grabtorch.fit_pose(points, vertices.detach().flip(-1))
    # Eager code calls this op only for an image with a NaN, and only on the CPU.
    images, *others = recorder.arguments["compute_hard_histograms"]
    invalid_images = images.index_fill(1, torch.tensor(7, device=device), torch.nan)
    return recorder.arguments | {"find_unread_pixels": (invalid_images, *others, None)}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", list_registered_ops())
def test_opcheck(name, device):
    """Fails with `KeyError` for a new op, until `record_op_arguments` reaches it."""
    # Backward ops have no gradient, and opcheck cannot sum an integer first output with floats.
    has_gradient = not name.endswith(("backward", "gradients")) and name != "rasterize_mesh"
    arguments = tree_map_only(
        torch.Tensor,
        lambda x: x.detach().clone().requires_grad_(x.requires_grad and has_gradient),
        record_op_arguments(device)[name],
    )
    torch.library.opcheck(getattr(torch.ops.grabtorch, name), arguments)


@pytest.mark.parametrize("device", DEVICES)
def test_compiles_to_one_graph_without_recompiling_for_new_values(device):
    layer = create_learnable_layer().to(device)

    def run_step(images, boxes):
        hard = grabtorch.grab_histograms(images.detach(), [3, (5, 7)], regions=boxes, blur="scale")
        codes = grabtorch.grab_codes(images, [3], lighting="self_quotient")
        return layer(images), hard, grabtorch.pool_codes(codes, grid=(2, 2))

    compiled = torch.compile(run_step, fullgraph=True, backend="aot_eager")
    images = torch.rand(2, 12, 12, device=device, requires_grad=True)
    boxes = torch.tensor([[1, 1, 9, 9]], device=device)
    compiled(images, boxes)
    layer.learned["scales"].data += 1.3
    with torch.compiler.set_stance("fail_on_recompile"):
        actual = compiled(images, boxes)
    expected = run_step(images, boxes)
    torch.testing.assert_close(actual, expected)
    inputs = [images, *layer.parameters()]
    torch.testing.assert_close(
        *(torch.autograd.grad(x[0].sum(), inputs) for x in (actual, expected))
    )


def test_compiles_with_dynamic_shapes():
    layer = GRAB([3, 5], grid=(2, 2), temperature=0.1, straight_through=True)
    compiled = torch.compile(layer, fullgraph=True, dynamic=True, backend="aot_eager")
    for shape in ((2, 1, 9, 11), (5, 1, 12, 10)):
        images = torch.rand(shape, requires_grad=True)
        torch.testing.assert_close(compiled(images), layer(images))


@pytest.mark.parametrize("temperature", [None, 0.05])
def test_vmap(temperature):
    def compute_histograms(image, mask, boxes, threshold):
        return grab_histograms(
            image, [4], mask=mask, regions=boxes, threshold=threshold, temperature=temperature
        )

    boxes = torch.tensor([[[0, 0, 4, 4]], [[1, 2, 8, 8]], [[3, 3, 3, 3]]])
    arguments = (torch.rand(3, 2, 8, 8), torch.rand(3, 8, 8), boxes, torch.rand(3) / 9)
    for dims in ((0, 0, 0, None), (None, 0, None, None), (0, None, None, 0)):
        samples = [
            [x[0 if d is None else i] for x, d in zip(arguments, dims, strict=True)]
            for i in range(3)
        ]
        mapped = [x[0] if d is None else x for x, d in zip(arguments, dims, strict=True)]
        expected = torch.stack([compute_histograms(*sample) for sample in samples])
        torch.testing.assert_close(torch.func.vmap(compute_histograms, dims)(*mapped), expected)


def test_forward_mode_and_batched_jacobians_match_reverse_mode():
    def compute_histograms(image):
        return grab_histograms(image, [4], grid=(1, 1), temperature=0.1, lighting="self_quotient")

    image = torch.randint(1, 256, (4, 5)).double() / 255
    jacobian = functools.partial(
        torch.autograd.functional.jacobian, lambda x: compute_histograms(x)[0, 0, :6], image
    )
    expected = jacobian()
    torch.testing.assert_close(jacobian(vectorize=True), expected)
    with forward_ad.dual_level():
        tangent = forward_ad.unpack_dual(
            compute_histograms(forward_ad.make_dual(image, image.flip(0)))
        ).tangent
    torch.testing.assert_close(tangent[0, 0, :6], (expected * image.flip(0)).sum((1, 2)))
    assert compute_histograms(image.to("meta")).shape == (1, 1, 256)


def test_per_sample_gradients():
    def compute_loss(image):
        return (
            grab_histograms(image, [4], grid=(2, 2), temperature=0.1, lighting="self_quotient")
            .square()
            .sum()
        )

    images = torch.rand(3, 8, 8, requires_grad=True)
    expected = torch.autograd.grad(compute_loss(images), images)[0]
    torch.testing.assert_close(torch.func.vmap(torch.func.grad(compute_loss))(images), expected)


@pytest.mark.parametrize("device", DEVICES)
def test_deterministic_mode_repeats_to_the_bit(device, monkeypatch):
    monkeypatch.setenv("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    layer, images = (
        create_learnable_layer().to(device),
        torch.rand(8, 40, 40, device=device, requires_grad=True),
    )
    inputs = [images, *layer.parameters()]
    expected = torch.autograd.grad(layer(images).sum(), inputs)
    torch.use_deterministic_algorithms(True)
    try:
        first, second = (torch.autograd.grad(layer(images).sum(), inputs) for _ in range(2))
    finally:
        torch.use_deterministic_algorithms(False)
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    torch.testing.assert_close(first, expected, rtol=1e-3, atol=1e-3)


def test_copies_and_exports_of_the_module_give_equal_results():
    layer, images = create_learnable_layer(), torch.rand(2, 12, 12)
    layer.learned["scales"].data += 0.7
    restored = create_learnable_layer()
    restored.load_state_dict(layer.state_dict())
    exported = torch.export.export(layer, (images,)).module()
    for duplicate in (restored, copy.deepcopy(layer), pickle.loads(pickle.dumps(layer)), exported):
        assert torch.equal(duplicate(images), layer(images))


def test_settings_first_seen_in_inference_mode_can_be_trained_with():
    images = torch.rand(9, 9, requires_grad=True)
    with torch.inference_mode():
        expected = grab_histograms(images, [3.25], temperature=0.125)
    actual = grab_histograms(images, [3.25], temperature=0.125)
    assert torch.equal(actual, expected)

    def compute_loss(images):
        return grab_histograms(images, [3.25], temperature=0.125).square().sum()

    gradient = torch.autograd.grad(actual.square().sum(), images)[0]
    # torch.func takes the definition.
    torch.testing.assert_close(
        gradient, torch.func.grad(compute_loss)(images), atol=1e-4, rtol=1e-4
    )


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("index", range(3))
def test_compiled_backward_ops_omit_the_gradients_that_are_not_needed(index, device):
    triangles = torch.tensor([[0, 1, 2], [1, 2, 3]], device=device)

    def compute_loss(images, matrices, points):
        warped = grabtorch.warp_affine(images, matrices, (6, 7))
        mapped = grabtorch.warp_piecewise(images, points, points[0].detach() + 0.3, triangles)
        return warped.square().sum() + mapped.square().sum()

    inputs = [
        torch.rand(2, 8, 9),
        torch.eye(2, 3) + torch.rand(2, 2, 3) / 4,
        8 * torch.rand(2, 4, 2),
    ]
    inputs = [x.to(device).requires_grad_(i == index) for i, x in enumerate(inputs)]
    torch.compiler.reset()
    compiled = torch.compile(compute_loss, fullgraph=True, backend="aot_eager")
    actual, expected = (
        torch.autograd.grad(f(*inputs), inputs[index]) for f in (compiled, compute_loss)
    )
    torch.testing.assert_close(actual, expected)


@pytest.mark.parametrize(
    "transform",
    [
        torch.func.jacfwd,
        lambda function: torch.func.grad(lambda x: torch.vmap(function)(x).sum()),
        lambda function: torch.func.jacfwd(lambda x: torch.vmap(function)(x).sum()),
    ],
)
def test_straight_through_has_its_gradient_under_every_transform(transform):
    images, weights = torch.rand(2, 5, 5), torch.rand(256)

    def compute_loss(images, **options):
        return (grab_histograms(images, [3], grid=(1, 1), **options) @ weights).sum()

    loss = functools.partial(compute_loss, temperature=0.1, straight_through=True)
    expected = torch.func.jacrev(functools.partial(compute_loss, temperature=0.1))(images)
    torch.testing.assert_close(transform(loss)(images), expected)
    with pytest.raises(ValueError, match="hard histograms have no gradient"):
        transform(compute_loss)(images)


@pytest.mark.slow
def test_exported_program_loads_after_a_bare_import(tmp_path):
    layer, images = create_learnable_layer().requires_grad_(False), torch.rand(2, 9, 9)
    layer.learned["scales"].add_(0.7)
    program = torch.export.export(layer, (images,))
    torch.export.save(program, tmp_path / "layer.pt2")
    torch.testing.assert_close(program.module()(images), layer(images))
    actual = run_python(
        "import sys, grabtorch; assert 'torch' not in sys.modules; import torch\n"
        f"torch.export.load({str(tmp_path / 'layer.pt2')!r}); print(*sorted(torch.ops.grabtorch))"
    )
    assert actual.split() == list_registered_ops()
