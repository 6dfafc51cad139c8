"""`y = W @ x` for 4-bit weights and bfloat16 activations, as in decoding with a language model.

A weight is `(code - 8) * scale + offset`, with a scale and an offset for each group of 128. Plain
arithmetic cannot keep up with memory at half a byte a weight, so the tensor cores take the sums.
They get the codes as subnormal numbers, and `x` scaled to match: it must be under 2^58 in size, or
the result is not finite, and it counts to the nearest 2^-85 or so.
"""

from numba import cuda

import memspace as ms

GROUP, ROWS, WARPS = 128, 16, 2
SPAN = 8 * GROUP  # a warp takes eight groups of each row at a time
THREADS, DEPTH, THREADS_A_ROW = 32 * WARPS, SPAN * WARPS, 4 * WARPS
pipeline = ms.Pipeline(
    ms.TileCopy(ms.uint4, (ROWS, DEPTH), THREADS, ms.swizzled((ROWS, DEPTH), ms.uint4)),
    ms.TileCopy(ms.bfloat16, (ROWS, DEPTH // GROUP * 2), THREADS),
    ms.TileCopy(ms.bfloat16, DEPTH, THREADS, ms.compose(ms.Swizzle(1, 5, 2), ms.Layout(DEPTH))),
)
load_codes = ms.Load(ms.uint4, None, "shared", ms.Mma(ms.uint4, (ROWS, 8, 2 * GROUP)).a())
load_x, load_factors = ms.Load(ms.bfloat16, 8, "shared"), ms.Load(ms.bfloat16, 4, "shared")
load_warps, store = ms.Load(ms.float32, THREADS_A_ROW, "shared"), ms.Store(ms.bfloat16, 1, "global")

tile = ms.Mma(ms.bfloat16, (2 * ROWS, 8, GROUP))
A, B = (ms.Load(ms.bfloat16, fragment=operand).access_type for operand in (tile.a(), tile.b()))
Sums = ms.Load(ms.float32, fragment=tile.acc()).access_type
Own, Half = ms.Vector(ms.float32, 4), ms.Vector(ms.bfloat16, 16)
# The masks below shuffle the words, which are put back by row, and k, which `x` follows.
BY_ROW = tuple(
    band + mask + k for band in (0, 4, 8, 12) for mask in (0, 16, 32, 48) for k in range(4)
)
X_ORDER = tuple(k + nibble for nibble in (0, 2, 1, 3) for k in range(0, 32, 4))


@cuda.jit(device=True, inline="always")
def multiply_pair(codes, k, inputs):
    """Two groups, stacked. Of the products, a thread keeps those that may be in their columns."""
    words = load_codes(codes, (0, k)).own_lanes().view(ms.uint32)
    both = ms.concat(words, words >> 8)
    # As bfloat16s these are `code / 2**133` and `code / 2**129`, two for each instruction.
    tiny = ms.concat(both & 0x000F000F, both & 0x00F000F0).take(BY_ROW).view(ms.bfloat16)
    return ms.mma(A.from_lanes(tiny), inputs, Sums.fill(0)).own_lanes().take((0, 3, 4, 7))


@cuda.jit
def gemv_kernel(codes, groups, x, y):
    thread, top = cuda.threadIdx.x & THREADS - 1, cuda.blockIdx.x * ROWS
    warp, row, part = thread >> 5, thread >> 2 & 7, thread & 3
    stages, sums = pipeline.open(), Own.fill(0)
    stages.fetch(codes, (top, 0), groups, (top, 0), x, 0)
    for ahead in range(DEPTH, len(x) + DEPTH, DEPTH):
        weights, factors, xs = stages.wait()
        if ahead < len(x):
            stages.fetch(codes, (top, ahead), groups, (top, ahead >> 6), x, ahead)
        # Column j holds the inputs of group j, so one fragment serves eight products.
        i, k = (thread >> 2) * GROUP + part * 8, warp * SPAN
        own = ms.concat(load_x(xs, i), load_x(xs, i + 32), load_x(xs, i + 64), load_x(xs, i + 96))
        totals = ms.mma(A.fill(1), B.from_lanes(own), Sums.fill(0)).own_lanes()[:4]
        inputs = B.from_lanes(own.take(X_ORDER) * ms.concat(Half.fill(2.0**69), Half.fill(2.0**65)))
        a, b = multiply_pair(weights, k, inputs), multiply_pair(weights, k + 256, inputs)
        c, d = multiply_pair(weights, k + 512, inputs), multiply_pair(weights, k + 768, inputs)
        products = (d if part & 1 else c) if part & 2 else (b if part & 1 else a)
        j = warp * 16 + part * 4
        pairs = ms.concat(load_factors(factors, (row, j)), load_factors(factors, (row + 8, j)))
        scales, offsets = pairs.astype(ms.float32)[0::2], pairs.astype(ms.float32)[1::2]
        sums += (products * 2.0**64 - 8 * totals) * scales + totals * offsets

    by_warp = ms.shared_array((ROWS, THREADS_A_ROW), ms.float32)
    by_warp[row, warp * 4 + part] = sums[0] + sums[1]
    by_warp[row + 8, warp * 4 + part] = sums[2] + sums[3]
    cuda.syncthreads()
    if thread < min(ROWS, len(y) - top):
        store(y, top + thread, store.access_type(load_warps(by_warp, (thread, 0)).sum()))


def gemv(codes, groups, x, y):
    """`codes` is [n, k] packed, `groups` [n, k / 128 * 2] of (scale, offset); 128 divides k."""
    n, k = len(y), len(x)
    if not k or k % GROUP or codes.shape != (n, k // 2) or groups.shape != (n, k // GROUP * 2):
        raise ValueError(f"The codes and groups do not describe {n} rows of {k} weights.")
    if n:
        gemv_kernel[-(-n // ROWS), THREADS](codes, groups, x, y)
