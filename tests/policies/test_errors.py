"""Mistakes found on building a policy, on compiling and on running."""

import copy
import gc
import pickle
import sys
from pathlib import Path

import numba
import numpy as np
import pytest
from targets import Guarded, aligned

import memspace as ms


@pytest.mark.parametrize(
    "build, complaint",
    [
        (lambda: ms.Store(ms.int4, 3), "12 bits.*multiple of 2"),
        (lambda: ms.Load(ms.bin1, 4), "multiple of 8"),
        (lambda: ms.Load(ms.uint4, 4, packing="awq"), "awq words"),
        (lambda: ms.Load(ms.uint8, packing="high_first"), "4 or 1 bits"),
        (lambda: ms.Load(ms.uint4, packing="gptq"), "one of"),
        (lambda: ms.Load(ms.float32, 65), "260 bytes"),
        (lambda: ms.Load(ms.float32, 10**30), "at most 256"),
        (lambda: ms.Load(ms.float32, 0), "access_size is 0"),
        (lambda: ms.Load(ms.float32, 4.0), "access_size is 4.0"),
        (lambda: ms.Load(ms.float32, True), "access_size is True"),
        (lambda: ms.Load("complex64"), "not a scalar"),
        (lambda: ms.Load(float), "not a scalar"),
        (lambda: ms.Load(ms.int8, space="local"), "space is 'local'"),
        (lambda: ms.Load(ms.int8, space="tensor"), "fragment="),
        (lambda: ms.Load(ms.Vector(ms.int4, 8)), "fragment="),
        (lambda: ms.Load(ms.int8, 16, "global", "row"), "fragment is 'row'"),
        (lambda: ms.Load(ms.int8, space="shared", cache="cg"), "no cache"),
        (lambda: ms.Load(ms.int8, cache="nc"), "space='global'"),
        (lambda: ms.Load(ms.int8, cache="cg; trap"), "one of"),
        (lambda: ms.Store(ms.int8, space="global", cache="nc"), "store's cache hint"),
        (lambda: ms.Load(ms.int8, cache=("cg", "cs")), "keep one"),
        (lambda: ms.Load(ms.int8, cache=("L1::evict_last", "cg")), "keep one"),
        (lambda: ms.Load(ms.int8, space="global", cache=("nc", "lu")), "keep one"),
        (lambda: ms.Load(ms.int8, 32, max_bytes=32), "global memory alone"),
        (lambda: ms.Load(ms.int8, max_bytes=3), "max_bytes is 3"),
        (lambda: ms.Load(ms.int32, max_bytes=2), "split"),
        (lambda: ms.Load(ms.int8, checked="no"), "checked is 'no'"),
        (lambda: ms.AtomicAdd(ms.int8), "adds only"),
    ],
)
def test_refused_when_built(build, complaint):
    with pytest.raises(ms.PolicyError, match=complaint):
        build()


def test_a_policy_is_a_value():
    policy = ms.Load("float16", space="global", cache="nc")
    same = ms.Load(np.float16, 8, ms.MemorySpace.GLOBAL, cache=("nc",))
    assert policy == same == pickle.loads(pickle.dumps(policy)) == copy.deepcopy(policy)
    assert len({policy, same, ms.Load("float16"), ms.Store("float16")}) == 3
    assert (policy.scalar, policy.access_size, policy.nbytes) == (ms.float16, 8, 16)
    assert (policy.kind, policy.access_type) == (ms.FragmentKind.SCALAR, ms.Vector(ms.float16, 8))
    assert "ld.global.nc.v4.b32" in repr(policy)
    for name in ("access_size", "request", "novel"):
        with pytest.raises(AttributeError):
            setattr(policy, name, 4)


load, store = ms.Load(ms.int32, 4), ms.Store(ms.int32, 4)
MISUSES = {
    "the array holds float32": lambda i, ints, floats: load(floats, 0),
    "2 parts and the array 1": lambda i, ints, floats: load(ints, (0, 0)),
    "index is float64": lambda i, ints, floats: load(ints, i / 2),
    "end is float64": lambda i, ints, floats: load.masked(ints, 0, end=i / 2),
    "must be an array": lambda i, ints, floats: load(i, ints),
    "fill is a float": lambda i, ints, floats: load.masked(ints, 0, fill=0.5),
    "takes a mask as where=": lambda i, ints, floats: load.masked(ints, 0, i < 2),
    "never converts": lambda i, ints, floats: store(ints, 0, load(ints, 0).astype(ms.uint32)),
    "the value is a number": lambda i, ints, floats: store.masked(ints, 0, 1),
}


@pytest.mark.parametrize("complaint", MISUSES)
def test_refused_on_the_cpu(cpu, complaint):
    with pytest.raises(cpu.refusal, match=complaint):
        cpu.run(MISUSES[complaint], 1, aligned(np.zeros(4, np.int32)), np.zeros(4, np.float32))


@pytest.mark.parametrize("complaint", MISUSES)
def test_refused_by_the_cuda_compilers(compiler, complaint):
    misuse = compiler.device(MISUSES[complaint])

    def kernel(i, ints, floats):
        misuse(i, ints, floats)

    with pytest.raises(Exception, match=complaint) as caught:
        ms.inspect(compiler.jit(kernel), "int64, int32[::1], float32[::1]")
    assert type(caught.value).__name__ == "TypingError"


