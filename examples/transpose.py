"""Transposes a matrix of any shape and scalar through a swizzled shared tile."""

from functools import cache

from numba import cuda

import memspace as ms

# By the scalar's bits: the tile's rows and columns. Each fits 48 KiB.
TILES = {1: (256, 256), 4: (256, 128), 8: (128, 256), 16: (128, 128), 32: (64, 64), 64: (32, 32)}
MISALIGNED_TILES = TILES | {4: (512, 64), 8: (256, 128), 32: (128, 64)}
MAX_BANDS = 65_535  # of columns: all that a grid's second axis counts


@cache
def transpose_kernel(scalar, is_aligned, tile, threads):
    store = ms.Store(scalar, min(128 // scalar.bits, 32), "global")
    lanes, (rows, columns) = store.access_size, tile
    layout = ms.swizzled(tile, scalar, rows_apart=lanes)
    copy = ms.TileCopy(scalar, tile, threads, layout, "registers")
    # Neighbouring threads write a row of the result. Each reads one word from `lanes` rows, and so
    # holds its part of the next few rows too.
    row_threads, together = rows // lanes, {8: 4, 16: 2}.get(scalar.bits, 1)
    across = threads // row_threads * together
    if threads & threads - 1 or not across or columns % across or rows % lanes or 32 % row_threads:
        raise ValueError(f"{threads} threads cannot share out a tile of {tile} x {scalar}.")
    first, second, third, fourth = (tuple(range(k * lanes, (k + 1) * lanes)) for k in range(4))
    # Where the result's rows are not aligned, the tiles overlap, so that each can start them where
    # they are. One tall enough to spare two accesses starts them on a 32-byte sector, since L2 is
    # slow to merge a sector that two blocks write.
    overlap = 0 if is_aligned else lanes * (2 if row_threads > 8 else 1)
    height, align_bytes = rows - overlap, overlap * scalar.bits // 8
    if not height:
        raise ValueError(f"Misaligned rows need a tile of more than {overlap} rows, not {tile}.")

    @cuda.jit(device=True, inline="always")
    def write(out, line, top, row, values, length):
        start, is_own = row, line < out.shape[0]
        if overlap:  # write from the next aligned address on, with lanes from the next thread
            skipped = -store.overhang(out, (line, top), align_bytes) & overlap - 1
            following = ms.shuffle(values, cuda.threadIdx.x + 1 & 31)
            values = ms.slide(values, following, skipped & lanes - 1)
            start = row + (skipped & lanes - 1)
            is_own &= (start - skipped & rows - 1) < height
        store.masked(out, (line, top + start), values, length, is_own)

    # Without bounds the assembler saves registers by making the loads wait for each other.
    @cuda.jit(**{} if "simulator" in cuda.jit.__module__ else {"launch_bounds": (threads, 3)})
    def kernel(source, out, length, bands):
        # The tiles at the edges are slow, so none is left until last: the top and bottom ones run
        # some bands ahead, and the last band comes first.
        top, turn = cuda.blockIdx.x * height - overlap, cuda.blockIdx.y
        if overlap:
            if top >= 0 and top + rows <= length:
                turn -= cuda.gridDim.y - bands
            if turn < 0 or turn >= bands:
                return
        left = ((turn if turn else bands) - 1) * columns
        thread, staged = cuda.threadIdx.x & threads - 1, copy.tile()
        row, own_column = thread % row_threads * lanes, thread // row_threads * together
        copy.load(source, (top, left), staged)
        for step in range(columns // across):
            column = step * across + own_column
            block, line = staged.transposed((row, column), lanes, together), left + column
            write(out, line, top, row, block.take(first), length)
            if together > 1:
                write(out, line + 1, top, row, block.take(second), length)
            if together > 2:
                write(out, line + 2, top, row, block.take(third), length)
                write(out, line + 3, top, row, block.take(fourth), length)

    def grid(length, width):
        """The blocks, and the bands of columns."""
        bands = -(-width // columns)
        return (-(-(length + overlap) // height), bands + (bands // 24 if overlap else 0)), bands

    return kernel, grid


def transpose(source, out, scalar, tile=None, threads=256):
    """`out = source.T`. Scalars of less than a byte are packed along the rows of both."""

    def items(array, count):
        return -(-count * scalar.bits // (8 * array.dtype.itemsize))

    length, width = len(source), len(out)
    if source.shape[1] != items(source, width) or out.shape[1] != items(out, length):
        raise ValueError(f"{out.shape} is not the transpose of {source.shape}, in {scalar}.")
    if not length or not width:
        return
    is_aligned = out.strides[0] % 16 == 0
    tile = tile or (TILES if is_aligned else MISALIGNED_TILES)[scalar.bits]
    kernel, grid = transpose_kernel(scalar, is_aligned, tile, threads)
    blocks, bands = grid(length, width)
    if blocks[1] <= MAX_BANDS:
        kernel[blocks, threads](source, out, length, bands)
    else:
        half = width // 256 * 128  # whole items, and still aligned
        transpose(source[:, : items(source, half)], out[:half], scalar, tile, threads)
        transpose(source[:, items(source, half) :], out[half:], scalar, tile, threads)
