from collections import Counter

import numpy as np
import pytest
from numba import cuda
from reference import array_of, codes_of, holder, random_array
from targets import Guarded, Prepared, aligned

import memspace as ms
from memspace.tracing import on_device

METHODS = ["registers", "cp.async", "tma"]
# (scalar, shape, threads, layout)
SHAPES = {
    "halves": (ms.float16, (16, 64), 32, ms.swizzled((16, 64), ms.float16)),
    "swizzle-64": (ms.int32, (8, 16), 15, ms.swizzled((8, 16), ms.int32)),
    "nibbles": (ms.int4, (8, 64), 32, ms.swizzled((8, 64), ms.int4)),
    "cube": (ms.float64, (2, 3, 6), 8, None),
    "line": (ms.uint8, (48,), 4, None),
    "padded": (ms.float32, (5, 6), 65, ms.row_major((5, 6), 1)),
    "part-round": (ms.float32, (5, 8), 4, None),
    "bytes": (ms.uint8, (3, 7), 4, None),
}
CASES = [(name, method) for name in SHAPES for method in METHODS]
CASES = [
    case
    for case in CASES
    if case not in {("padded", "tma"), ("bytes", "tma"), ("bytes", "cp.async")}
]


def arrays_and_origins(scalar, shape):
    """Arrays with one more axis than the tile, and tiles inside, across and outside them."""
    lanes = 128 // scalar.bits
    step, row_items = (
        max(8 // scalar.bits, 1),
        -(-shape[-1] // lanes) * 32 * 8 // max(scalar.bits, 8),
    )
    origins = [
        (0, 0),
        (1, lanes),
        (2, 3 * step),
        (-1, -lanes),
        (shape[0] + 1, lanes * 2),
        (0, 2**40),
    ]
    origins = np.array([(row,) * (len(shape) - 1) + (column,) for row, column in origins])
    outer = (2, *(n + 3 for n in shape[:-1]))
    for pitch, columns in (
        (row_items, np.s_[:-1]),
        (row_items + 1, np.s_[:]),
        (2 * row_items, np.s_[::2]),
    ):
        guarded = Guarded(random_array((*outer, pitch), holder(scalar)))
        yield guarded, guarded.array[..., columns], origins


def window(codes, origin, shape):
    """The index of a tile's scalars that lie in an array, and which of the tile's those are."""
    index = np.indices(shape) + origin.reshape(-1, *[1] * len(shape))
    inside = ((index >= 0) & (index < np.reshape(codes.shape, (-1, *[1] * len(shape))))).all(axis=0)
    return tuple(index[:, inside]), inside


def helpers(cuda_target, scalar, shape):
    """Device functions for any rank: an array's index, and a flat number's in the tile."""
    _, b, c = (*shape, 1, 1)[:3]
    index_of = [
        lambda origins, k: (1, origins[k, 0]),
        lambda origins, k: (1, origins[k, 0], origins[k, 1]),
        lambda origins, k: (1, origins[k, 0], origins[k, 1], origins[k, 2]),
    ]
    place_of = [
        lambda n: (n,),
        lambda n: (n // b, n % b),
        lambda n: (n // (b * c), n // c % b, n % c),
    ]
    return (cuda_target.device(by_rank[len(shape) - 1]) for by_rank in (index_of, place_of))


@pytest.mark.parametrize(
    "name, method, fill", [(*case, 0) for case in CASES] + [("cube", m, 3) for m in METHODS]
)
def test_load(cuda_target, name, method, fill):
    if cuda_target.name == "simulator" and method == "cp.async":
        pytest.skip("the simulator copies as under 'registers'")
    scalar, shape, threads, layout = SHAPES[name]
    copy, count = ms.TileCopy(scalar, shape, threads, layout, method), int(np.prod(shape))
    step = max(8 // scalar.bits, 1)
    peek, bits = ms.Load(scalar, step), getattr(ms, f"uint{max(scalar.bits, 8)}")
    index_of, place_of = helpers(cuda_target, scalar, shape)

    def kernel(array, origins, out):
        tile = copy.tile()
        for k in range(origins.shape[0]):
            copy.load(array, index_of(origins, k), tile, fill)
            for n in range(cuda.threadIdx.x, count // step, threads):
                out[k, n] = peek(tile, place_of(n * step)).view(bits)[0]

    for _, array, origins in arrays_and_origins(scalar, shape):
        out = np.zeros((len(origins), count // step), bits.name)
        cuda_target.launch(kernel, 1, threads, Prepared(copy, array), origins, out)
        codes = codes_of(array[1], scalar.bits)
        for origin, got in zip(origins, codes_of(out, scalar.bits), strict=True):
            expected = np.full(shape, np.float64(fill).view(np.uint64), codes.dtype)
            index, inside = window(codes, origin, shape)
            expected[inside] = codes[index]
            assert (got == expected.ravel()).all(), (array.strides, origin)


@pytest.mark.parametrize("in_pipeline", [False, True])
@pytest.mark.parametrize(
    "scalar, shape, threads, rows_apart",
    [(ms.uint8, (160, 64), 64, 16), (ms.uint16, (3, 1024), 32, 1), (ms.uint32, (21, 20), 15, 1)],
    ids=str,
)
def test_large_tiles_of_misaligned_rows(
    cuda_target, scalar, shape, threads, rows_apart, in_pipeline
):
    """Every overlap with the array's edges, to the scalar."""
    copy = ms.TileCopy(scalar, shape, threads, ms.swizzled(shape, scalar, rows_apart))
    pipeline, lanes = ms.Pipeline(copy), 128 // scalar.bits

    def by_load(array, origins, out):
        tile, k = copy.tile(), cuda.blockIdx.x
        copy.load(array, (origins[k, 0], origins[k, 1]), tile, 7)
        copy.store(out, (k, 0, 0), tile)

    def by_fetch(array, origins, out):
        stages, k = pipeline.open(), cuda.blockIdx.x
        stages.fetch(array, (origins[k, 0], origins[k, 1]), fill=7)
        copy.store(out, (k, 0, 0), stages.wait())

    array = aligned(random_array((shape[0] + 2, shape[1] + 3 * lanes + 1), scalar.name))
    origins = np.array([(k % 5 - 1, k) for k in range(-lanes - 1, 4 * lanes + 3)])
    origins = origins[[lanes + 1, 2 * lanes + 2]] if cuda_target.name == "simulator" else origins
    out = aligned(np.zeros((len(origins), *shape), scalar.name))
    kernel = by_fetch if in_pipeline else by_load
    cuda_target.launch(kernel, len(origins), threads, array, origins.copy(), out)
    padded = np.pad(array, 64, constant_values=7)
    for (row, column), got in zip(origins + 64, out, strict=True):
        assert (got == padded[row:, column:][: shape[0], : shape[1]]).all(), (row, column)


@pytest.mark.parametrize("name, method", [case for case in CASES if case[1] != "cp.async"])
def test_store(cuda_target, name, method):
    scalar, shape, threads, layout = SHAPES[name]
    copy, count = ms.TileCopy(scalar, shape, threads, layout, method), int(np.prod(shape))
    step = max(8 // scalar.bits, 1)
    poke, unit = ms.Store(scalar, step), ms.Vector(f"uint{max(scalar.bits, 8)}", 1)
    index_of, place_of = helpers(cuda_target, scalar, shape)

    def kernel(array, origins, values):
        tile = copy.tile()
        for k in range(origins.shape[0]):
            for n in range(cuda.threadIdx.x, count // step, threads):
                poke(tile, place_of(n * step), unit(values[k, n]).view(scalar))
            copy.store(array, index_of(origins, k), tile)

    for guarded, array, origins in arrays_and_origins(scalar, shape):
        values = random_array((len(origins), count // step), unit.scalar.name, 1)
        before, codes = guarded.array.copy(), codes_of(array[1], scalar.bits)
        for origin, tile in zip(origins, codes_of(values, scalar.bits), strict=True):
            index, inside = window(codes, origin, shape)
            codes[index] = tile.reshape(shape)[inside]
        original = array[1].copy()
        cuda_target.launch(kernel, 1, threads, Prepared(copy, array), origins, values)
        assert array[1].tobytes() == array_of(codes, scalar.bits).tobytes(), array.strides
        array[1] = original
        assert guarded.array.tobytes() == before.tobytes()
        guarded.assert_intact()


@pytest.mark.parametrize(
    "scalar, shape, threads",
    [
        (ms.uint8, (17, 48), 15),
        (ms.uint8, (9, 8), 4),
        (ms.uint4, (17, 32), 32),
        (ms.uint16, (9, 6), 8),
        (ms.uint32, (5, 16), 8),
        (ms.uint64, (3, 4), 2),
    ],
    ids=str,
)
def test_a_store_to_rows_of_every_misalignment(cuda_target, scalar, shape, threads):
    copy, first = ms.TileCopy(scalar, shape, threads), max(8 // scalar.bits, 1)

    def kernel(source, out):
        tile = copy.tile()
        copy.load(source, (0, 0), tile)
        copy.store(out, (1, first), tile)

    rows, items = shape[0], shape[1] // first
    source = aligned(random_array((rows, items), holder(scalar)))
    out = aligned(random_array((rows + 2, items + 3), holder(scalar), 1))
    expected = out.copy()
    expected[1:-1, 1:-2] = source
    cuda_target.launch(kernel, 1, threads, source, out)
    assert (out == expected).all()


@pytest.mark.parametrize(
    "scalar, length, ends", [(ms.uint8, 256, [8, 4, 2, 1, 1]), (ms.uint16, 128, [8, 4, 2, 2])]
)
def test_only_the_ends_of_misaligned_rows_are_stored_narrowly(scalar, length, ends):
    copy = ms.TileCopy(scalar, (16, length), 32)

    def kernel(out):
        copy.store(out, (0, 0), copy.tile())

    trace = ms.trace(kernel, 1, 32, np.zeros((16, length + 1), scalar.name))
    requests = trace.select(op="store").requests
    widths = Counter(request.nbytes for request in requests for _ in request.addresses)
    assert widths == Counter(([16] * 15 + ends) * 16)


def test_a_store_to_misaligned_items_is_refused(simulator):
    copy = ms.TileCopy(ms.uint16, (2, 8), 2)
    out = aligned(np.zeros(33, np.uint8))[1:].view(np.uint16).reshape(2, 8)
    with pytest.raises(ValueError, match="items are misaligned"):
        simulator.launch(lambda out: copy.store(out, (0, 0), copy.tile()), 1, 2, out)


@pytest.mark.parametrize("column", [0, 15, 16, 17, 18, 33])
def test_shifted_loads_stay_inside_the_rows(column):
    copy, pitch, length = ms.TileCopy(ms.uint8, (16, 32), 32), 129, 65

    def kernel(array):
        copy.load(array, (0, column), copy.tile())

    trace = ms.trace(kernel, 1, 32, on_device(np.zeros((16, pitch), np.uint8))[:, :length])
    requests = trace.select(op="load").requests
    assert (
        max(start % pitch + r.nbytes for r in requests for start in r.addresses.values()) <= length
    )


def test_the_ends_of_misaligned_rows_are_loaded_by_neighbouring_threads():
    copy = ms.TileCopy(ms.uint8, (32, 32), 32)
    trace = ms.trace(lambda x: copy.load(x, (0, 0), copy.tile()), 1, 32, np.zeros((32, 65), "u1"))
    narrow = [x for x in trace.select(op="load", space="global").requests if x.nbytes == 1]
    assert [len({start // 65 for start in x.addresses.values()}) for x in narrow] == [2] * 16


def test_only_the_ends_of_a_wide_tile_are_loaded_narrowly():
    copy = ms.TileCopy(ms.int32, 1024, 32)
    trace = ms.trace(lambda x: copy.load(x, -1, copy.tile()), 1, 32, np.zeros(1022, np.int32))
    narrow = [x for x in trace.select(op="load", space="global").requests if x.nbytes == 4]
    assert sorted(len(request.addresses) for request in narrow) == [3, 3, 4, 4]


def test_shifted_loads_fetch_whole_lines(compiler):
    kernel, arguments = round_trip(ms.TileCopy(ms.float32, (32, 32), 128, method="registers"))
    assert "LDG.E.LTC128B.128" in ms.inspect(compiler.jit(kernel), arguments).sass


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("stages, lead", [(2, 1), (4, 3), (4, 1)])
def test_a_pipeline_gives_the_tiles_in_order(cuda_target, method, stages, lead):
    rows = ms.TileCopy(ms.int32, (8, 32), 32, ms.swizzled((8, 32), ms.int32), method)
    line = ms.TileCopy(ms.uint8, 32, 32)
    pipeline = ms.Pipeline(rows, line, stages=stages)

    def kernel(matrix, vector, out):
        odd = ms.shared_array(3, ms.uint8)  # so that the tiles would not be aligned by chance
        odd[cuda.threadIdx.x % 3] = 0
        ring, thread = pipeline.open(), cuda.threadIdx.x
        for step in range(-lead, out.shape[0]):
            if step >= 0:
                tile, run = ring.wait()
                out[step, thread] = tile[step % 8, thread] * 1000 + run[thread] + odd[step % 3]
                run[thread] = 0xFF  # the next fill must overwrite this, past the edge too
            ahead = step + lead
            if ahead < out.shape[0]:
                ring.fetch(matrix, (0, ahead * 32), vector, ahead * 32)

    matrix = Guarded(np.arange(8 * 300, dtype=np.int32).reshape(8, 300)).array
    vector, out = Guarded(random_array(290, np.uint8)).array, np.zeros((11, 32), np.int64)
    cuda_target.launch(kernel, 1, 32, Prepared(rows, matrix), vector, out)
    padded = np.pad(matrix, ((0, 0), (0, 52))).reshape(8, 11, 32)[np.arange(11) % 8, np.arange(11)]
    assert (out == padded * 1000 + np.pad(vector, (0, 62)).reshape(11, 32)).all()


LINE, NIBBLES = ms.TileCopy(ms.int32, 8, 2), ms.TileCopy(ms.int4, 8, 2)
RING, BY_TMA = ms.Pipeline(LINE, stages=2), ms.TileCopy(ms.int32, 8, 2, method="tma")


def reads_a_stage_before_its_wait(array):
    ring = RING.open()
    ring.fetch(array, 0)
    ring.fetch(array, 8)
    stale = ring.wait()
    ring.wait()
    ring.fetch(array, 0)
    array[0] = stale[0]


def fetches_too_far_ahead(array):
    ring = RING.open()
    for _ in range(3):
        ring.fetch(array, 0)


@pytest.mark.parametrize(
    "kernel, error, complaint",
    [
        (reads_a_stage_before_its_wait, ValueError, "being refilled"),
        (fetches_too_far_ahead, ValueError, "all 2 stages are in use"),
        (lambda array: RING.open().wait(), ValueError, "nothing has been fetched"),
        (lambda array: RING.open().fetch(array), ms.UsageError, "an array and an index"),
        (lambda array: BY_TMA.load(array, 0, BY_TMA.tile()), ms.UsageError, "copy.prepare"),
        (lambda array: NIBBLES.tile().__setitem__(0, 1), ms.UsageError, "write whole bytes"),
        (lambda array: LINE.load(array, 0, array), ms.UsageError, "use copy.tile"),
        (
            lambda array: BY_TMA.load((array, np.empty((7, 0), np.uint8)), 0, BY_TMA.tile()),
            ValueError,
            "another TileCopy",
        ),
    ],
)
def test_misuse_shows_in_the_simulator(simulator, kernel, error, complaint):
    with pytest.raises(error, match=complaint):
        simulator.launch(kernel, 1, 2, np.zeros(16, np.int32))


@pytest.mark.parametrize(
    "build, complaint",
    [
        (lambda: ms.TileCopy(ms.int4, (4, 3), 32), "share a byte"),
        (lambda: ms.TileCopy(ms.int8, (4, 6), 32, method="cp.async"), "4, 8 or 16"),
        (lambda: ms.TileCopy(ms.int8, (4, 16), 32, ms.row_major((16, 4))), "agree"),
        (lambda: ms.TileCopy(ms.int8, (4, 32), 8, ms.Layout((4, 32), (0, 1))), "one place"),
        (lambda: ms.TileCopy(ms.int8, (128, 128), 2), "more threads"),
        (lambda: ms.TileCopy(ms.int8, (300, 16), 32, method="tma"), "up to 256"),
        (
            lambda: ms.TileCopy(ms.int8, (8, 256), 32, ms.swizzled((8, 256), ms.int8), "tma"),
            "32, 64",
        ),
        (lambda: ms.Pipeline(LINE, stages=1), "from 2 to 8"),
        (lambda: ms.Pipeline(LINE, ms.TileCopy(ms.int8, 16, 4)), "one block"),
        (lambda: ms.Pipeline(ms.TileCopy(ms.float32, (128, 128), 256), stages=4), "no GPU gives"),
    ],
)
def test_refused_when_built(build, complaint):
    with pytest.raises(ms.PolicyError, match=complaint):
        build()


def round_trip(copy):
    def kernel(source, out):
        tile = copy.tile()
        copy.load(source, (cuda.blockIdx.x * 32, 0), tile)
        copy.store(out, (cuda.blockIdx.x * 32, 0), tile)

    array = copy.prepare(np.zeros((1, 1), np.float32))
    return kernel, (array, array)


@pytest.mark.parametrize(
    "method, arch, said, instruction",
    [
        (None, "sm_75", "16-byte cp.async from sm_80, else loads", "LDG.E.128"),
        (None, "sm_80", "16-byte cp.async", "LDGSTS.E.BYPASS.LTC128B.128"),
        ("registers", "sm_100", "16-byte loads", "LDG.E.128"),
        ("tma", "sm_90", "TMA", "UTMALDG"),
        ("tma", "sm_100", "TMA", "UTMASTG"),
    ],
)
def test_the_repr_and_the_report_say_which_access(compiler, method, arch, said, instruction):
    copy = ms.TileCopy(ms.float32, (32, 32), 128, method=method)
    kernel, arguments = round_trip(copy)
    report = ms.inspect(compiler.jit(kernel), arguments, arch=arch)
    assert said in repr(copy) and report.local_bytes == 0
    assert any(instruction in access.instruction for access in report.accesses)
    assert {access.nbytes for access in report.accesses if not access.edge} <= {16, None}


@pytest.mark.parametrize(
    "method, arch, needed", [("cp.async", "sm_75", "sm_80"), ("tma", "sm_89", "sm_90")]
)
def test_a_method_is_gated_by_architecture(compiler, method, arch, needed):
    kernel, arguments = round_trip(ms.TileCopy(ms.float32, (32, 32), 128, method=method))
    with pytest.raises(Exception, match=f"not available on {arch}: it needs {needed}"):
        ms.inspect(compiler.jit(kernel), arguments, arch=arch)


def test_too_much_shared_memory_for_the_architecture_is_explained(compiler):
    def kernel(out):
        staged = ms.shared_array(20_000, ms.int32)
        staged[out[0]] = 1
        out[1] = staged[out[2]]

    with pytest.raises(ValueError, match=r"80000 bytes of shared memory.*sm_90a"):
        ms.inspect(compiler.jit(kernel), "int32[::1]")
    assert ms.inspect(compiler.jit(kernel), "int32[::1]", "sm_90a").shared_bytes >= 80_000


@pytest.mark.parametrize("method", [None, "tma"])
@pytest.mark.parametrize("has_left_over", [False, True])
def test_a_pipeline_opens_again(cuda_target, method, has_left_over):
    copy = ms.TileCopy(ms.int32, (1, 32), 32, method=method)
    pipeline = ms.Pipeline(copy, stages=3)

    def kernel(source, out):
        for row in range(0, out.shape[0], 2):
            stages = pipeline.open()
            stages.fetch(source, (row, 0))
            if has_left_over:
                stages.fetch(source, (row + 1, 0))
            out[row, cuda.threadIdx.x] = stages.wait()[0, cuda.threadIdx.x]
        if has_left_over:
            stages.wait()

    source = np.arange(40 * 32, dtype=np.int32).reshape(40, 32)
    out = np.zeros_like(source)
    cuda_target.launch(kernel, 1, 32, Prepared(copy, aligned(source)), out)
    assert (out[::2] == source[::2]).all()


@pytest.mark.parametrize("column", [2**62, 2**63 - 128])
def test_a_tile_far_outside_the_array_is_all_fill(cuda_target, column):
    copy = ms.TileCopy(ms.int32, (1, 128), 32)

    def kernel(source, columns, out):
        tile = copy.tile()
        copy.load(source, (0, columns[0]), tile)
        copy.store(out, (0, 0), tile)

    source, out = (aligned(np.ones((1, 128), np.int32)) for _ in range(2))
    cuda_target.launch(kernel, 1, 32, source, np.array([column]), out)
    assert not out.any()


def test_a_pipeline_opened_again_waits_for_nothing_that_was_not_fetched(compiler):
    copy = ms.TileCopy(ms.int32, (1, 32), 32, method="tma")
    pipeline = ms.Pipeline(copy, stages=3)

    def kernel(source, out):
        for row in range(out.shape[0]):
            stages = pipeline.open()
            stages.fetch(source, (row, 0))
            out[row, cuda.threadIdx.x] = stages.wait()[0, cuda.threadIdx.x]

    rows = np.zeros((4, 32), np.int32)
    text = ms.inspect(compiler.jit(kernel), (copy.prepare(rows), rows), "sm_90a").ptx
    assert text.count("@done bra FINISH") == text.count("mbarrier.arrive") > 0


def test_threads_that_disagree_are_an_error_in_the_simulator(simulator):
    copy = ms.TileCopy(ms.int32, (4, 8), 8)
    pipeline = ms.Pipeline(copy)

    def own_rows(x):
        copy.load(x, (cuda.threadIdx.x, 0), copy.tile())

    def own_fetches(x):
        pipeline.open().fetch(x, (0, cuda.threadIdx.x * 4))

    def some_store(x):
        tile = copy.tile()
        if cuda.threadIdx.x < 3:
            copy.store(x, (0, 0), tile)

    complaints = {own_rows: "give the same", own_fetches: "give the same", some_store: "Only 3 of"}
    for kernel, complaint in complaints.items():
        with pytest.raises(ValueError, match=complaint):
            simulator.launch(kernel, 1, 8, np.zeros((8, 8), np.int32))
