"""What a kernel may be, what it may do, and that its results are right."""

import os
import subprocess
import sys
import types
from collections import namedtuple

import numba
import numpy as np
import pytest
from numba import cuda
from numba.cuda.simulator.cudadrv.devicearray import FakeCUDAArray
from targets import rebound

import memspace as ms
from memspace import tracing
from memspace.tracing import TraceError, on_device
from memspace.vector.backends import interpreter
from memspace.vector.emit.builder import builder
from memspace.vector.emit.memory import Pointer, store
from memspace.vector.emit.values import constant
from memspace.vector.operation import operation


def rows(trace):
    return [(x.op, x.space, x.array, x.nbytes, len(x.requests), x.sectors) for x in trace.lines]


def mirrored(tile):
    return tile[31 - cuda.threadIdx.x]


def reverse(x, y):
    tile = cuda.shared.array(32, np.float32)
    tile[cuda.threadIdx.x] = x[cuda.grid(1)]
    cuda.syncthreads()
    y[cuda.grid(1)] = mirrored(tile)


def assert_reverses(kernel):
    x, y = np.arange(64, dtype=np.float32), np.zeros(64, np.float32)
    assert rows(ms.trace(kernel, 2, 32, x, y)) == [
        ("load", "shared", "tile", 4, 2, 0),
        ("load", "global", "x", 4, 2, 8),
        ("store", "shared", "tile", 4, 2, 0),
        ("store", "global", "y", 4, 2, 8),
    ]
    assert (y == x.reshape(2, 32)[:, ::-1].ravel()).all()


def test_a_plain_function():
    assert_reverses(reverse)


def test_a_jitted_kernel_compiles_afterwards_as_before(compiler):
    callee = compiler.device(mirrored)
    kernel = compiler.cuda.jit(rebound(reverse, cuda=compiler.cuda, mirrored=callee))
    scope, watcher = dict(kernel.py_func.__globals__), sys.gettrace()
    assert_reverses(kernel)
    assert all(value is scope[name] for name, value in kernel.py_func.__globals__.items())
    assert not kernel.overloads and not callee.overloads and sys.gettrace() is watcher
    assert not interpreter.access_observers and not interpreter.shared_array_wrappers
    assert len(ms.inspect(kernel, "float32[::1], float32[::1]").accesses) == 4


def test_with_the_simulator_switched_on():
    script = """
import sys, numpy as np, memspace as ms
ms.trace
assert "numba.cuda" not in sys.modules and "matplotlib" not in sys.modules
from numba import cuda
@cuda.jit(device=True)
def position(): return cuda.threadIdx.x
@cuda.jit
def kernel(x): x[position()] += 1
x = cuda.to_device(np.zeros(33, np.float32))
print(ms.trace(kernel, 1, 32, x[1:]).sectors)
kernel[1, 32](x)
print(x.copy_to_host()[[0, 1, 32]], "matplotlib" in sys.modules)
"""
    environment = {**os.environ, "NUMBA_ENABLE_CUDASIM": "1"}
    run = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True)
    assert run.stdout.decode().splitlines() == ["10", "[1. 2. 1.] False"], run.stderr.decode()


def test_callees_in_closures_modules_and_tuples_and_any_name_for_cuda():
    from numba import cuda as gpu
    from numba.cuda import grid, threadIdx

    helpers = types.ModuleType("helpers")
    helpers.get = cuda.jit(device=True)(lambda x: x[gpu.threadIdx.x])
    others = numba.njit(lambda x, i: x[i]), cuda.jit(lambda x: x[numba.cuda.grid(1)])

    def kernel(x, y):
        y[grid(1)] = helpers.get(x) + others[0](x, threadIdx.x) + others[1](x)

    x, y = np.arange(32.0), np.zeros(32)
    assert ms.trace(kernel, 1, 32, x, y).select(array="x").sectors == 3 * 8
    assert (y == 3 * x).all()


def test_slices_views_and_loops_over_arrays():
    def kernel(x, y):
        lane = cuda.threadIdx.x
        for value in x[lane]:
            y.T[lane][-1] += value
        y[:2, lane] = x.view(numba.int32)[lane, 1:3]

    x, y = np.arange(96, dtype=np.uint32).reshape(32, 3), np.zeros((3, 32), np.int64)
    assert rows(ms.trace(kernel, 1, 32, x, y)) == [
        ("load", "global", "x", 4, 3, 36),
        ("load", "global", "y", 8, 3, 24),
        ("store", "global", "y", 8, 3, 24),
        ("load", "global", "x", 4, 2, 24),
        ("store", "global", "y", 8, 2, 16),
    ]
    assert (y == [x[:, 1], x[:, 2], x.sum(axis=1)]).all()


