"""Products of every row of the tables, against NumPy's."""

import numpy as np
import pytest
from numba.core.runtime import _nrt_python, rtsys
from targets import COMPILERS, CUDA_TARGETS, TARGETS, Guarded, Njit, aligned

import memspace as ms
from memspace.vector.arch import Arch, compiling_for

from .matrices import (
    CASES,
    MMA_CASES,
    WMMA_CASES,
    Window,
    copier,
    hamming,
    numbers,
    run_warp,
    stored,
    sweep,
)


def operands(case, tile, space):
    """A, B and C in one layout and then in the other, each as a window and its load."""
    (m, n, k), turns = tile.shape, case.scalar.bits >= 8
    limit = 4 if case.accumulator is ms.float16 else 200  # so that every sum is exact
    parts = [
        (tile.a, case.scalar, (m, k), "row"),
        (tile.b, case.scalar, (k, n), "col"),
        (tile.acc, case.accumulator, (m, n), "row"),
        (tile.a, case.scalar, (m, k), "col" if turns else "row"),
        (tile.b, case.scalar, (k, n), "row" if turns else "col"),
        (tile.acc, case.accumulator, (m, n), "col"),
    ]
    for seed, (fragment, scalar, shape, layout) in enumerate(parts):
        load = ms.Load(scalar, space=space, fragment=fragment(layout))
        yield Window(scalar, shape, layout, seed, limit), load


def check_products(target, case, multiples, space, staged=False):
    """Every pair of layouts is multiplied, and each result is stored in the other layout."""
    tile, sums = case.tile(multiples), case.accumulator
    windows, loads = zip(*operands(case, tile, space), strict=True)
    load_a, load_b, load_c, load_a2, load_b2, load_c2 = loads
    at_a, at_b, at_c = (window.index for window in windows[:3])
    outs = [Window(sums, tile.shape[:2], layout, seed=9) for layout in ("col", "row")]
    store, store2 = (ms.Store(sums, space=space, fragment=tile.acc(out.layout)) for out in outs)
    other, other_reference = (ms.mma_xor, hamming) if case.scalar is ms.bin1 else (ms.mma, np.dot)

    def multiply(lane, a, b, c, a2, b2, c2, out, out2):
        x, y, x2, y2 = load_a(a, at_a), load_b(b, at_b), load_a2(a2, at_a), load_b2(b2, at_b)
        store(out, at_c, ms.mma(x, y2, ms.mma(x, y, load_c(c, at_c))))
        store2(out2, at_c, other(x2, y, other(x2, y2, load_c2(c2, at_c))))

    arrays = [window.array for window in (*windows, *outs)]
    run_warp(target, through_shared(target, multiply, arrays) if staged else multiply, *arrays)
    a, b, c, a2, b2, c2 = (window.matrix for window in windows)
    outs[0].assert_holds(a @ b + a @ b2 + c)
    outs[1].assert_holds(other_reference(a2, b2) + other_reference(a2, b) + c2)


def through_shared(target, body, arrays):
    """`body`, on shared copies of its eight arrays. The last two are copied back."""
    inner, copy = target.device(body), copier(target)
    shape_a, shape_b, shape_c, shape_a2, shape_b2, shape_c2, *_ = (x.shape for x in arrays)
    operand, sums = (getattr(ms, arrays[k].dtype.name) for k in (0, 2))

    def staged(lane, a, b, c, a2, b2, c2, out, out2):
        sa, sa2 = ms.shared_array(shape_a, operand), ms.shared_array(shape_a2, operand)
        sb, sb2 = ms.shared_array(shape_b, operand), ms.shared_array(shape_b2, operand)
        sc, sc2 = ms.shared_array(shape_c, sums), ms.shared_array(shape_c2, sums)
        so, so2 = ms.shared_array(shape_c2, sums), ms.shared_array(shape_c, sums)
        copy(lane, a, sa)
        copy(lane, b, sb)
        copy(lane, c, sc)
        copy(lane, a2, sa2)
        copy(lane, b2, sb2)
        copy(lane, c2, sc2)
        copy(lane, out, so)
        copy(lane, out2, so2)
        inner(lane, sa, sb, sc, sa2, sb2, sc2, so, so2)
        copy(lane, so, out)
        copy(lane, so2, out2)

    return staged