def test_our_sentence_comes_first():
    with pytest.raises(numba.TypingError) as caught:
        numba.njit(lambda array: load.masked(array, 0, stop=3))(np.zeros(4, np.int32))
    assert "masked: got an unexpected keyword argument 'stop'" in str(caught.value).splitlines()[1]


@pytest.mark.parametrize("masked", [False, True])
def test_a_read_only_array_can_only_be_loaded(cpu, masked):
    def body(i, source, out):
        store.masked(out, 0, load(source, 0)) if masked else store(out, 0, load(source, 0))

    frozen, out = aligned(np.arange(4, dtype=np.int32)), aligned(np.zeros(4, np.int32))
    frozen.flags.writeable = False
    cpu.run(body, 1, frozen, out)
    assert out.tolist() == [0, 1, 2, 3]
    with pytest.raises(cpu.refusal, match="read-only"):
        cpu.run(body, 1, out, frozen)


def test_another_byte_order_is_refused():
    swapped = np.zeros(4, np.dtype(np.int32).newbyteorder())
    with pytest.raises(ms.UsageError, match=r"holds >i4"):
        load(swapped, 0)
    with pytest.raises(ms.PolicyError, match=r">i4"):
        load.view(swapped)


def exact_store(i, rows, row, column):
    store(rows, (row, column), store.access_type.fill(1))


def masked_store(i, rows, row, column):
    store.masked(rows, (row, column), store.access_type.fill(1))


@pytest.mark.parametrize(
    "body, index, error, complaint",
    [
        (exact_store, (0, 8), IndexError, "index 8 are out of bounds.*has 10 scalars"),
        (exact_store, (1, -4), IndexError, "index -4 are out of bounds"),
        (exact_store, (0, 2**62), IndexError, "out of bounds"),
        (exact_store, (2, 0), IndexError, "out of bounds on axis 0.*It is 2, and the axis has 2"),
        (masked_store, (-1, 0), IndexError, "out of bounds on axis 0.*It is -1"),
        (exact_store, (0, 1), ValueError, "index 1 is misaligned"),
        (exact_store, (1, 0), ValueError, "aligned to 16 bytes"),
    ],
)
def test_a_bad_store_writes_nothing(cpu, body, index, error, complaint):
    guarded = Guarded(np.zeros((2, 10), np.int32))
    with pytest.raises(error, match=complaint):
        cpu.run(body, 1, guarded.array, *index)
    assert not guarded.array.any()
    guarded.assert_intact()


def test_a_refused_access_keeps_no_reference_to_its_array():
    array = aligned(np.zeros((2, 10), np.int32))
    references = sys.getrefcount(array)
    with pytest.raises(IndexError, match="It is 2"):
        numba.njit(exact_store)(0, array, 2, 0)
    gc.collect()
    assert sys.getrefcount(array) == references


def test_items_must_be_aligned_to_themselves(cpu):
    with pytest.raises(ValueError, match="items are misaligned"):
        cpu.run(masked_store, 1, aligned(np.zeros((1, 16), np.int32), 1), 0, 4)


def test_a_masked_store_starts_on_a_byte(cpu):
    nibbles = ms.Store(ms.uint4, 2)
    array = np.zeros(4, np.uint8)
    with pytest.raises(ValueError, match="inside a byte"):
        cpu.run(lambda i, array: nibbles.masked(array, 1, nibbles.access_type.fill(9)), 1, array)
    assert not array.any()


def test_unchecked_removes_the_checks_alone():
    unchecked = ms.Load(ms.int32, 4, checked=False)
    shifted = numba.njit(lambda x: unchecked(x, 1).sum() * 100 + unchecked.masked(x, 6).sum())
    assert shifted(aligned(np.arange(8, dtype=np.int32))) == 1013


@numba.njit
def copy_one(source, out, i):
    store(out, i, load(source, i))


@numba.njit(parallel=True)
def copy_directly(source, out, count, offset):
    for i in numba.prange(count):
        store(out, i * 4, load(source, i * 4 + offset))


@numba.njit(parallel=True)
def copy_by_calls(source, out, count, offset):
    for i in numba.prange(count):
        copy_one(source, out, i * 4 + offset)


@pytest.mark.parametrize("copy_all", [copy_directly, copy_by_calls])
def test_prange_workers_are_not_silent(copy_all):
    source, out = aligned(np.arange(4000, dtype=np.int32)), aligned(np.zeros(4000, np.int32))
    with pytest.raises(IndexError, match="index 4000"):
        copy_all(source, out, 1001, 0)
    with pytest.raises(ValueError, match="misaligned"):
        copy_all(source, out, 999, 1)
    copy_all(source, out, 1000, 0)
    assert (out == source).all()


@pytest.mark.parametrize(
    "case, complaint",
    [
        ("bounds", "index 64 are out of bounds"),
        ("among_many_calls", "index -8589934592 are out of bounds"),
        ("misaligned", "index 1 is misaligned"),
        ("two_faults", "index 68 are out of bounds"),
        ("strided", "last axis is strided"),
        ("space", "not in global memory"),
        ("lane", "Lane 4 is out of bounds"),
        ("shared_byte", "index 3 is misaligned, inside a byte"),
        ("endless_search", "index 64 are out of bounds"),
        ("early_return", "index -4 are out of bounds"),
    ],
)
def test_a_launch_fails_and_says_why_once(gpu, case, complaint):
    gpu.assert_launch_fails(Path(__file__).with_name("failing_launches.py"), case, complaint)
