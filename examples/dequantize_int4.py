"""int4 weights to float16, with one scale for each group of 128."""

from numba import cuda

import memspace as ms

GROUP, THREADS, STEPS = 128, 128, 4
# Neighbouring threads write neighbouring 16 bytes, so each reads only 4.
load = ms.Load(ms.int4, 8, "global")
load_scale = ms.Load(ms.float16, 1, "global")
store = ms.Store(ms.float16, 8, "global")
BLOCK_VALUES = THREADS * STEPS * 8


@cuda.jit
def dequantize_kernel(packed, scales, out):
    first = cuda.blockIdx.x * BLOCK_VALUES + cuda.threadIdx.x * 8
    for step in range(STEPS):
        i = first + step * THREADS * 8
        scale = load_scale.masked(scales, i // GROUP)[0]
        store.masked(out, i, load.masked(packed, i).astype(ms.float16) * scale)


def dequantize(packed, scales, out):
    """`out[i] = codes[i] * scales[i // 128]`, where `packed` is `ms.pack(codes, ms.int4)`."""
    dequantize_kernel[-(-len(out) // BLOCK_VALUES), THREADS](packed, scales, out)
