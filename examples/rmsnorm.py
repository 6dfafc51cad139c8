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


@cache
def rmsnorm_kernel(is_ragged, is_long, threads, turns):
    # Ragged rows are read from their first cache line on, and rows `period` apart start alike. So
    # a block that takes `turns` of those loads their weights, which are misaligned, only once.
    align_bytes = (128 if threads >= 96 else 32) if is_ragged else 2
    period, step = align_bytes // 2, threads * LANES
    resident = 768 if is_ragged and threads <= 256 else 1024  # threads, at 80 or 64 registers each
    bounds = {"launch_bounds": (threads, resident // threads)}

    @cuda.jit(**{} if "simulator" in cuda.jit.__module__ else bounds)
    def kernel(x, weight, epsilon, out):
        thread, length = cuda.threadIdx.x & 1023, x.shape[1]
        top = (cuda.blockIdx.x & -period) * turns + (cuda.blockIdx.x & period - 1)
        begin, end, loose = 0, length, length
        if is_ragged:  # a row is aligned from `begin` to `end`; the few others get a thread each
            begin = min(-load.overhang(x, (top, 0), align_bytes) & period - 1, length)
            end = begin + (length - begin & -LANES)
            loose = thread if thread < begin else end + thread - begin
        i = begin + thread * LANES
        j, k, m = i + step, i + 2 * step, i + 3 * step

        def read(row, i):
            return load.masked(x, (row, i), where=i < end)

        def weigh(i):
            return load.masked(weight, i, where=i < end)

        def write(row, i, values):
            store.masked(out, (row, i), values, where=i < end)

        wa = wb = wc = wd = load.access_type.fill(0)
        for turn in range(turns):
            row = top + turn * period
            if row >= x.shape[0]:
                break
            e = load_one.masked(x, (row, loose), where=loose < length)
            a, b, c, d = read(row, i), read(row, j), read(row, k), read(row, m)
            squares = ms.dot(a, a) + ms.dot(b, b) + ms.dot(c, c) + ms.dot(d, d) + ms.dot(e, e)
            if is_long:  # the rest of the row does not stay in registers
                for rest in range(m + step, end, step):
                    values = read(row, rest)
                    squares += ms.dot(values, values)

            scale = np.float32(1) / math.sqrt(ms.block_sum(squares) / np.float32(length) + epsilon)
            if turn == 0:
                wa, wb, wc, wd = weigh(i), weigh(j), weigh(k), weigh(m)
            write(row, i, scaled(a, scale, wa))
            write(row, j, scaled(b, scale, wb))
            write(row, k, scaled(c, scale, wc))
            write(row, m, scaled(d, scale, wd))
            if loose < length:
                store_one(out, (row, loose), scaled(e, scale, load_one(weight, loose)))
            if is_long:
                for rest in range(m + step, end, step):
                    write(row, rest, scaled(read(row, rest), scale, weigh(rest)))

    return kernel, period


def rmsnorm(x, weight, out, epsilon=1e-6, threads=None):
    """`out = x / sqrt(mean(x ** 2) + epsilon) * weight`, along each row. The sum is a float32."""
    if weight.shape != x.shape[1:] or out.shape != x.shape:
        raise ValueError(f"The weight and the result must suit rows of shape {x.shape}.")
    (rows, length), is_ragged = x.shape, x.shape[1] % LANES != 0
    threads = threads or min(max(-(-(length // LANES) // 128), 1) * 32, 512)
    if not rows:
        return
    if threads < 32:
        raise ValueError(f"A row needs 32 threads or more, not {threads}.")
    turns = min(-(-rows // 8192), 4) if is_ragged else 1  # once the GPU is full
    kernel, period = rmsnorm_kernel(is_ragged, length // LANES > 4 * threads, threads, turns)
    blocks = min(-(-rows // (period * turns)) * period, rows)
    kernel[blocks, threads](x, weight, np.float32(epsilon), out)
