import numpy as np
import pytest
from numba import cuda
from reference import array_of, codes_of, holder, random_array
from targets import Guarded

import memspace as ms
from memspace.tiles.block import ALGORITHMS

# (scalar, threads, items)
SHAPES = [
    (ms.float32, 15, 3),
    (ms.float64, 15, 4),
    (ms.uint8, 65, 7),
    (ms.int4, 65, 6),
    (ms.float16, 256, 16),
    (ms.float64, 64, 6),
    (ms.bin1, 32, 32),
]
CASES = [
    pytest.param(*shape, algorithm, id="{}-{}x{}-{}".format(*shape, algorithm))
    for shape in SHAPES
    for algorithm in ALGORITHMS
    if algorithm != "warp_transpose" or shape[1] % 32 == 0
]
every_case = pytest.mark.parametrize("scalar, threads, items, algorithm", CASES)


def unsigned(scalar):
    return {1: ms.bin1, 4: ms.uint4}.get(scalar.bits) or getattr(ms, f"uint{scalar.bits}")


def positions(threads, items, algorithm):
    numbers = np.arange(threads * items)
    return (
        numbers.reshape(items, threads).T
        if algorithm == "striped"
        else numbers.reshape(threads, items)
    )


def tiles(scalar, threads, items):
    """A row's length, and (first, end) for an aligned, a misaligned, a cut and an early tile."""
    size, step = threads * items, max(8 // scalar.bits, 1)
    length = -(-(size + 200) // 128) * 128
    return length, np.array(
        [(0, length), (5 * step, length), (length - 9 * step, length - 1), (-3 * step, 10)]
    )


@every_case
def test_load(cuda_target, scalar, threads, items, algorithm):
    load, bits = ms.BlockLoad(scalar, threads, items, algorithm), unsigned(scalar)

    def kernel(rows, places, out):
        for k in range(places.shape[0]):
            vector = load(rows, (1, places[k, 0]), end=places[k, 1]).view(bits)
            for item in range(items):
                out[k, cuda.threadIdx.x, item] = vector[item]

    length, places = tiles(scalar, threads, items)
    places[1, 0] += 1  # a load may start inside a byte
    rows = Guarded(
        random_array((2, length * scalar.bits // 8), np.uint8).view(holder(scalar))
    ).array
    out = np.zeros((len(places), threads, items), np.uint64)
    cuda_target.launch(kernel, 1, threads, rows, places, out)
    codes = codes_of(rows[1], scalar.bits)
    for (first, end), got in zip(places, out, strict=True):
        index = first + positions(threads, items, algorithm)
        assert (got == np.where((index >= 0) & (index < end), codes[index % length], 0)).all()


@every_case
def test_store(cuda_target, scalar, threads, items, algorithm):
    store, blank = (
        ms.BlockStore(scalar, threads, items, algorithm),
        ms.Vector(unsigned(scalar), items),
    )

    def kernel(rows, places, values):
        vector = blank.fill(0)
        for item in range(items):
            vector = vector.replace(item, values[cuda.threadIdx.x, item])
        for k in range(places.shape[0]):
            store(rows, (k, places[k, 0]), vector.view(scalar), end=places[k, 1])

    length, places = tiles(scalar, threads, items)
    rows = Guarded(random_array((4, length * scalar.bits // 8), np.uint8).view(holder(scalar)))
    values = random_array((threads, items), f"uint{max(scalar.bits, 8)}", 1) >> max(
        8 - scalar.bits, 0
    )
    codes = codes_of(rows.array, scalar.bits)
    for row, (first, end) in zip(codes, places, strict=True):
        index = first + positions(threads, items, algorithm)
        inside = (index >= 0) & (index < end)
        row[index[inside]] = values[inside]
    cuda_target.launch(kernel, 1, threads, rows.array, places, values)
    assert rows.array.tobytes() == array_of(codes, scalar.bits).tobytes()
    rows.assert_intact()


@pytest.mark.parametrize("step", [1, 2])
def test_every_pair_of_offsets_in_a_two_dimensional_block(cuda_target, step):
    load, store = ms.BlockLoad(ms.uint8, 32, 16), ms.BlockStore(ms.uint8, 32, 16)

    def kernel(source, out):
        row = cuda.blockIdx.x
        store(out, (row, row), load.masked(source, (row, 15 - row), fill=9), where=row != 7)

    source, out = random_array((16, 520), np.uint8), Guarded(np.zeros((16, 528 * step), np.uint8))
    cuda_target.launch(kernel, 16, (8, 4), source, out.array[:, ::step])
    expected = np.zeros_like(out.array)
    for row in set(range(16)) - {7}:
        expected[row, ::step][row : row + 512] = np.append(source[row], [9] * 7)[15 - row :][:512]
    assert (out.array == expected).all()
    out.assert_intact()


@pytest.mark.parametrize(
    "build, complaint",
    [
        (lambda: ms.BlockLoad(ms.int8, 65, 4, "warp_transpose"), "whole warps"),
        (lambda: ms.BlockStore(ms.int4, 32, 3), "share a byte"),
        (lambda: ms.BlockLoad(ms.int4, 32, 3, "transpose"), "share a byte"),
        (lambda: ms.BlockLoad(ms.int8, 2048, 4), "from 1 to 1024"),
        (lambda: ms.BlockLoad(ms.float64, 32, 33), "from 1 to 32"),
        (lambda: ms.BlockLoad(ms.int8, 32, 4, "fast"), "one of"),
    ],
)
def test_an_algorithm_that_cannot_serve_says_so(build, complaint):
    with pytest.raises(ms.PolicyError, match=complaint):
        build()


def test_the_tuned_algorithm_gives_way_where_it_cannot_serve():
    assert ms.BlockLoad(ms.int8, 65, 16).algorithm_on("sm_80") == "transpose"
    assert ms.BlockLoad(ms.int4, 64, 3).algorithm_on("sm_80") == "vectorize"


def test_the_block_must_be_the_policy_s(simulator):
    load = ms.BlockLoad(ms.int32, 4, 2)

    def kernel(array):
        load(array, 0)

    with pytest.raises(ValueError, match="has 5 threads, but this was built for 4"):
        simulator.launch(kernel, 1, 5, np.zeros(8, np.int32))
    with pytest.raises(ms.UsageError, match="block or a warp"):
        kernel(np.zeros(8, np.int32))


@pytest.mark.parametrize(
    "threads, algorithm",
    [(64, "warp_transpose"), (64, "transpose"), (15, "transpose"), (65, "transpose")],
)
@pytest.mark.parametrize("items", [1, 2, 3, 4, 8, 12, 16, 24, 64])
def test_transposes_are_free_of_bank_conflicts(threads, algorithm, items):
    load, store = (k(ms.int32, threads, items, algorithm) for k in (ms.BlockLoad, ms.BlockStore))

    def kernel(source, out):
        store(out, 0, load(source, 0))

    source = np.arange(threads * items, dtype=np.int32)
    out = np.zeros_like(source)
    ms.trace(kernel, 1, threads, source, out).assert_no_bank_conflicts()
    assert (out == source).all()


@pytest.mark.parametrize("algorithm", ["vectorize", "transpose", "warp_transpose"])
def test_interior_tiles_are_wide(compiler, algorithm):
    load, store = (kind(ms.float16, 128, 16, algorithm) for kind in (ms.BlockLoad, ms.BlockStore))

    def kernel(source, out):
        i = cuda.blockIdx.x * load.tile_size
        store(out, i, load(source, i))

    report = ms.inspect(compiler.jit(kernel), "float16[::1], float16[::1]")
    assert {access.nbytes for access in report.accesses if not access.edge} == {16}
    assert {access.space for access in report.accesses if not access.edge} <= {"global", "shared"}
    assert report.local_bytes == 0


@pytest.mark.parametrize("shape, stride", [((6, 8), (1, 8)), ((8, 6), (1, 9))])
def test_a_tile_with_gaps_is_read_piece_by_piece(cuda_target, shape, stride):
    layout = ms.Layout((shape,), (stride,))
    load, store = ms.BlockLoad(ms.int32, 12, 4, "vectorize"), ms.Store(ms.int32, 4)

    def kernel(out):
        tile, first = ms.shared_tile(layout, ms.int32), cuda.threadIdx.x * 4
        for k in range(4):
            tile[first + k] = first + k
        cuda.syncthreads()
        store.masked(out, first, load(tile, 0))

    out = np.zeros(48, np.int32)
    cuda_target.launch(kernel, 1, 12, out)
    assert out.tolist() == list(range(48))


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_threads_that_disagree_are_an_error_in_the_simulator(simulator, algorithm):
    load, store = (kind(ms.int32, 64, 2, algorithm) for kind in (ms.BlockLoad, ms.BlockStore))

    def by_thread(out):
        store(out, 0, store.access_type.fill(1), where=cuda.threadIdx.x == 0)

    def by_warp(out):
        load(out, cuda.threadIdx.x // 32 * 64)

    for kernel in (by_thread, by_warp):
        with pytest.raises(ValueError, match="All must give the same"):
            simulator.launch(kernel, 1, 64, np.zeros(256, np.int32))


def test_a_bad_argument_is_not_taken_for_disagreement(simulator):
    load = ms.BlockLoad(ms.int32, 8, 2)

    def kernel(x):
        load(x, 0, where=x)

    with pytest.raises(ms.UsageError, match="where is an array of int32"):
        simulator.launch(kernel, 1, 8, np.zeros(16, np.int32))
