"""What is refused, with our sentence first."""

import math
import re

import numba
import numpy as np
import pytest

import memspace as ms

VECTORS = {
    "f32": ms.Vector(ms.float32, 4),
    "f32x2": ms.Vector(ms.float32, 2),
    "f16": ms.Vector(ms.float16, 4),
    "i8": ms.Vector(ms.int8, 4),
    "i4": ms.Vector(ms.int4, 4),
    "bits": ms.Vector(ms.bin1, 4),
    "f8": ms.Vector(ms.float8_e4m3fn, 4),
}
REFUSALS = {
    "f32 + f16": "+ got vectors of float32 x 4 and float16 x 4, but needs one type: use astype",
    "f32 < f32x2": "< got vectors of float32 x 4 and float32 x 2",
    "ms.fma(f32, f32, f16)": "fma got vectors of float32 x 4 and float16 x 4",
    "ms.dot(i8, i4)": "dot got vectors of int8 x 4 and int4 x 4",
    "ms.dot(i8, 2)": "dot takes two vectors",
    "i8 * 0.5": "The operand of * is a float, but the lanes are int8",
    "0.5 < i8": "The operand of > is a float, but the lanes are int8",
    "i4 & 1.0": "The operand of & is a float, but the lanes are int4",
    "i8 / i8": "/ got lanes of int8: use //, or astype",
    "i4 + i4": "+ got lanes of int4, which only store numbers: widen them with astype",
    "-bits": "- got lanes of bin1",
    "f8 * 2": "* got lanes of float8_e4m3fn",
    "ms.maximum(i4, 0)": "maximum got lanes of int4",
    "f32 & f32": "& got lanes of float32: view them as integers",
    "~f16": "~ got lanes of float16",
    "f8 >> 1": ">> got lanes of float8_e4m3fn",
    "f32 + out": "The operand of + is an array of int64, but must be a number: load a vector",
    "ms.minimum(1, 2)": "A vector is needed",
    "ms.where(i8, f32, f32)": "where needs a mask of bin1 x 4",
    "ms.where(f32x2 > 0, f32, 0)": "where needs a mask of bin1 x 4",
    "ms.where(bits, 1, 0)": "where got only numbers to work on, but needs a vector: use V.fill",
    "f32[4]": "Lane 4 is out of bounds: a Vector(float32, 4) has lanes 0 to 3",
    "f32[-1]": "Lane -1 is out of bounds",
    "ms.slide(f32, f32, 4)": "Lane 4 is out of bounds",
    "ms.slide(f32, f16, 1)": "slide got Vector(float32, 4) and Vector(float16, 4)",
    "ms.slide(f32, f32, 0.5)": "slide got",
    "f32[0.5]": "A lane number is",
    "f32[2:2]": "Lanes are rearranged by a slice or a tuple of integer constants",
    "f32.take((0, out[0]))": "Lanes are rearranged by a slice or a tuple of integer constants",
    "f32.take((0, 7))": "Lane 7 is out of bounds",
    "i8.replace(0, 0.5)": "The new lane is a float, but the lanes are int8",
    "ms.concat(f32, f16)": "concat got Vector(float32, 4) and Vector(float16, 4), but takes",
    "i4.view(ms.int32)": "The bits of a Vector(int4, 4) are no whole number of int32 lanes",
    "f32.map(3)": "map got 3, but needs a function",
    "f32.map(max, f16)": "map got vectors of float32 x 4 and float16 x 4",
    "i8.map(np.float32)": "but needs a function: to convert, use astype",
    "i8.map(lambda x: x / 2)": "The result of the mapped function is a float, but the lanes are",
    "f32_type(1, 2)": "Vector(float32, 4) got 2 numbers, but takes 4",
}
# Our sentence needs a hook in each compiler, so these are also compiled where there is no GPU.
PYTHON_HABITS = {
    "f32 if f32 > 0 else -f32": "A condition got a Vector(bin1, 4), but lanes have no single truth",
    "(not f32,)": "A condition got a Vector(float32, 4)",
    "math.exp(f32)": "A function of single numbers got a Vector(float32, 4): apply it to each lane",
    "(math.trunc(f16),)": "A function of single numbers got a Vector(float16, 4)",
    "(math.atan2(1.0, f32),)": "as in v.map(math.exp)",
    "1 / (1 + math.exp(-f32))": "A function of single numbers got a Vector(float32, 4)",
    "(f32 + f16) * 2": "+ got vectors of float32 x 4 and float16 x 4",
    "(abs(i8 / i8).sum(),)": "/ got lanes of int8",
    "f32 ** 2": "** got a Vector(float32, 4), but takes single numbers: multiply, as in v * v",
    "2 ** i8": "** got a Vector(int8, 4)",
}
REFUSALS |= PYTHON_HABITS
BUILT_INSIDE = {
    "ms.Load(ms.int64, 2)(out, 0)": "Load(...) is called in compiled code, but is built on the",
    "Store(ms.int64, checked=False)": "Store(...) is called in compiled code",
    "ms.Vector(ms.int8, 4).fill(1)": "Vector(...) is called in compiled code",
}
# Plain Python and NumPy refuse these in their own words, or iterate over the lanes.
FOREIGN_FUNCTIONS = {
    "max(f32, 0)": "max is not defined for a Vector(float32, 4) and 0: use v.max() or ms.maximum",
    "(min(i8),)": "min is not defined for a Vector(int8, 4): use v.min()",
    "(sum(f32),)": "use v.sum()",
    "np.where(bits, f32, 0)": "use ms.where(mask, v, w)",
    "f32 @ f32": "use ms.dot(v, w)",
    "np.exp(f32 * 2) + 1": "exp is not defined for a Vector(float32, 4): use v.map(np.exp)",
    "np.minimum(0, f16)": "use ms.minimum(v, w)",
}
WHEN_COMPILED = BUILT_INSIDE | FOREIGN_FUNCTIONS


