"""An Active Appearance Model, fitted by Matthews and Baker's inverse compositional method (2004).

The appearance is the gradient direction, which is far less sensitive to lighting than intensity.
"""

import copy
from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from grabtorch._core.dtypes import to_unit_range
from grabtorch._core.pca import compute_pca
from grabtorch.face.points import mean_shape
from grabtorch.geometry.raster import Fragments, rasterize
from grabtorch.geometry.transforms import fit_similarity, invert_affine, transform_points
from grabtorch.geometry.warp import triangulate, warp_affine, warp_piecewise, warp_to_fragments
from grabtorch.landmarks.shape_model import RIGID_MODE_COUNT, ShapeModel

_CROP_SIZE, _EYE_DISTANCE, _ORIGIN = (168, 168), 48.0, (83.5, 48.0)
_LEVELS = ((4, 4), (2, 16))  # the downsampling factor, and the number of shape modes
_APPEARANCE_MODE_COUNT = 48
_ITERATION_COUNT = 6
_PRIOR_WEIGHT = 1.5  # of the shape prior, relative to one pixel's squared error
_MARGIN = 0.08  # the mesh is expanded by this fraction, so that it includes the face's outline


def _compute_directions(crops: Tensor, downsampling: int) -> Tensor:
    """Returns `(B, 2, h, w)` gradients, normalized so that all but weak ones have a norm near 1."""
    grad_y, grad_x = torch.gradient(F.avg_pool2d(crops[:, None], downsampling), dim=(2, 3))
    norms = torch.hypot(grad_x, grad_y)
    return torch.cat([grad_x, grad_y], 1) / (norms + norms.mean((2, 3), keepdim=True) / 2 + 1e-6)


def _expand_outline(shapes: Tensor) -> Tensor:
    x, y = mean_shape().to(shapes.device).T
    is_outline = (x.abs() > 0.9) | (y > 1.3) | (y < -0.3)
    return shapes + _MARGIN * is_outline[:, None] * (shapes - shapes.mean(-2, keepdim=True))


class _AffineMap(nn.Module):
    """An affine function of `(B, ...)` tensors as one matrix product, with no state-dict key."""

    def __init__(self, function: Callable[[Tensor], Tensor], like: Tensor) -> None:
        """Tabulates `function`, whose items have the shape, dtype and device of `like`."""
        super().__init__()
        basis = torch.eye(like.numel(), dtype=like.dtype, device=like.device)
        bias = function(torch.zeros_like(like)[None])[0]
        weight = function(basis.unflatten(1, like.shape)) - bias
        self.weight = nn.Buffer(weight.flatten(1), persistent=False)
        self.bias = nn.Buffer(bias, persistent=False)

    def forward(self, inputs: Tensor) -> Tensor:
        outputs = torch.addmm(self.bias.flatten(), inputs.flatten(1), self.weight)
        return outputs.unflatten(1, self.bias.shape)


