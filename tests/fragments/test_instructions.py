"""The machine code of every row, on every architecture, with no GPU."""

import itertools
from collections import Counter

import numpy as np
import pytest
from reference import holder

import memspace as ms
from memspace.fragments.instructions import WMMA_AND_NEEDS
from memspace.vector.arch import Arch

from .matrices import CASES, MMA_CASES, WMMA_CASES

ARCHITECTURES = ["sm_75", "sm_80", "sm_89", "sm_90", "sm_100a", "sm_120"]
DTYPES = ["uint8", "int8", "uint16", "int32", "float32", "float64"]


def inspect_products(compiler, arch, products, multiples=(1, 1, 1), turned=False, checked=False):
    """One kernel, with a line for each (case, ms.mma or ms.mma_xor). A is in shared memory."""
    scope = {"ms": ms, "__name__": __name__}
    lines = [f"def kernel({', '.join(DTYPES)}, at):"]
    lines += [f"shared_{name} = ms.shared_array((64, 64), ms.{name})" for name in DTYPES[:3]]
    lines += [f"shared_{name} = ms.shared_array((32, 32), ms.{name})" for name in DTYPES[4:]]
    for k, (case, product) in enumerate(products):
        tile, sums = case.tile(multiples), case.accumulator
        first, second = ("col", "row") if turned and case.scalar.bits >= 8 else ("row", "col")
        scope |= {
            f"a{k}": ms.Load(case.scalar, None, "shared", tile.a(first), checked=checked),
            f"b{k}": ms.Load(case.scalar, None, "global", tile.b(second), checked=checked),
            f"c{k}": ms.Load(sums, None, "global", tile.acc(first), checked=checked),
            f"d{k}": ms.Store(sums, None, "global", tile.acc(second), checked=checked),
            f"product{k}": product,
        }
        x, y = holder(case.scalar), holder(sums)
        lines += [f"d{k}({y}, at, product{k}(a{k}(shared_{x}, at), b{k}({x}, at), c{k}({y}, at)))"]
    exec("\n    ".join(lines), scope)
    arguments = *(np.zeros((2, 2), name) for name in DTYPES), (0, 0)
    return ms.inspect(compiler.jit(scope["kernel"]), arguments, arch=arch)


def opcodes(report):
    return Counter(instruction.opcode.split(".")[0] for instruction in report.instructions)


def claims(case, product, arch):
    is_wmma_and = (case.family, case.scalar, product) == (ms.Wmma, ms.bin1, ms.mma)
    return (WMMA_AND_NEEDS if is_wmma_and else case.row.needs).met_by(Arch.parse(arch))


PRODUCTS = [(case, ms.mma) for case in CASES]
PRODUCTS += [(case, ms.mma_xor) for case in CASES if case.scalar is ms.bin1]


@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_every_row_assembles_where_it_is_claimed(compiler, arch):
    claimed = [product for product in PRODUCTS if claims(*product, arch)]
    # Between them, the compilers take both layouts of everything.
    report = inspect_products(compiler, arch, claimed, turned=compiler.name == "mlir")
    ms.testing.assert_no_local_memory(report)
    ms.testing.assert_no_generic_access(report)
    stores = [i for i in report.ptx_instructions if i.opcode.startswith("wmma.store")]
    assert len(stores) == sum(case.family is ms.Wmma for case, _ in claimed)
    wanted = {"LDSM", "HMMA", "IMMA"} | ({"BMMA"} if Arch.parse(arch).sm <= 90 else set())
    assert wanted <= set(opcodes(report))


@pytest.mark.parametrize("arch", ARCHITECTURES[:2])
def test_every_other_row_is_refused_in_our_words(compiler, arch):
    lacking = [product for product in PRODUCTS if not claims(*product, arch)]
    assert {case.scalar for case, _ in lacking} >= {ms.float8_e4m3fn, ms.float8_e5m2}
    for case, product in lacking:
        sentence = f"{case.row.operand} is not available on {arch}: it needs sm_8[09] and later"
        with pytest.raises(Exception, match=sentence):
            inspect_products(compiler, arch, [(case, product)])


def case_of(scalar, cases=MMA_CASES):
    return next(case for case in cases if case.scalar is scalar)


