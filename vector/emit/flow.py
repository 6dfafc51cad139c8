"""Structured control flow."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..scalars import Scalar, boolean, int32
from .builder import Handle, builder, cpu, on_gpu
from .ptx import instruction, ptx
from .values import Number, Value, as_value, convert


def _handles(value: Value | None) -> list[Handle]:
    return [] if value is None else list(value.handles)


def _like(model: Value | None, handles: list[Handle]) -> Any:
    return None if model is None else Value(model.scalar, model.lanes, handles)


def when(condition: Number, body: Callable[[], Any], otherwise: Value | None = None) -> Any:
    """`body()` if the condition holds, else `otherwise`. Without one, the body gives no value."""
    if not isinstance(condition, Value):
        return body() if condition else otherwise
    results = builder().when(condition.handle, lambda: _handles(body()), _handles(otherwise))
    return _like(otherwise, results)


def repeat(body: Callable[[Any], tuple[Number, Any]], state: Value | None = None) -> Any:
    """`again, state = body(state)`, until `again` is false."""

    def step(handles: list[Handle]) -> tuple[Handle, list[Handle]]:
        again, following = body(_like(state, handles))
        return as_value(again, boolean).handle, _handles(following)

    return _like(state, builder().repeat(step, _handles(state)))


def loop(
    start: Number, stop: Number, body: Callable[[Value, Any], Any], state: Value | None = None
) -> Any:
    """`state = body(step, state)` for each int32 step of a range that is not empty.

    It stays a loop: an emitter that wants one unrolled writes Python's `for`.
    """

    def step(handles: list[Handle]) -> tuple[Handle, list[Handle]]:
        number = Value.of(int32, handles[0])
        if on_gpu():
            ptx('.pragma "nounroll";')
        following = _handles(body(number, _like(state, handles[1:])))
        # LLVM unrolls no loop whose count it cannot see.
        number = instruction("add.s32", int32, number, 1) if on_gpu() else number + 1
        return (number < convert(stop, int32)).handle, [number.handle, *following]

    results = builder().repeat(step, [as_value(start, int32).handle, *_handles(state)])
    return _like(state, results[1:])


def for_each(count: Number, body: Callable[[Value], Any], step_type: Scalar = int32) -> Any:
    """On the CPU, run a body that has no branches for `count` independent steps, at least one.

    If the body gives integers, the result has the bits that any step set.
    """
    result = None

    def step(handle: Handle) -> list[Handle]:
        nonlocal result
        result = body(Value.of(step_type, handle))
        return _handles(result)

    handles = cpu().for_each(as_value(count, step_type).handle, step)
    return _like(result, handles)
