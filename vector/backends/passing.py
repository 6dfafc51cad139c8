"""Values on their way from a compiler into an emitter, and back out."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import numpy as np

from ..emit.builder import Handle, builder, on_gpu
from ..emit.memory import Array, NewArray, Pointer
from ..emit.ptx import instruction
from ..emit.records import Record
from ..emit.values import Value, as_value
from ..errors import UsageError
from ..operation import Operation
from ..scalars import SCALARS, Scalar, boolean, dtype_name, float16, float32, int64, uint16, uint32
from ..static import Static, StaticClass
from .ufuncs import stand_in


class Adapter(Protocol):
    """How a compiler's builder takes that compiler's values apart, and puts them together."""

    typing_context: Any

    def number(self, numba_type: Any, handle: Handle) -> Handle: ...

    def tuple_items(self, tuple_type: Any, handle: Handle) -> Sequence[Handle]: ...

    def array_parts(
        self, array_type: Any, item: Scalar, handle: Handle
    ) -> tuple[Handle, Sequence[Handle], Sequence[Handle]]:
        """The data pointer, the shape and the strides in bytes."""

    def record_pointer(self, handle: Handle) -> Handle: ...

    def lacks_ufunc(self, callee: Any, signature: Any) -> bool:
        """Whether a call of a NumPy ufunc, which the compiler has typed, has no lowering."""

    def call_function(self, callee: Any, handle: Handle, signature: Any, operands: Any) -> Handle:
        """Call a function of the user's."""

    def make_tuple(self, tuple_type: Any, handles: Sequence[Handle]) -> Handle: ...

    def make_array(self, array_type: Any, array: NewArray) -> Handle: ...

    def make_record(self, record_type: Any, pointer: Handle) -> Handle: ...

    def make_placeholder(self, numba_type: Any) -> Handle:
        """The value of a type that needs none."""


def _call_by_keywords(callee: Any, keywords: Sequence[str], *arguments: Any) -> Any:
    """Call a constant or a method. The last arguments are those that had `keywords`."""
    if isinstance(callee, StaticClass):
        raise UsageError(
            f"{callee.__name__}(...) is called in compiled code, but is built on the host: build "
            "it outside the function, and use it as a global or from a closure."
        )
    emit = callee if isinstance(callee, partial | Operation) else None
    if isinstance(getattr(type(callee), "__call__", None), Operation):  # noqa: B004
        emit = callee.__call__
    if emit is None:
        raise UsageError(
            f"{callee!r} cannot be called in a kernel: call one of its methods, or build what it "
            "makes outside."
        )
    split = len(arguments) - len(keywords)
    positional, named = arguments[:split], dict(zip(keywords, arguments[split:], strict=True))
    try:
        inspect.signature(emit).bind(*positional, **named)
    except TypeError as mistake:
        raise UsageError(f"{getattr(callee, 'func', callee)!r}: {mistake}.") from None
    return emit(*positional, **named)


@dataclass(frozen=True)
class Foreign:
    """An argument of a type that no operation takes."""

    name: str

    def __repr__(self) -> str:
        return self.name


