"""Regions as boxes of pixels. A grid is one set of boxes that all images share."""

import itertools
from collections.abc import Sequence

import torch
from torch import Tensor


def compute_grid_edges(length: int, cell_count: int) -> list[int]:
    """Returns the first pixel of each cell along one axis, followed by `length`."""
    return [-(-index * length // cell_count) for index in range(cell_count + 1)]


def grid_boxes(
    size: Sequence[int], grid: Sequence[int], device: torch.device | str | None = None
) -> Tensor:
    r"""Returns the regions of a grid as boxes.

    Pixel $(y, x)$ is in row $\lfloor y \cdot rows / H \rfloor$ and column
    $\lfloor x \cdot columns / W \rfloor$.

    Args:
        size: The image's `(H, W)`.
        grid: `(rows, columns)`.
        device: The device of the result.

    Returns:
        `(rows * columns, 4)` int32 boxes `(x0, y0, x1, y1)`, in row-major order.

    Examples:
        >>> grid_boxes((4, 5), (1, 2)).tolist()
        [[0, 0, 3, 4], [3, 0, 5, 4]]
    """
    boxes = [
        (left, top, right, bottom)
        for top, bottom in itertools.pairwise(compute_grid_edges(size[0], grid[0]))
        for left, right in itertools.pairwise(compute_grid_edges(size[1], grid[1]))
    ]
    return torch.tensor(boxes, dtype=torch.int32, device=device)


def check_regions(regions: Tensor | None) -> None:
    is_checked = regions is not None and regions.is_cpu and regions.is_floating_point()
    if is_checked and not regions.isfinite().all():  # type: ignore[union-attr]
        raise ValueError("regions must be finite, got a NaN or infinite coordinate")


def clip_boxes(regions: Tensor, size: Sequence[int]) -> Tensor:
    """Returns int32 boxes with the same pixels as `regions`, ordered and inside the image."""
    edges = regions.ceil().nan_to_num(0) if regions.is_floating_point() else regions.long()
    left, right = edges[..., 0::2].clamp(0, size[1]).unbind(-1)
    top, bottom = edges[..., 1::2].clamp(0, size[0]).unbind(-1)
    return torch.stack([left, top, right.maximum(left), bottom.maximum(top)], -1).int()


def compute_box_pixels(
    regions: Tensor | None, grid: Sequence[int], size: Sequence[int], device: torch.device
) -> tuple[Tensor, Tensor, Tensor]:
    """Divides the regions into T chunks of P pixels, where T * P is at most about twice their area.

    Returns:
        The (B or 1, T, P) flat pixel indices, which of them are not padding, and each chunk's
        (B or 1, T) region.
    """
    boxes = grid_boxes(size, grid, device)[None] if regions is None else clip_boxes(regions, size)
    left, top, right, bottom = boxes.long().unbind(-1)
    widths, region_count = right - left, boxes.shape[1]
    areas = widths * (bottom - top)
    if regions is None:
        length = -(-size[0] // grid[0]) * -(-size[1] // grid[1])
        indices = torch.arange(region_count, device=device)[None]
        starts = torch.zeros_like(indices)
    else:
        length = max(-(-_find_maximum(areas.sum(1)) // max(region_count, 1)), 1)
        counts = (areas + length - 1) // length
        ends = counts.cumsum(1)
        chunks = torch.arange(_find_maximum(ends), device=device) + 0 * ends[:, :1]
        # Surplus chunks start past the end of the last region.
        indices = torch.searchsorted(ends, chunks, right=True).clamp(max=region_count - 1)
        starts = (chunks - (ends - counts).gather(1, indices)) * length
    left, top, widths, areas = (x.gather(1, indices)[..., None] for x in (left, top, widths, areas))
    offsets, widths = starts[..., None] + torch.arange(length, device=device), widths.clamp_min(1)
    is_inside = offsets < areas
    pixels = (top + offsets // widths) * size[1] + left + offsets % widths
    return torch.where(is_inside, pixels, 0), is_inside, indices


def _find_maximum(counts: Tensor) -> int:
    """Returns the maximum over all samples under vmap too, since they must have equal shapes."""
    return int(torch.func.debug_unwrap(counts).max()) if counts.numel() else 0
