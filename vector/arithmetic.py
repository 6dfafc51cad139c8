"""Lane-by-lane arithmetic with NumPy's results. An operand is `Lanes` or a number."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

from .conversions import as_number, astype, beyond_range, from_number, read
from .emit.builder import COMPARISONS, on_gpu
from .emit.ptx import instruction
from .emit.values import Number, Value, as_value, concat, convert, either, in_range, select
from .errors import UsageError
from .gpu_conversions import PAIRED_FMA, PTX_TYPES, pair_bits, paired_fma
from .lanes import Lanes, repeated
from .scalars import Scalar, bin1, boolean, float16, float32, float64, int64, uint32
from .soft_floats import rounded_sum

Operand = Any


def shared_type(name: str, operands: Sequence[Operand]) -> Lanes:
    """The first vector among the operands, all of which must have its type."""
    vectors = [operand for operand in operands if isinstance(operand, Lanes)]
    if not vectors:
        raise UsageError(f"{name} got only numbers to work on, but needs a vector: use V.fill(x).")
    kinds = list(dict.fromkeys(f"{lanes.scalar} x {lanes.count}" for lanes in vectors))
    if len(kinds) > 1:
        raise UsageError(
            f"{name} got vectors of {' and '.join(kinds)}, but needs one type: use astype, or "
            "slices where the lanes differ."
        )
    return vectors[0]


def _computable(name: str, operands: Sequence[Operand]) -> Lanes:
    model = shared_type(name, operands)
    if model.scalar.bits < (16 if model.scalar.is_float else 8):
        raise UsageError(
            f"{name} got lanes of {model.scalar}, which only store numbers: widen them with astype."
        )
    return model


def _numbers(name: str, operand: Operand, scalar: Scalar, wraps: bool = False) -> Value:
    """An operand in the machine type that lanes of `scalar` compute in."""
    if isinstance(operand, Lanes):
        return read(operand)
    role = f"The operand of {name}"
    if wraps and not scalar.is_float:
        return as_value(as_number(operand, role, scalar), scalar.lane)
    return read(from_number(operand, scalar.lane, role))


def _result(model: Lanes, numbers: Value) -> Lanes:
    return astype(Lanes.of(numbers), model.scalar)


def _in_pairs(scalar: Scalar, operands: Sequence[Operand]) -> bool:
    are_vectors = all(isinstance(operand, Lanes) for operand in operands)
    return are_vectors and scalar in PAIRED_FMA and on_gpu(PAIRED_FMA[scalar])


def _exact_as_lanes(operand: Operand, model: Lanes) -> Operand:
    """A small integer constant gives the same bits as a vector, and so can go in pairs."""
    scalar = model.scalar
    if scalar in PAIRED_FMA and type(operand) is int and abs(operand) <= 2 << scalar.mantissa_bits:
        return from_number(operand, scalar, "The operand").broadcast(model.count)
    return operand


def _integer_divmod(left: Value, right: Value) -> tuple[Value, Value]:
    """Flooring, with zeros for a zero divisor and no trap for the lowest integer by -1."""
    by_zero, by_minus_one = right == 0, right == -1 if right.scalar.is_signed else False
    divisor = select(either(by_zero, by_minus_one), 1, right)
    quotient = left // divisor
    remainder = left - quotient * divisor
    if right.scalar.is_signed:
        too_high = (remainder != 0) & ((remainder ^ divisor) < 0)
        quotient = select(by_minus_one, -left, quotient - too_high.to(left.scalar))
        remainder = select(too_high, remainder + divisor, remainder)
    return select(by_zero, 0, quotient), remainder


def _zero_with_sign_of(numbers: Value) -> Value:
    return (numbers.view(numbers.scalar.code) & numbers.scalar.sign_bit).view(numbers.scalar)


def _float_divmod(left: Value, right: Value) -> tuple[Value, Value]:
    """Python's: the quotient comes from the exact remainder, not from a rounded division."""
    remainder = left % right
    quotient = (left - remainder) / right
    too_high = (remainder != 0.0) & ((right < 0.0) ^ (remainder < 0.0))
    quotient = select(too_high, quotient - 1.0, quotient)
    whole = quotient.intrinsic("floor")
    whole = select(quotient - whole > 0.5, whole + 1.0, whole)
    whole = select(quotient == 0.0, _zero_with_sign_of(left / right), whole)
    remainder = select(remainder == 0.0, _zero_with_sign_of(right), remainder)
    return select(right == 0.0, left / right, whole), select(too_high, remainder + right, remainder)


def _divmod(left: Value, right: Value) -> tuple[Value, Value]:
    return (_float_divmod if left.scalar.is_float else _integer_divmod)(left, right)


