"""Index arithmetic that kernels share: programs to images, regions and pixels."""

import triton
import triton.language as tl


@triton.jit
def clamp(position, length):
    return tl.minimum(tl.maximum(position, 0), length - 1)


@triton.jit
def locate_program(outer_count, inner_count):
    """Returns this program's image and two indices in it. Adjacent programs share an image."""
    program = tl.program_id(0)
    image = (program // (outer_count * inner_count)).to(tl.int64)
    return image, program // inner_count % outer_count, program % inner_count


@triton.jit
def locate_pixels(pixel_count, BLOCK: tl.constexpr):
    """Returns this program's image, and the flat indices of its `BLOCK` pixels."""
    image, _, block = locate_program(1, tl.cdiv(pixel_count, BLOCK))
    return image, block * BLOCK + tl.arange(0, BLOCK)


@triton.jit
def load_triple(pointer, mask):
    return tl.load(pointer, mask, 0), tl.load(pointer + 1, mask, 0), tl.load(pointer + 2, mask, 0)


@triton.jit
def store_values(pointer, values, mask):
    """Stores a tuple of tensors at consecutive addresses."""
    for index in tl.static_range(len(values)):
        tl.store(pointer + index, values[index], mask)


@triton.jit
def is_finite(value):
    return tl.abs(value) < float("inf")


@triton.jit
def compute_grid_edge(index, length, part_count):
    """Returns the first pixel of part `index`, as `features.regions.compute_grid_edges` does."""
    return tl.cdiv(index.to(tl.int64) * length, part_count).to(tl.int32)


@triton.jit
def _load_box_edge(pointer, length):
    edge = tl.load(pointer)
    edge = edge.to(tl.float64 if edge.dtype == tl.float64 else tl.float32)  # sides fit in 24 bits
    clipped = tl.minimum(tl.where(edge > 0, edge, 0), length)
    return tl.ceil(clipped).to(tl.int32), is_finite(edge)


@triton.jit
def load_tile(regions, offset, row, column, size, grid, CELLS: tl.constexpr):
    """Returns a tile's (left, top, width, height), and whether its coordinates are finite.

    A tile is the box at `offset` in `regions`, or else `CELLS` cells of one row of the grid.
    """
    height, width = size
    if regions is None:
        top = compute_grid_edge(row, height, grid[0])
        left = compute_grid_edge(column, width, grid[1])
        bottom = compute_grid_edge(row + 1, height, grid[0])
        right = compute_grid_edge(tl.minimum(column + CELLS, grid[1]), width, grid[1])
        is_valid = True
    else:
        left, is_left_finite = _load_box_edge(regions + offset, width)
        top, is_top_finite = _load_box_edge(regions + offset + 1, height)
        right, is_right_finite = _load_box_edge(regions + offset + 2, width)
        bottom, is_bottom_finite = _load_box_edge(regions + offset + 3, height)
        is_valid = is_left_finite & is_top_finite & is_right_finite & is_bottom_finite
    return (left, top, tl.maximum(right - left, 0), tl.maximum(bottom - top, 0)), is_valid


@triton.jit
def locate_chunk(tile, chunk, chunk_count, lane, size):
    """Returns the pixel count of one chunk of a tile, and the (row, x) at which each lane starts.

    A `row` is the offset `y * width`, which saves a multiplication at every neighbour.
    """
    left, top, tile_width, tile_height = tile
    chunk_size = tl.cdiv(tile_width * tile_height, chunk_count)
    start, tile_pitch = chunk * chunk_size, tl.maximum(tile_width, 1)
    pixel_count = tl.minimum(chunk_size, tile_width * tile_height - start)
    y = tl.minimum(top + (start + lane) // tile_pitch, size[0] - 1)
    return pixel_count, y * size[1], left + (start + lane) % tile_pitch


@triton.jit
def advance_pixels(row, x, tile, size, BLOCK: tl.constexpr):
    """Advances by `BLOCK` pixels in a tile, with no division per pixel."""
    height, width = size
    left, tile_pitch = tile[0], tl.maximum(tile[2], 1)
    row_step = tl.minimum(BLOCK // tile_pitch, height - 1) * width
    x += BLOCK % tile_pitch
    is_wrapped = x >= left + tile_pitch
    row = tl.minimum(row + tl.where(is_wrapped, row_step + width, row_step), (height - 1) * width)
    return row, tl.where(is_wrapped, x - tile_pitch, x)
