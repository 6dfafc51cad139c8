import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numba import cuda
from reference import array_of, codes_of, holder, random_array
from targets import Guarded, Prepared, aligned

import memspace as ms

# (scalar, shape, threads, overlap)
CASES = [
    (ms.uint8, (64, 48), 32, 0),
    (ms.uint8, (64, 48), 32, 32),
    (ms.uint8, (32, 6), 64, 16),
    (ms.float16, (8, 5), 32, 0),
    (ms.int4, (64, 12), 32, 32),
    (ms.bin1, (128, 8), 32, 0),
    (ms.float32, (128, 3), 96, 8),
    (ms.float64, (8, 4), 32, 2),
]


def transposer(copy, overlap):
    """Block k puts its own tile into plane k."""

    def kernel(tiles, origins, out):
        tile, k = copy.tile(), cuda.blockIdx.x
        copy.load(tiles, (k, 0, 0), tile)
        copy.store_transposed(out, (k, origins[k, 0], origins[k, 1]), tile, overlap)

    return kernel


def expected_plane(plane, origin, tile, bits, overlap):
    codes, (line, column) = codes_of(plane, bits), origin.tolist()
    for row, values in enumerate(tile.T, line):
        first = 0
        if overlap and plane.strides[1] == plane.itemsize:
            first = -((plane.ctypes.data + row * plane.strides[0]) * 8 // bits + column) % overlap
        for k in range(first, first + len(values) - overlap):
            if 0 <= row < len(codes) and 0 <= column + k < codes.shape[1]:
                codes[row, column + k] = values[k]
    return array_of(codes, bits, plane.dtype)


@pytest.mark.parametrize("scalar, shape, threads, overlap", CASES, ids=str)
def test_values(cuda_target, scalar, shape, threads, overlap):
    """Tiles inside, across each edge and outside, in aligned, odd, short and strided rows."""
    kernel = transposer(ms.TileCopy(scalar, shape, threads), overlap)
    step, dtype = max(8 // scalar.bits, 1), holder(scalar)
    items = shape[0] // step
    origins = [(1, 0), (-1, -3), (3, 35), (0, 2**59)]
    if cuda_target.name != "simulator":
        origins += [(k % 5 - 1, k) for k in range(-items - 1, items + 35)]
        origins += [(2**62, 0), (-(2**62), -(2**59))]
    origins = np.array(origins) * (1, step)
    tiles = aligned(random_array((len(origins), shape[0], shape[1] // step), dtype))
    for pitch, columns in (
        (items + 32, np.s_[:]),
        (items + 33, np.s_[1:]),
        (7, np.s_[:3]),
        (2 * items + 2, np.s_[::2]),
    ):
        guarded = Guarded(random_array((len(origins), shape[1] + 2, pitch), dtype, 1))
        out, expected = guarded.array[..., columns], guarded.array.copy()
        for k, tile in enumerate(codes_of(tiles, scalar.bits)):
            expected[k, :, columns] = expected_plane(out[k], origins[k], tile, scalar.bits, overlap)
        cuda_target.launch(kernel, len(origins), threads, tiles, origins, out)
        assert guarded.array.tobytes() == expected.tobytes(), pitch
        guarded.assert_intact()


@pytest.mark.parametrize("method", [None, "tma"])
def test_a_pipelines_stage_in_a_swizzled_layout(cuda_target, method):
    copy = ms.TileCopy(ms.uint16, (16, 32), 32, ms.swizzled((16, 32), ms.uint16), method)
    pipeline = ms.Pipeline(copy)

    def kernel(source, out):
        stages = pipeline.open()
        for top in range(0, 48, 16):
            stages.fetch(source, (top, 0))
            copy.store_transposed(out, (0, top), stages.wait())

    source, out = aligned(random_array((43, 32), np.uint16)), aligned(np.zeros((32, 43), np.uint16))
    cuda_target.launch(kernel, 1, 32, Prepared(copy, source), Prepared(copy, out))
    assert (out == source.T).all()


@settings(max_examples=6)
@given(st.integers(1, 70), st.integers(0, 31), st.sampled_from([0, 8, 16]))
def test_tiles_that_step_by_their_height_write_each_scalar_once(length, offset, overlap):
    copy, height = ms.TileCopy(ms.uint16, (32, 3), 32), 32 - overlap

    def kernel(source, out):
        tile, top = copy.tile(), cuda.blockIdx.x * height - overlap
        copy.load(source, (top, 0), tile)
        copy.store_transposed(out, (0, top), tile, overlap)

    source = random_array((length, 3), np.uint16)
    out = aligned(np.zeros((3, length), np.uint16), 2 * offset)
    trace = ms.trace(kernel, -(-(length + overlap) // height), 32, source, out).assert_no_races()
    requests = trace.select(op="store", space="global").requests
    assert sum(request.nbytes * len(request.addresses) for request in requests) == out.nbytes
    assert (out == source.T).all()


def byte_transposer(shape, overlap):
    copy = ms.TileCopy(ms.uint8, shape, 32, ms.swizzled(shape, ms.uint8, rows_apart=16))
    return lambda out: copy.store_transposed(out, (0, 0), copy.tile(), overlap)


@pytest.mark.parametrize("pitch, overlap", [(128, 0), (129, 32)])
def test_an_inner_tile_has_only_wide_stores_and_no_bank_conflicts(pitch, overlap):
    trace = ms.trace(byte_transposer((128, 16), overlap), 1, 32, np.zeros((16, pitch), np.uint8))
    assert {request.nbytes for request in trace.select(op="store").requests} == {16}
    trace.assert_no_bank_conflicts()


def test_a_ragged_end_is_written_by_one_request():
    trace = ms.trace(byte_transposer((32, 16), 0), 1, 32, np.zeros((16, 33), np.uint8))
    narrow = [request for request in trace.select(op="store").requests if request.nbytes == 1]
    assert len(narrow) == 16  # two lines' starts or ends in each


@pytest.mark.parametrize("overlap", [0, 32])
def test_the_report_gives_the_stores_width(compiler, overlap):
    report = ms.inspect(compiler.jit(byte_transposer((128, 16), overlap)), "uint8[:, ::1]")
    wide = [x for x in report.accesses if x.space == "global" and not x.edge]
    assert {access.nbytes for access in wide} == {16} and report.local_bytes == 0


@pytest.mark.parametrize(
    "scalar, shape, threads, index, overlap, error, complaint",
    [
        (ms.uint8, (32, 16), 48, (0, 0), 0, ms.UsageError, "whole warps"),
        (ms.uint8, (48, 16), 32, (0, 0), 0, ms.UsageError, "power of two from 16 to 512"),
        (ms.uint8, (2, 16, 16), 32, (0, 0), 0, ms.UsageError, "two axes"),
        (ms.uint8, (64, 16), 32, (0, 0), 8, ms.UsageError, r"Python int in \[0, 16, 32\]"),
        (ms.uint8, (32, 16), 32, (0, 0), 32, ms.UsageError, r"Python int in \[0, 16\]"),
        (ms.int4, (32, 16), 32, (0, 1), 0, ValueError, "inside a byte"),
        (ms.uint16, (8, 8), 32, (0, 0), 0, ValueError, "items are misaligned"),
    ],
)
def test_refusals(simulator, scalar, shape, threads, index, overlap, error, complaint):
    copy = ms.TileCopy(scalar, shape, threads)
    out = aligned(np.ones((16, 64), holder(scalar)), offset_bytes=1)
    with pytest.raises(error, match=complaint):
        simulator.launch(
            lambda out: copy.store_transposed(out, index, copy.tile(), overlap), 1, threads, out
        )
    assert (out == 1).all()


def test_the_tile_may_be_written_just_before_and_just_after():
    copy = ms.TileCopy(ms.int32, (4, 64), 64)

    def kernel(out):
        tile, column = copy.tile(), 63 - cuda.threadIdx.x
        for top in (0, 4):
            for row in range(4):
                tile[row, column] = column * 8 + top + row
            copy.store_transposed(out, (0, top), tile)

    out = aligned(np.zeros((64, 8), np.int32))
    ms.trace(kernel, 1, 64, out).assert_no_races()
    assert (out.ravel() == np.arange(512)).all()


COPY = ms.TileCopy(ms.int32, (8, 4), 32)
PIPELINE = ms.Pipeline(COPY)


def stores_a_stale_stage(out):
    stages = PIPELINE.open()
    stages.fetch(out, (0, 0))
    stages.fetch(out, (0, 0))
    stale = stages.wait()
    stages.wait()
    stages.fetch(out, (0, 0))
    COPY.store_transposed(out, (0, 0), stale)


def gives_each_thread_its_overlap(out):
    COPY.store_transposed(out, (0, 0), COPY.tile(), cuda.threadIdx.x % 2 * 4)


@pytest.mark.parametrize(
    "kernel, threads, complaint",
    [
        (lambda out: COPY.store_transposed(out, (0, 0), COPY.tile()), 64, "built for 32"),
        (stores_a_stale_stage, 32, "being refilled"),
        (gives_each_thread_its_overlap, 32, "give the same"),
    ],
)
def test_misuse_shows_in_the_simulator(simulator, kernel, threads, complaint):
    with pytest.raises(ValueError, match=complaint):
        simulator.launch(kernel, 1, threads, np.zeros((8, 8), np.int32))
