"""`inspect` on Numba kernels: both CUDA compilers and njit."""

import os
import subprocess
import sys
import threading
from types import SimpleNamespace

import numba
import numpy as np
import pytest
from inspection.samples import cuda_of, each_compiler, everyday_kernels, line_of

from memspace import compilers
from memspace.inspection import InspectionError, inspect
from memspace.inspection.isolation import replaced
from memspace.inspection.llvm import read_llvm


def summary(accesses):
    return {(a.op, a.space, a.nbytes, a.array, a.line) for a in accesses}


def copy(x, y):
    y[0] = x[0]


@each_compiler
@pytest.mark.parametrize("arch", ["sm_75", "sm_100a"])
def test_each_access_has_its_width_space_array_and_line(compiler, arch):
    cuda = cuda_of(compiler)

    @cuda.jit(device=True)
    def read(values, i):
        return values[i]

    @cuda.jit
    def stage(n, x, y):
        tile = cuda.shared.array(32, np.int32)
        tile[cuda.threadIdx.x] = read(x, n)
        cuda.syncthreads()
        y[n, n] = tile[n]

    report = inspect(stage, "int32, int8[::1], int64[:, ::1]", arch)
    expected = {
        ("load", "global", 1, "x", line_of(read, "return")),
        ("store", "shared", 4, None, line_of(stage, "read(")),
        ("load", "shared", 4, None, line_of(stage, "y[n")),
        ("store", "global", 8, "y", line_of(stage, "y[n")),
    }
    assert summary(report.accesses) == summary(report.ptx_accesses) == expected
    asked = {(a.op, a.nbytes, a.line) for a in report.llvm_accesses}
    assert asked == {(op, nbytes, line) for op, _, nbytes, _, line in expected}
    assert (report.compiler, report.shared_bytes, report.local_bytes) == (compiler, 128, 0)
    assert f".target {arch}" in report.ptx and "LDG" in report.sass and "define" in report.llvm
    assert report.disagreements == ()


@each_compiler
def test_arrays_in_tuples_and_example_arguments(compiler):
    @cuda_of(compiler).jit
    def pick(pair, scale, out):
        out[0] = pair[1][0] * scale

    halves = np.zeros(4, np.float16)
    report = inspect(pick, ((halves, halves), 2.0, numba.float32[::1]))
    assert {(a.array, a.nbytes) for a in report.accesses} == {("pair[1]", 2), ("out", 4)}


@each_compiler
def test_the_kernels_own_options_apply(compiler):
    cuda = cuda_of(compiler)

    def reverse(x, y):
        held = cuda.local.array(40, np.float32)
        for k in range(40):
            held[k] = x[k]
        cuda.syncthreads()
        for k in range(40):
            y[k] = held[39 - k] / x[0]

    signature = "float32[::1], float32[::1]"
    tight = inspect(cuda.jit(max_registers=24, fastmath=True)(reverse), signature)
    free = inspect(cuda.jit(launch_bounds=64)(reverse), signature)
    assert tight.registers == 24 < free.registers
    assert tight.spill_bytes > 0 == free.spill_bytes
    assert ".maxntid 64" in free.ptx
    if compiler == "numba-cuda":  # the other ignores fastmath in a division
        assert "div.rn" in free.ptx and "div.rn" not in tight.ptx


@each_compiler
def test_debug_builds_can_be_inspected(compiler):
    kernel = cuda_of(compiler).jit(debug=True, opt=False)(copy)
    report = inspect(kernel, "int16[::1], int16[::1]")
    assert {a.op for a in report.accesses if a.nbytes == 2} == {"load", "store"}


@each_compiler
def test_callees_are_compiled_afresh_and_left_as_they_were(compiler):
    cuda = cuda_of(compiler)
    value = 123456

    @cuda.jit(device=True)
    def inner(x):
        return x[1] + value

    @cuda.jit
    def middle(x):
        return inner(x)

    @cuda.jit
    def kernel(x):
        x[0] = middle(x)

    def state():
        return [(dict(d.overloads), dict(d.targetoptions)) for d in (inner, middle, kernel)]

    before = state()
    assert "123456" in inspect(kernel, "int32[::1]", "sm_100").ptx
    value = 654321  # stands for anything that lowering depends on, such as the architecture
    assert "654321" in inspect(kernel, "int32[::1]", "sm_75").ptx
    assert state() == before


@each_compiler
def test_compile_errors_propagate_and_leave_no_trace(compiler):
    cuda = cuda_of(compiler)

    @cuda.jit(device=True)
    def broken(x):
        return x.no_such_attribute

    @cuda.jit
    def kernel(x):
        x[0] = broken(x)

    options, method = dict(broken.targetoptions), type(broken).get_call_template
    with pytest.raises(Exception, match="no_such_attribute") as caught:
        inspect(kernel, "int32[::1]")
    assert type(caught.value).__name__ == "TypingError"
    assert (broken.targetoptions, type(broken).get_call_template) == (options, method)


def test_a_callee_with_a_declared_signature_keeps_it(monkeypatch):
    cuda = cuda_of("numba-cuda")
    device = SimpleNamespace(compute_capability=(8, 0))
    monkeypatch.setattr("numba.cuda.dispatcher.get_current_device", lambda: device)

    @cuda.jit("float32(float32[::1], int64)", device=True)
    def read(x, i):
        return x[i]

    def kernel(x, i):
        x[0] = read(x, i)

    before = dict(read.overloads)
    load = inspect(kernel, "float32[::1], int8").accesses[0]
    assert load.line == line_of(read, "return") and read.overloads == before