def body_of(text):
    used = [name for name in VECTORS if re.search(rf"\b{name}\b", text)]
    lines = ["def body(i, out):", *(f"    {name} = {name}_type.fill(1)" for name in used)]
    scope = {f"{name}_type": vector for name, vector in VECTORS.items()}
    scope |= {"ms": ms, "np": np, "math": math, "Store": ms.Store, "__name__": __name__}
    exec("\n".join([*lines, f"    result = {text}", "    out[0] = result[0]"]), scope)
    return scope["body"]


def first_line(error):
    return next(line for line in str(error).splitlines() if "Failed in" not in line)


@pytest.mark.parametrize("text", REFUSALS)
def test_refused_when_compiling(target, text):
    if target.name == "mlir" and text == "f32 + out":
        pytest.skip("the compiler's own typing of array arithmetic refuses it first")
    with pytest.raises(target.refusal) as refusal:
        target.run(body_of(text), 1, np.zeros(1, np.int64))
    assert REFUSALS[text] in first_line(refusal.value)


@pytest.mark.parametrize("text", [*PYTHON_HABITS, *WHEN_COMPILED])
def test_refused_by_each_cuda_compiler(compiler, text):
    with pytest.raises(compiler.refusal) as refusal:
        ms.inspect(compiler.jit(body_of(text)), "int64, int64[::1]")
    assert (PYTHON_HABITS | WHEN_COMPILED)[text] in first_line(refusal.value)


@pytest.mark.parametrize("text", WHEN_COMPILED)
def test_refused_by_njit(text):
    with pytest.raises(numba.TypingError) as refusal:
        numba.njit(body_of(text))(0, np.zeros(2, np.int64))
    assert WHEN_COMPILED[text] in first_line(refusal.value)


def test_a_lane_cannot_be_assigned(cpu):
    vector_type = VECTORS["f32"]

    def body(i):
        vector_type.fill(1)[0] = 2

    with pytest.raises(cpu.refusal, match=r"v = v\.replace"):
        cpu.run(body, 1)


def test_the_refused_functions_still_take_arrays():
    def softmax_and_more(x):
        powers = np.exp(x - np.max(x))
        return np.where(x > 0, powers / np.sum(powers), np.clip(x, -1, max(x[0], x[1], sum(x))))

    x = np.array([0.5, -3, 2.25, -0.25])
    np.testing.assert_allclose(numba.njit(softmax_and_more)(x), softmax_and_more(x))


@pytest.mark.parametrize("text", ["f32.map(np.cbrt)", "f32.map(np.trunc)", "i8.map(np.power, i8)"])
def test_a_ufunc_that_a_cuda_compiler_lacks(compiler, text):
    with pytest.raises(compiler.refusal) as refusal:
        ms.inspect(compiler.jit(body_of(text)), "int64, int64[::1]")
    name = re.search(r"np\.\w+", text)[0]
    assert f"map got {name}, but this compiler has no code" in first_line(refusal.value)


@pytest.mark.parametrize(
    "text, number, error, sentence",
    [
        ("f32.replace(out[0], 1)", 4, IndexError, "Lane 4 is out of bounds"),
        ("(i4[out[0]],)", -1, IndexError, "Lane -1 is out of bounds"),
        ("(i4[out[0]],)", 2**32, IndexError, "Lane 4294967296 is out of bounds"),
        ("i4_type.fill(out[0])", 8, ValueError, "The fill is 8, but int4 holds -8 to 7"),
        ("bits_type(0, 1, out[0], 0)", -1, ValueError, "A lane is -1, but bin1 holds 0 to 1"),
        ("i8 // out[0]", 128, ValueError, "The operand of // is 128, but int8 holds -128 to 127"),
        ("ms.minimum(i8, 300)", 0, ValueError, "The operand of minimum is 300"),
    ],
)
def test_refused_when_running(cpu, text, number, error, sentence):
    with pytest.raises(error, match=re.escape(sentence)):
        cpu.run(body_of(text), 1, np.array([number]))


@pytest.mark.parametrize(
    "build, sentence",
    [
        (lambda: ms.Vector("int3", 4), "'int3' is not a scalar type"),
        (lambda: ms.Vector(ms.int8, 0), "lanes is 0"),
        (lambda: ms.Vector(ms.int8, 2.0), "lanes is 2.0"),
        (lambda: ms.Vector(ms.float64, 129), "takes 1032 bytes"),
        (lambda: ms.Convert(ms.int8, "even"), "rounding is 'even'"),
        (lambda: ms.Convert(ms.int8, saturate=1), "saturate is 1"),
        (lambda: ms.Convert(np.complex64), "is not a scalar type"),
    ],
)
def test_refused_when_building(build, sentence):
    with pytest.raises(ms.PolicyError, match=re.escape(sentence)):
        build()
