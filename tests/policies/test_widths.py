"""Access widths, read from the machine code of both compilers."""

import itertools

import numpy as np
import pytest
from numba import cuda
from reference import SCALARS, holder
from targets import COMPILERS

import memspace as ms
from memspace.policies.cache_hints import CACHE_HINTS

ARCHS = ["sm_75", "sm_90", "sm_100"]
WIDTHS = (1, 2, 4, 8, 16, 32)


@pytest.fixture
def function_of(tmp_path):
    """Makes a kernel with a source line for each policy, so that the report tells them apart."""

    def make(lines, **names):
        path = tmp_path / "kernel.py"
        path.write_text("def kernel(source, out, at):\n" + "".join(f"    {x}\n" for x in lines))
        scope = {"ms": ms, "cuda": cuda, "__name__": __name__, **names}
        exec(compile(path.read_text(), path, "exec"), scope)
        return scope["kernel"]

    return make


def main_accesses(report, line):
    return [(a.op, a.space, a.nbytes) for a in report.accesses if a.line == line and not a.edge]


# Both compilers take every scalar on sm_90, and share them out on the other architectures.
EVERY_SCALAR = [
    pytest.param(compiler, arch, scalar, id=f"{compiler.name}-{arch}-{scalar}")
    for (c, compiler), (a, arch), (s, scalar) in itertools.product(
        *map(enumerate, (COMPILERS, ARCHS, SCALARS))
    )
    if arch == "sm_90" or (a // 2 + s) % 2 == c
]


@pytest.mark.parametrize("compiler, arch, scalar", EVERY_SCALAR)
def test_every_scalar_size_and_space(compiler, function_of, arch, scalar):
    lines = ["staged = ms.shared_array(4096, scalar)", "i = at + cuda.grid(1) * 256"]
    names, expected = {"scalar": scalar}, []
    trips = [("global", "shared", "source", "staged"), ("shared", "global", "staged", "out")]
    for nbytes in (n for n in WIDTHS if n * 8 >= scalar.bits):
        for infers, (read, written, source, out) in itertools.product((False, True), trips):
            for kind, space in ((ms.Load, read), (ms.Store, written)):
                policy = kind(scalar, nbytes * 8 // scalar.bits, "generic" if infers else space)
                names[f"{kind.__name__}{len(lines)}"] = policy
            n = len(lines)
            lines += [f"Store{n}({out}, i, Load{n}({source}, i)); cuda.syncthreads()"]
            width, count = min(nbytes, 16), -(-nbytes // 16)
            expected += [[("load", read, width)] * count + [("store", written, width)] * count]
    array = np.zeros(1, holder(scalar))
    report = ms.inspect(compiler.jit(function_of(lines, **names)), (array, array, 0), arch=arch)
    assert [sorted(main_accesses(report, 4 + k)) for k in range(len(expected))] == expected
    assert len(report.accesses) == sum(map(len, expected))
    assert report.local_bytes == 0


@pytest.mark.parametrize("arch", ARCHS)
@pytest.mark.parametrize("scalar", [ms.int4, ms.uint8, ms.float16, ms.float64], ids=str)
def test_masked_calls_are_wide_inside(compiler, arch, scalar):
    load, store = ms.Load(scalar, space="global"), ms.Store(scalar)

    def kernel(source, out):
        i = cuda.grid(1) * load.access_size
        store.masked(out, (1, i), load.masked(source, i).astype(ms.float32).astype(scalar))

    signature = np.zeros(1, holder(scalar)), np.zeros((2, 2), holder(scalar))
    report = ms.inspect(compiler.jit(kernel), signature, arch=arch)
    main = [(a.op, a.space, a.nbytes, a.array) for a in report.accesses if not a.edge]
    assert main == [("load", "global", 16, "source"), ("store", "global", 16, "out")]
    assert any(a.edge for a in report.accesses) and report.local_bytes == 0


def copying(load, store):
    def kernel(source, out):
        i = cuda.grid(1) * load.access_size
        store(out, i, load(source, i))

    return kernel


@pytest.mark.parametrize(
    "hint, suffix",
    [("nc", ".CONSTANT"), ("cs", ".EF"), ("L1::no_allocate", ".NA"), ("L2::256B", ".LTC256B")],
)
def test_a_hint_reaches_the_machine_code(compiler, hint, suffix):
    space = "global" if hint == "nc" else "generic"
    kernel = copying(ms.Load(ms.float32, 4, space, cache=hint), ms.Store(ms.float32, 4))
    (load, _) = ms.inspect(compiler.jit(kernel), "float32[::1], float32[::1]").accesses
    assert suffix in load.instruction and (load.space, load.nbytes) == ("global", 16)


@pytest.mark.parametrize("kind", [ms.Load, ms.Store])
def test_every_accepted_pair_of_hints_assembles(compiler, function_of, kind):
    policies = set()
    for first in CACHE_HINTS:
        for second in CACHE_HINTS:
            try:
                policies.add(kind(ms.int32, 4, "global", cache=(first, second), checked=False))
            except ms.PolicyError:
                continue
    names = {f"p{k}": policy for k, policy in enumerate(policies)}
    call = "plain(out, at, {}(source, at))" if kind is ms.Load else "{}(out, at, plain(source, at))"
    plain = (ms.Store if kind is ms.Load else ms.Load)(ms.int32, 4, checked=False)
    lines = map(call.format, names)
    kernel = compiler.jit(function_of(lines, plain=plain, **names))
    ptx = ms.inspect(kernel, "int32[::1], int32[::1], int64", arch="sm_80").ptx
    assert len(policies) > 12 and all(policy.plan.instructions in ptx for policy in policies)


def test_32_byte_accesses_need_sm_100(compiler):
    load, store = (kind(ms.float32, 8, "global", max_bytes=32) for kind in (ms.Load, ms.Store))
    kernel, signature = compiler.jit(copying(load, store)), "float32[::1], float32[::1]"
    ms.testing.assert_access_width(kernel, signature, 32, arch="sm_100")
    with pytest.raises(Exception, match="not available on sm_90: it needs sm_100 and later"):
        ms.inspect(kernel, signature, arch="sm_90")


def test_a_hint_is_gated_by_architecture(compiler):
    kernel = copying(ms.Load(ms.float32, cache="L2::256B"), ms.Store(ms.float32))
    with pytest.raises(Exception, match="not available on sm_75: it needs sm_80"):
        ms.inspect(compiler.jit(kernel), "float32[::1], float32[::1]", arch="sm_75")


def test_unchecked_kernels_cannot_trap(compiler):
    kernel = copying(ms.Load(ms.int8, checked=False), ms.Store(ms.int8, checked=False))
    assert "trap" not in ms.inspect(compiler.jit(kernel), "int8[::1], int8[::1]").ptx


def test_njit_makes_vector_accesses():
    load, store = ms.Load(ms.uint8), ms.Store(ms.uint8)

    def triple(source, out, i):
        store.masked(out, i, load.masked(source, i) * 3)

    ms.testing.assert_access_width(
        triple, "uint8[::1], uint8[::1], int64", 16, space=None, arch="cpu"
    )


@pytest.mark.parametrize("arch", ARCHS)
@pytest.mark.parametrize("cache", [None, "cg"])
def test_a_wrong_space_compiles_to_the_failure_alone(compiler, arch, cache):
    load, store = ms.Load(ms.int32, 4, "global", cache=cache), ms.Store(ms.int32, 4, "shared")

    def kernel(out):
        store(out, 0, load.masked(ms.shared_array(4, ms.int32), cuda.grid(1)))

    report = ms.inspect(compiler.jit(kernel), "int32[::1]", arch=arch)
    assert not report.accesses and "trap" in report.ptx


@pytest.mark.parametrize("hint, kept", [("cg", ""), ("volatile", ".volatile")])
def test_shared_memory_keeps_an_ordering_and_drops_a_cache_hint(compiler, hint, kept):
    load, store = ms.Load(ms.int32, 1, cache=hint), ms.Store(ms.int32, 1, cache=hint)

    def kernel(out):
        flags = ms.shared_array(4, ms.int32)
        store(flags, out[1], load(out, 0))
        store(out, 0, load(flags, 0))

    text = ms.inspect(compiler.jit(kernel), "int32[::1]").ptx
    assert f"ld.shared{kept}." in text and f"st.shared{kept}." in text
    assert "shared.cg" not in text
