"""`inspect_ptx`: instructions, markers, tracing and disagreements, on PTX written by hand."""

import pytest
from inspection.samples import FIXTURES, SPILLING, WIDE_COPY, ptx_kernel

from memspace.inspection import InspectionError, inspect_ptx
from memspace.vector.markers import CHECK, EDGE

pytest.importorskip("cuda.bindings.nvjitlink")

BARRIER = "mbarrier::complete_tx::bytes"
# Each instruction, and its (op, space, nbytes, kind, array).
HOPPER = {
    "cp.async.ca.shared.global [%s], [%x], 8, %t": ("load", "global", 8, "async", "x"),
    "cp.async.cg.shared.global [%s], [%x], 0x10": ("load", "global", 16, "async", "x"),
    f"cp.async.bulk.shared::cta.global.{BARRIER} [%s], [%x], 256, [%s+1024]": (
        ("load", "global", None, "bulk", "x")
    ),
    "cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%y, {%t, %t}], [%s]": (
        ("store", "global", None, "bulk", "y")
    ),
    "cp.reduce.async.bulk.global.shared::cta.bulk_group.add.u32 [%y], [%s], 256": (
        ("atomic", "global", None, "bulk", "y")
    ),
    "ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%r0, %r1}, [%s]": (
        ("load", "shared", 8, "matrix", None)
    ),
    "stmatrix.sync.aligned.m8n8.x1.trans.shared.b16 [%s], {%r1}": (
        ("store", "shared", 4, "matrix", None)
    ),
    "red.global.add.noftz.v4.f16x2 [%y], {%t, %t, %t, %t}": ("atomic", "global", 16, "plain", "y"),
    "red.global.add.v2.f32 [%y], {%t, %t}": ("atomic", "global", 8, "plain", "y"),
    "red.global.min.s64 [%y], %x": ("atomic", "global", 8, "plain", "y"),
    "st.global.L1::no_allocate.u8 [%y+1], %t": ("store", "global", 1, "plain", "y"),
}
BLACKWELL = {
    "tcgen05.ld.sync.aligned.16x256b.x1.b32 {%r0, %r1, %r2, %r3}, [%t]": (
        ("load", "tensor", 16, "matrix", None)
    ),
    "tcgen05.st.sync.aligned.32x32b.x2.b32 [%t], {%r0, %r3}": (
        ("store", "tensor", 8, "matrix", None)
    ),
    "st.global.v8.b32 [%y], {%r0, %r1, %r2, %r3, %t, %t, %t, %t}": (
        ("store", "global", 32, "plain", "y")
    ),
}


@pytest.mark.parametrize(("arch", "table"), [("sm_90", HOPPER), ("sm_100a", BLACKWELL)])
def test_copies_fragments_and_atomics(arch, table):
    report = inspect_ptx(ptx_kernel(";\n".join(table) + ";", arch))
    assert len(report.accesses) == len(table)
    assert {a.ptx: (a.op, a.space, a.nbytes, a.kind, a.array) for a in report.accesses} == table
    in_ptx = {
        a.instruction: (a.op, a.space, a.nbytes, a.kind, a.array) for a in report.ptx_accesses
    }
    assert in_ptx == table


def test_the_machine_code_has_the_last_word():
    body = """
        ld.global.v4.b32 {%r0, %r1, %r2, %r3}, [%x];
        ld.global.v4.b32 {%r4, %r5, %r6, %r7}, [%x+64];
        ld.global.b32 %r8, [%y];
        add.s32 %r0, %r0, %r3;
        st.shared.b32 [tile], %r0;
        st.shared.b32 [tile+4], %r4;"""
    report = inspect_ptx(ptx_kernel(body))
    assert sorted((a.ptx_nbytes, a.nbytes) for a in report.accesses) == [(4, 8), *[(16, 4)] * 3]
    notes = {note.topic: note.message for note in report.disagreements}
    assert notes.keys() == {"split", "narrowed", "removed", "merged"}
    assert notes["split"] == "A PTX load of 16 bytes on x is 2 x 4 bytes in the machine code."
    assert "some lanes are never used" in report.advice[0].message


