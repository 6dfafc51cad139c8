"""RMSNorm over bfloat16 rows of any length, a block to a row."""

import math
from functools import cache

import numpy as np
from numba import cuda

import memspace as ms

LANES = 8
load, load_one = ms.Load(ms.bfloat16, LANES, "global"), ms.Load(ms.bfloat16, 1, "global")
store, store_one = ms.Store(ms.bfloat16, LANES, "global"), ms.Store(ms.bfloat16, 1, "global")


@cuda.jit(device=True, inline="always")
def scaled(values, scale, weights):
    return (values.astype(ms.float32) * scale * weights.astype(ms.float32)).astype(ms.bfloat16)


@cuda.jit(device=True, inline="always")
def write(values, scale, weight, out, row, i, end):
    if i < end:
        store.masked(out, (row, i), scaled(values, scale, load.masked(weight, i)))


@cache
def rmsnorm_kernel(is_ragged):
    @cuda.jit
    def kernel(x, weight, epsilon, out):
        row, thread = cuda.blockIdx.x, cuda.threadIdx.x
        step, length = cuda.blockDim.x * LANES, x.shape[1]
        begin, end, loose = 0, length, length
        if is_ragged:  # a row is aligned from `begin` to `end`; the few others get a thread each
            begin = min(-load.overhang(x, (row, 0)) & LANES - 1, length)
            end = begin + (length - begin & -LANES)
            loose = thread if thread < begin else end + thread - begin

        def read(i):
            return load.masked(x, (row, i), end=end)

        first, e = begin + thread * LANES, load_one.masked(x, (row, loose), where=loose < length)
        a, b, c, d = read(first), read(first + step), read(first + 2 * step), read(first + 3 * step)
        squares = ms.dot(a, a) + ms.dot(b, b) + ms.dot(c, c) + ms.dot(d, d) + ms.dot(e, e)
        i = first + 4 * step
        while i < end:  # of a long row, the rest does not stay in registers
            values = read(i)
            squares, i = squares + ms.dot(values, values), i + step

        scale = np.float32(1) / math.sqrt(ms.block_sum(squares) / np.float32(length) + epsilon)
        write(a, scale, weight, out, row, first, end)
        write(b, scale, weight, out, row, first + step, end)
        write(c, scale, weight, out, row, first + 2 * step, end)
        write(d, scale, weight, out, row, first + 3 * step, end)
        if loose < length:
            store_one(out, (row, loose), scaled(e, scale, load_one(weight, loose)))
        while i > first + 4 * step:
            i -= step
            write(read(i), scale, weight, out, row, i, end)

    return kernel


def rmsnorm(x, weight, out, epsilon=1e-6, threads=None):
    """`out = x / sqrt(mean(x ** 2) + epsilon) * weight`, along each row."""
    if weight.shape != x.shape[1:] or out.shape != x.shape:
        raise ValueError(f"The weight and the result must suit rows of shape {x.shape}.")
    threads = threads or min(max(-(-(x.shape[1] // LANES) // 128), 1) * 32, 512)
    kernel = rmsnorm_kernel(x.shape[1] % LANES != 0)
    kernel[x.shape[0], threads](x, weight, np.float32(epsilon), out)
