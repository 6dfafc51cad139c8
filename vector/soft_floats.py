"""Float conversions from integer operations: the same bits as the hardware's, on any target."""

from __future__ import annotations

from .emit.values import Value, clamp, constant, greater, lesser, select
from .scalars import Scalar, bfloat16, float32, signed, uint32


def _magnitude_bits(numbers: Value) -> Value:
    """Floats without their signs, as signed integers that order as the magnitudes do."""
    return numbers.view(signed(numbers.scalar.bits)) & (numbers.scalar.sign_bit - 1)


def decode(codes: Value, source: Scalar) -> Value:
    """Narrow floats as float32, exactly."""
    bits = codes.to(uint32)
    if source is bfloat16:
        return (bits << 16).view(float32)
    magnitude = bits & (source.sign_bit - 1)
    rebias = (float32.exponent_bias - source.exponent_bias) << float32.mantissa_bits
    normal = (magnitude << (float32.mantissa_bits - source.mantissa_bits)) + rebias
    # A subnormal is the normal number with the same mantissa and exponent 1, less its leading one.
    leading_one = 2.0 ** (1 - source.exponent_bias)
    subnormal = (normal + (1 << float32.mantissa_bits)).view(float32) - leading_one
    result = select(magnitude < (1 << source.mantissa_bits), subnormal.view(uint32), normal)
    if source.has_nan:
        result = select(magnitude > source.max_code, result | (float32.max_code + 1), result)
    return (result | (bits & source.sign_bit) << (32 - source.bits)).view(float32)


def encode(numbers: Value, target: Scalar, rounding: str, saturate: bool) -> Value:
    """The codes of float32 or float64 numbers, rounded once to a narrower float."""
    source = numbers.scalar
    magnitude = _magnitude_bits(numbers)
    negative = numbers.view(magnitude.scalar) < 0
    fraction_bits, rebias = source.mantissa_bits, source.exponent_bias - target.exponent_bias
    significand, dropped_bits = magnitude, constant(magnitude.scalar, 0)
    if rebias:
        # Below the target's normal range, each step down in the exponent drops one more bit.
        exponent = greater(magnitude >> fraction_bits, 1)
        significand = magnitude - (lesser(exponent - 1, rebias) << fraction_bits)
        dropped_bits = clamp(rebias + 1 - exponent, 0, target.mantissa_bits + 2)
    dropped_bits += fraction_bits - target.mantissa_bits
    significand, dropped_bits = significand.to(source.code), dropped_bits.to(source.code)
    dropped_mask = (1 << dropped_bits) - 1

    grows = {"zero": False, "nearest": True, "up": ~negative, "down": negative}[rounding]
    if rounding == "nearest":
        significand += (dropped_mask >> 1) + (significand >> dropped_bits & 1)
    elif rounding != "zero":
        significand += select(grows, dropped_mask, 0)
    codes = significand >> dropped_bits

    ceiling = target.max_code
    if not saturate and target.has_nan:
        # One past the largest finite code is infinity, or NaN in a type without one.
        ceiling += select(grows | (magnitude > source.max_code), 1, 0, source.code)
    codes = lesser(codes, ceiling) | select(negative, target.sign_bit, 0, source.code)
    nan_code = target.sign_bit - 1  # the largest value, in a type without NaN
    return select(magnitude > source.max_code + 1, nan_code, codes).to(target.code)


def rounded_sum(large: Value, small: Value, rounding: str) -> Value:
    """`large + small` under any rounding.

    "odd" marks an inexact sum in its last bit, so that rounding it again to a type at least two
    bits narrower gives what rounding the exact sum would.
    """
    total = large + small
    if rounding == "nearest":
        return total
    seen_small = total - large
    error = (large - (total - seen_small)) + (small - seen_small)
    bits = total.view(signed(total.scalar.bits))
    above, below, negative = error > 0.0, error < 0.0, bits < 0
    outward, inward = select(negative, below, above), select(negative, above, below)
    moves = {"up": above, "down": below, "zero": inward, "odd": (bits & 1) == 0}[rounding]
    step = outward.to(bits.scalar) - inward.to(bits.scalar)
    return select(moves, bits + step, bits).view(total.scalar)
