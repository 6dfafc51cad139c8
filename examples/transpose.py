"""Transposes a matrix of any shape and scalar through a swizzled shared tile."""

from functools import cache

from numba import cuda

import memspace as ms

# By the scalar's bits: the tile's rows and columns. Each fits 48 KiB.
TILES = {1: (256, 256), 4: (256, 128), 8: (128, 256), 16: (128, 128), 32: (64, 64), 64: (32, 32)}
MISALIGNED_TILES = TILES | {1: (1024, 128), 4: (512, 64), 8: (256, 128), 32: (128, 64)}
SECTOR_BYTES = 32


@cache
def transpose_kernel(scalar, is_aligned, tile, threads, blocks=3, method="registers"):
    store = ms.Store(scalar, min(128 // scalar.bits, 32), "global")
    lanes, (rows, columns) = store.access_size, tile
    copy = ms.TileCopy(scalar, tile, threads, ms.swizzled(tile, scalar, rows_apart=lanes), method)
    # Neighbouring threads make a row of the result, each from the same word of `lanes` rows.
    together = 32 // scalar.bits if scalar.bits in (8, 16) else 1
    row_threads = rows // lanes
    across = threads // row_threads * together
    # Where the rows of the result are not aligned, a block writes each from its first whole sector
    # on. The tiles overlap by a sector, so that nothing is left out.
    overlap = 0 if is_aligned else SECTOR_BYTES * 8 // scalar.bits
    height = rows - overlap

    first_of, second_of, third_of, fourth_of = (
        tuple(range(k * lanes, (k + 1) * lanes)) for k in range(4)
    )

    @cuda.jit(device=True, inline="always")
    def write(out, line, top, start, values, length):
        is_own = line < out.shape[0]
        if overlap:
            first = -store.overhang(out, (line, top), SECTOR_BYTES) & overlap - 1
            following = ms.shuffle(values, cuda.threadIdx.x + 1 & 31)
            values = ms.slide(values, following, first & lanes - 1)
            is_own &= start - (first & -lanes) & rows - 1 < height
            start += first & lanes - 1
        store.masked(out, (line, top + start), values, length, is_own)

    # Without bounds the assembler saves registers by making the loads wait for each other.
    bounds = {"launch_bounds": (threads, blocks)}

    @cuda.jit(**{} if "simulator" in cuda.jit.__module__ else bounds)
    def kernel(source, out, length):
        top, left = cuda.blockIdx.x * height - overlap, cuda.blockIdx.y * columns
        thread, staged = cuda.threadIdx.x & threads - 1, copy.tile()
        copy.load(source, (top, left), staged)
        for step in range(columns // across):
            row, column = (
                thread % row_threads * lanes,
                step * across + thread // row_threads * together,
            )
            block, line = staged.transposed((row, column), lanes, together), left + column
            write(out, line, top, row, block.take(first_of), length)
            if together > 1:
                write(out, line + 1, top, row, block.take(second_of), length)
            if together > 2:
                write(out, line + 2, top, row, block.take(third_of), length)
                write(out, line + 3, top, row, block.take(fourth_of), length)

    return kernel, height


def transpose(source, out, scalar, tile=None, threads=256, *a):
    """`out = source.T`. Scalars of less than a byte are packed along the rows of both."""
    is_aligned = out.strides[0] % 16 == 0
    tile = tile or (TILES if is_aligned else MISALIGNED_TILES)[scalar.bits]
    kernel, height = transpose_kernel(scalar, is_aligned, tile, threads, *a)
    grid = -(-(len(source) + tile[0] - height) // height), -(-len(out) // tile[1])
    kernel[grid, threads](source, out, len(source))
