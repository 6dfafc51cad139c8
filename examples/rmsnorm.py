"""RMSNorm over bfloat16 rows of any length, a block to a row."""

import math

import numpy as np
from numba import cuda

import memspace as ms

load = ms.Load(ms.bfloat16, 8, "global")
store = ms.Store(ms.bfloat16, 8, "global")


@cuda.jit
def rmsnorm_kernel(x, weight, epsilon, out):
    row, length = cuda.blockIdx.x, x.shape[1]
    # Starting a little before the row makes every access inside it aligned, whatever the pitch.
    first = cuda.threadIdx.x * 8 - load.overhang(x, (row, 0))
    squares = np.float32(0)
    for i in range(first, length, cuda.blockDim.x * 8):
        values = load.masked(x, (row, i))
        squares += ms.dot(values, values)
    scale = np.float32(1) / math.sqrt(ms.block_sum(squares) / np.float32(length) + epsilon)
    for i in range(first, length, cuda.blockDim.x * 8):
        values = load.masked(x, (row, i)).astype(ms.float32)  # still in the cache
        weights = load.masked(weight, i).astype(ms.float32)
        store.masked(out, (row, i), (values * scale * weights).astype(ms.bfloat16))


def rmsnorm(x, weight, out, epsilon=1e-6, threads=None):
    """`out = x / sqrt(mean(x ** 2) + epsilon) * weight`, along each row."""
    threads = threads or min(-(-x.shape[1] // 512) * 32, 512)
    rmsnorm_kernel[x.shape[0], threads](x, weight, np.float32(epsilon), out)
