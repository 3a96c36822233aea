"""One region's soft histogram and its gradients, one tile at a time."""

from typing import Any, NamedTuple

import numpy as np

from grabtorch.kernels.cpu import simd
from grabtorch.kernels.cpu import soft_tiles as tiles
from grabtorch.kernels.cpu.blur import Band
from grabtorch.kernels.cpu.intrinsics import Array, Pointer, get_pointer, inline, subroutine
from grabtorch.kernels.cpu.simd import store
from grabtorch.kernels.cpu.soft_nibbles import count_tile, differentiate_tile
from grabtorch.kernels.cpu.soft_sampling import ScaleTables, pack_logits, scatter_to_neighbours
from grabtorch.kernels.cpu.soft_scale_map import (
    MappedBand,
    pack_mapped_logits,
    scatter_to_quads,
    scatter_to_scale_map,
)
from grabtorch.kernels.cpu.soft_tiles import ROW, TILE, Tile, fill_vector
from grabtorch.kernels.specs import SoftNeeds

# Numba would compile a function again for each literal `True` or `False` that it is called with.
_FALSE: Any = np.False_


class BandView(NamedTuple):
    """A blurred band in one thread's `Scratch`. `planes` points at the band's first pixel."""

    planes: Pointer
    band: Band
    mapped: MappedBand
    rows: Array
    segments: Pointer
    has_mask: bool


@inline
def _pack_tile(
    view: BandView, scale: ScaleTables, tile: Tile, lanes: int, needs_slopes: bool
) -> None:
    """Fills the rows of weights, logits and, if needed, slopes, with zeros in unused lanes."""
    if view.has_mask:
        tiles.pack_row(view.planes + tiles.MASK * view.band.capacity, tile, tiles.WEIGHT)
    else:
        for index in range(0, TILE, lanes):
            store(tile.rows, tiles.WEIGHT + index, fill_vector(tile.rows, 1))
    if view.mapped.width:
        tiles.pack_row(view.planes, tile, tiles.CENTRE)
        pack_mapped_logits(view.mapped, view.band, tile, lanes, scale, needs_slopes)
    else:
        pack_logits(view.planes, view.band.pitch, tile, scale, needs_slopes)
    for row in range(tiles.WEIGHT, tiles.NIBBLES if needs_slopes else tiles.SLOPE_X, ROW):
        store(tile.rows, row + tile.length, fill_vector(tile.rows, 0))


@subroutine
def count_region(view: BandView, box: tuple[int, ...], scale: ScaleTables, counts: Pointer) -> None:
    """Writes the 256 `counts` of a `box`, whose coordinates are relative to the band."""
    rows, lanes = get_pointer(view.rows), simd.VECTOR_BYTES // view.rows.itemsize
    matrix = rows + tiles.MATRIX
    for code in range(256):
        store(matrix, code * lanes, fill_vector(rows, 0))
    for start in range(0, (box[2] - box[0]) * (box[3] - box[1]), TILE):
        tile = tiles.build_tile(box, start, view.band.pitch, lanes, rows, view.segments)
        _pack_tile(view, scale, tile, lanes, _FALSE)
        count_tile(rows, tile.length)
    for code in range(0, 256, lanes):
        store(counts, code, simd.load_lane_sums(matrix + code * lanes))


@subroutine
def differentiate_region(
    view: BandView, box: tuple[int, ...], scale: ScaleTables, grad_counts: Pointer, sums: Array,
    needs: SoftNeeds,
) -> None:  # fmt: skip
    """Backpropagates through `count_region` to the planes, the scale map and `sums`."""
    rows, lanes = get_pointer(view.rows), simd.VECTOR_BYTES // view.rows.itemsize
    pitch, grad_blurred = view.band.pitch, view.planes + tiles.GRAD_BLURRED * view.band.capacity
    needs_slopes = needs.parameters or needs.scale_map
    for start in range(0, (box[2] - box[0]) * (box[3] - box[1]), TILE):
        tile = tiles.build_tile(box, start, pitch, lanes, rows, view.segments)
        _pack_tile(view, scale, tile, lanes, needs_slopes)
        differentiate_tile(rows, tile.length, grad_counts, needs_slopes, sums)
        if needs.blurred:
            tiles.scatter_row(tile, tiles.CENTRE, scale.inverse_temperature, grad_blurred)
            if view.mapped.width:
                scatter_to_quads(view.mapped, tile, lanes, scale)
            else:
                scatter_to_neighbours(tile, pitch, scale, grad_blurred)
        if needs.scale_map:
            scatter_to_scale_map(view.mapped, pitch, tile, scale)
        if needs.mask:
            grad_mask = view.planes + tiles.GRAD_MASK * view.band.capacity
            tiles.scatter_row(tile, tiles.WEIGHT, 1, grad_mask)
