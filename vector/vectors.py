"""`Vector`, the type of a few scalars in registers, and its values."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from . import conversions, reductions
from .elementwise import Elementwise, elementwise
from .emit.builder import run_with
from .emit.checks import Rule, check
from .emit.funnel import shift_down
from .emit.records import RecordType
from .emit.values import Number, Value, constant, in_range
from .emit.values import concat as join
from .emit.values import convert as cast
from .errors import LaneError, PolicyError, UsageError
from .lanes import WORD_BITS, Lanes, any_bit, gather, word_count
from .operation import operation
from .scalars import Scalar, as_scalar, boolean, int64, uint32
from .static import Static, one_of, whole_number

MAX_VECTOR_LANES = 2048
MAX_VECTOR_BYTES = 1024  # a GPU thread has 255 registers of 4 bytes


def is_integer(number: Any) -> bool:
    if isinstance(number, Value):
        return not number.scalar.is_float and number.scalar is not boolean
    return isinstance(number, int) and not isinstance(number, bool)


class VectorValue(Elementwise):
    """An immutable value of a `Vector` type."""

    @classmethod
    def of(cls, lanes: Lanes) -> VectorValue:
        return cls(Vector(lanes.scalar, lanes.count), lanes.words)

    @property
    def contents(self) -> Lanes:
        return Lanes(self.type.scalar, self.type.lanes, self.payload)

    def apply(self, function: Callable[..., Lanes], operands: tuple[Any, ...]) -> VectorValue:
        return VectorValue.of(function(*map(_contents, operands)))

    def _lane_number(self, lane: Any) -> Number:
        count = self.type.lanes
        if not is_integer(lane):
            raise UsageError(
                f"A lane number is {lane!r}, but must be an integer or a constant slice. For a "
                "slice that starts at a run-time lane, use ms.slide."
            )
        sentence = f"Lane {{}} is out of bounds: a {self.type} has lanes 0 to {count - 1}."
        if isinstance(lane, int) and not 0 <= lane < count:
            raise LaneError(sentence.format(lane))
        check(Rule(in_range(cast(lane, int64), count), IndexError, sentence, lane))
        return lane

    @operation
    def __len__(self) -> int:
        return self.type.lanes

    @operation
    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, slice):
            return self.take(tuple(range(self.type.lanes)[key]))
        return conversions.read(self.contents.get(self._lane_number(key)))

    def __setitem__(self, key: Any, number: Any) -> NoReturn:
        raise UsageError(f"A {self.type} cannot be changed: write v = v.replace(lane, number).")

    @operation
    def replace(self, lane: Any, number: Any) -> VectorValue:
        """A copy with one lane changed."""
        new = conversions.from_number(number, self.type.scalar, "The new lane")
        return VectorValue.of(self.contents.replace(self._lane_number(lane), new))

    @operation
    def take(self, lanes: Any) -> VectorValue:
        """The lanes that a tuple of constants names, in its order."""
        if not isinstance(lanes, tuple) or not lanes or any(type(k) is not int for k in lanes):
            raise UsageError(
                "Lanes are rearranged by a slice or a tuple of integer constants that picks at "
                "least one. For a run-time lane, use v[k]."
            )
        return VectorValue.of(gather([self.contents], [self._lane_number(k) for k in lanes]))

    @operation
    def astype(self, scalar: Any) -> VectorValue:
        """Convert as NumPy does. Floats saturate on their way to integers, fp8 and fp4."""
        return VectorValue.of(conversions.astype(self.contents, as_scalar(scalar)))

    @operation
    def view(self, scalar: Any) -> VectorValue:
        """The same bits as other lanes."""
        scalar = as_scalar(scalar)
        lanes, spare_bits = divmod(self.type.lanes * self.type.scalar.bits, scalar.bits)
        if spare_bits:
            raise UsageError(f"The bits of a {self.type} are no whole number of {scalar} lanes.")
        return VectorValue(Vector(scalar, lanes), self.payload)

    @operation
    def sum(self) -> Value:
        """Narrow lanes are widened to 32 bits first."""
        return reductions.total(self.contents)

    @operation
    def min(self) -> Value:
        return reductions.extremum("min", self.contents)

    @operation
    def max(self) -> Value:
        return reductions.extremum("max", self.contents)

    @operation
    def popcount(self) -> Value:
        """The set bits in the whole vector."""
        return reductions.popcount(self.contents)

    @operation
    def any(self) -> Value:
        # A float has two zeros, but an integer is zero only when all its bits are.
        return any_bit((self != 0 if self.type.scalar.is_float else self).payload)

    @operation
    def all(self) -> Value:
        return ~any_bit((self == 0).payload)

    @operation
    def _numbers(self) -> tuple[Value, ...]:
        numbers = conversions.read(self.contents)
        return tuple(numbers[k] for k in range(numbers.lanes))

    # The rest is for plain Python.

    def __iter__(self) -> Iterator[Any]:
        return iter(self._numbers())

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.array(self._numbers(), dtype)

    def tolist(self) -> list[Any]:
        return np.asarray(self).tolist()

    def __repr__(self) -> str:
        if not isinstance(self.payload.handles[0], np.ndarray):
            return super().__repr__()
        return f"{self.type}({', '.join(map(str, run_with(None, self._numbers)))})"


def _contents(operand: Any) -> Any:
    return operand.contents if isinstance(operand, VectorValue) else operand


@dataclass(frozen=True, init=False, repr=False)
class Vector(RecordType):
    """The type of `lanes` scalars in registers. Call it, or its `fill`, to make a value."""

    scalar: Scalar
    lanes: int
    record_class = VectorValue

    def __init__(self, scalar: Any, lanes: int) -> None:
        self._set(scalar=as_scalar(scalar), lanes=whole_number("lanes", lanes, 1, MAX_VECTOR_LANES))
        if self.nbytes > MAX_VECTOR_BYTES:
            raise PolicyError(
                f"A {self} takes {self.nbytes} bytes, but a vector holds at most "
                f"{MAX_VECTOR_BYTES}: work on slices."
            )

    @property
    def nbytes(self) -> int:
        return -(-self.lanes * self.scalar.bits // 8)

    def register_words(self, on_gpu: bool) -> int:
        return word_count(self.scalar, self.lanes)

    @operation
    def __call__(self, *numbers: Any) -> VectorValue:
        if len(numbers) != self.lanes:
            raise UsageError(
                f"{self} got {len(numbers)} numbers, but takes {self.lanes}: for the same number "
                "in every lane, use fill."
            )
        lanes = [conversions.from_number(x, self.scalar, "A lane") for x in numbers]
        return VectorValue.of(gather(lanes))

    @operation
    def fill(self, number: Any) -> VectorValue:
        """The same number in every lane."""
        lane = conversions.from_number(number, self.scalar, "The fill")
        return VectorValue.of(lane.broadcast(self.lanes))

    def __repr__(self) -> str:
        return f"Vector({self.scalar}, {self.lanes})"


@operation
def concat(*vectors: Any) -> VectorValue:
    """The vectors' lanes, end to end."""
    scalars = {v.type.scalar if isinstance(v, VectorValue) else None for v in vectors}
    if len(scalars) != 1 or None in scalars:
        given = " and ".join(str(getattr(v, "type", "a number or an array")) for v in vectors)
        raise UsageError(
            f"concat got {given or 'nothing'}, but takes vectors of one scalar: use astype."
        )
    return VectorValue.of(gather([vector.contents for vector in vectors]))


