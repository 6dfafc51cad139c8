"""The table of scalar types."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np

from .errors import PolicyError
from .static import Static


@dataclass(frozen=True, eq=False, repr=False)
class Scalar(Static):
    """The type of one lane. There is one instance of each, so `is` compares them."""

    name: str
    bits: int
    kind: Literal["int", "uint", "float", "bool"]
    mantissa_bits: int = 0
    has_infinity: bool = True
    has_nan: bool = True

    @property
    def is_float(self) -> bool:
        return self.kind == "float"

    @property
    def is_signed(self) -> bool:
        return self.kind == "int"

    @property
    def is_narrow_float(self) -> bool:
        return self.is_float and self.bits < 32

    @property
    def exponent_bias(self) -> int:
        return (1 << (self.bits - self.mantissa_bits - 2)) - 1

    @property
    def sign_bit(self) -> int:
        return 1 << (self.bits - 1)

    @property
    def max_code(self) -> int:
        """The bits of a float's largest finite value."""
        reserved_codes = 1 << self.mantissa_bits if self.has_infinity else int(self.has_nan)
        return self.sign_bit - 1 - reserved_codes

    @cached_property
    def max(self) -> Any:
        """The largest finite value."""
        if not self.is_float:
            return (1 << (self.bits - self.is_signed)) - 1
        exponent, mantissa = divmod(self.max_code, 1 << self.mantissa_bits)
        return math.ldexp(1 + mantissa / (1 << self.mantissa_bits), exponent - self.exponent_bias)

    @property
    def min(self) -> Any:
        """The most negative finite value."""
        return -self.max if self.is_float else -self.sign_bit * self.is_signed

    @cached_property
    def unit_bytes(self) -> int:
        """The least memory that can be addressed and holds one."""
        return max(self.bits // 8, 1)

    @cached_property
    def code(self) -> Scalar:
        """The smallest unsigned machine integer that holds this scalar's bits."""
        return unsigned(max(self.bits, 8))

    @cached_property
    def lane(self) -> Scalar:
        """The machine type in which a lane is read."""
        if self.is_narrow_float:
            return float32
        if self.bits < 8:
            return int8 if self.is_signed else uint8
        return self

    @cached_property
    def accumulator(self) -> Scalar:
        """The type in which lanes are multiplied and summed."""
        if self.bits >= 32:
            return self
        return {"float": float32, "int": int32, "uint": uint32}[self.kind]

    @cached_property
    def dtype(self) -> np.dtype:
        """The NumPy dtype of an array of this scalar: its own, or else that of its bits."""
        in_numpy = self.lane is self or self in (float16, boolean)
        return np.dtype(self.name if in_numpy else self.code.name)

    def is_held_by(self, dtype_name: str) -> bool:
        """Whether an array of this dtype can hold the scalar."""
        holder = SCALARS.get(dtype_name)
        if holder is None or holder.bits < 8:
            return False
        if self.bits < 8:
            return not holder.is_float
        holds_bits = self.is_narrow_float and not holder.is_float and holder.bits == self.bits
        return holder is self or holds_bits

    @property
    def holders(self) -> str:
        """The arrays that `is_held_by` accepts, in words."""
        if self.bits < 8:
            return "an integer array, packed by ms.pack"
        bits = f", or its bits in uint{self.bits} or int{self.bits}" * self.is_narrow_float
        return f"an array of {self}{bits}"

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[Any, ...]:
        return _named, (self.name,)


bin1 = Scalar("bin1", 1, "uint")
int4 = Scalar("int4", 4, "int")
uint4 = Scalar("uint4", 4, "uint")
int8 = Scalar("int8", 8, "int")
uint8 = Scalar("uint8", 8, "uint")
int16 = Scalar("int16", 16, "int")
uint16 = Scalar("uint16", 16, "uint")
int32 = Scalar("int32", 32, "int")
uint32 = Scalar("uint32", 32, "uint")
int64 = Scalar("int64", 64, "int")
uint64 = Scalar("uint64", 64, "uint")
float4_e2m1fn = Scalar("float4_e2m1fn", 4, "float", 1, has_infinity=False, has_nan=False)
float8_e4m3fn = Scalar("float8_e4m3fn", 8, "float", 3, has_infinity=False)
float8_e5m2 = Scalar("float8_e5m2", 8, "float", 2)
float16 = Scalar("float16", 16, "float", 10)
bfloat16 = Scalar("bfloat16", 16, "float", 7)
float32 = Scalar("float32", 32, "float", 23)
float64 = Scalar("float64", 64, "float", 52)

SCALARS = {value.name: value for value in list(globals().values()) if isinstance(value, Scalar)}

# Not lane types: a condition inside an emitter, and the tensor cores' reading of a float32.
boolean = Scalar("bool", 1, "bool")
tfloat32 = Scalar("tfloat32", 32, "float", 10)

# What Numba's CUDA compilers and PyTorch call the scalars that NumPy lacks.
_ALIASES = {
    "bf16": "bfloat16",
    "__nv_bfloat16": "bfloat16",
    "fp8_e4m3": "float8_e4m3fn",
    "f8E4M3FN": "float8_e4m3fn",
    "fp8_e5m2": "float8_e5m2",
    "f8E5M2": "float8_e5m2",
}


def _named(name: str) -> Scalar:
    return {**SCALARS, "bool": boolean, "tfloat32": tfloat32}[name]


def unsigned(bits: int) -> Scalar:
    return SCALARS[f"uint{bits}"]


def signed(bits: int) -> Scalar:
    return SCALARS[f"int{bits}"]


def dtype_name(dtype: Any) -> str:
    """One spelling for a NumPy, ml_dtypes, PyTorch or Numba type."""
    name = dtype.__name__ if isinstance(dtype, type) else str(dtype).removeprefix("torch.")
    if isinstance(dtype, type) and issubclass(dtype, np.generic) and name in np.sctypeDict:
        name = np.dtype(dtype).name  # np.longlong is int64
    return _ALIASES.get(name, name)


def as_scalar(scalar: Any) -> Scalar:
    """The `Scalar` for itself, its name, or its NumPy, ml_dtypes, PyTorch or Numba type."""
    if found := SCALARS.get(scalar.name if type(scalar) is Scalar else dtype_name(scalar)):
        return found
    raise PolicyError(f"{scalar!r} is not a scalar type: use one of {', '.join(SCALARS)}.")
