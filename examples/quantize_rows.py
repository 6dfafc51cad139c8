"""Quantises float16 rows of any length to int4 or fp8, each by its own largest magnitude."""

from functools import cache

import numpy as np
from numba import cuda

import memspace as ms

THREADS = 64
load, half_bits = ms.Load(ms.float16, 8, "global"), ms.Vector(ms.uint16, 1)


@cache
def quantize_kernel(scalar):
    store, convert = ms.Store(scalar, 8, "global"), ms.Convert(scalar)  # to nearest, saturating
    largest_code = np.float32(scalar.max)

    @cuda.jit
    def kernel(x, codes, scales):
        row, length = cuda.blockIdx.x, x.shape[1]
        # Magnitudes are compared by their bits, so that a NaN wins.
        bits = load.access_type.fill(0).view(ms.uint16)
        for i in range(cuda.threadIdx.x * 8, length, THREADS * 8):
            bits = ms.maximum(bits, abs(load.masked(x, (row, i))).view(ms.uint16))
        largest = half_bits(ms.block_max(bits.max())).view(ms.float16)[0]
        scale = largest / largest_code if largest != 0 else np.float32(1)
        for i in range(cuda.threadIdx.x * 8, length, THREADS * 8):
            values = load.masked(x, (row, i)).astype(ms.float32)
            store.masked(codes, (row, i), convert(values / scale))  # padding bits become zero
        if cuda.threadIdx.x == 0:
            scales[row] = scale

    return kernel


def quantize(x, scalar, codes, scales):
    """Fills uint8 `codes` and float32 `scales`: `x` is about `codes * scales[:, None]`.

    A row that is not finite gets a scale that is not finite, and codes that mean nothing.
    """
    rows, row_bytes = len(x), -(-x.shape[1] * scalar.bits // 8)
    if len(codes) != rows or codes.shape[1] < row_bytes or scales.shape != (rows,):
        raise ValueError(f"{rows} rows need a scale each, and {row_bytes} bytes of codes.")
    if rows:
        quantize_kernel(scalar)[rows, THREADS](x, codes, scales)
