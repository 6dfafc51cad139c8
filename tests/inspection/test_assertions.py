"""Each assertion of `ms.testing`, passing and failing."""

import numba
import pytest
from inspection.samples import SPILLING, WIDE_COPY, cuda_of, each_compiler, ptx_kernel

import memspace as ms
from memspace import testing
from memspace.inspection import inspect_ptx
from memspace.inspection.api import GPU_COMPILERS
from memspace.vector.markers import EDGE

pytest.importorskip("cuda.bindings.nvjitlink")

TAIL = "ld.u8 %r4, [%x+16];{0}\nst.u8 [%y+16], %r4;{0}\nret;"
SOURCES = {
    "wide": WIDE_COPY,
    "masked": WIDE_COPY.replace("ret;", TAIL.format(EDGE)),
    "mixed": WIDE_COPY.replace("ret;", TAIL.format("")),
    "spilling": SPILLING,
    "empty": ptx_kernel(""),
}


@pytest.fixture(scope="module")
def reports():
    return {name: inspect_ptx(text) for name, text in SOURCES.items()}


@pytest.mark.parametrize("name", ["wide", "masked"])
def test_all_pass_on_a_wide_copy_with_or_without_an_edge_path(reports, name):
    report = reports[name]
    assert testing.assert_access_width(report, None, 16) is report
    testing.assert_access_width(report, None, 16, space=None, op="load", array="x")
    testing.assert_no_local_memory(report)
    testing.assert_no_generic_access(report)
    testing.assert_max_registers(report, None, report.registers)
    testing.assert_instruction(report, None, "LDG.128")
    testing.assert_instruction(report, None, "ld.nc.v4")
    testing.assert_no_instruction(report, None, "LD")
    testing.assert_no_instruction(report, None, "st.u8")


@pytest.mark.parametrize(
    ("name", "assertion", "arguments", "message"),
    [
        ("wide", "access_width", (8,), r"move 8 bytes, but these move 16.*LDG\.E\.128"),
        ("wide", "access_width", (16, "shared"), "there is no shared access.*It has:.*STG"),
        ("wide", "access_width", (16, "global", "load", "y"), "no global load of y"),
        ("empty", "access_width", (16,), "It has no accesses"),
        ("masked", "access_width", (1, "generic"), "there is no generic access"),
        ("mixed", "access_width", (16,), r"these move 1:.*generic.*LD\.E\.U8"),
        ("spilling", "no_local_memory", (), r"no local memory access.*STL \(spill\)"),
        ("mixed", "no_generic_access", (), r"found 2.*LD\.E\.U8"),
        ("spilling", "max_registers", (23,), "at most 23 registers, but it uses 24.*R21"),
        ("wide", "instruction", ("LDG.64",), r"nearest are.*LDG\.E\.128"),
        ("masked", "instruction", ("LD",), "It has: .*LDG"),
        ("wide", "no_instruction", ("ld.v4.u32",), r"ld\.global\.nc\.v4\.b32"),
        ("mixed", "no_instruction", ("st.b8",), r"st\.u8"),
        ("wide", "no_instruction", ("STG",), r"found 1.*STG\.E\.128"),
        ("wide", "no_instruction", ("ld.global",), r"ld\.global\.nc\.v4\.b32"),
    ],
)
def test_failures(reports, name, assertion, arguments, message):
    with pytest.raises(AssertionError, match=f"(?s){message}"):
        getattr(testing, f"assert_{assertion}")(reports[name], None, *arguments)


@pytest.mark.parametrize(
    ("assertion", "arguments"),
    [
        ("access_width", (None, 16, "globl")),
        ("access_width", (None, 16, "global", "read")),
        ("access_width", (None, "16")),
        ("max_registers", (None, 0)),
        ("no_instruction", (None, "LDG .*")),
        ("no_local_memory", (None, "sm_75")),
        ("no_local_memory", ("int8[:]",)),
    ],
)
def test_a_mistake_is_not_a_pass(reports, assertion, arguments):
    with pytest.raises(ValueError):
        getattr(testing, f"assert_{assertion}")(reports["wide"], *arguments)


def widen(x, y):
    y[0] = x[0]


@each_compiler
def test_a_failure_prints_the_offending_line(compiler):
    kernel = cuda_of(compiler).jit(widen)
    with pytest.raises(AssertionError, match=r"on sm_80(?s:.*)load +global +2 .*y\[0\] = x\[0\]$"):
        testing.assert_access_width(kernel, "int16[::1], int64[::1]", 8, arch="sm_80")


def test_on_the_cpu():
    kernel, signature = numba.njit(widen), "int16[::1], int64[::1]"
    report = testing.assert_access_width(kernel, signature, 2, op="load", arch="cpu")
    with pytest.raises(AssertionError, match="these move 8"):
        testing.assert_access_width(report, None, 2)
    with pytest.raises(ValueError, match="about GPU code"):
        testing.assert_no_local_memory(report)
    with pytest.raises(ValueError, match="name an LLVM instruction"):
        testing.assert_no_instruction(report, None, "LDG")


load = ms.Load(ms.float32, 4, "global")


def from_either(w, x, y, z, n):
    chosen = x if n > 0 else y
    z[0] = (load(w, 0) + load(x, 0) + chosen[n + 9]).sum()


@pytest.mark.parametrize(
    "compiler, arch", [*((name, "sm_90") for name in GPU_COMPILERS), (None, "cpu")]
)
def test_an_access_that_may_be_of_an_array_counts(compiler, arch):
    report = ms.inspect(from_either, "float32[::1], " * 4 + "int64", arch, compiler=compiler)
    assert ("x", "y") in [access.candidates for access in report.accesses]
    testing.assert_access_width(report, None, 16, array="w")
    with pytest.raises(AssertionError, match="these move 4"):
        testing.assert_access_width(report, None, 16, array="x")
    with pytest.raises(AssertionError, match="there is no global access of y"):
        testing.assert_access_width(report, None, 4, array="y")
