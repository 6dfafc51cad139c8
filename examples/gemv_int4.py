"""`y = W @ x` for 4-bit weights and bfloat16 activations, as in decoding with a language model.

A weight is `(code - 8) * scale + offset`, with a scale and an offset for each group of 128. Plain
arithmetic cannot keep up with memory at half a byte a weight, so the tensor cores take the sums.
"""

from numba import cuda

import memspace as ms

GROUP, ROWS, WARPS = 128, 16, 4  # a block's warps take the groups of its rows in turn
LANES = GROUP // 4  # four threads share a row
load_codes = ms.Load(ms.uint4, LANES, "global", cache=("nc", "L1::no_allocate", "L2::256B"))
load_x = ms.Load(ms.bfloat16, LANES, "global", cache="nc")
load_group = ms.Load(ms.bfloat16, 2, "global", cache="nc")
load_warps = ms.Load(ms.float32, WARPS, "shared")
store = ms.Store(ms.bfloat16, 1, "global")

tile = ms.Mma(ms.bfloat16, (ROWS, 8, GROUP))
A, B = (ms.Load(ms.bfloat16, fragment=operand).access_type for operand in (tile.a(), tile.b()))
Sums, Pair = ms.Load(ms.float32, fragment=tile.acc()).access_type, ms.Vector(ms.float32, 2)


@cuda.jit
def gemv_kernel(codes, groups, x, y):
    warp, lane, top = cuda.threadIdx.x // 32, cuda.threadIdx.x % 32, cuda.blockIdx.x * ROWS
    upper, lower = min(top + lane // 4, len(y) - 1), min(top + lane // 4 + 8, len(y) - 1)
    sums = Pair.fill(0)
    for turn in range((len(x) // GROUP - warp + WARPS - 1) // WARPS):
        group = turn * WARPS + warp
        k = group * GROUP + lane % 4 * LANES
        weights = ms.concat(load_codes(codes, (upper, k)), load_codes(codes, (lower, k)))
        factors = ms.concat(
            load_group(groups, (upper, 2 * group)), load_group(groups, (lower, 2 * group))
        )
        inputs = B.from_lanes(load_x(x, k))  # all eight columns are x
        centred = A.from_lanes((weights ^ 8).view(ms.int4).astype(ms.bfloat16))
        products = ms.mma(centred, inputs, Sums.fill(0)).own_lanes()[::2]
        totals = ms.mma(A.fill(1), inputs, Sums.fill(0)).own_lanes()[::2]
        wide = factors.astype(ms.float32)
        sums = ms.fma(products, wide[0::2], ms.fma(totals, wide[1::2], sums))

    by_warp = ms.shared_array((ROWS, WARPS), ms.float32)
    if lane % 4 < 2:
        by_warp[lane // 4 + lane % 4 * 8, warp] = sums[lane % 4]
    cuda.syncthreads()
    row = cuda.threadIdx.x
    if row < min(ROWS, len(y) - top):
        store(y, top + row, store.access_type(load_warps(by_warp, (row, 0)).sum()))


def gemv(codes, groups, x, y):
    """`codes` is [n, k] packed, `groups` [n, k / 128 * 2] of (scale, offset); 128 divides k."""
    gemv_kernel[-(-len(y) // ROWS), 32 * WARPS](codes, groups, x, y)
