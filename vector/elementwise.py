"""The lane-by-lane operations that vectors and matrix accumulators share."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn

from . import arithmetic
from .emit.records import Record
from .errors import UsageError
from .lanes import Lanes
from .operation import operation


def _operator(emit: Callable[..., Lanes], name: str, reflected: bool = False) -> Any:
    def method(self: Elementwise, other: Any) -> Any:
        return elementwise(partial(emit, name), *((other, self) if reflected else (self, other)))

    return operation(method)


def _operators(emit: Callable[..., Lanes], name: str) -> tuple[Any, Any]:
    return _operator(emit, name), _operator(emit, name, reflected=True)


class Elementwise(Record):
    """A record of lanes. A subclass says how a function of `Lanes` is applied to them."""

    def apply(self, function: Callable[..., Lanes], operands: tuple[Any, ...]) -> Any:
        """`function` of the operands, each a record like this one or a number."""
        raise NotImplementedError

    __add__, __radd__ = _operators(arithmetic.arithmetic, "+")
    __sub__, __rsub__ = _operators(arithmetic.arithmetic, "-")
    __mul__, __rmul__ = _operators(arithmetic.arithmetic, "*")
    __truediv__, __rtruediv__ = _operators(arithmetic.arithmetic, "/")
    __floordiv__, __rfloordiv__ = _operators(arithmetic.arithmetic, "//")
    __mod__, __rmod__ = _operators(arithmetic.arithmetic, "%")
    __and__, __rand__ = _operators(arithmetic.bitwise, "&")
    __or__, __ror__ = _operators(arithmetic.bitwise, "|")
    __xor__, __rxor__ = _operators(arithmetic.bitwise, "^")
    __lshift__, __rlshift__ = _operators(arithmetic.shift, "<<")
    __rshift__, __rrshift__ = _operators(arithmetic.shift, ">>")
    __lt__, __le__, __gt__, __ge__, __eq__, __ne__ = (
        _operator(arithmetic.compare, name) for name in ("<", "<=", ">", ">=", "==", "!=")
    )

    @operation
    def __neg__(self) -> Any:
        return elementwise(arithmetic.negative, self)

    @operation
    def __pos__(self) -> Any:
        return self

    @operation
    def __abs__(self) -> Any:
        return elementwise(arithmetic.absolute, self)

    @operation
    def __invert__(self) -> Any:
        return elementwise(arithmetic.invert, self)

    def __bool__(self) -> bool:
        raise UsageError(
            f"A condition got a {self.type}, but lanes have no single truth value: use any(), "
            "all() or ms.where."
        )

    def __float__(self, *other_arguments: Any) -> NoReturn:
        raise UsageError(
            f"A function of single numbers got a {self.type}: apply it to each lane with map, as "
            "in v.map(math.exp)."
        )

    def __pow__(self, other: Any) -> NoReturn:
        raise UsageError(
            f"** got a {self.type}, but takes single numbers: multiply, as in v * v, or use map, "
            "as in v.map(math.pow, 1.5)."
        )

    __trunc__, __rpow__ = __float__, __pow__

    @operation
    def map(self, function: Any, *operands: Any) -> Any:
        """`function(lane, *operands)`, converted back as by `astype`.

        An operand is a number, which Numba would not let a lambda capture, or more lanes.
        """
        return elementwise(partial(arithmetic.map_with, function), self, *operands)


def elementwise(function: Callable[..., Lanes], *operands: Any) -> Any:
    records = [operand for operand in operands if isinstance(operand, Elementwise)]
    if not records:
        raise UsageError(
            f"A vector is needed, but none is among {operands}: on single numbers, use Python's "
            "own max, min and operators."
        )
    if len({type(record) for record in records}) > 1:
        raise UsageError(f"{' and '.join(map(repr, records))} cannot be combined lane by lane.")
    return records[0].apply(function, operands)


@operation
def fma(a: Any, b: Any, c: Any) -> Any:
    """`a * b + c`, rounded once."""
    return elementwise(arithmetic.fma, a, b, c)


@operation
def minimum(v: Any, w: Any) -> Any:
    """The lesser of each pair of lanes. NaN wins."""
    return elementwise(partial(arithmetic.arithmetic, "minimum"), v, w)


@operation
def maximum(v: Any, w: Any) -> Any:
    """The greater of each pair of lanes. NaN wins."""
    return elementwise(partial(arithmetic.arithmetic, "maximum"), v, w)


@operation
def where(mask: Any, v: Any, w: Any) -> Any:
    """`v`'s lane where the mask's is 1, and `w`'s elsewhere. One of them may be a number."""
    return elementwise(arithmetic.where, mask, v, w)