def extreme(name: str, left: Value, right: Value) -> Value:
    """The "min" or the "max". NaN wins, and -0 is below +0."""
    scalar = left.scalar
    if scalar is float32 and on_gpu(80):
        return instruction(f"{name}.NaN.f32", float32, left, right)
    wins = left < right if name == "min" else left > right
    if not scalar.is_float:
        return select(wins, left, right)
    merge = operator.or_ if name == "min" else operator.and_
    tied = merge(left.view(scalar.code), right.view(scalar.code)).view(scalar)
    return select(left == right, tied, select(wins | (left != left), left, right))


# By name: the function on machine numbers, and whether wrapping an integer operand is harmless.
_ARITHMETIC: dict[str, tuple[Callable[[Value, Value], Value], bool]] = {
    "+": (operator.add, True),
    "-": (operator.sub, True),
    "*": (operator.mul, True),
    "/": (operator.truediv, False),
    "//": (lambda left, right: _divmod(left, right)[0], False),
    "%": (lambda left, right: _divmod(left, right)[1], False),
    "minimum": (lambda left, right: extreme("min", left, right), False),
    "maximum": (lambda left, right: extreme("max", left, right), False),
}


def _pair_arithmetic(name: str, scalar: Scalar, left: Value, right: Value) -> Value | None:
    """Two 16-bit floats at a time. `fma` serves for three: sm_80 has no other for bfloat16."""
    if name in ("minimum", "maximum") and on_gpu(80):
        return instruction(f"{name[:3]}.NaN.{PTX_TYPES[scalar]}x2", uint32, left, right)
    as_fma: dict[str, tuple[Value | int, ...]] = {
        "+": (left, pair_bits(scalar, 1), right),
        "-": (right, pair_bits(scalar, -1), left),
        "*": (left, right, repeated(scalar.sign_bit, 16)),
    }
    return paired_fma(scalar, *as_fma[name]) if name in as_fma else None


def _word_arithmetic(name: str, model: Lanes, left: Operand, right: Operand) -> Value | None:
    """Narrow integers, several in each 32-bit operation, with no carry between lanes."""
    bits = model.scalar.bits
    if name == "*" and isinstance(left, Lanes) != isinstance(right, Lanes):
        number = right if left is model else left
        factor = _numbers(name, number, model.scalar, wraps=True).to(model.scalar.code).to(uint32)
        even = repeated((1 << bits) - 1, 2 * bits)
        return (model.words & even) * factor & even | (model.words & ~even) * factor & ~even
    if name not in ("+", "-"):
        return None
    a, b = (_wrapped_words(name, operand, model) for operand in (left, right))
    tops = repeated(model.scalar.sign_bit, bits)
    if name == "+":
        return ((a & ~tops) + (b & ~tops)) ^ ((a ^ b) & tops)
    return ((a | tops) - (b & ~tops)) ^ ((a ^ ~b) & tops)


def _wrapped_words(name: str, operand: Operand, model: Lanes) -> Value:
    if not isinstance(operand, Lanes):
        scalar = model.scalar
        named = scalar.code if scalar.is_float else scalar  # a float's bits take an integer
        number = as_value(as_number(operand, f"The operand of {name}", named), scalar.code)
        operand = Lanes.of_codes(scalar, number).broadcast(model.count)
    return operand.words


def arithmetic(name: str, left: Operand, right: Operand) -> Lanes:
    model = _computable(name, (left, right))
    scalar, words = model.scalar, None
    if name == "/" and not scalar.is_float:
        raise UsageError(f"/ got lanes of {scalar}: use //, or astype to a float first.")
    if _in_pairs(scalar, pair := [_exact_as_lanes(x, model) for x in (left, right)]):
        words = _pair_arithmetic(name, scalar, pair[0].words, pair[1].words)
    elif on_gpu() and scalar.bits < 32 and not scalar.is_float:
        words = _word_arithmetic(name, model, left, right)
    if words is not None:
        return model.with_words(words)
    function, wraps = _ARITHMETIC[name]
    return _result(model, function(*(_numbers(name, x, scalar, wraps) for x in (left, right))))


def fma(*operands: Operand) -> Lanes:
    model = _computable("fma", operands)
    scalar = model.scalar
    if _in_pairs(scalar, operands):
        return model.with_words(paired_fma(scalar, *(operand.words for operand in operands)))
    a, b, c = (_numbers("fma", operand, scalar, wraps=True) for operand in operands)
    if not scalar.is_float:
        return _result(model, a * b + c)
    if scalar.is_narrow_float and all(isinstance(operand, Lanes) for operand in operands):
        # Rounding to float32 first would differ from the paired instruction, now and then.
        exact = float32 if scalar is float16 else float64
        return _result(model, rounded_sum(a.to(exact) * b.to(exact), c.to(exact), "odd"))
    return _result(model, a.intrinsic("fma", b, c))


def _with_bits(name: str, operands: Sequence[Operand]) -> Lanes:
    model = shared_type(name, operands)
    if model.scalar.is_float and (model.scalar.bits > 8 or name in ("<<", ">>")):
        raise UsageError(f"{name} got lanes of {model.scalar}: view them as integers first.")
    return model