@sweep(
    TARGETS,
    CASES,
    {
        "njit": ("Wmma-float16-m8n32k16-float16", *map(str, MMA_CASES)),
        "simulator": ("Wmma-uint8-m32n8k16-int32", "Mma-bfloat16-float32", "Mma-bin1-int32"),
    },
)
def test_products_in_global_memory(target, case):
    check_products(target, case, (2, 3, 2), "global")


@sweep(CUDA_TARGETS, CASES, {"simulator": ("Wmma-int4-m8n8k32-int32",)})
def test_products_in_shared_memory(target, case):
    check_products(target, case, (1, 2, 2), "shared", staged=True)


@sweep(COMPILERS, [WMMA_CASES[0], MMA_CASES[0]])
@pytest.mark.parametrize("staged", [False, True], ids=["global", "shared"])
def test_a_generic_space_is_inferred(target, case, staged):
    check_products(target, case, (1, 1, 1), "generic", staged)


# Where an architecture multiplies otherwise than Hopper does.
OTHER_FORMS = {
    f"sm_{sm}-{case}": (sm, case)
    for case in MMA_CASES
    for sm, differs in [
        (75, case.row.needs.sm == 75),
        (80, case.scalar.bits < 8),
        (89, case.row.needs.sm == 89),
        (100, case.scalar is ms.bin1),
    ]
    if differs
}


@sweep(COMPILERS, OTHER_FORMS)
def test_the_forms_of_other_architectures(target, case):
    """Hopper runs the instructions that these choose, so their lane layouts are tested there."""
    if not target.compile_only and target.cuda.get_current_device().compute_capability < (9, 0):
        pytest.skip("this GPU may lack another architecture's instructions")
    sm, case = OTHER_FORMS[case]
    with compiling_for(Arch(sm)):
        check_products(target, case, (2, 1, 2), "global")


@pytest.mark.parametrize("family", [ms.Wmma, ms.Mma])
def test_packed_words_count_index_and_stride_with_the_extreme_nibbles(target, family):
    signed, unsigned = (family(scalar, (16, 8, 64)) for scalar in (ms.int4, ms.uint4))
    load_a = ms.Load(ms.Vector(ms.int4, 8), fragment=signed.a("row", stride=12))
    load_b = ms.Load(ms.int4, fragment=signed.b("col", stride=96))
    load_u = ms.Load(ms.Vector(ms.uint4, 8), fragment=unsigned.a("row"))
    load_v = ms.Load(ms.Vector(ms.uint4, 8), fragment=unsigned.b("col", stride=12))
    store = ms.Store(ms.int32, fragment=signed.acc("row", stride=12))
    assert (load_a.access_size, load_b.access_size, load_a.nbytes) == (128, 512, 512)

    def body(lane, flat, rows, out, word):
        zero = store.access_type.fill(0)
        store(out, 0, ms.mma(load_a(flat, word), load_b(flat, 8 * word), zero))
        store(out, 192, ms.mma(load_u(rows, (0, word)), load_v(flat, word), zero))

    codes = numbers(ms.uint4, (16, 96))
    codes[0], codes[1], codes[2] = 8, 15, 7
    words, out = aligned(stored(codes, ms.uint4).view(np.int32)), Guarded(np.full(384, 5, np.int32))
    run_warp(target, body, words.reshape(-1), words, out.array, 4)
    for values, got in zip(((codes ^ 8) - 8, codes), out.array.reshape(2, 16, 12), strict=True):
        assert (got[:, :8] == values[:, 32:] @ values[:8, 32:].T).all() and (got[:, 8:] == 5).all()
    assert (out.array[0], out.array[192 + 13]) == (64 * 64, 64 * 225)
    out.assert_intact()


@pytest.mark.parametrize("family", [ms.Wmma, ms.Mma])
def test_a_batch_of_hamming_distances_with_a_bias(target, family):
    tile, word = family(ms.bin1, (16, 8, 256)), ms.Vector(ms.bin1, 32)
    load_a, load_b = (ms.Load(word, fragment=part) for part in (tile.a(), tile.b()))
    bias_row = ms.Load(ms.int32, fragment=tile.acc("row", stride=0))
    bias_column = ms.Load(ms.int32, fragment=tile.acc("col", stride=0))
    store = ms.Store(ms.int32, fragment=tile.acc())

    def body(lane, codes, biases, out):
        for batch in range(out.shape[0]):
            sums = bias_row(biases[0], 8) + bias_column(biases, (batch, 0))
            for k in range(0, codes.shape[2], 8):
                a, b = load_a(codes, (batch, 0, k)), load_b(codes, (batch, 16, k))
                sums = ms.mma_xor(a, b, sums)
            store(out, (batch, 0, 0), sums)

    bits, biases = numbers(ms.bin1, (2, 24, 512)), numbers(ms.int32, (2, 16))
    out, codes = Guarded(np.zeros((2, 16, 8), np.int32)), stored(bits, ms.bin1).view(np.uint32)
    run_warp(target, body, aligned(codes), aligned(stored(biases, ms.int32)), out.array)
    for batch in (0, 1):
        distances = hamming(bits[batch, :16], bits[batch, 16:].T)
        assert (out.array[batch] == distances + biases[0, 8:] + biases[batch, :, None]).all()
    out.assert_intact()


