"""Advice on accesses that a wider `ms.Load` could not replace."""

import pytest
from numba import cuda

import memspace as ms

each_arch = pytest.mark.parametrize("arch", ["sm_80", "sm_100"])


def advice_of(report):
    return " ".join(note.message for note in report.advice)


@pytest.mark.parametrize(
    "reduce, scalar, lanes, arch",
    [
        (ms.block_sum, ms.float32, 1, "sm_75"),
        (ms.block_sum, ms.float32, 3, "sm_100"),
        (ms.block_sum, ms.float64, 1, "sm_90"),
        (ms.block_min, ms.int32, 1, "sm_90"),
        (ms.block_max, ms.int16, 1, "sm_100"),
    ],
    ids=str,
)
def test_a_block_reduction_gets_no_advice(compiler, reduce, scalar, lanes, arch):
    vector = ms.Vector(scalar, lanes)

    def kernel(x):
        for row in range(x.shape[0]):
            total = reduce(vector.fill(x[row, cuda.threadIdx.x]))
            x[row, 0] = reduce(total * total).sum()

    report = ms.inspect(compiler.jit(kernel), f"{scalar}[:, ::1]", arch)
    purposes = {(access.space, access.purpose) for access in report.accesses}
    assert purposes == {("global", None), ("shared", "reduction")}
    assert "from x" in advice_of(report) and "shared" not in advice_of(report)


@pytest.mark.parametrize("count, share", [(32, ms.block_sum), (64, ms.warp_sum)])
def test_the_users_shared_memory_beside_a_reduction_still_gets_advice(compiler, count, share):
    def kernel(x):
        tile, t = ms.shared_array(count, ms.float32), cuda.threadIdx.x
        tile[t] = share(x[t])
        cuda.syncthreads()
        x[t] = tile[t ^ 1]

    advice = advice_of(ms.inspect(compiler.jit(kernel), "float32[::1]"))
    assert "a shared store" in advice and "a shared load" in advice


def product(tile, a_layout, b_layout, masked=False):
    """Its kernel and signature."""
    load_a, load_b = (ms.Load(ms.int8, fragment=f) for f in (tile.a(a_layout), tile.b(b_layout)))
    store = ms.Store(ms.int32, fragment=tile.acc())

    def exact(a, b, c):
        acc = store.access_type.fill(0)
        store(c, (0, 0), ms.mma(load_a(a, (0, 0)), load_b(b, (0, 0)), acc))

    def with_edges(a, b, c):
        acc = store.access_type.fill(0)
        for k in range(0, a.shape[1], 32):
            acc = ms.mma(load_a.masked(a, (0, k)), load_b.masked(b, (k, 0)), acc)
        store.masked(c, (0, 0), acc)

    return with_edges if masked else exact, "int8[:, ::1], int8[:, ::1], int32[:, ::1]"


MMA, WMMA = ms.Mma(ms.int8, (16, 8, 32)), ms.Wmma(ms.int8, (16, 16, 16))


@each_arch
@pytest.mark.parametrize(
    "form, array, way_out",
    [
        ((MMA, "row", "row"), "b", 'b("col")'),
        ((MMA, "row", "row", True), "b", 'b("col")'),
        ((WMMA, "row", "row"), "b", 'b("col")'),
        ((MMA, "col", "col"), "a", 'a("row")'),
    ],
    ids=str,
)
def test_an_operand_across_k_is_sent_to_the_other_layout(compiler, arch, form, array, way_out):
    kernel, signature = product(*form)
    (note,) = ms.inspect(compiler.jit(kernel), signature, arch).advice
    assert f"the load from {array}" in note.message and way_out in note.message


@each_arch
@pytest.mark.parametrize("tile", [MMA, WMMA], ids=str)
def test_operands_along_k_get_no_advice(compiler, arch, tile):
    kernel, signature = product(tile, "row", "col")
    assert ms.inspect(compiler.jit(kernel), signature, arch).advice == ()
