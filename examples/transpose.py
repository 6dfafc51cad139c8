"""Transposes a matrix of any shape and scalar through a swizzled shared tile."""

from functools import cache

from numba import cuda

import memspace as ms

# By the scalar's bits: the tile's rows and columns.
TILES = {1: (256, 256), 4: (256, 128), 8: (128, 256), 16: (128, 128), 32: (64, 64), 64: (32, 32)}
MISALIGNED_TILES = TILES | {32: (64, 128)}
SECTOR_BYTES = 32


@cache
def transpose_kernel(scalar, is_aligned, tile, threads):
    store = ms.Store(scalar, min(128 // scalar.bits, 32), "global")
    lanes, (rows, columns) = store.access_size, tile
    # Where the rows of the result are not aligned, each is written from a little earlier, so that
    # its accesses are. The tile then takes in that many more rows of the source.
    halo = 0 if is_aligned else SECTOR_BYTES * 8 // scalar.bits
    shape = (halo + rows, columns)
    layout = ms.swizzled(shape, scalar, rows_apart=lanes)
    copy = ms.TileCopy(scalar, shape, threads, layout, "registers")

    # A warp writes 8 pieces in each of 4 rows, read from different banks.
    apart, bands = max(32 // scalar.bits, 1), rows // (8 * lanes)
    row_of = ms.Layout((8, 4, bands, columns // 4), (lanes, 0, 8 * lanes, 0))
    column_of = ms.Layout((8, 4, bands, apart, columns // (4 * apart)), (0, apart, 0, 1, 4 * apart))
    steps = rows * columns // (lanes * threads)

    # Without bounds the assembler saves registers by making the loads wait for each other.
    bounds = {"launch_bounds": (threads, 3 if is_aligned else 4)}

    @cuda.jit(**{} if "simulator" in cuda.jit.__module__ else bounds)
    def kernel(source, out, length):
        top, left = cuda.blockIdx.x * rows, cuda.blockIdx.y * columns
        staged = copy.tile()
        copy.load(source, (top - halo, left), staged)
        for step in range(steps):
            piece = step * threads + (cuda.threadIdx.x & threads - 1)
            row, column = row_of(piece), column_of(piece)
            if halo:
                row -= store.overhang(out, (left + column, top), SECTOR_BYTES)
            values = staged.column((halo + row, column), lanes)
            store.masked(
                out, (left + column, top + row), values, length, left + column < out.shape[0]
            )

    return kernel, halo


def transpose(source, out, scalar, tile=None, threads=256):
    """`out = source.T`. Scalars of less than a byte are packed along the rows of both."""
    is_aligned = source.strides[0] % 16 == 0 and out.strides[0] % 16 == 0
    tile = tile or (TILES if is_aligned else MISALIGNED_TILES)[scalar.bits]
    kernel, halo = transpose_kernel(scalar, is_aligned, tile, threads)
    grid = -(-(len(source) + halo) // tile[0]), -(-len(out) // tile[1])
    kernel[grid, threads](source, out, len(source))
