"""The machine code: packed instructions where the hardware has them, and no waste anywhere."""

import re
from collections import Counter

import llvmlite.binding
import numpy as np
import pytest

import memspace as ms

from .expressions import make_body

WORDS = np.zeros((1, 4), np.uint32)
ARGUMENTS = (0, np.zeros((1, 1, 4), np.uint32), WORDS, WORDS, WORDS)
USES_FLOAT64 = re.compile(r"^D(ADD|MUL|FMA|SETP|MNMX)|F64")


def inspected(compiler, scalar, lanes, texts, arch):
    body = make_body(getattr(ms, scalar), lanes, texts, "abc", "", {})
    return ms.inspect(compiler.jit(body) if compiler else body, ARGUMENTS, arch)


def assert_no_waste(report):
    assert report.local_bytes == 0
    assert not [each.text for each in report.instructions if USES_FLOAT64.search(each.opcode)]


# Each opcode is a pattern, with its count.
INSTRUCTIONS = [
    ("float16", 8, "ms.fma(a, b, c)", "sm_75", {"HFMA2": 4}),
    ("float16", 8, "(a - 8) * b + c", "sm_75", {"HMUL2": 4, "F(ADD|MUL|FMA)": 0}),
    ("bfloat16", 8, "a * b - c", "sm_80", {"HFMA2.BF16": 8, "F2F": 0}),
    ("float16", 8, "ms.maximum(a, 0)", "sm_80", {"HMNMX2": 4}),
    ("float32", 4, "a * 0.1 + b", "sm_90", {"FMUL": 4, "FADD": 4, "FFMA": 0}),
    ("float32", 8, "ms.dot(a, b)", "sm_90", {"FMUL": 1, "FFMA": 7}),
    ("int8", 16, "ms.dot(a, b)", "sm_75", {"IDP": 4}),
    ("uint4", 32, "a.sum()", "sm_100a", {"IDP": 8}),
    ("bin1", 128, "(a ^ b).popcount()", "sm_90", {"POPC": 4, "LOP3": 4}),
    ("uint8", 16, "a[::-1]", "sm_89", {"PRMT": 4, "LOP3": 0}),
    ("uint8", 16, "(a + b) >> 4", "sm_89", {"PRMT": 0, "SHF.R.U32": 4}),
    ("int4", 32, "a.astype(ms.float16)", "sm_75", {"PRMT": 16, "LOP3": 16, "HFMA2": 16, "I2F": 0}),
    ("uint4", 32, "a.astype(ms.bfloat16)", "sm_80", {"LOP3": 16, "HFMA2.BF16": 16, "I2F": 0}),
    ("int8", 16, "a.astype(ms.float32)", "sm_90", {"LOP3": 16, "FADD": 16, "I2F": 0}),
    ("float32", 8, "a.astype(ms.int4)", "sm_90", {"F2I": 8, "I2IP": 4}),
    ("float32", 8, "a.astype(ms.bfloat16)", "sm_80", {"F2FP": 4}),
    ("float32", 8, "a.astype(ms.float8_e4m3fn)", "sm_89", {"F2FP.*E4M3": 4}),
    ("float8_e5m2", 8, "a.astype(ms.float16)", "sm_89", {"F2FP.*E5M2": 4}),
    ("float32", 8, "a.astype(ms.float4_e2m1fn)", "sm_100a", {"F2FP.*E2M1": 4}),
    ("float4_e2m1fn", 8, "a.astype(ms.float16)", "sm_100a", {"F2FP.*E2M1": 4}),
]


@pytest.mark.parametrize(
    "scalar, lanes, text, arch, wanted", INSTRUCTIONS, ids=[f"{r[0]}: {r[2]}" for r in INSTRUCTIONS]
)
def test_packed_instructions(compiler, scalar, lanes, text, arch, wanted):
    report = inspected(compiler, scalar, lanes, [text], arch)
    opcodes = [each.opcode.removeprefix("U") for each in report.instructions]
    counts = {pattern: sum(bool(re.match(pattern, o)) for o in opcodes) for pattern in wanted}
    assert counts == wanted, Counter(opcodes)
    assert_no_waste(report)


NARROW = ["float16", "bfloat16", "float8_e4m3fn", "float8_e5m2", "float4_e2m1fn"]
GATED = [
    *(f"a.astype(ms.{name}).astype(ms.float32)" for name in NARROW),
    *(f"a.view(ms.{name})[:3].astype(ms.float32)" for name in NARROW[2:]),
    *(f"ms.minimum(a.view(ms.{name}) * b.view(ms.{name}), 6)" for name in NARROW[:2]),
    "ms.maximum(a, b)",
    "a.view(ms.int4)[:3].astype(ms.bfloat16)",
]


@pytest.mark.parametrize("arch", ["sm_75", "sm_80", "sm_86", "sm_89", "sm_100", "sm_120a"])
def test_each_side_of_every_gate_assembles(compiler, arch):
    assert_no_waste(inspected(compiler, "float32", 2, GATED, arch))


@pytest.mark.parametrize("arch", ["sm_75", "sm_100a"])
def test_numbers_and_run_time_lanes_cost_no_float64_or_local_memory(compiler, arch):
    texts = ["V.fill(1)", "V.fill(0.1)", "V.fill(i)", "a * 0.1 + i", "ms.where(a > 0.5, a, -3000)"]
    texts += ["a[i]", "a.replace(i, 7)", "ms.fma(a, 0.5, b)", "a.view(ms.int4)[i]"]
    assert_no_waste(inspected(compiler, "float16", 16, texts, arch))


@pytest.mark.skipif(
    not llvmlite.binding.get_host_cpu_features().get("avx2"), reason="these are AVX2's names"
)
@pytest.mark.parametrize(
    "scalar, lanes, text, wanted, unwanted",
    [
        ("float32", 8, "ms.fma(a, b, c)", r"vfmadd\d+ps.*ymm", r"vfmadd\d+ss"),
        ("float16", 8, "a * b", r"vcvtps2ph.*ymm", "vmulss"),
        ("uint8", 32, "ms.maximum(a + b, c)", r"vpmaxub.*ymm", "vpextrb"),
        ("int4", 32, "a.astype(ms.float32)", "vcvtdq2ps", "vcvtsi2ss"),
        ("float32", 16, "a.astype(ms.int4)", "vcvttps2", "vcvttss2"),
        ("bin1", 64, "(a ^ b).popcount()", "popcnt", "vpextrb"),
    ],
)
def test_simd_under_njit(scalar, lanes, text, wanted, unwanted):
    assembly = inspected(None, scalar, lanes, [text], "cpu").assembly
    assert re.search(wanted, assembly) and not re.search(unwanted, assembly)