def test_records_complex_numbers_and_tuples_of_arrays():
    def kernel(pair):
        lane = cuda.threadIdx.x
        pair.points[lane].y = pair.numbers[lane].imag

    points = np.zeros(32, [("x", np.float32), ("y", np.float32)])
    pair = namedtuple("Pair", "points numbers")(points, np.arange(32, dtype=np.complex64) * 1j)
    assert rows(ms.trace(kernel, 1, 32, pair)) == [
        ("load", "global", "pair[1]", 4, 2, 16),
        ("store", "global", "pair[0]", 4, 1, 8),
    ]
    assert (points["y"] == np.arange(32)).all() and not points["x"].any()


def test_local_and_constant_arrays_are_not_counted():
    weights, load = np.arange(4, dtype=np.float32), ms.Load(ms.float32, 4)

    def kernel(y):
        own = cuda.local.array(4, numba.float32, alignment=16)
        own[:] = cuda.const.array_like(weights)
        y[0] = load(own, 0).sum()

    y = np.zeros(1)
    assert rows(ms.trace(kernel, 1, 1, y)) == [("store", "global", "y", 8, 1, 1)]
    assert y[0] == 6


def test_each_kind_of_shared_array_is_named_and_belongs_to_its_block():
    def kernel(y):
        first, second = cuda.shared.array(1, np.int32), cuda.shared.array(1, np.int32, alignment=8)
        ours = ms.shared_array(1, ms.int32)
        dynamic = cuda.shared.array(0, numba.int32)
        stale = ours[0] + dynamic[2]
        first[0], second[0], ours[0], dynamic[2] = 1, 2, 3, 4
        y[cuda.blockIdx.x] = first[0], second[0], ours[0], dynamic[2], len(dynamic), stale

    y = np.zeros((2, 6), np.int32)
    trace = ms.trace(kernel, 2, 1, y, shared_bytes=12).assert_no_races()
    assert y.tolist() == [[1, 2, 3, 4, 3, -2]] * 2
    assert {x.array for x in trace.select(space="shared").lines} >= {"(shared)", "ours", "dynamic"}


def test_shared_memory_that_an_operation_allocates_for_itself():
    @operation
    def stage(lane):
        store(Pointer(builder().shared_memory(256, 128)) + lane * 8, constant(ms.uint32, 0, 1), 4)

    (line,) = ms.trace(lambda: stage(cuda.threadIdx.x), 2, 32).lines
    assert (line.array, len(line.requests), line.conflict_ways) == ("(shared)", 2, 2)
    assert line.file == __file__


def test_matrix_fragments_run_and_are_reported_as_left_out():
    tile = ms.Wmma(ms.float16, (16, 16, 16))
    load_a, load_b = (ms.Load(ms.float16, fragment=f) for f in (tile.a("row"), tile.b("row")))
    store_c = ms.Store(ms.float32, fragment=tile.acc("row"))

    def kernel(a, c):
        store_c(
            c, (0, 0), ms.mma(load_a(a, (0, 0)), load_b(a, (0, 0)), store_c.access_type.fill(0))
        )

    a, c = np.arange(256).reshape(16, 16) % 7, np.zeros((16, 16), np.float32)
    trace = ms.trace(kernel, 1, 32, a.astype(np.float16), c)
    assert (c == a @ a).all() and not trace.lines
    assert "Not counted: the matrix fragments at test_kernels.py:" in str(trace)


def test_atomics_are_one_access_however_often_the_cpu_retries():
    add = ms.AtomicAdd(ms.int32, 2)

    def kernel(x, y):
        cuda.atomic.max(x, (0, cuda.threadIdx.x % 2), cuda.threadIdx.x)
        add.masked(y, cuda.threadIdx.x % 2 * 2, add.access_type(1, 2))

    x, y = np.zeros((1, 2), np.int32), np.ones(3, np.int32)
    trace = ms.trace(kernel, 1, 32, x, y).assert_no_races()
    assert (x.tolist(), y.tolist()) == ([[30, 31]], [17, 33, 17])
    assert [(x.op, x.edge, [len(r.addresses) for r in x.requests]) for x in trace.lines] == [
        ("atomic", False, [32]),
        ("atomic", False, [16, 16]),
        ("atomic", True, [16]),
    ]