@operation
def slide(v: Any, w: Any, start: Any) -> VectorValue:
    """`v`'s lanes from a run-time `start` on, and then as many of `w`'s as make up its length."""
    if not isinstance(v, VectorValue) or getattr(w, "type", None) != v.type:
        given = " and ".join(str(getattr(x, "type", "a number or an array")) for x in (v, w))
        raise UsageError(f"slide got {given}, but takes two vectors of one type.")
    if not is_integer(start):
        raise UsageError(f"slide got {start!r} as its start, but takes an integer.")
    scalar, count, reach = v.type.scalar, v.type.lanes, 1 << (v.payload.lanes - 1).bit_length()
    words = gather([v.contents, w.contents]).words
    words = join([words, constant(uint32, 0, reach)])[: v.payload.lanes + reach]
    words = shift_down(words, cast(v._lane_number(start), uint32) * scalar.bits, reach * WORD_BITS)
    return VectorValue.of(Lanes.of_words(scalar, count, words))


@operation
def dot(v: Any, w: Any) -> Value:
    """The sum of the lanes' products. Narrow lanes are widened to 32 bits first."""
    return reductions.dot(_contents(v), _contents(w))


@dataclass(frozen=True, init=False)
class Convert(Static):
    """A conversion with a chosen rounding, to call on a vector.

    With `saturate`, what lies beyond the scalar's range becomes its nearest finite value. Without,
    integers wrap and floats overflow. Floats saturate on their way to integers either way.
    """

    scalar: Scalar
    rounding: str
    saturate: bool

    def __init__(self, scalar: Any, rounding: str = "nearest", saturate: bool = True) -> None:
        self._set(
            scalar=as_scalar(scalar),
            rounding=one_of("rounding", rounding, conversions.ROUNDINGS),
            saturate=one_of("saturate", saturate, (True, False)),
        )

    @operation
    def __call__(self, vector: Any) -> Any:
        return elementwise(
            lambda lanes: conversions.convert(lanes, self.scalar, self.rounding, self.saturate),
            vector,
        )
