"""What scalars mean, in NumPy, ml_dtypes and exact fractions. It shares no code with memspace."""

import math
from fractions import Fraction

import ml_dtypes
import numpy as np

ROUNDINGS = {"nearest": np.rint, "zero": np.trunc, "up": np.ceil, "down": np.floor}


def is_float(scalar):
    return "float" in scalar.name


def limits(scalar):
    if is_float(scalar):
        highest = float(ml_dtypes.finfo(scalar.name).max)
        return -highest, highest
    lowest = -(2 ** (scalar.bits - 1)) if scalar.name.startswith("int") else 0
    return lowest, lowest + 2**scalar.bits - 1


def code_dtype(scalar):
    return np.dtype(f"uint{max(scalar.bits, 8)}")


def lane_dtype(scalar):
    """The dtype in which a lane is read."""
    if is_float(scalar):
        return np.dtype(f"float{max(scalar.bits, 32)}")
    return np.dtype(f"{'int' if limits(scalar)[0] else 'uint'}{max(scalar.bits, 8)}")


def decode(codes, scalar):
    codes, spare_bits = np.asarray(codes).astype(code_dtype(scalar)), max(8 - scalar.bits, 0)
    if is_float(scalar):
        return codes.view(scalar.name).astype(lane_dtype(scalar))
    return (codes << spare_bits).view(lane_dtype(scalar)) >> spare_bits


def encode(values, scalar):
    """Integers wrap, and floats are rounded as ml_dtypes does."""
    if is_float(scalar):
        values = np.asarray(values).astype(lane_dtype(scalar))
        return values.astype(scalar.name).view(code_dtype(scalar))
    return np.asarray(values).astype(code_dtype(scalar)) & 2**scalar.bits - 1


def exactly(values):
    """As floats that lose nothing."""
    needs_more = values.dtype.kind in "iu" and values.itemsize == 8
    assert np.finfo(np.longdouble).nmant >= 63 or not needs_more
    return values.astype(np.longdouble if needs_more else np.float64)


def convert(values, target, rounding, saturate):
    """The codes that `ms.Convert` must give."""
    lowest, highest = limits(target)
    if is_float(target):
        return encode(_round_to_float(exactly(values), target, rounding, saturate), target)
    if values.dtype.kind != "f":
        held = np.iinfo(values.dtype)
        bounds = max(lowest, held.min), min(highest, held.max)
        return encode(np.clip(values, *bounds) if saturate else values, target)
    whole = ROUNDINGS[rounding](np.where(np.isnan(values), 0, exactly(values)))
    result = np.maximum(whole, lowest).astype(lane_dtype(target))
    result[whole >= float(highest + 1)] = highest
    return encode(result, target)


def _round_to_float(values, target, rounding, saturate):
    info, highest = ml_dtypes.finfo(target.name), limits(target)[1]
    exponents = np.maximum(np.frexp(values)[1] - 1, info.minexp) - info.nmant
    rounded = np.ldexp(ROUNDINGS[rounding](np.ldexp(values, -exponents)), exponents)
    if target.name == "float4_e2m1fn":
        return np.where(np.isnan(values), highest, np.clip(rounded, -highest, highest))
    inward = {"nearest": False, "zero": True, "up": values < 0, "down": values > 0}[rounding]
    beyond = np.where(saturate | (inward & np.isfinite(values)), highest, np.inf)
    # ml_dtypes turns infinity into NaN for a type without one.
    return np.where(abs(rounded) > highest, np.copysign(beyond, values), rounded)


def astype(values, target):
    rounding = "nearest" if is_float(target) else "zero"
    return convert(values, target, rounding, is_float(target) and target.bits <= 8)


def fma(a, b, c, scalar):
    """`a * b + c`, rounded once to the scalar."""
    info = ml_dtypes.finfo(scalar.name)

    def fuse(a, b, c):
        if not (math.isfinite(a) and math.isfinite(b)):
            return a * b + c
        if not math.isfinite(c):
            return c
        exact = Fraction(a) * Fraction(b) + Fraction(c)
        if exact == 0:
            return a * b + c
        exponent = exact.numerator.bit_length() - exact.denominator.bit_length()
        step = Fraction(2) ** (max(exponent, info.minexp) - info.nmant)
        size = round(abs(exact) / step) * step
        return (math.inf if size > float(info.max) else float(size)) * (1 if exact > 0 else -1)

    return np.frompyfunc(fuse, 3, 1)(a, b, c).astype(lane_dtype(scalar))


def minimum(a, b):
    """NumPy's, which leaves open that -0 is below +0."""
    return np.where(a == b, np.where(np.signbit(a), a, b), np.minimum(a, b))


def maximum(a, b):
    return np.where(a == b, np.where(np.signbit(a), b, a), np.maximum(a, b))


def widen(values):
    return values.astype(f"{values.dtype.kind}{max(values.itemsize, 4)}")


def fold(values, combine):
    """The documented order of a reduction along the last axis."""
    columns = list(values.T)
    while half := len(columns) // 2:
        pairs = [combine(columns[k], columns[k + half]) for k in range(half)]
        columns = pairs + columns[2 * half :]
    return columns[0]


def dot(a, b, accumulator):
    a, b = widen(a), widen(b)
    if a.dtype.kind != "f":
        return (a * b).sum(-1, dtype=a.dtype)
    chains = math.ceil(a.shape[-1] / 8)
    sums = a[:, :chains] * b[:, :chains]
    for k in range(chains, a.shape[-1]):
        sums[:, k % chains] = fma(a[:, k], b[:, k], sums[:, k % chains], accumulator)
    return fold(sums, np.add)