def test_edges_are_marked_and_checks_left_out():
    body = f"""
        ld.global.v2.b32 {{%r0, %r1}}, [%x];
        {{ .reg .b16 half; @%p ld.u16 half, [%x+8]; {EDGE}
          @%p cvt.u32.u16 %r0, half; }}
        @%p atom.global.exch.b32 %r2, [%y+64], 1; {CHECK}
        @%p st.u8 [%y+80], %r2; {CHECK}
        st.global.v2.b32 [%y], {{%r0, %r1}};"""
    report = inspect_ptx(ptx_kernel(body))
    for accesses in report.accesses, report.ptx_accesses:
        assert sorted((a.op, a.nbytes, a.array, a.edge) for a in accesses) == [
            ("load", 2, "x", True),
            ("load", 8, "x", False),
            ("store", 8, "y", False),
        ]


def test_addresses_are_traced_only_when_there_is_one_answer():
    body = """
        cvta.to.global.u64 %a0, %x;
        cvta.to.global.u64 %a1, %y;
        selp.b64 %a2, %a0, 0, %p;
        st.global.u8 [%a2], %t;
        selp.b64 %a3, %a0, %a1, %p;
        st.global.u16 [%a3], %t;
        { .reg .b64 at; and.b64 at, %a0, 15; add.s64 at, at, %a1; st.global.u32 [at], %t; }
        { .reg .b64 at; and.b64 at, %a0, -16; st.global.v2.u32 [at], {%t, %t}; }
        { .reg .b64 at; ld.global.u64 at, [%a1+32]; st.global.v4.u32 [at], {%t, %t, %t, %t}; }"""
    stores = {a.nbytes: a.array for a in inspect_ptx(ptx_kernel(body)).accesses if a.op == "store"}
    assert stores == {1: "x", 2: None, 4: "y", 8: "x", 16: None}


def test_several_instructions_in_one_row():
    body = """
        { .reg .u8 b; ld.global.u8 b, [%x]; cvt.u32.u8 %r0, b; st.global.u32 [%y], %r0; }
        ld.global.u16 %r1, [%x+2]; ld.global.u16 %r2, [%y+8];
        st.global.v2.u32 [%x+8], {%r1, %r2};"""
    report = inspect_ptx(ptx_kernel(body))
    assert {a.nbytes: a.array for a in report.accesses} == {1: "x", 4: "y", 2: None, 8: "x"}
    assert report.disagreements == ()


def test_spills():
    report = inspect_ptx(SPILLING)
    assert report.registers == 24
    assert {a.kind for a in report.accesses if a.space == "local"} == {"spill"}
    assert 4 * (60 - 24) <= report.spill_bytes <= report.local_bytes
    assert "spilled" in [note.topic for note in report.advice]


@pytest.mark.parametrize(
    ("file", "kernel", "lines"),
    [
        ("triton_add.ptx", None, [8, 8, 9]),  # its inline PTX miscounts lines
        ("nvcc.ptx", "tile_product", [15, 23, *[24] * 4, *[26] * 4]),  # not the headers' lines
    ],
)
def test_lines_are_the_users(file, kernel, lines):
    report = inspect_ptx((FIXTURES / file).read_bytes() + b"\0", kernel=kernel)
    assert sorted(a.line for a in report.accesses) == lines


def test_another_architecture_than_the_target():
    report = inspect_ptx((FIXTURES / "nvrtc.ptx").read_text(), "sm_120", kernel="transpose")
    assert (report.arch, report.shared_bytes) == ("sm_120", 32 * 33 * 8)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "starts with a .version"),
        ("__global__ void k() {}", "starts with a .version"),
        ("\x7fELF\0\1", "binary file"),
        (WIDE_COPY[:-3], "ends inside a function"),
        (WIDE_COPY + "}", "closes nothing"),
        (WIDE_COPY.replace(".target sm_90", ""), "no .target"),
        (WIDE_COPY.replace(".entry", ".func"), "no kernel"),
        (WIDE_COPY.replace("sm_90", "sm_99"), "cannot assemble for sm_99"),
        (ptx_kernel("frobnicate.b32 %t;"), "does not assemble.*line 15"),
        (ptx_kernel("ld.global %t, [%x];"), "line 15.*no type"),
        (ptx_kernel("ld.global.v8.b16 {%t}, [%x];"), "needs a 32-bit type"),
        ((FIXTURES / "nvrtc.ptx").read_text(), "several kernels: name one of transpose, grey"),
    ],
    ids=lambda value: value[:24] if len(value) < 60 else "ptx",
)
def test_unreadable_ptx_is_an_error(text, message):
    with pytest.raises(InspectionError, match=message):
        inspect_ptx(text)
