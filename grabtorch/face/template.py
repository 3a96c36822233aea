"""The mean shape in crop coordinates and its triangle mesh, cached for each crop and device."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from grabtorch._core.constants import cache_tensors
from grabtorch._core.op_registry import mark_constant_result, suspend_tracing
from grabtorch.face.eyes import TargetEyes
from grabtorch.face.points import eye_centres, get_bilateral_indices, mean_shape
from grabtorch.geometry.raster import Fragments, rasterize
from grabtorch.geometry.transforms import fit_similarity, transform_points
from grabtorch.geometry.warp import triangulate

# A sparse subset: thin triangles would turn a small landmark error into a large distortion.
_MESH_LANDMARKS = get_bilateral_indices(
    *("eye_outer", "eye_inner", "brow_upper_outer", "brow_inner", "nose", "mouth"),
    *("jaw_1", "jaw_3", "jaw_5", "jaw_7", "nose_tip", "upper_lip", "lower_lip", "chin"),
)
_BORDER_DIRECTIONS = ((-1, -1), (0, -1), (1, -1), (1, 0), (1, 1), (0, 1), (-1, 1), (-1, 0))


class TemplateMesh(NamedTuple):
    """A mesh whose vertices are the landmarks at `landmark_indices`, then `border_points`."""

    landmark_indices: Tensor
    border_points: Tensor
    triangles: Tensor
    fragments: Fragments


@mark_constant_result
def _compute_template(size: tuple[int, ...], eyes: TargetEyes, dtype: torch.dtype) -> Any:
    """Returns the mean shape, vertices and triangles as nested tuples, which a tracer can embed."""
    with suspend_tracing(), torch.device("cpu"):
        mean = mean_shape().to(dtype)
        mean = transform_points(fit_similarity(eye_centres(mean), mean.new_tensor(eyes)), mean)
        low, high = torch.cat([mean, mean.new_tensor([(0, 0), size[::-1]])]).aminmax(dim=0)
        border = (low + high) / 2 + 0.7 * (high - low) * mean.new_tensor(_BORDER_DIRECTIONS)
        vertices = torch.cat([mean[list(_MESH_LANDMARKS)], border])
        return tuple(tuple(map(tuple, x.tolist())) for x in (mean, vertices, triangulate(vertices)))


@cache_tensors(64)
def get_template_shape(
    size: tuple[int, ...], eyes: TargetEyes, dtype: torch.dtype, device: torch.device
) -> Tensor:
    """Returns the `(68, 2)` mean shape with its eye centres at `eyes`."""
    return torch.tensor(_compute_template(size, eyes, dtype)[0], dtype=dtype, device=device)


@cache_tensors(16)
def get_template_mesh(
    size: tuple[int, ...], eyes: TargetEyes, dtype: torch.dtype, device: torch.device
) -> TemplateMesh:
    """Returns a mesh over that shape, which covers the whole crop, rasterized at `size`."""
    _, vertex_rows, triangle_rows = _compute_template(size, eyes, dtype)
    vertices = torch.tensor(vertex_rows, dtype=dtype, device=device)
    indices, triangles = (torch.tensor(x, device=device) for x in (_MESH_LANDMARKS, triangle_rows))
    fragments = rasterize(vertices[None], triangles, size)
    return TemplateMesh(indices, vertices[len(_MESH_LANDMARKS) :], triangles, fragments)
