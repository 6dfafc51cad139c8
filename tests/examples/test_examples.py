"""Each example against NumPy, on sizes that are no multiple of its tile."""

import os
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest
from reference import array_of, codes_of, holder, random_array

import memspace as ms
from benchmarks.example_modules import EXAMPLES

BF16 = ml_dtypes.bfloat16


@pytest.fixture(autouse=True)
def _launchers_need_a_gpu(request):
    if request.config.getoption("--compile-only") and request.node.get_closest_marker("gpu"):
        pytest.skip("an example launches its own kernels")


def normal(shape, dtype, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def signed(codes):
    return (codes.astype(np.int64) ^ 8) - 8


@pytest.mark.parametrize("environment", [{}, {"NUMBA_CPU_NAME": "generic"}], ids=str)
def test_quickstart(environment):
    command = [sys.executable, EXAMPLES / "quickstart.py"]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)
    assert "NumPy agrees" in done.stdout and "LDG.E.128" in done.stdout, done.stderr


def test_dequantize(cuda_target):
    packed, scales = random_array(651, np.uint8), normal(11, np.float16)
    out = np.zeros(1301, np.float16)
    cuda_target.example("dequantize_int4").dequantize(packed, scales, out)
    exact = signed(codes_of(packed, 4)[:1301]) * scales.repeat(128)[:1301].astype(float)
    assert (out == exact.astype(np.float16)).all()


