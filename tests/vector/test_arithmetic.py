"""Operators, comparisons and reductions, against NumPy on every target."""

import math

import numpy as np
import pytest
from reference import SCALARS

import memspace as ms
from memspace.vector.arch import Arch, compiling_for

from . import arithmetic_reference as reference
from .expressions import (
    Expected,
    check,
    is_compiled,
    numbers,
    operand_codes,
    random_codes,
    special_codes,
)

FUNCTIONS = {
    "{} + {}": np.add,
    "{} - {}": np.subtract,
    "{} * {}": np.multiply,
    "{} // {}": np.floor_divide,
    "{} % {}": np.remainder,
    "ms.minimum({}, {})": reference.minimum,
    "ms.maximum({}, {})": reference.maximum,
}
BITWISE = {"{} & {}": np.bitwise_and, "{} | {}": np.bitwise_or, "{} ^ {}": np.bitwise_xor}
SHIFTS = {"{} << {}": np.left_shift, "{} >> {}": np.right_shift}
COMPARISONS = {
    "{} < {}": np.less,
    "{} <= {}": np.less_equal,
    "{} > {}": np.greater,
    "{} >= {}": np.greater_equal,
    "{} == {}": np.equal,
    "{} != {}": np.not_equal,
}


def computes(scalar):
    return scalar.bits >= (16 if reference.is_float(scalar) else 8)


