"""The five-point Laplacian of a float32 grid, with zeros outside it, from a tile with a halo."""

from numba import cuda

import memspace as ms

ROWS, COLUMNS, THREADS, LANES = 16, 64, 64, 4
# One more row on each side, and a whole vector more on the left and right, to stay aligned.
copy = ms.TileCopy(ms.float32, (ROWS + 2, COLUMNS + 2 * LANES), THREADS)
load = ms.Load(ms.float32, LANES, "shared")
store = ms.Store(ms.float32, LANES, "global")


@cuda.jit
def laplacian_kernel(grid, out):
    top, left = cuda.blockIdx.y * ROWS, cuda.blockIdx.x * COLUMNS
    tile = copy.tile()
    copy.load(grid, (top - 1, left - LANES), tile)
    for i in range(cuda.threadIdx.x * LANES, ROWS * COLUMNS, THREADS * LANES):
        row, column = i // COLUMNS, i % COLUMNS
        y, x = row + 1, column + LANES
        centre = load(tile, (y, x))
        line = ms.concat(load(tile, (y, x - LANES)), centre, load(tile, (y, x + LANES)))
        around = load(tile, (y - 1, x)) + load(tile, (y + 1, x)) + line[3:7] + line[5:9]
        has_row = top + row < out.shape[0]
        store.masked(out, (top + row, left + column), around - centre * 4, where=has_row)


def laplacian(grid, out):
    """For up to a million rows. `out` must not overlap the grid, which other blocks still read."""
    if out.shape != grid.shape or out is grid:
        raise ValueError(f"The result must be another array of shape {tuple(grid.shape)}.")
    blocks = -(-grid.shape[1] // COLUMNS), -(-grid.shape[0] // ROWS)
    if all(blocks):
        laplacian_kernel[blocks, THREADS](grid, out)
