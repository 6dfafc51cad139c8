"""Lanes of machine numbers, with C's arithmetic.

Python numbers mix freely with values, and the functions here fold when given nothing else: what
is known while emitting costs nothing when running.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Sequence
from functools import partial, reduce
from typing import Any

from ..scalars import Scalar, boolean, int64, uint64, unsigned
from .builder import Handle, builder

# A `Value` or a Python number.
Number = Any


def _binary(name: str, identity: int | None = None, reflected: bool = False) -> Any:
    def method(self: Value, other: Number) -> Value:
        if isinstance(other, int) and other == identity and not self.scalar.is_float:
            return self
        operands = (other, self) if reflected else (self, other)
        return lanewise(partial(builder().binary, name, self.scalar), self.scalar, *operands)

    return method


def _comparison(symbol: str) -> Any:
    def method(self: Value, other: Number) -> Value:
        return lanewise(partial(builder().compare, symbol, self.scalar), boolean, self, other)

    return method


class Value:
    """`lanes` numbers of one machine type: one handle under SIMD, otherwise one for each lane."""

    __slots__ = ("handles", "lanes", "scalar")
    __array_ufunc__ = None

    def __init__(self, scalar: Scalar, lanes: int, handles: Sequence[Handle]) -> None:
        self.scalar, self.lanes, self.handles = scalar, lanes, handles

    @classmethod
    def of(cls, scalar: Scalar, handle: Handle, lanes: int = 1) -> Value:
        """The value of one machine number or machine vector."""
        if lanes == 1 or builder().simd:
            return cls(scalar, lanes, [handle])
        return cls(scalar, lanes, [builder().shuffle([handle], [k]) for k in range(lanes)])

    @property
    def handle(self) -> Handle:
        """All the lanes as one machine number or machine vector."""
        if len(self.handles) == 1:
            return self.handles[0]
        return builder().shuffle(self.handles, range(self.lanes))

    __add__ = __radd__ = _binary("add", 0)
    __sub__, __rsub__ = _binary("sub", 0), _binary("sub", reflected=True)
    __mul__ = __rmul__ = _binary("mul", 1)
    __truediv__ = _binary("div")
    __floordiv__, __mod__ = _binary("div", 1), _binary("rem")  # toward zero
    __or__ = __ror__ = _binary("or", 0)
    __xor__ = __rxor__ = _binary("xor", 0)
    __lshift__, __rlshift__ = _binary("shl", 0), _binary("shl", reflected=True)
    __rshift__, __rrshift__ = _binary("shr", 0), _binary("shr", reflected=True)
    __lt__, __le__, __gt__, __ge__ = map(_comparison, ("<", "<=", ">", ">="))
    __eq__, __ne__ = _comparison("=="), _comparison("!=")
    _and = _binary("and", -1)

    def __and__(self, other: Number) -> Number:
        if isinstance(other, bool):
            return self if other else False
        return self._and(other)

    __rand__ = __and__

    def __invert__(self) -> Value:
        return self ^ -1

    def __neg__(self) -> Value:
        if self.scalar.is_float:
            return (self.view(self.scalar.code) ^ self.scalar.sign_bit).view(self.scalar)
        return 0 - self

    def __bool__(self) -> bool:
        raise TypeError("A run-time value cannot steer Python: use `select` or `when`.")

    def __repr__(self) -> str:
        return f"a run-time {self.scalar}" + f" x {self.lanes}" * (self.lanes > 1)

    def __len__(self) -> int:
        return self.lanes

    def __getitem__(self, key: int | slice) -> Value:
        picked = range(self.lanes)[key]
        return self.take([picked] if isinstance(picked, int) else picked)

    def take(self, picks: Iterable[int]) -> Value:
        return concat([self], picks)

    def broadcast(self, lanes: int) -> Value:
        return self if self.lanes == lanes else self.take([0] * lanes)

    def padded(self, multiple: int) -> Value:
        """With zeros added, up to a multiple of lanes."""
        missing = -self.lanes % multiple
        return concat([self, constant(self.scalar, 0, missing)]) if missing else self

    def to(self, target: Scalar) -> Value:
        """Convert as C does."""
        source = self.scalar
        if source.bits == target.bits and source.is_float == target.is_float:
            return self.view(target)
        return lanewise(lambda handle: builder().cast(handle, source, target), target, self)

    def view(self, target: Scalar) -> Value:
        """The same bits as other lanes, lowest first."""
        source = self.scalar
        if source is target:
            return self
        lanes = self.lanes * source.bits // target.bits
        if builder().simd:
            return Value(target, lanes, [builder().bitcast(self.handle, target, lanes)])
        if source.bits == target.bits:
            return Value(target, lanes, [builder().bitcast(h, target, 1) for h in self.handles])
        # The GPU's compiler splits a wide access whose words are cast to narrow lanes: use shifts.
        if source.bits > target.bits:
            wide, narrow = self.view(source.code), _bits_type(target)
            shifts = range(0, source.bits, target.bits)
            return interleave([(wide >> shift).to(narrow) for shift in shifts]).view(target)
        wide, ratio = self.view(_bits_type(source)).to(target.code), target.bits // source.bits
        placed = [wide[k::ratio] << k * source.bits for k in range(ratio)]
        return reduce(operator.or_, placed).view(target)

    def intrinsic(self, name: str, *others: Number) -> Value:
        return lanewise(partial(builder().intrinsic, name, self.scalar), self.scalar, self, *others)


def _bits_type(scalar: Scalar) -> Scalar:
    return scalar if scalar is boolean else scalar.code


def constant(scalar: Scalar, numbers: Any, lanes: int = 1) -> Value:
    """One number in every lane, or a list with a number for each."""
    numbers = list(numbers) if isinstance(numbers, (list, range)) else [numbers] * lanes
    if not scalar.is_float:
        low, span = scalar.min, 1 << scalar.bits
        numbers = [(number - low) % span + low for number in numbers]
    if builder().simd:
        return Value(scalar, len(numbers), [builder().constant(scalar, numbers)])
    return Value(scalar, len(numbers), [builder().constant(scalar, [n]) for n in numbers])


def as_value(number: Number, scalar: Scalar, lanes: int = 1) -> Value:
    """A number as `scalar`, with a single one repeated to `lanes`."""
    if not isinstance(number, Value):
        return constant(scalar, number, lanes)
    if number.scalar is scalar and number.lanes >= lanes:
        return number
    return number.to(scalar).broadcast(max(lanes, number.lanes))


def convert(number: Number, scalar: Scalar) -> Number:
    """`Value.to` that leaves a Python number as it is."""
    return number.to(scalar) if isinstance(number, Value) else number


def lanewise(primitive: Callable[..., Handle], result: Scalar, *operands: Number) -> Value:
    """Apply a builder's primitive to operands of one type."""
    values = [operand for operand in operands if isinstance(operand, Value)]
    scalar, lanes = values[0].scalar, values[0].lanes
    for value in values[1:]:  # plain loops, as every emitted or interpreted operation comes here
        assert value.scalar is scalar and (value.lanes == lanes or 1 in (value.lanes, lanes))
        lanes = max(lanes, value.lanes)
    columns = [as_value(operand, scalar, lanes).handles for operand in operands]
    return Value(result, lanes, [primitive(*row) for row in zip(*columns, strict=True)])


