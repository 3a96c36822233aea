"""A cascade of linear regressions from GRAB histograms to shape updates.

Each stage aligns the face by the current estimate and extracts features around a subset of the
landmarks, as in Xiong and De la Torre's supervised descent (2013).
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from grabtorch._core.constants import get_constant
from grabtorch.face.points import get_bilateral_indices, mean_shape
from grabtorch.features.functional import grab_histograms
from grabtorch.features.patterns import BIN_COUNTS
from grabtorch.geometry.boxes import boxes_around
from grabtorch.geometry.transforms import invert_affine, transform_points
from grabtorch.geometry.warp import warp_affine
from grabtorch.landmarks.shape_model import ShapeModel

_ANCHOR_INDICES = get_bilateral_indices(
    *("eye_outer", "eye_inner", "pupil", "brow_outer", "brow_upper_outer", "brow_inner"),
    *("nose_side", "nose", "mouth", "upper_lip_side", "lower_lip_side"),
    *("jaw_2", "jaw_4", "jaw_6", "nose_tip", "upper_lip", "lower_lip", "chin"),
)
_CELLS_PER_SIDE = 3
_CELL_FEATURE_COUNT = 20
_CROP_SIZE, _EYE_DISTANCE, _ORIGIN = (132, 132), 40.0, (65.5, 36.0)
_THRESHOLD = 0.012

StageLayout = tuple[int, tuple[int, int]]
"""A cell's side in pixels, and two GRAB scales."""
COARSE_TO_FINE: tuple[StageLayout, ...] = ((14, (7, 15)), (10, (5, 11)), (7, (3, 9)), (6, (3, 7)))


class Stage(nn.Module):
    def __init__(self, layout: StageLayout, parameter_count: int) -> None:
        super().__init__()
        self.cell_side, self.scales = layout
        length = len(_ANCHOR_INDICES) * _CELLS_PER_SIDE**2 * _CELL_FEATURE_COUNT + parameter_count
        # The principal components of a cell's histograms.
        self.basis = nn.Buffer(torch.zeros(2 * BIN_COUNTS["uniform"], _CELL_FEATURE_COUNT))
        self.weights = nn.Buffer(torch.zeros(length, parameter_count))
        self.bias = nn.Buffer(torch.zeros(parameter_count))

    def extract_cell_histograms(
        self, images: Tensor, shapes: Tensor, model: ShapeModel
    ) -> tuple[Tensor, Tensor]:
        """Returns `(B, R, S * bins)` histograms, and the transforms to the model frame."""
        matrices, to_crop = model.compute_crop_matrices(shapes, _EYE_DISTANCE, _ORIGIN)
        anchors = shapes[:, get_constant(_ANCHOR_INDICES, torch.int64, shapes.device)]
        boxes = boxes_around(transform_points(to_crop, anchors), _CELLS_PER_SIDE, self.cell_side)
        crops, scales = warp_affine(images, to_crop, _CROP_SIZE), list(self.scales)
        histograms = grab_histograms(
            crops, scales, threshold=_THRESHOLD, patterns="uniform", norm="sqrt", regions=boxes
        )
        return histograms.transpose(1, 2).flatten(2), matrices

    def extract_features(
        self, images: Tensor, shapes: Tensor, model: ShapeModel
    ) -> tuple[Tensor, Tensor]:
        """Returns the projected histograms followed by the shape parameters, and the transforms."""
        histograms, matrices = self.extract_cell_histograms(images, shapes, model)
        parameters = model.encode(transform_points(matrices, shapes))
        return torch.cat([(histograms @ self.basis).flatten(1), parameters], 1), matrices

    def predict_shapes(self, features: Tensor, matrices: Tensor, model: ShapeModel) -> Tensor:
        parameters = features[:, -len(self.bias) :] + features @ self.weights + self.bias
        return transform_points(invert_affine(matrices), model.decode(parameters))


class Cascade(nn.Module):
    """Refines `(B, 68, 2)` landmarks in `(B, H, W)` images."""

    stages: Sequence[Stage]

    def __init__(self, layouts: Sequence[StageLayout] = COARSE_TO_FINE, mode_count: int = 40):
        super().__init__()
        self.shape = ShapeModel(mean_shape(), mode_count)
        stages = (Stage(layout, len(self.shape.modes)) for layout in layouts)
        self.stages = nn.ModuleList(stages)  # type: ignore[assignment]

    def forward(self, images: Tensor, shapes: Tensor) -> Tensor:
        for stage in self.stages:
            features, matrices = stage.extract_features(images, shapes, self.shape)
            shapes = stage.predict_shapes(features, matrices, self.shape)
        return shapes