@dataclass(frozen=True)
class Passing:
    """One compiler's module of types, and its classes for ours."""

    types: Any
    array_dtype: Callable[[Any, Scalar], Any]  # by typing context
    callee: type[Any]
    record: type[Any]

    def type_of(self, result: Any, context: Any = None) -> Any:
        types = self.types
        if isinstance(result, Value):
            return types.boolean if result.scalar is boolean else getattr(types, result.scalar.name)
        if isinstance(result, Record):
            return self.record(result.type)
        if isinstance(result, Static):
            return self.callee(result)
        if isinstance(result, tuple):
            return types.BaseTuple.from_types([self.type_of(item, context) for item in result])
        if isinstance(result, NewArray):
            return types.Array(self.array_dtype(context, result.scalar), len(result.shape), "C")
        if isinstance(result, int) and result > int64.max:
            return types.uint64
        plain = {bool: types.boolean, int: types.int64, float: types.float64}
        return types.none if result is None else plain[type(result)]

    def enter(self, adapter: Adapter, numba_type: Any, handle: Handle) -> Any:
        """A compiler's value as an emitter takes it."""
        types = self.types
        if isinstance(numba_type, self.record):
            words = numba_type.content.register_words(on_gpu())
            if words is None:
                return numba_type.content.wrap(Pointer(adapter.record_pointer(handle)))
            return numba_type.content.wrap(Value.of(uint32, handle, words))
        if isinstance(numba_type, self.callee):
            if not isinstance(numba_type.content, tuple):
                return numba_type.content
            inner_type, detail = numba_type.content
            inner = self.enter(adapter, inner_type, handle)
            if isinstance(detail, tuple):
                return partial(_call_by_keywords, inner, detail)
            return partial(getattr(type(inner), detail), inner)
        if isinstance(numba_type, types.BaseTuple):
            items = zip(numba_type, adapter.tuple_items(numba_type, handle), strict=True)
            return tuple(self.enter(adapter, *item) for item in items)
        literals = (types.IntegerLiteral, types.BooleanLiteral, types.StringLiteral)
        if isinstance(numba_type, (*literals, types.SliceLiteral)):
            return numba_type.literal_value
        if isinstance(numba_type, types.NoneType | types.Omitted):
            return getattr(numba_type, "value", None)
        if isinstance(numba_type, types.DTypeSpec):
            return dtype_name(numba_type.dtype)
        if isinstance(numba_type, types.Array):
            return _enter_array(adapter, numba_type, handle)
        if isinstance(numba_type, types.Callable):
            return partial(self._call_function, adapter, numba_type, handle)
        return _enter_number(adapter, numba_type, handle)

    def _call_function(self, adapter: Adapter, callee: Any, handle: Handle, *args: Value) -> Any:
        argument_types = tuple(map(self.type_of, args))
        signature = adapter.typing_context.resolve_function_type(callee, argument_types, {})
        if signature is None:
            raise UsageError(f"{callee} cannot be called with {argument_types}.")
        function = getattr(callee, "typing_key", None)
        if isinstance(function, np.ufunc) and adapter.lacks_ufunc(callee, signature):
            scalar = _scalar_of(signature.return_type)
            callee = adapter.typing_context.resolve_value_type(stand_in(function, scalar))
            return self._call_function(adapter, callee, callee, *(arg.to(scalar) for arg in args))
        operands = [(t, value.handle) for t, value in zip(argument_types, args, strict=True)]
        result = adapter.call_function(callee, handle, signature, operands)
        return self.enter(adapter, signature.return_type, result)

    def leave(self, adapter: Adapter, numba_type: Any, result: Any) -> Handle:
        """An emitter's result as the compiler takes it."""
        if isinstance(result, Record):
            if isinstance(result.payload, Pointer):
                return adapter.make_record(numba_type, result.payload.handle)
            return result.payload.handle
        if isinstance(result, tuple):
            items = [self.leave(adapter, *item) for item in zip(numba_type, result, strict=True)]
            return adapter.make_tuple(numba_type, items)
        if isinstance(result, NewArray):
            return adapter.make_array(numba_type, result)
        if result is None or isinstance(result, Static):
            return adapter.make_placeholder(numba_type)
        return as_value(result, _scalar_of(self.types.unliteral(numba_type))).handle


def _scalar_of(numba_type: Any) -> Any:
    name = dtype_name(numba_type)
    return boolean if name == "bool" else SCALARS.get(name)


def _enter_number(adapter: Adapter, numba_type: Any, handle: Handle) -> Any:
    scalar = _scalar_of(numba_type)
    if scalar is None or (scalar is not boolean and scalar.lane is not scalar and scalar.bits < 16):
        return Foreign(str(numba_type))
    handle = adapter.number(numba_type, handle)
    if not scalar.is_narrow_float:
        return Value.of(scalar, handle)
    bits = Value.of(uint16, builder().bitcast(handle, uint16, 1))
    if scalar is float16 and on_gpu():
        return instruction("cvt.f32.f16", float32, bits)
    return (bits.to(uint32) << 16).view(float32)


def _enter_array(adapter: Adapter, array_type: Any, handle: Handle) -> Any:
    item = SCALARS.get(dtype_name(array_type.dtype))
    if item is None or item.bits < 8:
        return Array(str(array_type.dtype), 0, array_type.mutable, Pointer(None), (), ())
    data, *extents = adapter.array_parts(array_type, item, handle)
    shape, strides = (
        tuple(n if isinstance(n, int) else Value.of(int64, n) for n in part) for part in extents
    )
    return Array(item.name, item.bits // 8, array_type.mutable, Pointer(data), shape, strides)