def lanes_for(target, scalar):
    """Odd, and more than a word. The interpreter's time goes by calls and a compiler's by lanes."""
    if is_compiled(target):
        return max(32 // scalar.bits, 2) + 1
    return 61 if target.name == "python" else 127


def lane_by_lane(scalar, operands, forms):
    """`forms` names the operands of each binary operation."""
    a, b, c, x = (operands[name] for name in "abcx")
    is_float, values = reference.is_float(scalar), {}

    def each(functions):
        return {
            text.format(*form): function(*(operands[name] for name in form))
            for text, function in functions.items()
            for form in forms
        }

    if computes(scalar):
        values |= each(FUNCTIONS | ({"{} / {}": np.divide} if is_float else {}))
        values |= {"-a": -a, "abs(a)": abs(a), "2 - a": 2 - a}
        values["a * 3 - 1"] = reference.decode(reference.encode(a * 3, scalar), scalar) - 1
    if computes(scalar) and is_float:
        wide = ms.float64 if scalar is ms.float64 else ms.float32
        values["ms.fma(a, b, c)"] = reference.fma(a, b, c, scalar)
        values["ms.fma(a, x, c)"] = reference.fma(a, x, c, wide)
        values |= {"a * 0.1": a * 0.1, "a * 257": a * 257, "a - 2049": a - 2049}
        values["ms.maximum(a, 0)"] = reference.maximum(a, 0)
        values["a * b + c"] = reference.decode(reference.encode(a * b, scalar), scalar) + c
    elif computes(scalar):
        values |= {"ms.fma(a, b, c)": a * b + c, "ms.fma(x, b, 1)": x * b + 1}
    if not is_float:
        values |= each(BITWISE | SHIFTS) | {"~a": ~a, "a >> 3": a >> 3, "a << 70": a * 0}
    values["ms.where(a < b, a, c)"] = np.where(a < b, a, c)
    values["ms.where(a != b, 1, c)"] = np.where(a != b, 1, c)
    expected = {text: Expected(scalar, reference.encode(v, scalar)) for text, v in values.items()}
    return expected | {text: numbers(mask) for text, mask in each(COMPARISONS).items()}


def reductions(scalar, codes, a, b):
    accumulator = ms.float64 if scalar is ms.float64 else ms.float32
    values = {
        "a.sum()": reference.fold(reference.widen(a), np.add),
        "a.min()": reference.fold(a, reference.minimum),
        "a.max()": reference.fold(a, reference.maximum),
        "ms.dot(a, b)": reference.dot(a, b, accumulator),
        "a.popcount()": np.bitwise_count(codes).sum(-1, dtype=np.int32),
    }
    return {text: numbers(result) for text, result in values.items()}


def check_operations(target, scalar, forms):
    codes = dict(zip("abc", operand_codes(scalar, lanes_for(target, scalar)), strict=True))
    operands = {name: reference.decode(each, scalar) for name, each in codes.items()}
    rows = len(codes["a"])
    x = reference.decode(np.resize(special_codes(scalar)[::-1], rows), scalar)
    if reference.is_float(scalar):
        x[1::3] *= 1.0001  # a scalar operand keeps float32's precision
    expected = lane_by_lane(scalar, operands | {"x": x[:, None]}, forms)
    expected |= reductions(scalar, codes["a"], operands["a"], operands["b"])
    check(target, scalar, expected, codes, {"x": x})


@pytest.mark.parametrize("scalar", SCALARS, ids=str)
def test_operations(target, scalar):
    # Under njit a scalar operand takes the vector's code, so a few scalars stand for the rest.
    is_brief = target.name == "njit" and scalar not in (ms.int8, ms.float16)
    check_operations(target, scalar, ["ab"] if is_brief else ["ab", "ax", "xb"])


@pytest.mark.parametrize("scalar", [ms.float16, ms.bfloat16, ms.float32], ids=str)
def test_the_oldest_architectures_code(gpu, scalar):
    with compiling_for(Arch(75)):
        check_operations(gpu, scalar, ["ab"])


@pytest.mark.parametrize(
    "scalar, lanes",
    [(ms.bin1, 100), (ms.int4, 27), (ms.uint8, 16), (ms.bfloat16, 19), (ms.float32, 32)],
    ids=str,
)
def test_reductions_of_many_lanes(target, scalar, lanes):
    codes = {"a": random_codes((6, lanes), scalar, 1), "b": random_codes((6, lanes), scalar, 2)}
    if reference.is_float(scalar):  # of sizes at which every change of order shows
        values = np.random.default_rng(0).normal(size=(2, 6, lanes)) * 3.0 ** (np.arange(lanes) % 7)
        codes = dict(zip("ab", reference.encode(values, scalar), strict=True))
    codes["a"][0], codes["a"][1], codes["a"][2] = 0, 1, np.arange(lanes) == lanes - 1
    a, b = (reference.decode(each, scalar) for each in codes.values())
    expected = reductions(scalar, codes["a"], a, b)
    expected |= {"np.int8(a.any())": numbers(a.any(-1).astype(np.int8))}
    expected |= {"np.int8(a.all())": numbers(a.all(-1).astype(np.int8))}
    check(target, scalar, expected, codes)


@pytest.mark.parametrize("scalar", [ms.float16, ms.bfloat16], ids=str)
def test_fma_rounds_once(target, scalar):
    """Each product is a tie, which a tiny addend breaks and float32 would forget."""
    bits = {ms.float16: 10, ms.bfloat16: 7}[scalar]
    a = np.array([[1024 + 2.0 ** (10 - bits) * k for k in (1, 3, 5, 7)]] * 2, np.float32)
    b, c = np.full_like(a, 1.5), np.full_like(a, 2.0**-24) * np.float32([[1], [-1]])
    fused = reference.fma(a, b, c, scalar)
    assert (reference.encode(fused, scalar) != reference.encode(a * b + c, scalar)).any()
    codes = {name: reference.encode(v, scalar) for name, v in zip("abc", (a, b, c), strict=True)}
    check(
        target,
        scalar,
        {"ms.fma(a, b, c)": Expected(scalar, reference.encode(fused, scalar))},
        codes,
    )


@pytest.mark.parametrize("scalar", [ms.int4, ms.uint8, ms.int16, ms.uint64], ids=str)
def test_integers_beyond_the_lanes_range(target, scalar):
    """Comparisons are exact, shifts empty the lane, and sums and products wrap."""
    x = np.array([-(2**63), -(2**32), -129, -1, 0, 3, 8, 256, 2**16 + 1, 2**32 + 2, 2**63 - 1])
    codes = random_codes((len(x), 5), scalar)
    a, column = reference.decode(codes, scalar).astype(object), x.astype(object)[:, None]
    count = np.where((column < 0) | (column > 64), 64, column)
    values = {"a >> x": a >> count, "a << x": a << count, "a & x": a & column}
    if computes(scalar):
        values |= {"a + x": a + column, "x * a": a * column}
    expected = {
        text: Expected(scalar, reference.encode(v % 2**scalar.bits, scalar))
        for text, v in values.items()
    }
    expected |= {"a < x": numbers(a < column), "a == x": numbers(a == column)}
    expected |= {"a >= -200": numbers(a >= -200), "70000 > a": numbers(a < 70000)}
    check(target, scalar, expected, {"a": codes}, {"x": x})


def test_bits_of_small_floats(target):
    a, b = (random_codes((2, 5), ms.float8_e4m3fn, seed) for seed in (1, 2))
    codes = {"a & 0x7F": a & 0x7F, "a ^ b": a ^ b, "~a | b": ~a | b}
    expected = {f"({text}).view(ms.uint8)": Expected(ms.uint8, c) for text, c in codes.items()}
    check(target, ms.float8_e4m3fn, expected, {"a": a, "b": b})


def test_in_place_operators_in_a_loop(target):
    load, store = ms.Load(ms.int16, 4), ms.Store(ms.int16, 4)

    def body(i, source, out):
        first = total = load.masked(source, 0)
        for start in range(4, len(source), 4):
            total += load.masked(source, start)
            total *= 3
            if start == 8:
                total = +(total ^ first)
        store.masked(out, 0, total - first)

    source, out = np.arange(16, dtype=np.int16) ** 3, np.zeros(4, np.int16)
    target.run(body, 1, source, out)
    a, b, c, d = source.reshape(4, 4)
    assert (out == (((((a + b) * 3 + c) * 3) ^ a) + d) * 3 - a).all()


@pytest.mark.parametrize("scalar", [ms.float16, ms.float32], ids=str)
def test_map_of_floats(target, scalar):
    vector_type = ms.Vector(scalar, 3)

    @target.device
    def relu(x):
        return x if x > 0 else 0

    def body(i, source, out):
        vector, shift = vector_type(source[0], source[1], source[2]), source[0]
        powers, positive = vector.map(math.exp), vector.map(relu)
        shifted = vector.map(lambda x, y, z: x * y + z, positive, shift)
        for k in range(3):
            out[0, k], out[1, k], out[2, k] = powers[k], positive[k], shifted[k]

    source, out = np.array([0.5, -3, 2.25], np.float32), np.zeros((3, 3), np.float32)
    target.run(body, 1, source, out)
    np.testing.assert_allclose(out[0], np.exp(source).astype(scalar.name), rtol=1e-6)
    assert out[1:].tolist() == [[0.5, 0, 2.25], [0.75, 0.5, 5.5625]]


def test_map_of_ufuncs(target):
    vector_type = ms.Vector(ms.float32, 2)

    def body(i, source, out):
        v = vector_type(source[0], source[1])
        out[0], out[1], out[2] = v.map(np.exp)[1], v.map(np.sqrt)[0], v.map(np.power, 3)[1]

    out = np.zeros(3, np.float32)
    target.run(body, 1, np.float32([6.25, -2]), out)
    np.testing.assert_allclose(out, [math.exp(-2), 2.5, -8], rtol=1e-6)


def test_map_beyond_a_function_s_domain(cpu):
    vector_type = ms.Vector(ms.float32, 2)

    def body(i, source, out):
        v = vector_type(source[0], source[1])
        out[0], out[1] = (v * -1000).map(math.exp)[0], v.map(math.log)[1]
        out[2], out[3] = v.map(math.sqrt)[0], v.map(math.pow, 0.5)[0]

    out = np.zeros(4, np.float32)
    cpu.run(body, 1, np.float32([-1, 0]), out)
    np.testing.assert_array_equal(out, [np.inf, -np.inf, np.nan, np.nan])


def test_map_of_functions_with_optional_arguments(cpu):
    vector_type = ms.Vector(ms.float32, 2)

    @cpu.device
    def weighted(x, *others):
        return x + 10 * others[0] + 100 * others[1]

    @cpu.device
    def scaled(x, factor=3):
        return x * factor

    def body(i, source, out):
        v = vector_type(source[0], source[1])
        out[0], out[1] = v.map(max, 0.5)[1], v.map(min, -v, 1)[0]
        out[2], out[3] = v.map(weighted, -v, 4)[1], v.map(scaled)[0]

    out = np.zeros(4, np.float32)
    cpu.run(body, 1, np.float32([6.25, -2]), out)
    assert out.tolist() == [0.5, -6.25, 418, 18.75]


@pytest.mark.parametrize("name", ["exp", "expm1", "sqrt"])
def test_a_mapped_ufunc_compiles_as_its_math_function(compiler, name):
    load = ms.Load(ms.float32, 2)

    def opcodes(function):
        def kernel(x):
            x[0] = load(x, 0).map(function).sum()

        report = ms.inspect(compiler.jit(kernel), "float32[::1]")
        return [instruction.opcode for instruction in report.ptx_instructions]

    assert opcodes(getattr(np, name)) == opcodes(getattr(math, name))


def test_map_of_integers(target):
    codes = random_codes((2, 9), ms.int4)
    a = reference.decode(codes, ms.int4)
    values = {
        "a.map(lambda n: n * 3)": a * 3,
        "a.map(lambda n: n > 0)": a > 0,
        "a.map(abs)": abs(a),
    }
    expected = {text: Expected(ms.int4, reference.encode(v, ms.int4)) for text, v in values.items()}
    check(target, ms.int4, expected, {"a": codes})