@pytest.mark.parametrize(
    "arch, scalar, product, opcode, count",
    [
        ("sm_80", ms.int4, ms.mma, "IMMA.16864.S4.S4", 16),
        ("sm_90", ms.int4, ms.mma, "IMMA.16832.S8.S8", 32),
        ("sm_90", ms.uint4, ms.mma, "IMMA.16832.U8.U8", 32),
        ("sm_80", ms.bin1, ms.mma_xor, "BMMA.168256.XOR.POPC", 16),
        ("sm_90", ms.bin1, ms.mma_xor, "BMMA.168256.AND.POPC", 16 + 4 + 4),
        ("sm_100a", ms.bin1, ms.mma, "IMMA.16832.U8.U8", 128),
        ("sm_90", ms.float8_e4m3fn, ms.mma, "HMMA.16816.F32", 32),
    ],
)
def test_mma_takes_the_native_form_and_widens_once(compiler, arch, scalar, product, opcode, count):
    """4 x 4 products, whose operands are 24 registers. Emulation takes 29 instructions or more for
    each product, or 190 for int4."""
    report = inspect_products(compiler, arch, [(case_of(scalar), product)], (4, 4, 1))
    assert [i.opcode for i in report.instructions if "MMA" in i.opcode] == [opcode] * count
    assert "CALL" not in opcodes(report)
    bitwise = sum(opcodes(report)[name] for name in ("LOP3", "PRMT", "SHF", "F2FP"))
    assert bitwise <= 24 * (16 if count == 128 else 5) + 30, bitwise


@pytest.mark.parametrize("arch", ["sm_75", "sm_90", "sm_100a", "sm_120"])
def test_wmma_needs_no_more_alignment_than_is_checked(compiler, arch):
    """PTX asks for rows on up to 32 bytes. The plans ask for less, so the machine code must too."""
    claimed = [p for p in PRODUCTS if p[0].family is ms.Wmma and claims(*p, arch)]
    checked = {}
    for (case, _), layout, space in itertools.product(
        claimed, ("row", "col"), ("global", "shared")
    ):
        tile = case.tile()
        policies = [
            kind(case.accumulator, None, space, tile.acc(layout)) for kind in (ms.Load, ms.Store)
        ]
        for part, along_k in ((tile.a, "row"), (tile.b, "col")):
            if case.scalar.bits >= 8 or layout == along_k:
                policies.append(ms.Load(case.scalar, None, space, part(layout)))
        for plan in (policy.plan for policy in policies):
            checked[plan.instructions] = min(plan.footprint.start_bytes, plan.footprint.pitch_bytes)
    report = inspect_products(compiler, arch, claimed, turned=compiler.name == "mlir")
    assert len(report.accesses) > 4 * len(claimed)
    for access in report.accesses:
        needed = 16 if access.instruction.startswith("LDSM") else access.nbytes
        assert needed <= checked[access.ptx.split()[0]], access


def test_wmma_leaves_int4_to_the_assemblers_subroutine(compiler):
    """The control for the test above."""
    report = inspect_products(compiler, "sm_90", [(case_of(ms.int4, WMMA_CASES), ms.mma)])
    assert "CALL" in opcodes(report)


@pytest.mark.parametrize("arch", ["sm_80", "sm_90"])
def test_a_swizzled_tile_moves_by_matrix_instructions(compiler, arch):
    tile, layout = ms.Mma(ms.float16, (32, 32, 16)), ms.swizzled((64, 64), ms.float16)
    load_a, load_b = (ms.Load(ms.float16, fragment=part) for part in (tile.a(), tile.b("row")))
    store = ms.Store(ms.float16, fragment=tile.acc())
    sums = ms.Load(ms.float32, fragment=tile.acc()).access_type

    def kernel(row):
        shared = ms.shared_tile(layout, ms.float16)
        acc = ms.mma(load_a(shared, (row, 0)), load_b(shared, (row, 32)), sums.fill(0))
        store(shared, (row, 0), acc.astype(ms.float16))

    report = ms.inspect(compiler.jit(kernel), (0,), arch=arch)
    stores = {"STSM.16.M88.4": 4} if arch == "sm_90" else {"STS": 16}
    expected = {"LDSM.16.M88.4": 2, "LDSM.16.MT88.4": 2, **stores}
    assert Counter(access.instruction.split()[0] for access in report.accesses) == expected


@pytest.mark.parametrize("cases", [WMMA_CASES, MMA_CASES], ids=["Wmma", "Mma"])
def test_checks_put_no_branch_between_the_loads(compiler, cases):
    products = [(case_of(ms.float16, cases), ms.mma)]
    report = inspect_products(compiler, "sm_90", products, (2, 2, 2), checked=True)
    names = [i.opcode.split(".")[0] for i in report.instructions]
    loads = [k for k, name in enumerate(names) if name in ("LDSM", "LDG")]
    assert len(loads) > 8 and "BRA" not in names[loads[0] : loads[-1]]
    ms.testing.assert_no_local_memory(report)


def test_a_masked_interior_is_as_wide_as_an_exact_call(compiler):
    fragment = ms.Mma(ms.float16, (16, 16, 16)).acc()
    load, store = (kind(ms.float32, fragment=fragment) for kind in (ms.Load, ms.Store))

    def kernel(x, y, at):
        store.masked(y, at, load.masked(x, at))

    signature = "float32[:, ::1], float32[:, ::1], UniTuple(int64, 2)"
    report = ms.testing.assert_access_width(compiler.jit(kernel), signature, 8)
    ms.testing.assert_no_local_memory(report)
    assert {access.nbytes for access in report.accesses if access.edge} == {4}
