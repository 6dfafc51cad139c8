"""`y = W @ x` for 4-bit weights and bfloat16 activations, as in decoding with a language model.

A weight is `(code - 8) * scale + offset`, with a scale and an offset for each group of 128. Plain
arithmetic cannot keep up with memory at half a byte a weight, so the tensor cores take the sums.
"""

from numba import cuda

import memspace as ms

GROUP, ROWS, WARPS = 128, 16, 2  # a block's warps each take a share of the length of its rows
LANES, THREADS_A_ROW = GROUP // 4, WARPS * 4  # four threads of each warp share a row
SPAN = 8 * GROUP
load_codes = ms.Load(ms.uint4, LANES, "global", cache=("nc", "L1::no_allocate", "L2::256B"))
load_x = ms.Load(ms.bfloat16, LANES, "global", cache="nc")
load_factors = ms.Load(ms.bfloat16, 4, "global", cache="nc")
load_warps = ms.Load(ms.float32, THREADS_A_ROW, "shared")
store = ms.Store(ms.bfloat16, 1, "global")

tile = ms.Mma(ms.bfloat16, (ROWS, 8, GROUP))
A, B = (ms.Load(ms.bfloat16, fragment=operand).access_type for operand in (tile.a(), tile.b()))
Sums = ms.Load(ms.float32, fragment=tile.acc()).access_type
Own = ms.Vector(ms.float32, 4)  # 2 rows by 2 columns of the sums


@cuda.jit(device=True, inline="always")
def load_group(codes, rows, k, end):
    upper = load_codes.masked(codes, (rows[0], k), where=k < end)
    return ms.concat(upper, load_codes.masked(codes, (rows[1], k), where=k < end))


@cuda.jit(device=True, inline="always")
def multiply(weights, inputs):
    return ms.mma(A.from_lanes(weights.astype(ms.bfloat16)), inputs, Sums.fill(0)).own_lanes()


@cuda.jit
def gemv_kernel(codes, groups, x, y):
    warp, lane, top = cuda.threadIdx.x >> 5, cuda.threadIdx.x & 31, cuda.blockIdx.x * ROWS
    row, part = lane >> 2, lane & 3
    rows = min(top + row, len(y) - 1), min(top + row + 8, len(y) - 1)
    share = (len(x) + SPAN * WARPS - 1) // (SPAN * WARPS) * SPAN
    k, end, sums = warp * share + part * LANES, min((warp + 1) * share, len(x)), Own.fill(0)
    even, odd = load_group(codes, rows, k, end), load_group(codes, rows, k + GROUP, end)
    for first in range(warp * share, end, SPAN):
        # Column j holds the inputs of group j, so one load of x serves eight products.
        inputs, products = B.from_lanes(load_x.masked(x, k + row * GROUP)), Own.fill(0)
        upper = load_factors.masked(groups, (rows[0], (first >> 6) + 4 * part))
        lower = load_factors.masked(groups, (rows[1], (first >> 6) + 4 * part))
        for pair in range(4):
            k, held = k + 2 * GROUP, (even, odd)
            even, odd = load_group(codes, rows, k, end), load_group(codes, rows, k + GROUP, end)
            a, b = multiply(held[0], inputs), multiply(held[1], inputs)
            if pair == part:  # this thread holds the columns of these two groups
                products = Own(a[0], b[1], a[2], b[3])
        totals = ms.mma(A.fill(1), inputs, Sums.fill(0)).own_lanes()
        factors = ms.concat(upper, lower).astype(ms.float32)
        sums += (products - 8 * totals) * factors[0::2] + totals * factors[1::2]

    by_warp = ms.shared_array((ROWS, THREADS_A_ROW), ms.float32)
    by_warp[row, warp * 4 + part] = sums[0] + sums[1]
    by_warp[row + 8, warp * 4 + part] = sums[2] + sums[3]
    cuda.syncthreads()
    if cuda.threadIdx.x < min(ROWS, len(y) - top):
        total = load_warps(by_warp, (cuda.threadIdx.x, 0)).sum()
        store(y, top + cuda.threadIdx.x, store.access_type(total))


def gemv(codes, groups, x, y):
    """`codes` is [n, k] packed, `groups` [n, k / 128 * 2] of (scale, offset); 128 divides k."""
    n, k = len(y), len(x)
    if k % GROUP or codes.shape != (n, k // 2) or groups.shape != (n, k // GROUP * 2):
        raise ValueError(f"The codes and groups do not describe {n} rows of {k} weights.")
    gemv_kernel[-(-len(y) // ROWS), 32 * WARPS](codes, groups, x, y)
