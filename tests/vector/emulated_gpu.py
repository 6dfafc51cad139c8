"""A target that takes the GPU's code paths on NumPy, with PTX as its manual describes it.

It reaches the paths of architectures that are not at hand. Only a GPU can confirm its reading.
"""

import re

import numpy as np

import memspace as ms
from memspace.vector.arch import Arch
from memspace.vector.backends.interpreter import Interpreter, Place
from memspace.vector.emit.builder import run_with
from memspace.vector.emit.memory import Array, Pointer
from memspace.vector.emit.values import Value

from . import arithmetic_reference as reference

TYPES = {
    **{f"s{bits}": getattr(ms, f"int{bits}") for bits in (4, 8, 16, 32, 64)},
    **{f"u{bits}": getattr(ms, f"uint{bits}") for bits in (4, 8, 16, 32, 64)},
    **{f"f{bits}": getattr(ms, f"float{bits}") for bits in (16, 32, 64)},
    "bf16": ms.bfloat16,
    "e4m3": ms.float8_e4m3fn,
    "e5m2": ms.float8_e5m2,
    "e2m1": ms.float4_e2m1fn,
}
ROUNDINGS = {"rn": "nearest", "rz": "zero", "rp": "up", "rm": "down"}


def split(register, name, count=None):
    """A register's numbers, lowest first."""
    scalar, count = TYPES[name.removesuffix("x2")], count or 1 + name.endswith("x2")
    fields = (register >> k * scalar.bits & 2**scalar.bits - 1 for k in range(count))
    return [reference.decode(field, scalar) for field in fields]


def join(codes, scalar):
    return sum(each.astype(np.uint64) << k * scalar.bits for k, each in enumerate(codes))


def cvt(words, *registers):
    if words[0] == "pack":
        scalar, (a, b, *rest) = TYPES[words[2]], registers
        codes = [reference.convert(*split(x, "s32"), scalar, "zero", True) for x in (b, a)]
        return join(codes, scalar) | sum(c << 2 * scalar.bits for c in rest)
    scalar, rounding = TYPES[words[-2].removesuffix("x2")], ROUNDINGS.get(words[0][:2], "zero")
    numbers = [number for register in registers[::-1] for number in split(register, words[-1])]
    codes = [reference.convert(x, scalar, rounding, "satfinite" in words) for x in numbers]
    return join(codes, scalar)


def lane_by_lane(function):
    def instruction(words, *registers):
        scalar = TYPES[words[-1].removesuffix("x2")]
        lanes = zip(*(split(register, words[-1]) for register in registers), strict=True)
        return join([reference.encode(function(*lane, scalar), scalar) for lane in lanes], scalar)

    return instruction


def prmt(words, a, b, selectors):
    assert not (selectors & 0x8888).any(), "this would replicate a sign"
    return sum(((a | b << 32) >> (selectors >> 4 * k & 7) * 8 & 0xFF) << 8 * k for k in range(4))


def lop3(words, a, b, c, table):
    rows = (k for k in range(8) if table[0, 0] >> k & 1)
    return sum((a if k & 4 else ~a) & (b if k & 2 else ~b) & (c if k & 1 else ~c) for k in rows)


def dp4a(words, a, b, c):
    pairs = zip(split(a, words[0][0] + "8", 4), split(b, words[1][0] + "8", 4), strict=True)
    return sum(x.astype(np.int64) * y for x, y in pairs).astype(np.uint64) + c


INSTRUCTIONS = {
    "cvt": cvt,
    "prmt": prmt,
    "lop3": lop3,
    "dp4a": dp4a,
    "fma": lane_by_lane(reference.fma),
    "min": lane_by_lane(lambda a, b, scalar: reference.minimum(a, b)),
    "max": lane_by_lane(lambda a, b, scalar: reference.maximum(a, b)),
}


class _Builder(Interpreter):
    simd = has_float16 = False

    def ptx(self, text, constraints, results, operands, pure):
        registers = {f"${k + 1}": x.view(f"u{x.itemsize}") for k, x in enumerate(operands)}
        for statement in re.findall(r"(?<![.\w])([a-z][\w.]*) (\S+, [^;]*);", text):
            (name, *words), (result, *names) = statement[0].split("."), statement[1].split(", ")
            inputs = [registers[n] if n in registers else [[int(n)]] for n in names]
            inputs = np.broadcast_arrays(*(np.asarray(x, np.uint64) for x in inputs))
            registers[result] = INSTRUCTIONS[name](words, *inputs)
        return [registers["$0"].astype(results[0].code.dtype).view(results[0].dtype)]


class _Column:
    """A run-time number for each row."""

    def __init__(self, array):
        self.array = array

    def __getitem__(self, rows):
        return Value.of(getattr(ms, self.array.dtype.name), self.array[rows.handle])


class EmulatedGpu:
    """Runs all of a body's rows at once, so the body may not branch."""

    def __init__(self, arch):
        self.name, self.builder = arch, _Builder()
        self.builder.arch = Arch.parse(arch)

    def run(self, body, count, *args):
        def entered(array):
            if array.ndim == 1:
                return _Column(array)
            data = Pointer(Place.of(array))
            return Array(array.dtype.name, array.itemsize, True, data, array.shape, array.strides)

        rows = Value(ms.int64, 1, [np.arange(count)[:, None]])
        run_with(self.builder, lambda: body(rows, *map(entered, args)))