def concat(values: Sequence[Value], picks: Iterable[int] | None = None) -> Value:
    """The values end to end, or the lanes of that which `picks` names."""
    every = list(range(sum(value.lanes for value in values)))
    picks = every if picks is None else list(picks)
    if len(values) == 1 and picks == every:
        return values[0]
    handles = [handle for value in values for handle in value.handles]
    picked = [builder().shuffle(handles, picks)] if builder().simd else [handles[k] for k in picks]
    return Value(values[0].scalar, len(picks), picked)


def interleave(values: Sequence[Value]) -> Value:
    lanes = values[0].lanes
    return concat(values, (j * lanes + k for k in range(lanes) for j in range(len(values))))


def select(condition: Number, if_true: Number, if_false: Number, scalar: Scalar = int64) -> Number:
    """`scalar` is the result's type where both choices are Python numbers."""
    if not isinstance(condition, Value):
        return if_true if condition else if_false
    choices = [choice for choice in (if_true, if_false) if isinstance(choice, Value)]
    scalar = choices[0].scalar if choices else scalar
    lanes = max(value.lanes for value in (condition, *choices))
    columns = [as_value(choice, scalar, lanes).handles for choice in (if_true, if_false)]
    rows = zip(condition.broadcast(lanes).handles, *columns, strict=True)
    return Value(scalar, lanes, [builder().select(*row) for row in rows])


def negate(condition: Number) -> Number:
    return ~condition if isinstance(condition, Value) else not condition


def either(first: Number, second: Number) -> Number:
    return True if first is True or second is True else first | second


def lesser(left: Number, right: Number) -> Number:
    return select(left < right, left, right)


def greater(left: Number, right: Number) -> Number:
    return select(left > right, left, right)


def clamp(number: Number, low: Number, high: Number) -> Number:
    return lesser(greater(number, low), high)


def in_range(number: Number, stop: Number) -> Number:
    """`0 <= number < stop` for a `stop` that is not negative, in one comparison."""
    if not isinstance(number, Value):
        return (number >= 0) & (number < stop)
    bits_type = uint64 if isinstance(stop, Value) else unsigned(number.scalar.bits)
    return number.to(bits_type) < convert(stop, bits_type)
