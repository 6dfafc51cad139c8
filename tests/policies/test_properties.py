"""Any call on any layout gives NumPy's result or our error, and touches no other byte."""

import ctypes
import errno
import os
import subprocess
import sys
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numba
import numpy as np
import pytest
from numba import cuda
from reference import random_array
from targets import Njit, Python, Simulator, aligned

import memspace as ms

from .fenced_memory import fenced
from .random_accesses import (
    EXACT,
    MASKED,
    Case,
    draw_call,
    draw_cases,
    draw_layout,
    expected_lanes,
    has_misaligned_items,
    refusal,
    store_with_numpy,
)

# Sub-byte scalars in wider items have paths of their own, which no seed may miss.
IN_WIDE_ITEMS = [
    Case(writes, ms.int4, 4, "generic", "low_first", np.dtype(np.int32), 1, False)
    for writes in (False, True)
]
CPU_CASES = [*draw_cases(), *IN_WIDE_ITEMS]
GPU_SCALARS = ms.bin1, ms.uint4, ms.int8, ms.bfloat16, ms.float32, ms.int64
GPU_CASES = list(draw_cases(GPU_SCALARS, ("generic", "global")))
INDEXERS = {
    1: lambda calls, i: calls[i, 3],
    2: lambda calls, i: (calls[i, 3], calls[i, 4]),
    3: lambda calls, i: (calls[i, 3], calls[i, 4], calls[i, 5]),
}


def body_of(case, target):
    """A function that makes call `i`, to or from `lanes[i]`."""
    policy, scalar, size = case.policy, case.scalar, case.size
    unsigned = ms.bin1 if scalar is ms.bin1 else getattr(ms, f"uint{scalar.bits}")
    codes, index_of = ms.Vector(unsigned, size), target.device(INDEXERS[case.ndim])

    def load(i, array, calls, lanes):
        index, where = index_of(calls, i), calls[i, 1] != 0
        if calls[i, 0] == EXACT:
            vector = policy(array, index)
        elif calls[i, 0] == MASKED:
            vector = policy.masked(array, index, 1, where=where)
        else:
            vector = policy.masked(array, index, 1, calls[i, 2], where)
        bits = vector.view(unsigned)
        for k in range(size):
            lanes[i, k] = bits[k]

    def store(i, array, calls, lanes):
        index, where = index_of(calls, i), calls[i, 1] != 0
        bits = codes.fill(0)
        for k in range(size):
            bits = bits.replace(k, lanes[i, k])
        if calls[i, 0] == EXACT:
            policy(array, index, bits.view(scalar))
        elif calls[i, 0] == MASKED:
            policy.masked(array, index, bits.view(scalar), where=where)
        else:
            policy.masked(array, index, bits.view(scalar), calls[i, 2], where)

    return store if case.writes else load


def tables(case, calls):
    numbers = np.array([call.numbers for call in calls], np.int64)
    return numbers, np.array([call.lanes for call in calls], case.code_type)


def cpu_function(case, target):
    body = body_of(case, target)
    if isinstance(target, Python):
        return body
    item, layout = numba.from_dtype(case.dtype), "C" if case.is_dense else "A"
    array = numba.types.Array(item, case.ndim, layout, readonly=not case.writes)
    lanes = numba.from_dtype(case.code_type)[:, ::1]
    return numba.njit((numba.int64, array, numba.int64[:, ::1], lanes))(body)


def check_call(case, function, array, twin, call):
    """Make one call, and do to `twin` what it should have done. Gives the kind of outcome."""
    numbers, lanes = tables(case, [call])
    expected, story = refusal(case, array, call), (call, array.shape, array.strides)
    try:
        function(0, array, numbers, lanes)
    except (IndexError, ValueError) as error:
        assert str(error).startswith(f"{type(case.policy).__name__} of a "), story
        if not (has_misaligned_items(array) and "misaligned" in str(error)):
            assert expected and isinstance(error, expected[0]) and expected[1] in str(error), story
        return "refused"
    assert expected is None, story
    if case.writes:
        store_with_numpy(case, twin, call)
    else:
        assert lanes[0].tolist() == expected_lanes(case, twin, call), story
    return "served"


def check_on_cpu(case, function, layout_count):
    rng, outcomes = case.random(), Counter()
    for number in range(layout_count):
        is_odd = number % 4 == 3
        layout = draw_layout(rng, case, is_odd)
        memory = fenced(2 * layout.span + 256)
        if number % 4 == 2 and case.ndim > 1 and not case.is_dense and layout.span:
            layout = layout.stretched(len(memory))  # a fence at each end
        memory[:] = random_array(len(memory), np.uint8, number)
        expected, spare = memory.copy(), len(memory) - layout.span
        offset = rng.randrange(64, 128, 1 if is_odd else case.dtype.itemsize)
        for start in (0, spare, min(offset, spare)):
            array, twin = layout.over(memory, start), layout.over(expected, start)
            array.flags.writeable = case.writes
            for call in (draw_call(rng, case, array) for _ in range(3)):
                outcomes[check_call(case, function, array, twin, call)] += 1
                assert memory.tobytes() == expected.tobytes(), (layout, start, call)
    assert outcomes["served"] and outcomes["refused"]


