"""Each mistake, at the moment at which it is found: building, compiling or running."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from targets import Guarded, aligned

import memspace as ms

from .matrices import run_warp

WMMA, MMA = ms.Wmma(ms.float16, (16, 16, 16)), ms.Mma(ms.float16, (16, 16, 16))
NIBBLES = ms.Mma(ms.int4, (16, 8, 64))


def load_of(fragment, scalar=ms.float16, **options):
    return ms.Load(scalar, fragment=fragment, **options)


BAD_POLICIES = {
    "ms.tfloat32 keeps 10 bits": lambda: ms.Wmma(ms.float32, (16, 16, 8)),
    "Wmma got float8_e5m2, but multiplies": lambda: ms.Wmma(ms.float8_e5m2, (16, 16, 32)),
    r"takes \(m, n, k\)": lambda: ms.Mma(ms.int8, (16, 8)),
    r"multiple of \(16, 16, 16\) or \(8, 32, 16\)": lambda: ms.Wmma(ms.int8, (16, 8, 16)),
    r"multiple of \(16, 8, 64\)\.": lambda: ms.Mma(ms.int4, (16, 8, 32)),
    "layout is 'column'": lambda: MMA.a("column"),
    "stride is -8": lambda: MMA.a(stride=-8),
    "only accumulators can be stored": lambda: ms.Store(ms.float16, fragment=WMMA.a()),
    "got int8, but .* holds float16": lambda: load_of(MMA.b(), ms.int8),
    "got int32, but .* holds float32 or float16": lambda: load_of(WMMA.acc(), ms.int32),
    r"got Vector\(int4, 16\)": lambda: load_of(NIBBLES.a(), ms.Vector(ms.int4, 16)),
    "run along k": lambda: load_of(NIBBLES.a("col"), ms.int4),
    "stride is 40 bytes, but must be a multiple of 16": lambda: load_of(WMMA.a(stride=20)),
    "stride must cover a row": lambda: load_of(WMMA.a(stride=8)),
    "A load may also take 0": lambda: ms.Store(ms.float32, fragment=MMA.acc(stride=0)),
    "fixes access_size at 256": lambda: load_of(WMMA.a(), access_size=8),
    "are for vectors": lambda: load_of(WMMA.a(), cache="cg"),
    "use ms.TensorFragment": lambda: load_of(WMMA.a(), space="tensor"),
    "takes 512 registers": lambda: load_of(ms.Mma(ms.int8, (128, 128, 32)).acc(), ms.int32),
}


@pytest.mark.parametrize("complaint", BAD_POLICIES)
def test_bad_policies(complaint):
    with pytest.raises(ms.PolicyError, match=complaint):
        BAD_POLICIES[complaint]()


@pytest.mark.parametrize(
    "policy, kind, instruction",
    [
        (load_of(WMMA.b("row")), "WMMA_MATRIX", "wmma.load.b.sync.aligned.row.m16n16k16.f16"),
        (load_of(MMA.b("row"), space="shared"), "MMA_MATRIX", "ldmatrix.trans"),
        (ms.Store(ms.float32, None, "global", MMA.acc()), "MMA_MATRIX", "st.global.v2.b32"),
        (
            load_of(ms.TensorFragment("16x128b", 8), ms.int32, space="tensor"),
            "TENSOR_MATRIX",
            "tcgen05.ld.sync.aligned.16x128b.x2.b32",
        ),
    ],
)
def test_a_policy_is_a_value_that_names_its_instruction(policy, kind, instruction):
    twin = pickle.loads(pickle.dumps(policy))
    assert twin == policy and hash(twin) == hash(policy) and twin.access_type == policy.access_type
    assert policy.kind is ms.FragmentKind[kind]
    assert repr(policy).endswith(f": {instruction}>") and instruction in str(policy.plan)


wmma_a, wmma_b, wmma_c = load_of(WMMA.a()), load_of(WMMA.b()), load_of(WMMA.acc(), ms.float32)
mma_a, mma_b, mma_c = load_of(MMA.a()), load_of(MMA.b()), load_of(MMA.acc(), ms.float32)
store_c, flat_a = ms.Store(ms.float16, fragment=MMA.acc()), load_of(MMA.a(stride=24))
A, B, C, HALVES = mma_a.access_type, mma_b.access_type, mma_c.access_type, store_c.access_type
WMMA_C, INTEGERS = wmma_c.access_type, load_of(MMA.acc(), ms.int32).access_type
TALL = load_of(ms.Mma(ms.float16, (32, 16, 16)).acc(), ms.float32).access_type

BAD_CALLS = {
    "cannot become float16": lambda i, x: WMMA_C.fill(0).astype(ms.float16),
    "WMMA does not say": lambda i, x: WMMA_C.fill(0).map_indexed(lambda v, row, col: v),
    "needs a function": lambda i, x: C.fill(0).map_indexed(3),
    "WMMA moves whole tiles": lambda i, x: wmma_a.masked(x, (0, 0)),
    "can only be multiplied": lambda i, x: ms.maximum(A.fill(0), 0),
    "do not hold the same elements": lambda i, x: ms.maximum(C.fill(0), TALL.fill(0)),
    "takes an A, a B and an accumulator": lambda i, x: ms.mma(B.fill(0), A.fill(0), C.fill(0)),
    "Wmma.* do not fit": lambda i, x: ms.mma(A.fill(0), B.fill(0), WMMA_C.fill(0)),
    "32 x 16 .* do not fit": lambda i, x: ms.mma(A.fill(0), B.fill(0), TALL.fill(0)),
    "sums float16 in float32 or": lambda i, x: ms.mma(A.fill(0), B.fill(0), INTEGERS.fill(0)),
    "compares bin1": lambda i, x: ms.mma_xor(A.fill(0), B.fill(0), C.fill(0)),
    "a store never converts": lambda i, x: store_c(x, (0, 0), C.fill(0)),
    "the array holds uint16": lambda i, x: mma_c(x, (0, 0)),
    "give the fragment stride=": lambda i, x: mma_a(x[0], 0),
    "leave stride= out": lambda i, x: flat_a(x, (0, 0)),
    "no edges to mask": lambda i, x: flat_a.masked(x[0], 0),
}


@pytest.mark.parametrize("complaint", BAD_CALLS)
def test_bad_calls(cpu, complaint):
    with pytest.raises(cpu.refusal, match=complaint):
        run_warp(cpu, BAD_CALLS[complaint], halves(16, 16))


@pytest.mark.parametrize("complaint", ["cannot become float16", "WMMA moves whole tiles"])
def test_bad_calls_when_compiling_for_a_gpu(compiler, complaint):
    body = compiler.device(BAD_CALLS[complaint])

    def kernel(x):
        body(0, x)

    with pytest.raises(Exception, match=complaint):
        ms.inspect(compiler.jit(kernel), (halves(16, 16),))


def halves(*shape, offset_bytes=0):
    return aligned(np.zeros(shape, np.uint16), offset_bytes)


@pytest.mark.parametrize("load", [wmma_a, mma_a], ids=["Wmma", "Mma"])
def test_bad_loads(cpu, load):
    def body(lane, x, row, column):
        load(x, (row, column))

    for array, at, error, complaint in [
        (halves(4, 4), (0, 0), IndexError, "16 rows from row 0 are out of bounds.*has 4 rows"),
        (halves(16, 32), (0, 32), IndexError, "16 columns from column 32 are out of bounds"),
        (halves(32, 16), (-16, 0), IndexError, "from row -16 are out of bounds"),
        (halves(16, 16), (2**63 - 1, 0), IndexError, "out of bounds"),
        (halves(16, 32), (0, 4), ValueError, "column 4 is misaligned"),
        (halves(16, 16, offset_bytes=8), (0, 0), ValueError, "column 0 is misaligned"),
        (halves(16, 20), (0, 0), ValueError, "pitch of 40 bytes is misaligned"),
        (halves(16, 16)[::-1], (0, 0), ValueError, "pitch of -32 bytes"),
        (halves(16, 32)[:, ::2], (0, 0), ValueError, "last axis is strided"),
    ]:
        with pytest.raises(error, match=complaint):
            run_warp(cpu, body, array, *at)


def test_wmma_starts_on_32_bytes_and_mma_on_16():
    mma_a(halves(16, 32), (0, 8))
    with pytest.raises(ValueError, match="must start on 32 bytes"):
        wmma_a(halves(16, 32), (0, 8))


def test_other_bad_places():
    nibbles, packed = load_of(NIBBLES.a(), ms.int4), aligned(np.zeros((16, 64), np.uint8))
    flat_a(halves(15 * 24 + 16), 0)
    with pytest.raises(IndexError, match="376 columns from column 0"):
        flat_a(halves(15 * 24 + 15), 0)
    for call in (mma_a, mma_a.masked):
        with pytest.raises(IndexError, match=r"out of bounds on axis 0.*It is 2"):
            call(halves(2, 16, 16), (2, 0, 0))
    for call in (nibbles, nibbles.masked):
        with pytest.raises(ValueError, match="column 1 is misaligned"):
            call(packed, (0, 1))
    with pytest.raises(ValueError, match="items are misaligned"):
        mma_a.masked(halves(16, 16, offset_bytes=1), (0, 0))
    with pytest.raises(ValueError, match="fill is 8, but int4 holds"):
        nibbles.masked(packed, (0, 0), fill=8)
    overlapping = np.lib.stride_tricks.as_strided(halves(16, 16), strides=(16, 2))
    with pytest.raises(ValueError, match=r"pitch of 16 bytes .* at least 32"):
        store_c(overlapping, (0, 0), HALVES.fill(1))


def test_a_bad_store_writes_nothing(cpu):
    out = Guarded(np.zeros((20, 16), np.uint16))
    with pytest.raises(IndexError, match="row 8"):
        run_warp(cpu, lambda lane, x: store_c(x, (8, 0), HALVES.fill(1)), out.array)
    assert not out.array.any()
    out.assert_intact()


def half_a_warp(lane, x):
    if lane < 16:
        mma_a(x, (0, 0))


DIVERGENT = {
    "index": lambda lane, x: mma_a(x, (lane // 16, 0)),
    "array": lambda lane, x: mma_a(x[lane // 16 :], (0, 0)),
    "where": lambda lane, x: mma_a.masked(x, (0, 0), where=lane < 16),
    "end": lambda lane, x: store_c.masked(x, (0, 0), HALVES.fill(0), end=lane),
    "fill": lambda lane, x: C.fill(lane),
    "operand": lambda lane, x: C.fill(np.nan) * lane,
}


@pytest.mark.parametrize("name", DIVERGENT)
def test_the_simulator_refuses_threads_that_disagree(simulator, name):
    with pytest.raises(ValueError, match="must all give the same"):
        run_warp(simulator, DIVERGENT[name], halves(32, 16))


def test_the_simulator_refuses_part_of_a_warp(simulator):
    with pytest.raises(ValueError, match="take it out of the branch"):
        run_warp(simulator, half_a_warp, halves(16, 16))
    with pytest.raises(ValueError, match="needs a whole warp"):
        simulator.run(half_a_warp, 16, halves(16, 16))


def test_unchecked_policies_move_the_same_values():
    load = load_of(WMMA.acc(), ms.float32, checked=False)
    store = ms.Store(ms.float32, fragment=WMMA.acc("col"), checked=False)
    x, out = (aligned(np.arange(17 * 17, dtype=np.float32).reshape(17, 17)) for _ in range(2))
    store(out, (1, 1), load(x, (0, 1)))
    assert (out[1:, 1:] == x[:16, 1:].T).all()


@pytest.mark.parametrize(
    "case, complaint",
    [
        ("small_matrix", "16 rows from row 0 are out of bounds"),
        ("small_shared_matrix", "16 rows from row 0 are out of bounds"),
        ("misaligned_in_shared", "column 4 is misaligned"),
        ("odd_pitch", "pitch of 68 bytes is misaligned"),
        ("partial_warp", "needs a whole warp"),
    ],
)
def test_a_launch_fails_and_says_why_once(gpu, case, complaint):
    gpu.assert_launch_fails(Path(__file__).with_name("failing_launches.py"), case, complaint)
