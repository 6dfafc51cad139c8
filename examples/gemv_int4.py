"""`y = W @ x` for 4-bit weights and bfloat16 activations, as in decoding with a language model.

A weight is `(code - 8) * scale + offset`, with a scale and an offset for each group of 128.
"""

import numpy as np
from numba import cuda

import memspace as ms

GROUP, LANES, THREADS, ROWS = 128, 32, 128, 4
load_codes = ms.Load(ms.uint4, LANES, "global", cache=("nc", "L1::no_allocate"))
load_x = ms.Load(ms.bfloat16, LANES, "global", cache="nc")
load_group = ms.Load(ms.bfloat16, 2, "global", cache="nc")
store = ms.Store(ms.bfloat16, ROWS, "global")
Sums = ms.Vector(ms.float32, ROWS)


@cuda.jit
def gemv_kernel(codes, groups, x, y):
    first_row = cuda.blockIdx.x * ROWS
    sums = Sums.fill(0)
    for k in range(cuda.threadIdx.x * LANES, len(x), THREADS * LANES):
        inputs = load_x(x, k).astype(ms.float32)  # converted once, for all the rows
        total = inputs.sum()
        for r in range(ROWS):
            row = min(first_row + r, len(y) - 1)
            product = ms.dot(load_codes(codes, (row, k)).astype(ms.float32), inputs)
            group = load_group(groups, (row, k // GROUP * 2))
            centred = product - total * np.float32(8)
            sums = sums.replace(r, sums[r] + centred * group[0] + total * group[1])
    sums = ms.block_sum(sums)
    store.masked(y, first_row, sums.astype(ms.bfloat16), where=cuda.threadIdx.x == 0)


def gemv(codes, groups, x, y):
    """`codes` is [n, k] packed, `groups` [n, k / 128 * 2] of (scale, offset); 128 divides k."""
    gemv_kernel[-(-len(y) // ROWS), THREADS](codes, groups, x, y)
