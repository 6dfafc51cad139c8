"""A pipelined `relu(a @ b.T + bias)` on the tensor cores, for float16, int4 or bin1, of any size.

For bin1 the product is the Hamming distance.
"""

from functools import cache
from typing import NamedTuple

from numba import cuda

import memspace as ms

ROWS_TOGETHER = 8  # blocks that run at the same time share rows of tiles, and so the L2 cache


class Tiling(NamedTuple):
    block: tuple[int, int]  # the rows and columns of the result that a block makes
    warp: tuple[int, int]
    depth_bytes: int  # of each row of a stage
    step_bytes: int  # of those, for one `ms.mma`
    stages: int
    blocks: int = 1  # that share a multiprocessor
    method: str | None = None


SMALL = Tiling((64, 64), (32, 32), 64, 32, 3)  # fits the 48 KiB of any GPU
HOPPER = {
    ms.float16: Tiling((128, 128), (16, 128), 128, 128, stages=3, blocks=2),
    ms.int4: Tiling((128, 128), (64, 64), 128, 64, stages=3, blocks=2),
    ms.bin1: Tiling((128, 64), (64, 32), 128, 128, stages=3, blocks=3),
}
BY_WARPS = HOPPER[ms.float16]._replace(warp=(64, 64))  # the best on fragments alone


@cache
def gemm_kernel(scalar, tiling, checked=True):
    (rows, columns), (warp_rows, warp_columns) = tiling.block, tiling.warp
    depth, step = (nbytes * 8 // scalar.bits for nbytes in (tiling.depth_bytes, tiling.step_bytes))
    warps_across = columns // warp_columns
    threads, ahead = 32 * warps_across * rows // warp_rows, tiling.stages - 1
    if rows % warp_rows or columns % warp_columns or depth % step or threads & threads - 1:
        raise ValueError(f"{tiling} needs a power of two of whole warps, and whole steps.")
    copies = [
        ms.TileCopy(
            scalar, shape, threads, ms.swizzled(shape, scalar), tiling.method, checked=checked
        )
        for shape in ((rows, depth), (columns, depth))
    ]
    pipeline = ms.Pipeline(*copies, stages=tiling.stages)

    tile = ms.Mma(scalar, (warp_rows, warp_columns, step))
    summed, result = (ms.float32, ms.float16) if scalar is ms.float16 else (ms.int32, ms.int32)
    load_a = ms.Load(scalar, space="shared", fragment=tile.a("row"), checked=checked)
    load_b = ms.Load(scalar, space="shared", fragment=tile.b("col"), checked=checked)
    load_bias = ms.Load(result, space="global", fragment=tile.acc(stride=0), checked=checked)
    store = ms.Store(result, space="global", fragment=tile.acc("row"), checked=checked)
    multiply = ms.mma_xor if scalar is ms.bin1 else ms.mma
    by_block = warps_across == 1 and scalar is not ms.bin1  # on Hopper, that can use `wgmma`

    bounds = {"launch_bounds": (threads, tiling.blocks)}

    @cuda.jit(**{} if "simulator" in cuda.jit.__module__ else bounds)
    def kernel(a, b, bias, out, steps):
        top = (cuda.blockIdx.y * ROWS_TOGETHER + cuda.blockIdx.x % ROWS_TOGETHER) * rows
        left = cuda.blockIdx.x // ROWS_TOGETHER * columns
        if top >= out.shape[0]:
            return
        warp = (cuda.threadIdx.x & threads - 1) // 32
        row, column = warp // warps_across * warp_rows, warp % warps_across * warp_columns

        stages = pipeline.open()
        for i in range(min(ahead, steps)):
            stages.fetch(a, (top, i * depth), b, (left, i * depth))  # zeros past the edges
        sums = load_bias.masked(bias, left + column).astype(summed)
        for i in range(steps):
            tile_a, tile_b = stages.wait()
            if i + ahead < steps:
                stages.fetch(a, (top, (i + ahead) * depth), b, (left, (i + ahead) * depth))
            if by_block:
                sums = ms.mma_tiles(tile_a, tile_b, sums, checked)
            else:
                for k in range(0, depth, step):
                    sums = multiply(load_a(tile_a, (row, k)), load_b(tile_b, (column, k)), sums)
        store.masked(out, (top + row, left + column), ms.maximum(sums, 0).astype(result))

    return kernel, copies


def gemm(a, b, bias, out, scalar, tiling=SMALL, checked=True):
    """A launch to call. `a` is [m, k] and `b` [n, k]; the rest are float16, or else int32."""
    row_bytes, b_row_bytes = (x.shape[1] * x.dtype.itemsize for x in (a, b))
    if row_bytes != b_row_bytes or out.shape != (len(a), len(b)) or bias.shape != (len(b),):
        shapes = ", ".join(str(tuple(x.shape)) for x in (a, b, bias, out))
        raise ValueError(f"The shapes are {shapes}, but must be [m, k], [n, k], [n] and [m, n].")
    if 0 in out.shape:
        return lambda: None
    kernel, (copy_a, copy_b) = gemm_kernel(scalar, tiling, checked)
    down, across = (
        -(-extent // size) for extent, size in zip(out.shape, tiling.block, strict=True)
    )
    launch = kernel[(across * ROWS_TOGETHER, -(-down // ROWS_TOGETHER)), copy_a.threads]
    steps = -(-row_bytes // tiling.depth_bytes)
    a, b = copy_a.prepare(a), copy_b.prepare(b)
    return lambda: launch(a, b, bias, out, steps)
