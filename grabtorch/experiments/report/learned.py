"""Plots of what gradient steps learned: scale weights, filters and learning curves."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from numpy.typing import NDArray
from torch import nn

from grabtorch._core.arrays import ImageLike, to_images
from grabtorch.features.neighbourhoods import DIRECTIONS
from grabtorch.features.scale_weights import ScaleWeights
from grabtorch.features.scales import Scales, format_scale, to_scale_pairs

Folds = Sequence[Mapping[str, Any]]
"""The `learned` entry of a row in `results.json`."""


def plot_scale_weights(
    weights: nn.Module,
    grid: Sequence[int] | None = None,
    scales: Scales | None = None,
    image: ImageLike | None = None,
) -> Figure:
    """Draws each scale's weight in each region, and the regions' importance.

    Args:
        weights: A `ScaleWeights`, or a `Descriptor`, `ScaleLearner` or loaded model that has one.
        grid: `(rows, columns)` of the regions. By default the descriptor's, or the most nearly
            square one with at least as many rows as columns.
        scales: The scales for the titles. By default the descriptor's, or their indices.
        image: An `(H, W)` image to draw under the weights, such as the mean training image.

    Returns:
        A pyplot figure, with a panel for each scale and one for the importance.

    Raises:
        ValueError: If there are no scale weights, or `grid`, `scales` or `image` does not fit them.
    """
    from matplotlib import pyplot  # a report needs no GUI back end

    descriptor: Any = getattr(weights, "descriptor", weights)
    if not isinstance(layer := descriptor, ScaleWeights):
        if not isinstance(layer := getattr(descriptor, "weights", None), ScaleWeights):
            raise ValueError(f"this {type(weights).__name__} has no ScaleWeights to plot")
        grid, scales = grid or descriptor.grid, descriptor.grab.scales if scales is None else scales
    scale_count, region_count = layer.weights.shape
    if grid is None:
        columns = max(x for x in range(1, math.isqrt(region_count) + 1) if region_count % x == 0)
        grid = region_count // columns, columns
    titles = [f"scale index {index}" for index in range(scale_count)]
    if scales is not None:
        titles = _format_scales(
            to_scale_pairs(scales.detach() if torch.is_tensor(scales) else scales)
        )
    if (len(titles), math.prod(grid)) != (scale_count, region_count):
        raise ValueError(
            f"the weights are for {scale_count} scales and {region_count} regions, "
            f"got {len(titles)} scales and grid={tuple(grid)}"
        )
    background = None if image is None else to_images(image).detach().float().cpu().squeeze()
    if background is not None and background.ndim != 2:
        raise ValueError(f"image must have shape (H, W), got {tuple(background.shape)}")
    values = (x.detach().float().cpu().numpy() for x in (layer.weights, layer.importance))
    figure = pyplot.figure(layout="constrained")
    return _draw_weights(figure, titles, grid, background, *values)


def _format_scales(scales: Any) -> list[str]:
    return [format_scale(scale) for scale in np.round(scales, 1).tolist()]


def _draw_weights(
    figure: Figure,
    titles: Sequence[str],
    grid: Sequence[int],
    background: torch.Tensor | None,
    weights: NDArray[Any],
    importance: NDArray[Any],
) -> Figure:
    height, width = grid if background is None else background.shape
    panels = [*zip(titles, weights * len(titles), strict=True), ("region importance", importance)]
    column_count = min(len(panels), 6)
    row_count = math.ceil(len(panels) / column_count)
    figure.set_size_inches(8, 0.5 + row_count * (0.3 + 7 / max(column_count, 3) * height / width))
    extent, alpha = (0, width, height, 0), 1 if background is None else 0.7
    for index, (title, ratios) in enumerate(panels):
        axes = figure.add_subplot(row_count, column_count, index + 1, xticks=[], yticks=[])
        axes.set_title(title, fontsize=9)
        if background is not None:
            axes.imshow(background.numpy(), cmap="gray", extent=extent)
        cells, norm = ratios.reshape(grid), LogNorm(1 / 3, 3)
        image = axes.imshow(cells, cmap="RdBu_r", norm=norm, alpha=alpha, extent=extent)
    colorbar = figure.colorbar(image, ax=figure.axes, shrink=0.7, label="relative to uniform")
    colorbar.set_ticks([1 / 3, 1, 3], labels=["1/3", "1", "3"])
    colorbar.minorticks_off()
    return figure


def plot_mean_weights(folds: Folds, grid: Sequence[int], image: torch.Tensor | None) -> Figure:
    """Draws each scale's weights and the regions' importance, averaged over the folds."""
    scales, weights, importance = (
        np.mean([fold[name] for fold in folds], 0) for name in ("scales", "weights", "importance")
    )
    return _draw_weights(Figure(), _format_scales(scales), grid, image, weights, importance)


def plot_filters(folds: Folds) -> Figure:
    """Draws each scale's filter minus the identity, and its neighbours, averaged over the folds."""
    filters, scales = (np.mean([fold[x] for fold in folds], 0) for x in ("filters", "scales"))
    radius = filters.shape[-1] // 2
    filters[:, radius, radius] -= 1
    column_count = min(len(filters), 4)
    row_count = math.ceil(len(filters) / column_count)
    figure, limit = Figure((8, 0.4 + 1.9 * row_count)), np.abs(filters).max() or 1
    offsets = np.maximum(scales - 1, 2)[:, None] / 2 * np.array(DIRECTIONS["lbp"])
    extent, reach = (radius + 0.5) * np.array([-1, 1, 1, -1]), max(offsets.max(), radius) + 1
    for index, title in enumerate(_format_scales(scales)):
        axes = figure.add_subplot(row_count, column_count, index + 1, title=title)
        image = axes.imshow(filters[index], "RdBu_r", vmin=-limit, vmax=limit, extent=(*extent,))
        axes.plot(*offsets[index].T, "k.")
        axes.set(xlim=(-reach, reach), ylim=(reach, -reach))
    figure.colorbar(image, ax=figure.axes, shrink=0.7, label="filter minus identity")
    figure.supxlabel("pixels from the centre; dots are the neighbours of the square", fontsize=9)
    return figure


def plot_training(folds: Folds) -> Figure:
    """Draws each fold's learning curves, and their mean."""
    figure, histories = Figure((8, 2.6)), [fold["history"] for fold in folds]
    for axes, metric in zip(figure.subplots(1, 2), ("loss", "accuracy"), strict=True):
        for colour, stage in (("C0", "train"), ("C1", "validation")):
            curves = np.array([[epoch[f"{stage}_{metric}"] for epoch in x] for x in histories]).T
            epochs = np.arange(1, len(curves) + 1)
            axes.plot(epochs, curves, "-", color=colour, alpha=0.2, lw=0.8)
            axes.plot(epochs, curves.mean(1), "o-", color=colour, label=stage)
        axes.set(xlabel="epoch", ylabel=metric)
        axes.xaxis.get_major_locator().set_params(integer=True)
    axes.legend()
    return figure
