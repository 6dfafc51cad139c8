"""Transposes a matrix of any shape and scalar through a swizzled shared tile."""

from functools import cache

from numba import cuda

import memspace as ms

# By the scalar's bits: the tile, the threads, and the blocks that share a multiprocessor.
TILINGS = {
    1: ((256, 256), 256, 3),
    4: ((256, 128), 256, 3),
    8: ((128, 256), 256, 3),
    16: ((128, 128), 512, 2),
    32: ((64, 64), 256, 4),
    64: ((32, 32), 256, 3),
}
MISALIGNED_TILINGS = TILINGS | {
    4: ((256, 256), 256, 3),
    8: ((256, 128), 256, 3),
    16: ((128, 128), 256, 3),
    32: ((128, 64), 256, 3),
    64: ((64, 64), 256, 3),
}
MAX_BANDS = 65_535  # of columns: all that a grid's second axis counts


def lanes_of(scalar):
    return min(128 // scalar.bits, 32)


@cache
def transpose_kernel(scalar, is_aligned, tile, threads, blocks):
    lanes, (rows, columns) = lanes_of(scalar), tile
    layout = ms.swizzled(tile, scalar, rows_apart=lanes)
    copy = ms.TileCopy(scalar, tile, threads, layout, "registers")
    # Where the result's rows are not aligned, the tiles overlap, so that each can start them where
    # they are. Two full stores make a sector: L2 is slow to merge one that two blocks write.
    overlap = 0 if is_aligned else min(2 * lanes, rows // 2 & -lanes)
    height = rows - overlap

    # Without bounds the assembler saves registers by making the loads wait for each other.
    @cuda.jit(**{} if "simulator" in cuda.jit.__module__ else {"launch_bounds": (threads, blocks)})
    def kernel(source, out):
        # The tiles at the edges are slow, so none is left until last: the top and bottom ones run
        # some bands ahead, and the last band comes first.
        top, turn = cuda.blockIdx.x * height - overlap, cuda.blockIdx.y
        bands = cuda.gridDim.y
        if overlap:
            bands = (out.shape[0] + columns - 1) // columns
            if top >= 0 and top + rows <= source.shape[0]:
                turn -= cuda.gridDim.y - bands
            if turn < 0 or turn >= bands:
                return
        left = ((turn if turn else bands) - 1) * columns
        staged = copy.tile()
        copy.load(source, (top, left), staged)
        copy.store_transposed(out, (left, top), staged, overlap)

    def grid(length, width):
        bands = -(-width // columns)
        return -(-(length + overlap) // height), bands + (bands // 24 if overlap else 0)

    return kernel, grid


def tiling_for(scalar, is_aligned, width):
    """The tuned one, with a taller tile where half its columns would lie outside the matrix."""
    (rows, columns), *launch = (TILINGS if is_aligned else MISALIGNED_TILINGS)[scalar.bits]
    while width <= columns // 2 and columns * scalar.bits > 128 and rows < 32 * lanes_of(scalar):
        rows, columns = rows * 2, columns // 2
    return (rows, columns), *launch


def transpose(source, out, scalar, tile=None, threads=None):
    """`out = source.T`. Sub-byte scalars are packed along the rows, and padded with zeros."""

    def items(array, count):
        return -(-count * scalar.bits // (8 * array.dtype.itemsize))

    length, width = len(source), len(out)
    if source.shape[1] != items(source, width) or out.shape[1] != items(out, length):
        raise ValueError(f"{out.shape} is not the transpose of {source.shape}, in {scalar}.")
    if not length or not width:
        return
    is_aligned = out.strides[0] % 16 == 0
    tuned = tiling_for(scalar, is_aligned, width)
    tiling = (tile or tuned[0], threads or 256, 3) if tile or threads else tuned
    kernel, grid = transpose_kernel(scalar, is_aligned, *tiling)
    if grid(length, width)[1] <= MAX_BANDS:
        kernel[grid(length, width), tiling[1]](source, out)
    else:
        half = width // 256 * 128  # whole items, and still aligned
        transpose(source[:, : items(source, half)], out[:half], scalar, tile, threads)
        transpose(source[:, items(source, half) :], out[half:], scalar, tile, threads)