def bitwise(name: str, left: Operand, right: Operand) -> Lanes:
    model = _with_bits(name, (left, right))
    function = {"&": operator.and_, "|": operator.or_, "^": operator.xor}[name]
    return model.with_words(function(*(_wrapped_words(name, x, model) for x in (left, right))))


def invert(lanes: Lanes) -> Lanes:
    return _with_bits("~", [lanes]).with_words(~lanes.words)


def _shift_words(name: str, lanes: Lanes, count: Number) -> Lanes:
    """Shift whole words, and clear what crossed into the next lane."""
    bits = lanes.scalar.bits
    count = convert(select(in_range(count, bits), count, bits), uint32)
    kept = (((1 << bits) - 1) >> count) * repeated(1, bits)
    words = lanes.words
    return lanes.with_words((words & kept) << count if name == "<<" else words >> count & kept)


def shift(name: str, left: Operand, right: Operand) -> Lanes:
    """A count that is negative or not below the lane's width shifts everything out."""
    model = _with_bits(name, (left, right))
    scalar = model.scalar
    keeps_sign = name == ">>" and scalar.is_signed
    if scalar.bits < 32 and not keeps_sign and not isinstance(right, Lanes):
        return _shift_words(name, left, as_number(right, "The shift", scalar))
    numbers = _numbers(name, left, scalar, wraps=name == "<<")
    count = read(right) if isinstance(right, Lanes) else as_number(right, "The shift", scalar)
    fits = in_range(count, scalar.bits)
    count = as_value(select(fits, count, scalar.bits - 1), scalar.lane)
    shifted = numbers << count if name == "<<" else numbers >> count
    kept = as_value(select(either(fits, keeps_sign), shifted, 0), scalar.lane, model.count)
    return Lanes.of_codes(scalar, kept)


def compare(name: str, left: Lanes, right: Operand) -> Lanes:
    scalar, function = shared_type(name, (left, right)).scalar, COMPARISONS[name]
    result = function(read(left), _numbers(name, right, scalar, wraps=True))
    if not scalar.is_float and not isinstance(right, Lanes):
        below, above = beyond_range(as_number(right, name, scalar), scalar)
        result = select(below, function(1, 0), select(above, function(0, 1), result), boolean)
    return Lanes.of(as_value(result, boolean, left.count))


def negative(lanes: Lanes) -> Lanes:
    if not _computable("-", [lanes]).scalar.is_float:
        return arithmetic("-", 0, lanes)
    return lanes.with_words(lanes.words ^ _sign_bits(lanes))


def absolute(lanes: Lanes) -> Lanes:
    if _computable("abs", [lanes]).scalar.is_float:
        return lanes.with_words(lanes.words & ~_sign_bits(lanes))
    numbers = lanes.integers
    return Lanes.of(select(numbers < 0, -numbers, numbers))


def _sign_bits(lanes: Lanes) -> Value:
    sign = Lanes.of_codes(lanes.scalar, as_value(lanes.scalar.sign_bit, lanes.scalar.code))
    return sign.broadcast(lanes.count).words


def where(mask: Operand, if_true: Operand, if_false: Operand) -> Lanes:
    model = shared_type("where", (if_true, if_false))
    if not isinstance(mask, Lanes) or mask.scalar is not bin1 or mask.count != model.count:
        raise UsageError(
            f"where needs a mask of bin1 x {model.count}, which a comparison of such vectors gives."
        )
    first, second = (
        x if isinstance(x, Lanes) else from_number(x, model.scalar, "The choice of where")
        for x in (if_true, if_false)
    )
    return Lanes.of_codes(model.scalar, select(mask.codes != 0, first.codes, second.codes))


def map_lanes(lanes: Lanes, function: Any, *extras: Number) -> Lanes:
    """`function(lane, *extras)` for each lane. An extra has a lane for each."""
    if not callable(function) or isinstance(function, type):
        raise UsageError(f"map got {function!r}, but needs a function: to convert, use astype.")
    numbers, role = read(lanes), "The result of the mapped function"
    results = []
    for k in range(lanes.count):
        result = as_number(
            function(numbers[k], *(extra[k] for extra in extras)), role, lanes.scalar
        )
        results.append(result if isinstance(result, Value) else as_value(result, numbers.scalar))
    kinds = {result.scalar for result in results}  # in plain Python, each call may differ
    common = (
        kinds.pop() if len(kinds) == 1 else float64 if lanes.scalar.is_float else numbers.scalar
    )
    return _result(lanes, concat([result.to(common) for result in results]))


def map_with(function: Any, lanes: Lanes, *operands: Operand) -> Lanes:
    shared_type("map", (lanes, *operands))

    def column(operand: Operand) -> Value:
        if isinstance(operand, Lanes):
            return read(operand)
        number = as_number(operand, "An operand of map", float64)
        return as_value(number, getattr(number, "scalar", int64), lanes.count)

    return map_lanes(lanes, function, *map(column, operands))