def test_other_threads_never_see_the_pretend_device():
    owner, seen = SimpleNamespace(device=lambda: "real"), []
    with replaced(owner, "device", lambda: "pretend"):
        kept = owner.device
        thread = threading.Thread(target=lambda: seen.append(owner.device()))
        thread.start()
        thread.join()
        seen.append(owner.device())
    assert [*seen, owner.device(), kept()] == ["real", "pretend", "real", "real"]


def test_linked_code_and_plain_functions():
    cuda = cuda_of("numba-cuda")
    source = 'extern "C" __device__ int peek(float* out, float* p) { *out = p[7]; return 0; }'
    peek = cuda.declare_device("peek", "float32(CPointer(float32))", link=cuda.CUSource(source))

    def kernel(p, y):
        y[0] = peek(p)

    report = inspect(kernel, "CPointer(float32), float32[::1]")
    assert [(a.op, a.array) for a in report.accesses] == [("load", "p"), ("store", "y")]


def test_a_split_between_llvm_and_ptx_is_shown():
    cuda = cuda_of("numba-cuda")
    function, signature = everyday_kernels(cuda)["rotate"]
    notes = inspect(cuda.jit(function), signature).disagreements
    assert "The widest store has 8 bytes in the LLVM IR and 4 in the PTX." in [
        note.message for note in notes
    ]


def test_cpu_lists_array_data_and_no_bookkeeping():
    @numba.njit(fastmath=True)
    def scale(x, pair):
        out = np.empty(x.size, np.float32)
        for i in range(x.size):
            out[i] = x[i] * 2
        pair[1][0] = 1
        return out

    report = inspect(scale, "float32[::1], UniTuple(int16[::1], 2)", "cpu")
    line = line_of(scale, "x[i]")
    assert {(a.op, a.array, a.line) for a in report.accesses} == {
        ("load", "x", line),
        ("store", None, line),
        ("store", "pair[1]", line + 1),
    }
    assert max(a.nbytes for a in report.accesses) >= 16, "line tables stopped the vectoriser"
    assert report.assembly and report.registers is None and not scale.overloads


def test_cpu_follows_prange():
    @numba.njit(parallel=True)
    def fill(x):
        for i in numba.prange(x.size):
            x[i] = 1

    accesses = inspect(fill, "int8[:]", "cpu").accesses
    assert {(a.op, a.array) for a in accesses} == {("store", "x")}


def test_cpu_edges_are_the_volatile_accesses():
    llvm = """define i32 @f(ptr %retptr, ptr %arg.x.4, i64 %i, <8 x i1> %m) {
  %p = getelementptr i8, ptr %arg.x.4, i64 %i
  %a = load <4 x i32>, ptr %p, align 16
  %b = load volatile i16, ptr %p, align 1
  %c = tail call <8 x float> @llvm.masked.load.v8f32.p0(ptr %p, <8 x i1> %m, <8 x float> poison)
  %d = atomicrmw add ptr %p, i64 1 monotonic, align 8
  store i16 %b, ptr %retptr, align 8
}"""
    accesses, _ = read_llvm(llvm, "f", {"%arg.x.4": "x"}, on_cpu=True)
    assert [(a.op, a.nbytes, a.array, a.edge) for a in accesses] == [
        ("load", 16, "x", False),
        ("load", 2, "x", True),
        ("load", 32, "x", False),
        ("atomic", 8, "x", False),
    ]


@pytest.mark.parametrize(
    ("arguments", "options", "error", "message"),
    [
        (("ld.global", "int8[:]"), {}, TypeError, "use inspect_ptx"),
        ((copy, "int8[:]", "cpu"), {}, InspectionError, r"copy\(x, y\) takes 2 .* has 1"),
        ((copy, "int8[:], int8[:]", "sm_52"), {}, ValueError, "sm_75 up"),
        ((copy, "int8[:], int8[:]"), {"compiler": "gcc"}, InspectionError, "none of numba-cuda"),
    ],
)
def test_mistakes(arguments, options, error, message):
    with pytest.raises(error, match=message):
        inspect(*arguments, **options)


@each_compiler
def test_device_functions_and_unknown_gpus_are_refused(compiler):
    cuda = cuda_of(compiler)
    with pytest.raises(InspectionError, match="inspect a kernel that calls it"):
        inspect(cuda.jit(device=True)(copy), "int8[:], int8[:]")
    with pytest.raises(InspectionError, match="cannot assemble for sm_99"):
        inspect(cuda.jit(copy), "int8[:], int8[:]", "sm_99")


def test_numpy_2_5_gets_one_sentence(monkeypatch):
    kernel = cuda_of("numba-cuda").jit(copy)
    assert compilers.numba_cuda_problem() is None
    monkeypatch.setattr(np, "__version__", "2.5.0rc1")
    with pytest.raises(InspectionError, match=r"under NumPy 2\.5\.0rc1: install 'numpy<2\.5'"):
        inspect(kernel, "int8[:], int8[:]")


def test_the_simulator_is_refused_and_no_compiler_is_imported_early():
    script = """
import sys, memspace.cli
assert not {"numba.cuda", "numba_cuda_mlir"} & sys.modules.keys()
from numba import cuda
kernel = cuda.jit(lambda x: None)
memspace.cli.inspect(kernel, "int8[:]", "cpu")
memspace.cli.inspect(kernel, "int8[:]")
"""
    environment = {**os.environ, "NUMBA_ENABLE_CUDASIM": "1"}
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True)
    assert b"unset NUMBA_ENABLE_CUDASIM" in done.stderr.splitlines()[-1]
