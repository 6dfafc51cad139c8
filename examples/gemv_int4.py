"""`y = W @ x` for 4-bit weights and bfloat16 activations, as in decoding with a language model.

A weight is `(code - 8) * scale + offset`, with a scale and an offset for each group of 128. Plain
arithmetic cannot keep up with memory at half a byte a weight, so the tensor cores take the sums.
They get the codes as subnormal numbers, and `x` scaled to match: it must be under 2^58 in size, or
the result is not finite, and it counts to the nearest 2^-85 or so.
"""

from numba import cuda

import memspace as ms

GROUP, ROWS, WARPS = 128, 16, 2
LANES, SPAN = GROUP // 4, 8 * GROUP  # four threads share a group, and a warp takes eight at a time
THREADS, DEPTH, THREADS_A_ROW = 32 * WARPS, SPAN * WARPS, 4 * WARPS
pipeline = ms.Pipeline(
    ms.TileCopy(ms.uint4, (ROWS, DEPTH), THREADS, ms.row_major((ROWS, DEPTH), padding=GROUP)),
    ms.TileCopy(ms.bfloat16, (ROWS, DEPTH // GROUP * 2), THREADS),
    ms.TileCopy(ms.bfloat16, DEPTH, THREADS, ms.compose(ms.Swizzle(2, 3, 3), ms.Layout(DEPTH))),
)
load_codes, load_x = ms.Load(ms.uint4, LANES, "shared"), ms.Load(ms.bfloat16, 8, "shared")
load_factors = ms.Load(ms.bfloat16, 4, "shared")
load_warps, store = ms.Load(ms.float32, THREADS_A_ROW, "shared"), ms.Store(ms.bfloat16, 1, "global")

tile = ms.Mma(ms.bfloat16, (2 * ROWS, 8, GROUP))
A, B = (ms.Load(ms.bfloat16, fragment=operand).access_type for operand in (tile.a(), tile.b()))
Sums = ms.Load(ms.float32, fragment=tile.acc()).access_type
Own = ms.Vector(ms.float32, 4)  # 2 rows by 2 columns of the sums
ORDER = tuple(
    k + nibble for nibble in (0, 2, 1, 3) for k in range(0, LANES, 4)
)  # of `tiny`'s codes
Half = ms.Vector(ms.bfloat16, LANES // 2)


@cuda.jit(device=True, inline="always")
def tiny(codes, row, k):
    """Codes as the subnormals `code / 2**133` and `code / 2**129`: a mask makes two at a time."""
    words = load_codes(codes, (row, k)).view(ms.uint32)
    both = ms.concat(words, words >> 8)
    return ms.concat(both & 0x000F000F, both & 0x00F000F0).view(ms.bfloat16)


@cuda.jit(device=True, inline="always")
def multiply_pair(codes, row, k, inputs):
    """Two groups, one above the other. Of the products, those of their own two columns."""
    even = ms.concat(tiny(codes, row, k), tiny(codes, row + 8, k))
    odd = ms.concat(tiny(codes, row, k + GROUP), tiny(codes, row + 8, k + GROUP))
    sums = ms.mma(A.from_lanes(ms.concat(even, odd)), inputs, Sums.fill(0))
    return sums.own_lanes().take((0, 5, 2, 7))


# Bounds let the assembler use the registers that shared memory leaves, for more products at once.
@cuda.jit(**{} if "simulator" in cuda.jit.__module__ else {"launch_bounds": (THREADS, 5)})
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
        i, k = thread * LANES, warp * SPAN + part * LANES
        own = ms.concat(load_x(xs, i), load_x(xs, i + 8), load_x(xs, i + 16), load_x(xs, i + 24))
        inputs = B.from_lanes(own.take(ORDER) * ms.concat(Half.fill(2.0**69), Half.fill(2.0**65)))
        products = Own.fill(0)
        for pair in range(4):
            both = multiply_pair(weights, row, k + 2 * pair * GROUP, inputs)
            products = both if pair == part else products  # this thread holds their columns
        totals = ms.mma(A.fill(1), B.from_lanes(own), Sums.fill(0)).own_lanes()[:4]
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
    if k % GROUP or codes.shape != (n, k // 2) or groups.shape != (n, k // GROUP * 2):
        raise ValueError(f"The codes and groups do not describe {n} rows of {k} weights.")
    gemv_kernel[-(-len(y) // ROWS), THREADS](codes, groups, x, y)
