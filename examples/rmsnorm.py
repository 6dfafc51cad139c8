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
def read(array, i, end):
    return load.masked(array, i, where=i < end)


@cache
def rmsnorm_kernel(is_ragged, threads):
    # Ragged rows are read from their first cache line on, and rows `period` apart start alike. So
    # a block that takes several of those loads their weights, which are misaligned, only once.
    align_bytes = (128 if threads >= 96 else 32) if is_ragged else 2
    period, step = align_bytes // 2, threads * LANES

    @cuda.jit
    def kernel(x, weight, epsilon, out, turns):
        thread, length = cuda.threadIdx.x & 1023, x.shape[1]
        top = (cuda.blockIdx.x & -period) * turns + (cuda.blockIdx.x & period - 1)
        begin, end, loose = 0, length, length
        if is_ragged:  # a row is aligned from `begin` to `end`; the few others get a thread each
            begin = min(-load.overhang(x, (top, 0), align_bytes) & period - 1, length)
            end = begin + (length - begin & -LANES)
            loose = thread if thread < begin else end + thread - begin
        i = begin + thread * LANES
        j, k, m = i + step, i + 2 * step, i + 3 * step
        wa, wb, wc, wd = (
            read(weight, i, end),
            read(weight, j, end),
            read(weight, k, end),
            read(weight, m, end),
        )
        we = load_one.masked(weight, loose, where=loose < length)

        for row in range(top, min(top + period * turns, x.shape[0]), period):
            source, target = x[row], out[row]
            e = load_one.masked(source, loose, where=loose < length)
            a, b, c, d = (
                read(source, i, end),
                read(source, j, end),
                read(source, k, end),
                read(source, m, end),
            )
            squares = ms.dot(a, a) + ms.dot(b, b) + ms.dot(c, c) + ms.dot(d, d) + ms.dot(e, e)
            rest = m + step
            while rest < end:  # of a long row, the rest does not stay in registers
                values = load.masked(source, rest)
                squares, rest = squares + ms.dot(values, values), rest + step

            scale = np.float32(1) / math.sqrt(ms.block_sum(squares) / np.float32(length) + epsilon)
            store.masked(target, i, scaled(a, scale, wa), where=i < end)
            store.masked(target, j, scaled(b, scale, wb), where=j < end)
            store.masked(target, k, scaled(c, scale, wc), where=k < end)
            store.masked(target, m, scaled(d, scale, wd), where=m < end)
            if loose < length:
                store_one(target, loose, scaled(e, scale, we))
            while rest > m + step:
                rest -= step
                values = scaled(load.masked(source, rest), scale, load.masked(weight, rest))
                store.masked(target, rest, values)

    return kernel, period


def rmsnorm(x, weight, out, epsilon=1e-6, threads=None):
    """`out = x / sqrt(mean(x ** 2) + epsilon) * weight`, along each row."""
    if weight.shape != x.shape[1:] or out.shape != x.shape:
        raise ValueError(f"The weight and the result must suit rows of shape {x.shape}.")
    (rows, length), is_ragged = x.shape, x.shape[1] % LANES != 0
    threads = threads or min(max(-(-(length // LANES) // 128), 1) * 32, 512)
    turns = min(-(-rows // 8192), 4) if is_ragged else 1  # once the GPU is full
    kernel, period = rmsnorm_kernel(is_ragged, threads)
    kernel[min(-(-rows // (period * turns)) * period, rows), threads](
        x, weight, np.float32(epsilon), out, turns
    )
