"""Inspection reads the marks that the policies leave, on every compiler."""

import pytest
from inspection.samples import cuda_of, each_compiler, line_of

import memspace as ms

load = ms.Load(ms.int16, 8, "global")
store = ms.Store(ms.int16, 8)


def masked_copy(x, y, i):
    value = load.masked(x, i)
    store.masked(y, i, value)


def check(report):
    read, written = line_of(masked_copy, "load."), line_of(masked_copy, "store.")
    main = [(a.op, a.nbytes, a.array, a.line) for a in report.accesses if not a.edge]
    assert main == [("load", 16, "x", read), ("store", 16, "y", written)]
    edges = {(a.op, a.array, a.line) for a in report.accesses if a.edge}
    assert edges == {("load", "x", read), ("store", "y", written)}
    assert (report.disagreements, report.advice) == ((), ())


@each_compiler
@pytest.mark.parametrize("arch", ["sm_75", "sm_100"])
def test_masked_calls_on_the_gpu(compiler, arch):
    check(ms.inspect(cuda_of(compiler).jit(masked_copy), "int16[::1], int16[::1], int64", arch))


def test_masked_calls_on_the_cpu():
    check(ms.inspect(masked_copy, "int16[::1], int16[::1], int64", "cpu"))


@each_compiler
def test_checks_are_left_out_and_do_not_hide_the_array(compiler):
    cuda = cuda_of(compiler)

    @cuda.jit(device=True)
    def move(source, target, row):
        store(target, (row, 8), load(source, (row, 16)))

    @cuda.jit
    def kernel(x, y):
        move(x, y, cuda.grid(1))

    report = ms.inspect(kernel, "int16[:, ::1], int16[:, ::1]")
    line = line_of(move, "store(")
    assert "vprintf" in report.ptx
    assert [(a.space, a.nbytes, a.array, a.line) for a in report.accesses] == [
        ("global", 16, "x", line),
        ("global", 16, "y", line),
    ]
