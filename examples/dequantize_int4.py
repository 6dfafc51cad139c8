"""int4 weights to float16, with one scale for each group of 128."""

from numba import cuda

import memspace as ms

GROUP, THREADS, ITEMS = 128, 96, 16
# A thread's 8 bytes become 32. Its warp trades those, so that each store is coalesced.
load = ms.BlockLoad(ms.int4, THREADS, ITEMS, "vectorize")
store = ms.BlockStore(ms.float16, THREADS, ITEMS, "warp_transpose")
load_scale = ms.Load(ms.float16, 1, "global")


@cuda.jit
def dequantize_kernel(packed, scales, out):
    first = cuda.blockIdx.x * store.tile_size
    scale = load_scale.masked(scales, (first + cuda.threadIdx.x * ITEMS) // GROUP)[0]
    store(out, first, load(packed, first).astype(ms.float16) * scale)


def dequantize(packed, scales, out):
    """`out[i] = codes[i] * scales[i // 128]`, where `packed` is `ms.pack(codes, ms.int4)`."""
    count = len(out)
    if len(packed) * packed.dtype.itemsize * 2 < count or len(scales) * GROUP < count:
        raise ValueError(f"The codes and scales are too few for {count} values.")
    if count:
        dequantize_kernel[-(-count // store.tile_size), THREADS](packed, scales, out)