@pytest.mark.parametrize("case", CPU_CASES, ids=str)
def test_njit(case):
    check_on_cpu(case, cpu_function(case, Njit()), 60)


@pytest.mark.parametrize("case", CPU_CASES, ids=str)
def test_plain_python(case):
    check_on_cpu(case, cpu_function(case, Python()), 12)


def test_the_fences_are_flush():
    """The kernel reports a bad address that the process would die of."""
    memory, (reader, writer) = fenced(1), os.pipe()
    write = ctypes.CDLL(None, use_errno=True).write
    write.argtypes = ctypes.c_int, ctypes.c_void_p, ctypes.c_size_t
    places = -1, 0, len(memory) - 1, len(memory)
    written = [write(writer, memory.ctypes.data + place, 1) for place in places]
    os.close(reader), os.close(writer)
    assert written == [-1, 1, 1, -1] and ctypes.get_errno() == errno.EFAULT


def on_device(target, layout, memory, start):
    """The array in an allocation that ends where it does, and a function that reads that back."""
    if isinstance(target, Simulator):
        memory = aligned(memory)
        return target.to_device(layout.over(memory, start)), lambda: memory
    allocation = target.cuda.to_device(memory)
    interface = {
        "data": (allocation.__cuda_array_interface__["data"][0] + start + layout.first, False),
        "shape": layout.shape,
        "strides": layout.strides,
        "typestr": layout.dtype.str,
        "version": 3,
    }
    array = target.cuda.from_cuda_array_interface(interface, owner=allocation)
    return array, allocation.copy_to_host


@pytest.mark.parametrize("case", GPU_CASES, ids=str)
def test_kernels(cuda_target, case):
    """Only calls that must be served, since a refusal ruins the CUDA context."""
    target, rng, launches = cuda_target, case.random(), 0
    body, threads = target.device(body_of(case, target)), 1 if case.writes else 4

    def kernel(array, calls, lanes):
        for i in range(cuda.threadIdx.x, calls.shape[0], threads):
            body(i, array, calls, lanes)

    kernel = target.jit(kernel)
    while launches < (2 if isinstance(target, Simulator) else 150):
        layout = draw_layout(rng, case)
        start = rng.choice([0, rng.randrange(32) * case.dtype.itemsize])
        memory = aligned(random_array(max(start + layout.span, 1), np.uint8, launches))
        twin = layout.over(memory, start)
        if not case.is_dense and twin.flags.forc:
            continue  # it would be typed as dense, and compile another kernel
        if target.name == "mlir" and 0 in layout.strides:
            continue  # the compiler passes a broadcast array as if it were dense
        calls = [draw_call(rng, case, twin) for _ in range(8 if case.writes else 16)]
        calls = [call for call in calls if refusal(case, twin, call) is None]
        if not calls:
            continue
        numbers, lanes = tables(case, calls)
        is_pretend = getattr(target, "compile_only", False)
        array, read_back = (twin, None) if is_pretend else on_device(target, layout, memory, start)
        target.start(kernel, 1, threads, array, numbers, lanes)
        launches += 1
        for call, got in zip(calls, lanes.tolist(), strict=True):
            if case.writes:
                store_with_numpy(case, twin, call)
            else:
                assert got == expected_lanes(case, twin, call), (layout, start, call)
        assert read_back().tobytes() == memory.tobytes(), (layout, start, calls)


@pytest.mark.parametrize("scalar", [ms.int4, ms.float16, ms.float32, ms.int64], ids=str)
def test_another_byte_order_is_never_read_or_written(cpu, scalar):
    load, store = ms.Load(scalar), ms.Store(scalar)
    dtype = np.dtype({ms.int4: "int32", ms.float16: "uint16"}.get(scalar, scalar.name))
    swapped = aligned(np.ones(16, dtype.newbyteorder()))

    def reads(i, array):
        load.masked(array, 0)

    def writes(i, array):
        store.masked(array, 0, store.access_type.fill(0))

    for body in (reads, writes):
        with pytest.raises(cpu.refusal, match=f"Unsupported array dtype|holds {swapped.dtype}"):
            cpu.run(body, 1, swapped)
    assert (swapped == 1).all()


def test_threads_compile_and_run_at_once():
    jobs = [(case, target) for case in IN_WIDE_ITEMS for target in (Njit(), Python())]
    jobs.append((CPU_CASES[5], Njit()))
    together = threading.Barrier(len(jobs))

    def work(case, target):
        together.wait()
        check_on_cpu(case, cpu_function(case, target), 8)

    with ThreadPoolExecutor(len(jobs)) as pool:
        for result in [pool.submit(work, *job) for job in jobs]:
            result.result()


def test_a_generic_cpu():
    tests = [f"{__file__}::test_njit[{case}]" for case in CPU_CASES[::13]]
    result = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", *tests],
        cwd=Path(__file__).parents[2],
        env={**os.environ, "NUMBA_CPU_NAME": "generic"},
        capture_output=True,
        text=True,
    )
    assert f"{len(tests)} passed" in result.stdout, result.stdout + result.stderr
