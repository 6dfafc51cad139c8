"""Quantises float16 rows of any length to int4 or fp8, each by its own largest magnitude."""

from functools import cache

import numpy as np
from numba import cuda

import memspace as ms

THREADS = 64
load = ms.Load(ms.float16, 8, "global")


@cache
def quantize_kernel(scalar):
    store, convert = ms.Store(scalar, 8, "global"), ms.Convert(scalar)  # to nearest, saturating
    largest_code = np.float32(scalar.max)

    @cuda.jit
    def kernel(x, codes, scales):
        row, length = cuda.blockIdx.x, x.shape[1]
        largest = np.float32(0)
        for i in range(cuda.threadIdx.x * 8, length, THREADS * 8):
            largest = max(largest, abs(load.masked(x, (row, i))).max())
        largest = ms.block_max(largest)
        scale = largest / largest_code if largest > 0 else np.float32(1)
        for i in range(cuda.threadIdx.x * 8, length, THREADS * 8):
            values = load.masked(x, (row, i)).astype(ms.float32)
            store.masked(codes, (row, i), convert(values / scale))  # padding bits become zero
        if cuda.threadIdx.x == 0:
            scales[row] = scale

    return kernel


def quantize(x, scalar, codes, scales):
    """Fills uint8 `codes` and float32 `scales`: a finite `x` is about `codes * scales[:, None]`."""
    rows, row_bytes = len(x), -(-x.shape[1] * scalar.bits // 8)
    if len(codes) != rows or codes.shape[1] < row_bytes or scales.shape != (rows,):
        raise ValueError(f"{rows} rows need a scale each, and {row_bytes} bytes of codes.")
    if rows:
        quantize_kernel(scalar)[rows, THREADS](x, codes, scales)
