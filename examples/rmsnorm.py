"""RMSNorm over bfloat16 rows of any length, a block to a row."""

import math

import numpy as np
from numba import cuda

import memspace as ms

LANES = 8
load = ms.Load(ms.bfloat16, LANES, "global")
store = ms.Store(ms.bfloat16, LANES, "global")


@cuda.jit(device=True, inline="always")
def load_four(x, row, i, step):
    """Four loads in flight at once."""
    a, b = load.masked(x, (row, i)), load.masked(x, (row, i + step))
    return a, b, load.masked(x, (row, i + 2 * step)), load.masked(x, (row, i + 3 * step))


@cuda.jit(device=True, inline="always")
def write(values, scale, weight, out, row, i):
    if i < len(weight):
        scaled = values.astype(ms.float32) * scale * load.masked(weight, i).astype(ms.float32)
        store.masked(out, (row, i), scaled.astype(ms.bfloat16))


@cuda.jit
def rmsnorm_kernel(x, weight, epsilon, out):
    row, length, step = cuda.blockIdx.x, x.shape[1], cuda.blockDim.x * LANES
    # Starting a little before the row makes every access inside it aligned, whatever the pitch.
    first = cuda.threadIdx.x * LANES - load.overhang(x, (row, 0))
    a, b, c, d = load_four(x, row, first, step)  # these stay in registers
    squares = ms.dot(a, a) + ms.dot(b, b) + ms.dot(c, c) + ms.dot(d, d)
    i = first + 4 * step
    while i < length:
        values = load.masked(x, (row, i))
        squares, i = squares + ms.dot(values, values), i + step
    scale = np.float32(1) / math.sqrt(ms.block_sum(squares) / np.float32(length) + epsilon)
    write(a, scale, weight, out, row, first)
    write(b, scale, weight, out, row, first + step)
    write(c, scale, weight, out, row, first + 2 * step)
    write(d, scale, weight, out, row, first + 3 * step)
    while i > first + 4 * step:  # the rest of a long row, from the cache
        i -= step
        write(load.masked(x, (row, i)), scale, weight, out, row, i)


def rmsnorm(x, weight, out, epsilon=1e-6, threads=None):
    """`out = x / sqrt(mean(x ** 2) + epsilon) * weight`, along each row."""
    threads = threads or min(-(-x.shape[1] // 1024) * 32, 512)
    rmsnorm_kernel[x.shape[0], threads](x, weight, np.float32(epsilon), out)
