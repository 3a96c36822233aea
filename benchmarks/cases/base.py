"""What a case is, and the inputs that cases share."""

import functools
from collections.abc import Callable
from typing import NamedTuple, Self

import torch
from scipy.spatial import Delaunay
from torch import Tensor
from torch.nn import functional as F

import grabtorch

FACE_SIZE = (150, 130)
FACE_COUNT = 16
SEVEN_SCALES = [3, 5, 7, 9, 11, 13, 15]
TEMPERATURE = 0.02


class Case(NamedTuple):
    """A call to measure. `function` holds its constants on the device that it is built for."""

    function: Callable[..., Tensor]
    inputs: tuple[Tensor, ...]
    """Each has a row for every image. They are on the CPU until `to_batch`."""
    has_backward: bool = False
    """Whether to measure the gradients of the first input and of `parameters` too."""
    parameters: tuple[Tensor, ...] = ()
    batch_sizes: tuple[int, ...] = (1, 64, 640)
    tolerance: float | None = 1e-3
    """Of the mean error against the tensor-op definition, relative to the mean magnitude. None
    for an image that is too large for the definition."""

    def to_batch(self, batch_size: int, device: torch.device | str = "cpu") -> Self:
        """Repeats the rows of the inputs, and moves them to `device`."""
        indices = torch.arange(batch_size)
        return self._replace(inputs=tuple(x[indices % len(x)].to(device) for x in self.inputs))

    def run_forward(self) -> list[Tensor]:
        with torch.no_grad():
            return [self.function(*self.inputs)]

    def run(self) -> list[Tensor]:
        """Returns the output, followed by any gradients. No loss is computed."""
        if not self.has_backward:
            return self.run_forward()
        first = self.inputs[0].detach().requires_grad_()
        output = self.function(first, *self.inputs[1:])
        detached = output.detach()
        return [detached, *torch.autograd.grad(output, (first, *self.parameters), detached)]

    def get_timed_calls(self) -> dict[str, Callable[[], object]]:
        """Maps each time metric to its call. The last is what baselines are compared with."""
        backward = {"forward_backward_seconds": self.run} if self.has_backward else {}
        return {"forward_seconds": self.run_forward} | backward


Cases = dict[str, Case]


class Faces(NamedTuple):
    """`FACE_COUNT` rendered faces, and what operators compute from them."""

    images: Tensor
    """(B, 176, 176) uint8."""
    landmarks: Tensor
    crops: Tensor
    """(B, *FACE_SIZE) uint8."""
    crop_landmarks: Tensor
    matrices: Tensor
    """From `images` to `crops`."""
    histograms: Tensor
    pose: "grabtorch.Pose"
    vertices: Tensor
    """The generic head in the crop."""
    grid_points: Tensor


@functools.cache
def render_faces() -> Faces:
    dataset = grabtorch.RenderedFaces(FACE_COUNT, 1)
    items = [dataset.render(i, dataset.view(i), i, dense=True) for i in range(FACE_COUNT)]
    images, landmarks = (torch.stack(x) for x in zip(*items, strict=True))
    crops, matrices = grabtorch.align_faces(images, grabtorch.eye_centres(landmarks))
    crop_landmarks = grabtorch.transform_points(matrices, landmarks)
    head = grabtorch.generic_head()
    pose = grabtorch.fit_pose(crop_landmarks[:, :10], head.points)
    return Faces(
        images,
        landmarks,
        crops,
        crop_landmarks,
        matrices,
        grabtorch.grab_histograms(crops, [3, 9], patterns="uniform"),
        pose,
        grabtorch.project_points(head.vertices, *pose),
        grabtorch.project_points(grabtorch.shoot_grid(head.vertices, head.triangles), *pose),
    )


def generate_images(count: int, size: tuple[int, int] = FACE_SIZE) -> Tensor:
    """Returns seeded uint8 noise at four frequencies, whose codes repeat as a photograph's do."""
    generator = torch.Generator().manual_seed(0)
    total = torch.zeros(count, 1, *size)
    for period in (1, 3, 9, 27):
        noise = torch.randn(count, 1, *(n // period + 2 for n in size), generator=generator)
        total += period * F.interpolate(noise, size, mode="bilinear")
    return (128 + 2 * total[:, 0]).clamp(0, 255).byte()


def triangulate_points(points: Tensor) -> Tensor:
    return torch.from_numpy(Delaunay(points.numpy()).simplices).long()


def generate_meshes(
    triangle_count: int, batch_size: int, size: tuple[int, int] = FACE_SIZE
) -> tuple[Tensor, Tensor]:
    """Returns the vertices and triangles of perturbed triangulations of the whole image."""
    generator = torch.Generator().manual_seed(0)
    corners = torch.tensor([[0.0, 0], [1, 0], [0, 1], [1, 1]])
    interior = torch.rand(triangle_count // 2 - 1, 2, generator=generator)
    points = torch.cat([corners, interior]) * (torch.tensor(size[::-1]) - 1)
    offsets = 0.3 * torch.randn(batch_size, *points.shape, generator=generator)
    return points + offsets, triangulate_points(points)