@pytest.mark.parametrize("size", [1, 2.0**50, 2.0**-50])
def test_gemv(cuda_target, size):
    n, k = (7, 640) if cuda_target.name == "simulator" else (1003, 4224)
    codes, groups = random_array((n, k // 2), np.uint8), normal((n, k // 128, 2), BF16)
    x, y = normal(k, BF16, 1) * BF16(size), np.zeros(n, BF16)
    arrays = (array.view(np.uint16) for array in (groups.reshape(n, -1), x, y))
    cuda_target.example("gemv_int4").gemv(codes, *arrays)
    scales, offsets = groups.astype(float).repeat(128, axis=1).transpose(2, 0, 1)
    expected = ((codes_of(codes, 4) - 8.0) * scales + offsets) @ x.astype(float)
    np.testing.assert_allclose(y.astype(float), expected, rtol=2**-8, atol=0.01 * size)


@pytest.mark.parametrize("length", [1, 777, 1104, 1109, 2503])
def test_rmsnorm(cuda_target, length):
    shape = (3 if cuda_target.name == "simulator" else 9001, length)
    x, weight, out = normal(shape, BF16), normal(length, BF16, 1), np.zeros(shape, BF16)
    arrays = (array.view(np.uint16) for array in (x, weight, out))
    cuda_target.example("rmsnorm").rmsnorm(*arrays, threads=32 if 1000 < length < 2000 else None)
    x = x.astype(float)
    expected = x / np.sqrt((x * x).mean(axis=1, keepdims=True) + 1e-6) * weight.astype(float)
    np.testing.assert_allclose(out.astype(float), expected, rtol=1.01 * 2**-8)


@pytest.mark.parametrize("scalar", [ms.int4, ms.float8_e4m3fn], ids=str)
def test_quantize(cuda_target, scalar):
    x = normal((3, 523), np.float16) * np.array([[1], [0], [90]], np.float16)
    codes, scales = np.full((3, -(-523 * scalar.bits // 8)), 255, np.uint8), np.zeros(3, np.float32)
    cuda_target.example("quantize_rows").quantize(x, scalar, codes, scales)
    largest = abs(x).max(axis=1).astype(np.float32)
    assert (scales == np.where(largest > 0, largest / np.float32(scalar.max), 1)).all()
    scaled = x.astype(np.float32) / scales[:, None]
    if scalar is ms.int4:
        assert (signed(codes_of(codes, 4)) == np.pad(np.rint(scaled), ((0, 0), (0, 1)))).all()
    else:
        assert (codes == scaled.astype(ml_dtypes.float8_e4m3fn).view(np.uint8)).all()


def test_a_row_that_is_not_finite_shows_in_its_scale(cuda_target):
    x, scales = np.full((3, 9), 7, np.float16), np.zeros(3, np.float32)
    x[:2, 4] = -np.nan, -np.inf
    with np.errstate(invalid="ignore"):
        cuda_target.example("quantize_rows").quantize(x, ms.int4, u8(3, 5), scales)
    np.testing.assert_array_equal(scales, [np.nan, np.inf, 1])


def test_sepia(cuda_target):
    image = random_array((3, 101, 3), np.uint8)[..., ::-1]  # from BGR
    out = np.zeros((3, 101, 3), np.uint8)
    cuda_target.example("rgb_filter").sepia(image, out)
    mix = np.float32([[0.393, 0.769, 0.189], [0.349, 0.686, 0.168], [0.272, 0.534, 0.131]])
    r, g, b = np.moveaxis(image[..., None, :] * mix, -1, 0)
    assert (out == np.rint(r + g + b).clip(0, 255)).all()


@pytest.mark.parametrize(
    "scalar, shape",
    [
        (ms.uint8, (131, 37)),
        (ms.float16, (40, 19)),
        (ms.int4, (35, 21)),
        (ms.bin1, (43, 19)),
        (ms.float32, (19, 9)),
        (ms.float64, (13, 5)),
    ],
    ids=str,
)
def test_transpose(cuda_target, scalar, shape):
    def packed(codes):
        padding = -codes.shape[1] % max(8 // scalar.bits, 1)
        return array_of(np.pad(codes, ((0, 0), (0, padding))), scalar.bits, holder(scalar))

    shapes, tiling = [shape], ((4 * min(128 // scalar.bits, 32), 128 // scalar.bits), 32)
    if cuda_target.name != "simulator":  # the tuned tilings: misaligned, aligned and narrow
        shapes, tiling = [(shape[0] * 9 + 2, shape[1] * 397), (1152, 777), (2501, 11)], ()
    for shape in shapes:
        codes = random_array(shape, f"uint{max(scalar.bits, 8)}") >> max(8 - scalar.bits, 0)
        out = ~np.zeros_like(packed(codes.T).view(np.uint8))
        source, result = packed(codes), out.view(holder(scalar))
        cuda_target.example("transpose").transpose(source, result, scalar, *tiling)
        assert out.tobytes() == packed(codes.T).tobytes(), shape


@pytest.mark.parametrize("width, tile", [(129, (128, 256)), (128, (256, 128)), (3, (512, 64))])
def test_a_narrow_transpose_takes_a_tall_tile(simulator, width, tile):
    assert simulator.example("transpose").tiling_for(ms.uint8, True, width)[0] == tile


def test_a_transpose_whose_edges_run_ahead(cuda_target):
    source, out = random_array((21, 199), np.float32), np.zeros((199, 21), np.float32)
    cuda_target.example("transpose").transpose(source, out, ms.float32, (16, 8), 32)
    assert out.tobytes() == source.T.tobytes()


def test_the_blocks_of_an_odd_transpose_share_no_sector_inside_a_row(simulator):
    kernel, grid = simulator.example("transpose").transpose_kernel(
        ms.float32, False, (64, 8), 32, 1
    )
    source, out = random_array((123, 8), np.float32), np.zeros((8, 123), np.float32)
    trace = ms.trace(kernel, grid(123, 8), 32, source, out).assert_no_races()
    writers = {
        (address // (123 * 4), address // 32, request.block)
        for request in trace.select(op="store", space="global").requests
        for address in request.addresses.values()
    }
    assert len(writers) == len({(row, sector) for row, sector, _ in writers})
    assert out.tobytes() == source.T.tobytes()


@pytest.mark.parametrize("shape", [(19, 68), (3, 67)])
def test_stencil(cuda_target, shape):
    if cuda_target.name != "simulator":
        shape = (shape[0] * 7, shape[1] * 5)
    grid, out = normal(shape, np.float32), np.zeros(shape, np.float32)
    cuda_target.example("stencil").laplacian(grid, out)
    p = np.pad(grid, 1)
    assert (out == p[:-2, 1:-1] + p[2:, 1:-1] + p[1:-1, :-2] + p[1:-1, 2:] - 4 * grid).all()


@pytest.mark.parametrize("key, value", [(np.int32, np.int32), (np.uint8, np.float64)])
def test_scan_by_key(cuda_target, key, value):
    is_small = cuda_target.name == "simulator"
    lengths = [1, 2, 70, 1, 420, 3, 30] if is_small else [1, 2, 9000, 1, 3_000_001, *range(1, 900)]
    keys = np.repeat(np.arange(len(lengths)) % 3, lengths).astype(key)
    values = np.random.default_rng(0).integers(-99, 99, len(keys)).astype(value)
    out, config = np.zeros_like(values), ms.BlockConfig(64, 2, "vectorize") if is_small else None
    cuda_target.example("scan_by_key").scan_by_key(keys, values, out, config=config)
    segments = np.split(values, np.cumsum(lengths)[:-1])
    assert (out == np.concatenate([segment.cumsum() for segment in segments])).all()


@pytest.mark.parametrize("scalar", [ms.float16, ms.int4, ms.bin1], ids=str)
@pytest.mark.parametrize(
    "tiling, row_bytes", [("small", 208), ("small", 70), ("hopper", 1040), ("tma", 1040)]
)
def test_gemm(cuda_target, scalar, tiling, row_bytes):
    example, is_small = cuda_target.example("gemm"), cuda_target.name == "simulator"
    if tiling != "small" and (is_small or cuda_target.compute_capability < (9, 0)):
        pytest.skip("this tiling needs Hopper's shared memory")
    hopper = example.HOPPER[scalar]
    tiling = {
        "small": example.SMALL,
        "hopper": hopper._replace(method=None),
        "tma": hopper._replace(method="tma"),
    }[tiling]
    m, n = (35, 67 if row_bytes == 70 else 27) if is_small else (1100, 264 + row_bytes % 4)
    if scalar is ms.float16:
        a, b, bias = (
            normal(s, np.float16, k)
            for k, s in enumerate([(m, row_bytes // 2), (n, row_bytes // 2), n])
        )
        exact = a.astype(float) @ b.astype(float).T
    else:
        a, b = (random_array((rows, row_bytes), np.uint8, rows) for rows in (m, n))
        bias = -(random_array(n, np.uint8).astype(np.int32))
        x, y = (codes_of(array, scalar.bits).astype(float) for array in (a, b))
        exact = x @ (1 - y).T + (1 - x) @ y.T if scalar is ms.bin1 else signed(x) @ signed(y).T
    arrays = [
        cuda_target.cuda.to_device(array) for array in (a, b, bias, np.zeros((m, n), bias.dtype))
    ]
    example.gemm(*arrays, scalar, tiling)()
    tolerance = 2e-3 * (scalar is ms.float16)
    np.testing.assert_allclose(
        arrays[-1].copy_to_host(), np.maximum(exact + bias, 0), tolerance, tolerance
    )


def test_hamming_search(cuda_target):
    counts = (5, 70) if cuda_target.name == "simulator" else (75, 9001)
    queries, codes = (random_array((count, 80), np.uint8, count) for count in counts)
    queries[0], codes[-1], codes[3] = 0, queries[1], codes[2]
    indices, distances = cuda_target.example("hamming_search").search(queries, codes)
    every = np.bitwise_count(queries[:, None] ^ codes).sum(axis=2)
    assert (indices == every.argmin(axis=1)).all() and (distances == every.min(axis=1)).all()


@pytest.mark.parametrize("scalar, tile", [(ms.float32, (8, 32)), (ms.int4, (64, 32))], ids=str)
def test_a_transpose_wider_than_a_grid(cuda_target, monkeypatch, scalar, tile):
    example = cuda_target.example("transpose")
    monkeypatch.setattr(example, "MAX_BANDS", 8)
    values = np.random.default_rng(0).integers(-8, 8, (3, 261))
    source, expected = (ms.pack(x, scalar).view(holder(scalar)) for x in (values, values.T))
    source, out = map(cuda_target.cuda.to_device, (source, np.zeros_like(expected)))
    example.transpose(source, out, scalar, tile, 32)
    assert (out.copy_to_host() == expected).all()


def u8(*shape):
    return np.zeros(shape, np.uint8)


def f16(*shape):
    return np.zeros(shape, np.float16)


def f32(*shape):
    return np.zeros(shape, np.float32)


def i32(*shape):
    return np.zeros(shape, np.int32)


def small_gemm(module, a=(2, 8), bias=(3,), out=(2, 3), **changes):
    tiling = module.SMALL._replace(**changes)
    return module.gemm(f16(*a), f16(3, 8), f16(*bias), f16(*out), ms.float16, tiling)


def scan(module, values=4, out=4, threads=64, states=None):
    config = ms.BlockConfig(threads, 2, "vectorize")
    return module.scan_by_key(i32(4), i32(values), i32(out), states, config)


# Masked calls forgive these, so that each would give a plausible, wrong result.
MISFITS = [
    ("dequantize_int4", "too few", lambda m: m.dequantize(u8(64), f16(2), f16(129))),
    ("dequantize_int4", "too few", lambda m: m.dequantize(u8(65), f16(1), f16(129))),
    ("gemm", "shapes are", lambda m: small_gemm(m, a=(2, 16))),
    ("gemm", "shapes are", lambda m: small_gemm(m, bias=(1,))),
    ("gemm", "shapes are", lambda m: small_gemm(m, out=(3, 2))),
    ("gemm", "whole warps", lambda m: small_gemm(m, block=(96, 64))),
    ("gemm", "whole warps", lambda m: small_gemm(m, block=(64, 80))),
    ("gemv_int4", "do not describe", lambda m: m.gemv(u8(2, 64), f16(1, 2), f16(128), f16(2))),
    ("hamming_search", "equally many", lambda m: m.search(i32(1, 16), i32(2, 16))),
    ("hamming_search", "equally many", lambda m: m.search(u8(1, 128), u8(2, 64))),
    ("hamming_search", "at least one", lambda m: m.search(u8(1, 64), u8(0, 64))),
    ("hamming_search", "64,000", lambda m: m.search(u8(1, 65536), u8(1, 65536))),
    ("quantize_rows", "a scale each", lambda m: m.quantize(f16(2, 9), ms.int4, u8(2, 5), f32(1))),
    ("quantize_rows", "5 bytes", lambda m: m.quantize(f16(2, 9), ms.int4, u8(2, 4), f32(2))),
    ("rgb_filter", "must both be", lambda m: m.sepia(u8(2, 5, 3), u8(5, 2, 3))),
    ("rgb_filter", "adjacent", lambda m: m.sepia(u8(2, 5, 3), u8(2, 5, 4)[..., :3])),
    ("rgb_filter", "adjacent", lambda m: m.sepia(m.cuda.to_device(u8(3, 5, 2).T), u8(2, 5, 3))),
    ("rmsnorm", "must suit", lambda m: m.rmsnorm(f16(2, 9), f16(8), f16(2, 9))),
    ("scan_by_key", "equally long", lambda m: scan(m, values=3)),
    ("scan_by_key", "equally long", lambda m: scan(m, out=8)),
    ("scan_by_key", "whole warps", lambda m: scan(m, threads=48)),
    ("scan_by_key", "need 32", lambda m: scan(m, states=i32(2))),
    ("stencil", "another array", lambda m: m.laplacian(f32(2, 2), f32(3, 4))),
    ("stencil", "another array", lambda m: m.laplacian(*[f32(2, 2)] * 2)),
    ("transpose", "not the transpose", lambda m: m.transpose(u8(3, 5), u8(3, 5), ms.uint8)),
    ("transpose", "not the transpose", lambda m: m.transpose(u8(3, 5), u8(5, 3), ms.int4)),
]


@pytest.mark.parametrize("name, sentence, call", MISFITS)
def test_what_does_not_fit_is_refused(simulator, name, sentence, call):
    with pytest.raises(ValueError, match=sentence):
        call(simulator.example(name))


EMPTY = {
    "dequantize_int4": lambda m: m.dequantize(u8(0), f16(0), f16(0)),
    "gemm": lambda m: small_gemm(m, a=(0, 8), out=(0, 3))(),
    "gemv_int4": lambda m: m.gemv(u8(0, 64), f16(0, 2), f16(128), f16(0)),
    "hamming_search": lambda m: m.search(u8(0, 64), u8(1, 64)),
    "quantize_rows": lambda m: m.quantize(f16(0, 9), ms.int4, u8(0, 5), f32(0)),
    "rgb_filter": lambda m: m.sepia(u8(2, 0, 3), u8(2, 0, 3)),
    "rmsnorm": lambda m: m.rmsnorm(f16(0, 9), f16(9), f16(0, 9)),
    "scan_by_key": lambda m: m.scan_by_key(i32(0), i32(0), i32(0)),
    "stencil": lambda m: m.laplacian(f32(0, 2), f32(0, 2)),
    "transpose": lambda m: m.transpose(u8(0, 5), u8(5, 0), ms.uint8),
}


@pytest.mark.parametrize("name", EMPTY)
def test_no_work_launches_nothing(simulator, monkeypatch, name):
    """A GPU refuses a grid of no blocks."""
    launches = []
    monkeypatch.setattr(type(simulator.cuda.jit(u8)), "__call__", lambda *args: launches.append(1))
    EMPTY[name](simulator.example(name))
    assert not launches


KERNELS = {
    "dequantize_int4": (lambda m: m.dequantize_kernel, "uint8[::1], float16[::1], float16[::1]"),
    "gemv_int4": (
        lambda m: m.gemv_kernel,
        "uint8[:, ::1], uint16[:, ::1], uint16[::1], uint16[::1]",
    ),
    "rmsnorm": (
        lambda m: m.rmsnorm_kernel(True, False, 128, 4)[0],
        "uint16[:, ::1], uint16[::1], float32, uint16[:, ::1]",
    ),
    "quantize_rows": (
        lambda m: m.quantize_kernel(ms.int4),
        "float16[:, ::1], uint8[:, ::1], float32[::1]",
    ),
    "rgb_filter": (lambda m: m.sepia_kernel, "uint8[:, ::1], uint8[:, ::1]"),
    "stencil": (lambda m: m.laplacian_kernel, "float32[:, ::1], float32[:, ::1]"),
    "transpose": (
        lambda m: m.transpose_kernel(ms.uint8, False, *m.MISALIGNED_TILINGS[8])[0],
        "uint8[:, ::1], uint8[:, ::1]",
    ),
    "scan_by_key": (
        lambda m: m.scan_kernels(ms.int32, ms.int32, m.CONFIGS[4, 4])[1],
        "int32[::1], int32[::1], int32[::1], int32[::1]",
    ),
    "gemm": (
        lambda m: m.gemm_kernel(ms.float16, m.SMALL)[0],
        "float16[:, ::1], float16[:, ::1], float16[::1], float16[:, ::1], int64",
    ),
    "hamming_search": (lambda m: m.search_kernel, "uint8[:, ::1], uint8[:, ::1], int64[::1]"),
}


@pytest.mark.parametrize("name", KERNELS)
def test_no_local_memory_and_no_float64(compiler, name):
    kernel, signature = KERNELS[name]
    report = ms.inspect(kernel(compiler.example(name)), signature)
    assert report.local_bytes == 0 and ".f64" not in report.ptx
