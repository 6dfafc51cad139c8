"""Fragments on the CPU, where a caller holds the whole matrix.

Under `njit` the one caller stands for the warp. In the simulator the warp's threads meet, and one
of them does the work.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from ..vector.conversions import astype, widen
from ..vector.emit.builder import cpu
from ..vector.emit.flow import for_each, loop
from ..vector.emit.memory import Pointer, Route, load, store
from ..vector.emit.values import Number, Value, convert
from ..vector.lanes import Lanes
from ..vector.reductions import fold
from ..vector.scalars import Scalar, int64

_RUN_LANES = 8  # every fragment is a whole number of these
_ANY_WIDTH = Route(max_bytes=1024)


def once_per_warp(work: Callable[[], Any], *agreed: Any) -> Any:
    """`work()`, run once for the calling warp, whose threads must agree on the numbers given."""
    thread = cpu().simulated_thread()
    if thread is None:
        return work()
    return thread.once_per_warp(work, [_bits(x) for x in agreed if isinstance(x, Value | int)])


def _bits(number: Number) -> Number:
    """Floats are compared as bits, since NaN differs from itself."""
    is_float = isinstance(number, Value) and number.scalar.is_float
    return number.view(number.scalar.code) if is_float else number


@dataclass(frozen=True)
class Matrix:
    """Rows of `minor` scalars, each in a whole byte or more."""

    scalar: Scalar
    major: int
    minor: int
    data: Pointer

    @classmethod
    def empty(cls, scalar: Scalar, major: int, minor: int) -> Matrix:
        nbytes = major * minor * scalar.unit_bytes
        return cls(scalar, major, minor, Pointer(cpu().allocate(nbytes)))

    def get(self, first: Number, count: int = 1) -> Lanes:
        code = self.scalar.code
        start = self.data + convert(first, int64) * (code.bits // 8)
        words = load(start, count * code.bits // 8, _ANY_WIDTH)
        return Lanes.of_codes(self.scalar, Lanes(code, count, words).codes)

    def put(self, first: Number, lanes: Lanes) -> None:
        code = lanes.scalar.code
        start = self.data + convert(first, int64) * (code.bits // 8)
        store(start, Lanes.of(lanes.codes).words, lanes.count * code.bits // 8, _ANY_WIDTH)

    def for_elements(self, body: Callable[[Value, Value], None]) -> None:
        def step(number: Value) -> None:
            body((number // self.minor).to(int64), (number % self.minor).to(int64))

        for_each(self.major * self.minor, step)


def filled(lane: Lanes, major: int, minor: int) -> Pointer:
    matrix, run = Matrix.empty(lane.scalar, major, minor), lane.broadcast(_RUN_LANES)
    for_each(major * minor // _RUN_LANES, lambda step: matrix.put(step * _RUN_LANES, run))
    return matrix.data


def apply(
    function: Callable[..., Lanes], operands: Sequence[Any], calls_user: bool
) -> tuple[Scalar, Pointer]:
    """`function(first, *lanes)` over matrices and numbers: the result's scalar, and its data."""
    model = next(operand for operand in operands if isinstance(operand, Matrix))
    count, scalars = model.major * model.minor, []

    def work() -> tuple[Scalar, Pointer]:
        result = Matrix.empty(int64, model.major, model.minor)  # room for any scalar

        def step(number: Value, state: None = None) -> None:
            first = number.to(int64) * _RUN_LANES
            runs = [x.get(first, _RUN_LANES) if isinstance(x, Matrix) else x for x in operands]
            lanes = function(first, *runs)
            scalars.append(lanes.scalar)
            result.put(first, lanes)

        if calls_user:  # a user's function takes one number at a time
            loop(0, count // _RUN_LANES, step)
        else:
            for_each(count // _RUN_LANES, step)
        return scalars[0], result.data

    return once_per_warp(work, *operands)


def product(a: Matrix, b: Matrix, c: Matrix, combine: Callable[[Value, Value], Value]) -> Pointer:
    """`c[i, j] + sum(combine(a[i], b[j]))`."""
    depth, run = a.minor, math.gcd(a.minor, 32)

    def work() -> Pointer:
        result = Matrix.empty(c.scalar, c.major, c.minor)

        def element(i: Value, j: Value) -> None:
            def terms(k: Number) -> Value:
                return combine(widen(a.get(i * depth + k, run)), widen(b.get(j * depth + k, run)))

            sums = terms(0)
            if depth > run:
                sums = loop(1, depth // run, lambda k, sums: sums + terms(k.to(int64) * run), sums)
            start = widen(c.get(i * c.minor + j))
            total = start + fold(sums, operator.add).to(start.scalar)
            result.put(i * c.minor + j, astype(Lanes.of(total), c.scalar))

        result.for_elements(element)
        return result.data

    return once_per_warp(work)