def test_shuffles_votes_and_cache_hints():
    def kernel(x, y):
        lane, whole = cuda.laneid, 0xFFFFFFFF
        value = cuda.ldcg(x, lane)
        y[0, lane] = cuda.shfl_sync(whole, value, 35)
        y[1, lane] = cuda.shfl_up_sync(whole, value, 1)
        y[2, lane] = cuda.shfl_down_sync(whole, value, 1)
        y[3, lane] = cuda.shfl_xor_sync(whole, value, 1)
        y[4, lane] = cuda.ballot_sync(whole, lane < 3)
        cuda.stcs(y, (5, lane), 2 * cuda.any_sync(whole, lane) + cuda.all_sync(whole, lane))

    x, y = np.arange(32) * 10, np.zeros((6, 32), np.int64)
    assert len(ms.trace(kernel, 1, 32, x, y).requests) == 7
    expected = 30, np.r_[0, x[:-1]], np.r_[x[1:], 310], x[np.arange(32) ^ 1], 7, 2
    assert (y == np.broadcast_arrays(*expected)).all()


def increment(x):
    x[cuda.grid(1)] += 1


@pytest.mark.parametrize(
    ("index", "wrap", "sectors"),
    [
        (np.s_[1:33], np.asarray, 4),  # a launch copies it to fresh memory
        (np.s_[1:33], on_device, 5),
        (np.s_[8:40], on_device, 4),
        (np.s_[::-2], on_device, 8),
    ],
)
def test_only_a_view_on_the_device_keeps_its_offset(index, wrap, sectors):
    x, expected = ms.aligned_empty(65, np.float32)[1:], np.zeros(64)
    x[:], expected[index] = 0, 1
    assert ms.trace(increment, 1, 32, wrap(x)[index]).select(op="load").sectors == sectors
    assert (x == expected).all()


def test_views_of_one_array_share_its_memory():
    def kernel(whole, columns):
        whole[0, 1] = 5
        columns[0, 0] = columns[1, 0] + 1

    x = np.zeros((2, 3), order="F")
    trace = ms.trace(kernel, 1, 1, x, on_device(x).T)
    assert x.tolist() == [[6, 5, 0], [0, 0, 0]]
    assert {line.array for line in trace.lines} == {"whole/columns"}


def test_an_error_names_its_thread_frees_the_others_and_leaves_the_arrays():
    def kernel(x):
        x[cuda.threadIdx.x] = 1
        cuda.syncthreads()

    x = np.zeros(63)
    with pytest.raises(IndexError, match="out of bounds") as caught:
        ms.trace(kernel, 1, 64, x)
    assert caught.value.__notes__ == ["In thread (63, 0, 0) of block (0, 0, 0)."]
    assert not x.any() and not interpreter.access_observers


X = np.zeros(32)
GLOBAL_ON_DEVICE = FakeCUDAArray(X)
ON_GPU = types.SimpleNamespace(__cuda_array_interface__={})


@pytest.mark.parametrize(
    ("launch", "error", "message"),
    [
        ((increment, 17, 1024, X), TraceError, "17,408 threads, but a trace runs at most 16,384"),
        ((increment, 1, (33, 32), X), TraceError, "block has 1,056 threads"),
        ((increment, 0, 32, X), TraceError, "grid is 0"),
        ((increment, 1, 32.0, X), TraceError, "block is 32.0"),
        ((increment, 1, 32), TypeError, "do not suit increment"),
        (("increment", 1, 32, X), TypeError, "not a str"),
        ((increment, 1, 16, X[::2]), TraceError, "x is not contiguous.*on_device"),
        ((increment, 1, 32, ON_GPU), TraceError, "runs on the CPU"),
        ((increment, 1, 1, np.frombuffer(bytes(8))), ValueError, "read-only"),
        ((lambda: GLOBAL_ON_DEVICE[0], 1, 1), TraceError, "device array as a global"),
        ((lambda x: x.sum(), 1, 1, X), AttributeError, r"cannot follow an array's \.sum"),
        ((lambda x: x[::2].ravel(), 1, 1, X), TraceError, "ravel would copy"),
        ((lambda: cuda.activemask(), 1, 1), AttributeError, r"no cuda\.activemask"),
        ((lambda: cuda.syncwarp(0xFF), 1, 32), TraceError, "mask is 0xff"),
        ((lambda: cuda.laneid and cuda.syncwarp(), 1, 32), ValueError, "Thread 0 left"),
    ],
)
def test_refusals(launch, error, message):
    with pytest.raises(error, match=message):
        ms.trace(*launch)


def test_other_refusals(monkeypatch):
    with pytest.raises(TraceError, match="shared_bytes is -1"):
        ms.trace(increment, 1, 32, X, shared_bytes=-1)
    with pytest.raises(TraceError, match="makes a copy"):
        on_device(X)[[1, 2]]
    monkeypatch.setattr(tracing.recorder, "MAX_ACCESSES", 10)
    with pytest.raises(TraceError, match="over 10 accesses"):
        ms.trace(increment, 1, 32, X)


def test_a_sleep_takes_no_time():
    def kernel(x):
        cuda.nanosleep(10**9)
        x[0] = 1

    x = np.zeros(1)
    ms.trace(kernel, 1, 1, x)
    assert x[0] == 1
