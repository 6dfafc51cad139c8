"""Read 4-bit weights as GPTQ, AWQ, ONNX and ggml store them, and write them as float16.

Each kernel strides over its work, so any launch size gives the whole result. The kernels rely on
the shapes in their docstrings: check those where you read the file.
"""

import numpy as np
from numba import cuda

import memspace as ms

LANES = 8

load_halves = ms.Load(ms.float16, LANES)
store_halves = ms.Store(ms.float16, LANES)

load_words = ms.Load(ms.int32, LANES)
load_group = ms.Load(ms.int32, 1)
load_nibbles = ms.Load(ms.uint4, LANES)


@cuda.jit
def gptq(qweight, qzeros, scales, g_idx, out):
    """int32 qweight[K / 8, N], qzeros[groups, N / 8] and g_idx[K]; scales[groups, N]; out[K, N]."""
    pieces = out.shape[1] // LANES
    for item in range(cuda.grid(1), qweight.shape[0] * pieces, cuda.gridsize(1)):
        word_row, column = item // pieces, item % pieces * LANES
        words = load_words(qweight, (word_row, column))
        for nibble in range(8):  # a word holds eight rows of one column
            row = word_row * 8 + nibble
            codes, group = (words >> 4 * nibble) & 15, (load_group(g_idx, row)[0], column)
            # Version 1 stores each zero point less one, so that 0 is stored as 15.
            zeros = (load_nibbles(qzeros, group).astype(ms.int32) + 1) & 15
            centred = (codes - zeros).astype(ms.int8).astype(ms.float16)
            store_halves(out, (row, column), centred * load_halves(scales, group))


load_awq = ms.Load(ms.uint4, LANES, packing="awq")


@cuda.jit
def awq(qweight, qzeros, scales, out):
    """int32 qweight[K, N / 8] and qzeros[groups, N / 8]; scales[groups, N]; out[K, N].

    The format has no partial group: `groups` divides K.
    """
    pieces, group_rows = out.shape[1] // LANES, out.shape[0] // scales.shape[0]
    for item in range(cuda.grid(1), out.shape[0] * pieces, cuda.gridsize(1)):
        row, column = item // pieces, item % pieces * LANES
        group = (row // group_rows, column)
        codes = load_awq(qweight, (row, column)).astype(ms.float16)
        zeros = load_awq(qzeros, group).astype(ms.float16)
        store_halves(out, (row, column), (codes - zeros) * load_halves(scales, group))


load_signed = ms.Load(ms.int4, LANES)
load_zero_point = ms.Load(ms.int4, 1)
load_scale = ms.Load(ms.float16, 1)


@cuda.jit
def onnx(data, zero_points, scales, block_size, out):
    """DequantizeLinear of int4 along axis 1. `data` and `zero_points` are their tensors' raw bytes.

    `out` is [rows, columns], and `scales` [rows, ceil(columns / block_size)].
    ONNX pads no rows, so a row may start in the middle of a byte: a masked load allows that.
    """
    (rows, columns), row_blocks = out.shape, scales.shape[1]
    pieces = (block_size + LANES - 1) // LANES
    for item in range(cuda.grid(1), rows * row_blocks * pieces, cuda.gridsize(1)):
        row, block = item // pieces // row_blocks, item // pieces % row_blocks
        column = block * block_size + item % pieces * LANES
        codes = load_signed.masked(data, row * columns + column).astype(ms.float32)
        zero = load_zero_point(zero_points, row * row_blocks + block)[0]
        values = ((codes - zero) * load_scale(scales, (row, block))[0]).astype(ms.float16)
        store_halves.masked(out, (row, column), values, end=(block + 1) * block_size)


Q4_0_BLOCK_BYTES = 18
load_block_scale = ms.Load(ms.uint8, 2)
load_block_codes = ms.Load(ms.uint8, 16, max_bytes=2)  # blocks are aligned to 2 bytes and no more
store_block = ms.Store(ms.float16, 32)


@cuda.jit
def q4_0(blocks, out):
    """`blocks` is the tensor's bytes, and `out` has 32 values for each block. Both are flat."""
    for block in range(cuda.grid(1), len(blocks) // Q4_0_BLOCK_BYTES, cuda.gridsize(1)):
        start = block * Q4_0_BLOCK_BYTES
        scale = load_block_scale(blocks, start).view(ms.float16)[0]
        pairs = load_block_codes(blocks, start + 2)
        codes = ms.concat(pairs & 15, pairs >> 4).astype(ms.float16)
        store_block(out, block * 32, (codes - 8) * scale)


def main():
    rng = np.random.default_rng(0)
    codes, zeros = rng.integers(0, 16, (32, 16)), rng.integers(0, 16, (2, 16))
    scales = rng.random((2, 16)).astype(np.float16)
    qweight, qzeros = (ms.pack(x, ms.uint4, packing="awq").view(np.int32) for x in (codes, zeros))
    out = cuda.device_array(codes.shape, np.float16)
    awq[2, 32](*map(cuda.to_device, (qweight, qzeros, scales)), out)
    wanted = (codes - zeros.repeat(16, 0)).astype(np.float16) * scales.repeat(16, 0)
    print("AWQ weights equal NumPy's:", np.array_equal(out.copy_to_host(), wanted))


if __name__ == "__main__":
    main()
