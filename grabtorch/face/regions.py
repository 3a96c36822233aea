"""Histogram regions centred on landmarks."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from grabtorch._core.arrays import TensorLike, to_floats
from grabtorch.face.points import LANDMARKS, get_landmark_indices, get_landmark_name
from grabtorch.geometry.boxes import boxes_around
from grabtorch.geometry.validation import check_points

_MAX_CELLS, _MAX_SIDE = 16, 1024


class LandmarkRegions(nn.Module):
    """Builds `regions` as a square block of cells around each selected landmark.

    Each cell on the left is followed by its mirror image, so the regions act as a `grid` of two
    columns.

    Args:
        parts: Landmark names without their side, such as `"eye_outer"`, `"mouth"` or `"chin"`.
        cells: The number of cells along a block's side; even, from 2 to 16.
        side: A cell's side in pixels, from 1 to 1024.

    Attributes:
        grid: `(R // 2, 2)`.

    Raises:
        ValueError: If `parts` is empty or has an unknown name, or a number is out of range.

    Examples:
        >>> LandmarkRegions(["pupil", "nose_tip"], cells=4, side=6).grid
        (24, 2)
    """

    def __init__(self, parts: Sequence[str], cells: int = 4, side: int = 6) -> None:
        super().__init__()
        if not parts:
            raise ValueError(f"parts must name at least one landmark, got {list(parts)}")
        if not 2 <= cells <= _MAX_CELLS or cells % 2:
            raise ValueError(f"cells must be an even number from 2 to {_MAX_CELLS}, got {cells}")
        if not 1 <= side <= _MAX_SIDE:
            raise ValueError(f"side must be from 1 to {_MAX_SIDE}, got {side}")
        self.cells, self.side = cells, side
        indices = get_landmark_indices(
            [get_landmark_name(part, half) for part in parts for half in ("left", "right")]
        )
        self.landmark_indices = nn.Buffer(torch.tensor(indices), persistent=False)
        left, right = torch.arange(2 * len(parts) * cells**2).view(-1, 2, cells, cells).unbind(1)
        pairs = torch.stack([left, right.flip(2)], -1)
        # A block on the midline is its own mirror image, so half of its columns cover it.
        widths = [cells // 2 if part in LANDMARKS else cells for part in parts]
        order = torch.cat([block[:, :n].flatten() for block, n in zip(pairs, widths, strict=True)])
        self.order, self.grid = nn.Buffer(order, persistent=False), (len(order) // 2, 2)

    def forward(self, landmarks: TensorLike) -> Tensor:
        """Places the regions on each face.

        Args:
            landmarks: `(B, 68, 2)` `LANDMARKS`.

        Returns:
            `(B, R, 4)` int32 boxes `(x0, y0, x1, y1)`.

        Raises:
            ValueError: If the shape is invalid or, on the CPU, a landmark is not finite.
        """
        landmarks = to_floats(landmarks, "landmarks", self.order.device)
        check_points("landmarks", landmarks, len(LANDMARKS), (2,))
        boxes = boxes_around(landmarks[..., self.landmark_indices, :], self.cells, self.side)
        return boxes[..., self.order, :]
