"""Conversions between every pair of scalars, each rounded once."""

from __future__ import annotations

from typing import Any

from .emit.builder import builder, on_gpu
from .emit.checks import Rule, check
from .emit.memory import Array
from .emit.ptx import instruction
from .emit.values import Number, Value, as_value, constant, greater, lesser, negate, select
from .errors import UsageError
from .gpu_conversions import convert_in_hardware
from .lanes import Lanes
from .scalars import (
    Scalar,
    boolean,
    float16,
    float32,
    float64,
    int32,
    int64,
    uint8,
    uint64,
)
from .soft_floats import decode, encode, rounded_sum

# Each rounding, and the intrinsic that rounds a float to a whole number in that way.
ROUNDINGS = {"nearest": "rint", "zero": "trunc", "up": "ceil", "down": "floor"}


def convert(lanes: Lanes, target: Scalar, rounding: str, saturate: bool) -> Lanes:
    """Without `saturate`, integers wrap and floats overflow. A float never wraps to an integer."""
    source = lanes.scalar
    if source is target and not (saturate and target.is_float):
        return lanes
    if (result := convert_in_hardware(lanes, target, rounding, saturate)) is not None:
        return result
    if source.is_narrow_float:
        return convert(Lanes.of(read(lanes)), target, rounding, saturate)
    if source.is_float:
        emit = _float_to_float if target.is_float else _float_to_integer
    else:
        emit = _integer_to_float if target.is_float else _integer_to_integer
    return emit(lanes, target, rounding, saturate)


def astype(lanes: Lanes, target: Scalar) -> Lanes:
    """NumPy's cast, except that fp8 and fp4 saturate."""
    if lanes.scalar is target:
        return lanes
    rounding = "nearest" if target.is_float else "zero"
    return convert(lanes, target, rounding, saturate=target.is_float and target.bits <= 8)


def read(lanes: Lanes) -> Value:
    """The lanes as machine numbers, exactly."""
    source = lanes.scalar
    if not source.is_float:
        return lanes.integers
    if not source.is_narrow_float:
        return lanes.codes.view(source)
    if source is float16 and on_gpu():
        return instruction("cvt.f32.f16", float32, lanes.codes)
    if source is float16 and builder().has_float16:
        return lanes.codes.view(float16).to(float32)
    for wider in (float32, float16):
        if (result := convert_in_hardware(lanes, wider, "nearest", False)) is not None:
            return read(result)
    return decode(lanes.codes, source)


def widen(lanes: Lanes) -> Value:
    """The lanes as the numbers in which they are multiplied and summed."""
    return read(lanes).to(lanes.scalar.accumulator)


def _integer_to_integer(lanes: Lanes, target: Scalar, rounding: str, saturate: bool) -> Lanes:
    source, numbers = lanes.scalar, lanes.integers
    if saturate and target.min > source.min:
        numbers = greater(numbers, target.min)
    if saturate and target.max < source.max:
        numbers = lesser(numbers, target.max)
    return Lanes.of_codes(target, numbers)


def _integer_to_float(lanes: Lanes, target: Scalar, rounding: str, saturate: bool) -> Lanes:
    source, numbers = lanes.scalar, lanes.integers
    if target.is_narrow_float and source.bits <= 16:
        return convert(convert(lanes, float32, rounding, False), target, rounding, saturate)
    if target.is_narrow_float and on_gpu():
        # Of the two float32s around a number, the odd one rounds on as the number would.
        down, up = (convert(lanes, float32, way, False).codes for way in ("down", "up"))
        odd = Lanes.of_codes(float32, select((down & 1) != 0, down, up))
        return convert(odd, target, rounding, saturate)
    wide = float64 if 64 in (source.bits, target.bits) else float32
    if source.bits < wide.bits:
        return Lanes.of(numbers.to(source.accumulator).to(wide))
    if rounding == "nearest" and not target.is_narrow_float:
        return Lanes.of(numbers.to(target))
    low_half = (1 << source.bits // 2) - 1
    halves = (numbers & ~low_half).to(wide), (numbers & low_half).to(wide)
    total = Lanes.of(rounded_sum(*halves, rounding if target is wide else "odd"))
    return total if target is wide else convert(total, target, rounding, saturate)


def _float_to_integer(lanes: Lanes, target: Scalar, rounding: str, saturate: bool) -> Lanes:
    if target.bits < 32 and on_gpu():
        return convert(convert(lanes, int32, rounding, True), target, rounding, True)
    numbers = read(lanes)
    if rounding != "zero":
        numbers = numbers.intrinsic(ROUNDINGS[rounding])
    numbers = greater(select(numbers == numbers, numbers, 0.0), float(target.min))
    if target.bits < 32:
        return Lanes.of_codes(target, lesser(numbers, float(target.max)).to(int32))
    too_large = numbers >= float(target.max + 1)
    return Lanes.of(select(too_large, target.max, select(too_large, 0.0, numbers).to(target)))


def _float_to_float(lanes: Lanes, target: Scalar, rounding: str, saturate: bool) -> Lanes:
    source, numbers = lanes.scalar, read(lanes)
    is_exact = target.bits >= source.bits
    to_half = source is float32 and target is float16 and builder().has_float16
    if not is_exact and not (rounding == "nearest" and (target is float32 or to_half)):
        return Lanes.of_codes(target, encode(numbers, target, rounding, saturate))
    numbers = numbers.to(target) if is_exact else numbers
    if saturate:
        beyond = select(numbers > target.max, target.max, numbers)
        numbers = select(beyond < target.min, target.min, beyond)
    return Lanes.of_codes(target, numbers.to(target).view(target.code))


def as_number(number: Any, role: str, scalar: Scalar) -> Number:
    """A scalar operand that suits lanes of `scalar`."""
    if not isinstance(number, Value | int | float):
        advice = ": load a vector from it" * isinstance(number, Array)
        raise UsageError(f"{role} is {number!r}, but must be a number{advice}.")
    if isinstance(number, float):
        number = constant(float64, number)
    if isinstance(number, Value) and number.scalar.is_float and not scalar.is_float:
        raise UsageError(
            f"{role} is a float, but the lanes are {scalar}: convert it with int(), or the vector "
            "with astype."
        )
    if isinstance(number, Value):
        return number.to(uint8) if number.scalar is boolean else number
    return int(number)


def beyond_range(number: Number, scalar: Scalar) -> tuple[Number, Number]:
    """Whether an integer is below and above what an integer scalar holds."""
    if isinstance(number, int):
        return number < scalar.min, number > scalar.max
    source = number.scalar
    return (
        number < scalar.min if source.min < scalar.min else False,
        number > scalar.max if source.max > scalar.max else False,
    )


def from_number(number: Any, scalar: Scalar, role: str) -> Lanes:
    """A number as one lane. A float is rounded; an integer that does not fit is an error."""
    number = as_number(number, role, scalar)
    if isinstance(number, int) and number == 0:
        return Lanes.of_codes(scalar, constant(scalar.code, 0))
    if not scalar.is_float:
        below, above = beyond_range(number, scalar)
        sentence = f"{role} is {{}}, but {scalar} holds {scalar.min} to {scalar.max}: clamp it."
        check(Rule(negate(below) & negate(above), ValueError, sentence, number))
    if isinstance(number, int) and scalar.is_float and float(number) == number:
        number = constant(float64, float(number))  # whose conversion the compiler folds
    elif isinstance(number, int):
        number = as_value(number, uint64 if number > int64.max else int64)
    return astype(Lanes.of(number), scalar)