@pytest.mark.parametrize("family", [ms.Wmma, ms.Mma])
def test_tf32_rounds_to_nearest_with_ties_away(target, family):
    tile = family(ms.tfloat32, (16, 16, 8))
    load_a, load_b = (ms.Load(ms.float32, fragment=part) for part in (tile.a(), tile.b()))
    store = ms.Store(ms.float32, fragment=tile.acc())

    def body(lane, a, identity, out):
        b, zero = load_b(identity, (0, 0)), store.access_type.fill(0)
        store(out, (0, 0), ms.mma(load_a(a, (0, 0)), b, zero))
        store(out, (16, 0), ms.mma(load_a.access_type.fill(1 + 2**-11), b, zero))

    a = np.random.default_rng(0).normal(size=(16, 8)).astype(np.float32)
    a[0, :4] = 1 + 2**-11, -1 - 2**-11, 1 + 2**-11 - 2**-23, 2 - 2**-23
    a.view(np.uint32)[15, 0] = 0x7F800001  # a NaN that truncation would make infinite
    out = aligned(np.zeros((32, 16), np.float32))
    run_warp(target, body, aligned(a), aligned(np.eye(16, 8, dtype=np.float32)), out)
    mantissas, exponents = np.frexp(a[:15].astype(np.float64))
    rounded = np.ldexp(np.trunc(mantissas * 2**11 + np.copysign(0.5, mantissas)), exponents - 11)
    assert (out[:15, :8] == rounded).all() and np.isnan(out[15]).all()
    assert (out[16:, :8] == 1 + 2**-10).all()


@sweep(TARGETS, [ms.float8_e4m3fn, ms.float8_e5m2], {"njit": ["float8_e5m2"], "simulator": []})
def test_every_finite_fp8_code(target, case):
    tile = ms.Mma(case, (16, 32, 32))
    load_a, load_b = (ms.Load(case, fragment=part) for part in (tile.a(), tile.b()))
    store = ms.Store(ms.float32, fragment=tile.acc())

    def body(lane, a, b, out):
        store(out, (0, 0), ms.mma(load_a(a, (0, 0)), load_b(b, (0, 0)), store.access_type.fill(0)))

    values = np.arange(512).astype(np.uint8).view(case.name).astype(np.float32).reshape(16, 32)
    values[~np.isfinite(values)] = 1
    out = aligned(np.zeros((16, 32), np.float32))
    run_warp(target, body, aligned(stored(values, case)), aligned(stored(np.eye(32), case)), out)
    assert (out == values).all()


def test_njit_frees_every_fragment():
    tile = ms.Mma(ms.int8, (16, 16, 32))
    load_a, load_b = (ms.Load(ms.int8, fragment=part) for part in (tile.a(), tile.b()))
    store = ms.Store(ms.int32, fragment=tile.acc())

    def body(lane, a, out):
        sums = store.access_type.fill(0)
        for k in range(0, 96, 32):
            sums = ms.mma(load_a.masked(a, (0, k)), load_b(a, (0, k)), sums) + 1
        store(out, (0, 0), sums.map(lambda x: x - 3))

    a, out = numbers(ms.int8, (16, 96)), aligned(np.zeros((16, 16), np.int32))
    run_warp(Njit(), body, aligned(stored(a, ms.int8)), out)
    _nrt_python.memsys_enable_stats()
    try:
        before = rtsys.get_allocation_stats()
        run_warp(Njit(), body, aligned(stored(a, ms.int8)), out)
        after = rtsys.get_allocation_stats()
    finally:
        _nrt_python.memsys_disable_stats()
    assert after.mi_alloc - before.mi_alloc == after.mi_free - before.mi_free > 12
    assert (out == a @ a.T).all()
