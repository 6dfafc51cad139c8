"""`mma_tiles` against NumPy, and the instructions that it takes."""

import numpy as np
import pytest
from fragments.matrices import numbers, stored, sweep
from numba import cuda
from targets import CUDA_TARGETS, aligned

import memspace as ms

# The operand and the sums; a warp's rows, the warps, the columns and a row's bytes; is it `wgmma`?
CASES = {
    "float16": (ms.float16, ms.float32, 16, 4, 8, 32, True),
    "two-groups": (ms.float16, ms.float32, 16, 8, 136, 128, True),
    "half-sums": (ms.float16, ms.float16, 32, 4, 24, 64, True),
    "bfloat16": (ms.bfloat16, ms.float32, 48, 4, 40, 128, True),
    "int8": (ms.int8, ms.int32, 32, 8, 48, 128, True),
    "uint8": (ms.uint8, ms.int32, 16, 4, 256, 64, True),
    "odd-columns": (ms.int8, ms.int32, 16, 4, 40, 64, False),
    "three-warps": (ms.float16, ms.float32, 16, 3, 8, 64, False),
    "long-rows": (ms.float16, ms.float32, 16, 4, 16, 256, False),
    "int4": (ms.int4, ms.int32, 16, 2, 8, 64, False),
    "fp8": (ms.float8_e4m3fn, ms.float32, 16, 4, 16, 64, False),
    "float64": (ms.float64, ms.float64, 16, 4, 8, 64, False),
}


def problem(case):
    """A kernel, its threads and arrays, and the right result."""
    scalar, sums, warp_rows, warps, columns, row_bytes, _ = CASES[case]
    depth, threads = row_bytes * 8 // scalar.bits, 32 * warps
    shapes = (warp_rows * warps, depth), (columns, depth)
    copy_a, copy_b = (ms.TileCopy(scalar, s, threads, ms.swizzled(s, scalar)) for s in shapes)
    fragment = ms.Mma(scalar, (warp_rows, columns, depth)).acc()
    load, store = ms.Load(sums, fragment=fragment), ms.Store(sums, fragment=fragment)

    def kernel(a, b, c):
        tile_a, tile_b, corner = (
            copy_a.tile(),
            copy_b.tile(),
            (cuda.threadIdx.x // 32 * warp_rows, 0),
        )
        total = load(c, corner)
        for k in range(0, 2 * depth, depth):
            copy_a.load(a, (0, k), tile_a)
            copy_b.load(b, (0, k), tile_b)
            total = ms.mma_tiles(tile_a, tile_b, total)
        store(c, corner, total)

    limit = 5 if sums is ms.float16 else 100
    a, b = (numbers(scalar, (rows, 2 * depth), k, limit) for k, (rows, _) in enumerate(shapes))
    c = numbers(sums, (len(a), len(b)), 2, limit)
    arrays = [aligned(stored(*pair)) for pair in ((a, scalar), (b, scalar), (c, sums))]
    return kernel, threads, arrays, stored(a @ b.T + c, sums)


@sweep(CUDA_TARGETS, CASES, {"simulator": ["float16", "int4"]})
def test_values(target, case):
    kernel, threads, arrays, expected = problem(case)
    target.launch(kernel, 1, threads, *arrays)
    np.testing.assert_array_equal(arrays[-1], expected)


@pytest.mark.parametrize(
    "case, arch",
    [(case, "sm_90a") for case in ("half-sums", "bfloat16", "int8", "odd-columns", "three-warps")]
    + [("float16", "sm_75"), ("float16", "sm_90"), ("int8", "sm_100a")],
)
def test_hopper_alone_uses_wgmma(compiler, case, arch):
    kernel, _, arrays, _ = problem(case)
    report = ms.inspect(compiler.jit(kernel), tuple(arrays), arch)
    by_groups = CASES[case][-1] and arch == "sm_90a"
    assert ("GMMA" in report.sass, "LDSM" in report.sass) == (by_groups, not by_groups)
    assert report.local_bytes == 0


def test_without_checks_the_products_overlap(compiler):
    example = compiler.example("gemm")
    tiling = example.Tiling((64, 64), (16, 64), 128, 128, stages=2)
    kernel, _ = example.gemm_kernel(ms.float16, tiling, checked=False)
    signature = "float16[:, ::1], float16[:, ::1], float16[::1], float16[:, ::1], int64"
    sass = ms.inspect(kernel, signature, "sm_90a").sass
    assert sass.count("HGMMA") == 4 * sass.count("WARPGROUP.DEPBAR") > 0


def tile(rows, columns, scalar=ms.float16):
    return ms.shared_tile(ms.row_major((rows, columns)), scalar)


def sums(scalar=ms.float32, family=ms.Mma):
    return ms.Load(scalar, fragment=family(ms.float16, (16, 16, 16)).acc()).access_type.fill(0)


@pytest.mark.parametrize(
    "operands, complaint",
    [
        (lambda: (tile(16, 16), np.zeros(1), sums()), "two 2-d shared tiles"),
        (lambda: (tile(16, 16), tile(16, 16), sums(family=ms.Wmma)), "an Mma's accumulator"),
        (lambda: (tile(16, 16), tile(16, 16, ms.int16), sums()), "hold float16 and int16"),
        (
            lambda: (ms.shared_tile(ms.Layout((16, 16)), ms.float16), tile(16, 16), sums()),
            "aligned chunks",
        ),
        (lambda: (tile(16 * 33, 16), tile(16, 16), sums()), "up to 32 warps"),
        (lambda: (tile(16, 16), tile(16, 16), sums(ms.int32)), "no product of float16 that sums"),
        (lambda: (tile(24, 16), tile(16, 16), sums()), r"must be \(16 \* warps, k\)"),
        (lambda: (tile(16, 16), tile(8, 16), sums()), r"and \(16, k\)"),
        (lambda: (tile(16, 8), tile(16, 8), sums()), "multiple of 32 bytes"),
    ],
)
def test_refusals(operands, complaint):
    with pytest.raises(ms.UsageError, match=complaint):
        ms.mma_tiles(*operands())


def test_a_block_of_the_wrong_size_is_refused(simulator):
    def kernel():
        ms.mma_tiles(tile(32, 16), tile(16, 16), sums())

    with pytest.raises(ValueError, match="has 32 threads, but this was built for 64"):
        simulator.launch(kernel, 1, 32)