class _Level(nn.Module):
    """The appearance model at one resolution."""

    def __init__(self, downsampling: int, shape_mode_count: int) -> None:
        super().__init__()
        self.downsampling, self.zoom = downsampling, _EYE_DISTANCE / downsampling
        reference = _expand_outline(mean_shape()) * self.zoom
        self.reference = nn.Buffer(reference - reference.amin(0), persistent=False)
        self.triangles = nn.Buffer(triangulate(mean_shape()))
        self.size = (self.reference.amax(0).flip(0).long() + 1).tolist()
        inside = rasterize(self.reference[None], self.triangles, self.size).mask[0]
        # The flat indices of the pixels in the mesh, for both channels.
        self.inside = nn.Buffer(inside.expand(2, -1, -1).flatten().nonzero()[:, 0])
        self.mean = nn.Buffer(torch.zeros(len(self.inside)))
        self.modes = nn.Buffer(torch.zeros(_APPEARANCE_MODE_COUNT, len(self.inside)))
        # The steepest-descent images, with the appearance modes projected out.
        self.descent = nn.Buffer(torch.zeros(RIGID_MODE_COUNT + shape_mode_count, len(self.inside)))

    def _map_to_pixels(self, shapes: Tensor) -> Tensor:
        """Maps `shapes` in the model frame to the expanded mesh in this level's pixels."""
        origin = (shapes.new_tensor(_ORIGIN) + 0.5) / self.downsampling - 0.5
        return _expand_outline(shapes) * self.zoom + origin

    def extract_appearance(self, directions: Tensor, shapes: Tensor) -> Tensor:
        """Returns the `(B, 2, h, w)` appearance inside `shapes`, which are in the model frame."""
        source = self._map_to_pixels(shapes)
        return warp_piecewise(directions, source, self.reference, self.triangles, self.size)

    def fit(self, appearances: Tensor, shape: ShapeModel) -> None:
        samples = appearances.flatten(1)[:, self.inside]
        self.mean.copy_(samples.mean(0))
        components, _ = compute_pca(samples - self.mean, _APPEARANCE_MODE_COUNT)
        self.modes[: components.shape[1]] = components.T
        # The template's derivative along each shape mode, by central differences through the warp.
        modes = shape.modes[: len(self.descent)].unflatten(1, (-1, 2))
        template = appearances.mean(0).expand(len(modes), -1, -1, -1)
        offsets = (_expand_outline(shape.mean + modes) - _expand_outline(shape.mean)) * self.zoom
        step = 0.5 / offsets.flatten(1).abs().amax(1).view(-1, 1, 1)
        plus, minus = (
            warp_piecewise(template, self.reference + x * offsets, self.reference, self.triangles)
            for x in (step, -step)
        )
        # Excludes the mesh's border, where the template's step to zero is not an image edge.
        interior = -F.max_pool2d(-(template[:1, :1] != 0).float(), 3, 1, 1)
        descent = ((plus - minus) * interior / (2 * step[..., None])).flatten(1)[:, self.inside]
        self.descent.copy_(descent - descent @ self.modes.T @ self.modes)

    def precompute_buffers(self, shape: ShapeModel) -> None:
        """Derives what `refine_shapes` needs from the stored buffers and from `shape`."""
        pixels = self.inside[: len(self.inside) // 2]  # the second half is the second channel
        fragments = rasterize(self.reference[None], self.triangles, self.size)
        for name, values in zip(Fragments._fields, fragments, strict=True):
            self.register_buffer(name, values.flatten(1, 2)[:, None, pixels], persistent=False)

        # In float64, since `_AffineMap` takes differences of nearly equal values.
        shape = copy.deepcopy(shape).to("cpu", torch.float64)
        descent, mean_appearance = self.descent.cpu().double(), self.mean.cpu().double()
        modes = shape.modes[: len(descent)]
        prior = _PRIOR_WEIGHT / shape.deviations[: len(modes)].square()
        inverse = torch.linalg.inv(descent @ descent.T + prior.diag())
        projection = descent.T @ inverse  # from the appearance to the update of the parameters

        def apply_prior(aligned: Tensor) -> Tensor:
            """Returns the updated parameters, without the term that is linear in the appearance."""
            parameters = shape.encode(aligned)[:, : len(modes)]
            return parameters - prior * parameters @ inverse + mean_appearance @ projection

        def decode_parameters(parameters: Tensor) -> Tensor:
            return shape.mean + (parameters @ modes).unflatten(1, (-1, 2))

        self.appearance_projection = nn.Buffer(projection, persistent=False)
        self.map_to_pixels = _AffineMap(self._map_to_pixels, shape.mean)
        self.fit_mean_shape = _AffineMap(partial(fit_similarity, shape.mean), shape.mean)
        self.apply_prior = _AffineMap(apply_prior, shape.mean)
        self.decode_parameters = _AffineMap(decode_parameters, like=prior)
        self.to(self.mean)

    def refine_shapes(self, directions: Tensor, shapes: Tensor) -> Tensor:
        """Returns `shapes`, in the model frame, after `_ITERATION_COUNT` Gauss-Newton steps."""
        fragments = Fragments(*map(self.get_buffer, Fragments._fields))
        for _ in range(_ITERATION_COUNT):
            source, matrices = self.map_to_pixels(shapes), self.fit_mean_shape(shapes)
            appearance = warp_to_fragments(directions, source, self.triangles, fragments).flatten(1)
            parameters = self.apply_prior(transform_points(invert_affine(matrices), shapes))
            # Composes the warp with the inverse of the update, to first order.
            parameters = parameters.addmm_(appearance, self.appearance_projection, alpha=-1)
            shapes = transform_points(matrices, self.decode_parameters(parameters))
        return shapes


class AAM(nn.Module):
    """Refines `(B, 68, 2)` landmarks in `(B, H, W)` images, from coarse to fine."""

    levels: Sequence[_Level]

    def __init__(self) -> None:
        super().__init__()
        self.shape = ShapeModel(mean_shape(), _LEVELS[-1][1])
        self.levels = nn.ModuleList(_Level(*level) for level in _LEVELS)  # type: ignore[assignment]
        self._precompute_buffers()
        self.register_load_state_dict_post_hook(AAM._precompute_buffers)

    def _precompute_buffers(self, *_: object) -> None:
        for level in self.levels:
            level.precompute_buffers(self.shape)

    def _crop_faces(self, images: Tensor, shapes: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Returns the crops, `shapes` in the model frame, and the transforms to that frame."""
        matrices, to_crop = self.shape.compute_crop_matrices(shapes, _EYE_DISTANCE, _ORIGIN)
        crops = to_unit_range(warp_affine(images, to_crop, _CROP_SIZE))
        return crops, transform_points(matrices, shapes), matrices

    def fit(self, images: Tensor, shapes: Tensor) -> None:
        """Fits the shape and appearance models to `images` and `shapes` with no missing point."""
        self.shape.fit(shapes)
        for level in self.levels:
            appearances = [
                level.extract_appearance(_compute_directions(crops, level.downsampling), aligned)
                for crops, aligned, _ in map(self._crop_faces, images.split(64), shapes.split(64))
            ]
            level.fit(torch.cat(appearances), self.shape)
        self._precompute_buffers()

    def forward(self, images: Tensor, shapes: Tensor) -> Tensor:
        crops, shapes, matrices = self._crop_faces(images, shapes)
        for level in self.levels:
            shapes = level.refine_shapes(_compute_directions(crops, level.downsampling), shapes)
        return transform_points(invert_affine(matrices), shapes)
