"""Inputs that have broken other libraries."""

import numpy as np
import pytest
from numba import cuda
from targets import aligned

import memspace as ms


def loaded(target, policy, array, index, dtype, masked=False, fill=0):
    def exact(i, array, out):
        vector = policy(array, index)
        for k in range(len(vector)):
            out[k] = vector[k]

    def forgiving(i, array, out):
        vector = policy.masked(array, index, fill)
        for k in range(len(vector)):
            out[k] = vector[k]

    out = np.zeros(policy.access_size, dtype)
    target.run(forgiving if masked else exact, 1, policy.view(array), out)
    return out.tolist()


def test_int4_is_sign_extended(target):
    assert loaded(target, ms.Load(ms.int4, 2), np.array([0xF8], np.uint8), 0, int) == [-8, -1]


def test_no_carry_between_lanes(target):
    nibbles, store = ms.Vector(ms.int4, 4), ms.Store(ms.int4, 4)

    def body(i, out):
        store(out, 0, nibbles(-6, 2, 3, -2).astype(ms.int8).astype(ms.int4))

    out = aligned(np.zeros(2, np.uint8))
    target.run(body, 1, out)
    assert out.tolist() == [0x2A, 0xE3]


@pytest.mark.parametrize("scalar, count, nbytes", [(ms.int4, 17, 9), (ms.bin1, 12, 2)])
def test_a_packed_row_keeps_its_last_value(target, scalar, count, nbytes):
    packed = ms.pack([0] * (count - 1) + [1], scalar)
    assert packed.nbytes == nbytes
    assert loaded(target, ms.Load(scalar, 1), packed, count - 1, int) == [1]


def test_threads_cannot_share_a_byte():
    with pytest.raises(ms.PolicyError, match="never share"):
        ms.Store(ms.int4, 1)


def test_tail_load(target):
    array = aligned(np.arange(5, dtype=np.float32))
    assert loaded(target, ms.Load(ms.float32, 4), array, 4, float, True, 9) == [4, 9, 9, 9]


def test_tail_store(target):
    store = ms.Store(ms.float32, 4)

    def body(i, out):
        store.masked(out, 0, store.access_type.fill(7), end=1)

    out = aligned(np.full(4, -1, np.float32))
    target.run(body, 1, out)
    assert out.tolist() == [7, -1, -1, -1]


HALVES = aligned(np.arange(18, dtype=np.float16))
AWKWARD = {
    "odd offset": (ms.Load(ms.float16, 2), HALVES[1:3], 0, [1, 2], "misaligned"),
    "odd pitch": (
        ms.Load(ms.float16, 2),
        HALVES.reshape(2, 9)[:, :8],
        (1, 0),
        [9, 10],
        "misaligned",
    ),
    "strided": (ms.Load(ms.float16, 4), HALVES[::2], 0, [0, 2, 4, 6], "strided"),
}


@pytest.mark.parametrize("case", AWKWARD)
def test_masked_takes_awkward_views(target, case):
    policy, array, index, expected, _ = AWKWARD[case]
    assert loaded(target, policy, array, index, float, masked=True) == expected


@pytest.mark.parametrize("case", AWKWARD)
def test_exact_refuses_awkward_views(cpu, case):
    policy, array, index, _, complaint = AWKWARD[case]
    with pytest.raises(ValueError, match=complaint):
        loaded(cpu, policy, array, index, float)


def test_a_second_shared_buffer_is_aligned(cuda_target):
    load, store = ms.Load(ms.float32, 4, "shared"), ms.Store(ms.float32, 4, "shared")

    def kernel(out):
        odd = ms.shared_array(3, ms.uint8)
        wide = ms.shared_array(4, ms.float32)
        odd[cuda.threadIdx.x] = 5
        store(wide, 0, store.access_type(1, 2, 3, 4))
        cuda.syncthreads()
        out[0] = load(wide, 0).sum() + odd[cuda.blockIdx.x]

    out = np.zeros(1, np.float32)
    cuda_target.launch(kernel, 1, 1, out)
    assert out[0] == 15


def test_narrow_stores_are_seen_by_a_wide_load(target):
    store, load = ms.Store(ms.float16, 2), ms.Load(ms.float16, 4)

    def body(i, array, out):
        store(array, 0, store.access_type(1, 2))
        store(array, 2, store.access_type(3, 4))
        for k in range(4):
            out[k] = load(array, 0)[k]

    out = np.zeros(4, np.float32)
    target.run(body, 1, aligned(np.zeros(4, np.uint16)), out)
    assert out.tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize("lto", [False, True])
def test_narrow_stores_are_seen_across_a_link(gpu, lto):
    store, load, cuda = ms.Store(ms.float16, 2), ms.Load(ms.float16, 4), gpu.cuda

    @cuda.jit(device=True)
    def put(array, i):
        store(array, i, store.access_type(i + 1, i + 2))

    def kernel(array, out):
        before = load(array, 0)
        put(array, 0)
        put(array, 2)
        for k in range(4):
            out[k] = load(array, 0)[k] + before[k]

    out = np.zeros(4, np.float32)
    gpu.start(cuda.jit(kernel, lto=lto), 1, 1, aligned(np.zeros(4, np.uint16)), out)
    assert out.tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize("index", [2**31, 2**32])
def test_addresses_are_64_bit(target, index):
    load, store = ms.Load(ms.uint8, 16), ms.Store(ms.uint8, 16)

    def body(i, huge, out):
        for k in range(16):
            huge[index + k] = k + 1
        store(out, 0, load(huge, np.uint32(index) if index < 2**32 else index))

    on_gpu = target.name in ("numba_cuda", "mlir") and not target.compile_only
    huge = (target.cuda.device_array if on_gpu else ms.aligned_empty)(index + 16, np.uint8)
    out = aligned(np.zeros(16, np.uint8))
    target.run(body, 1, huge, out)
    assert out.tolist() == list(range(1, 17))


def test_access_size_counts_scalars(target):
    policy = ms.Load(ms.float16, 16)
    assert policy.nbytes == 32 and "2 x ld.v4.b32" in repr(policy)
    assert loaded(target, policy, HALVES, 0, float) == list(range(16))


def test_a_negated_narrow_integer_keeps_its_sign(target):
    load, store = ms.Load(ms.int16, 4), ms.Store(ms.int16, 4)

    def body(i, source, out):
        store(out, 0, load.masked(source, -source[1], fill=-source[0]))

    source, out = np.array([7, 2, 3, 4], np.int16), ms.aligned_empty(4, ms.int16)
    target.run(body, 1, source, out)
    assert out.tolist() == [-7, -7, 7, 2]


def test_a_mapped_function_does_not_wrap_on_its_way(target):
    load, store = ms.Load(ms.int8, 4), ms.Store(ms.int8, 4)

    def body(i, numbers):
        store.masked(numbers, 0, load.masked(numbers, 0).map(lambda x: min(x + 100, 127)))

    numbers = np.array([100, -100, 27, 28], np.int8)
    target.run(body, 1, numbers)
    assert numbers.tolist() == [127, 0, 127, 127]


def test_the_simulator_refuses_a_shared_array_as_global(simulator):
    load = ms.Load(ms.int32, 4, "global")

    def kernel(out):
        out[0] = load(ms.shared_array(4, ms.int32), 0)[0]

    with pytest.raises(ValueError, match="not in global memory"):
        simulator.launch(kernel, 1, 1, np.zeros(1, np.int32))
