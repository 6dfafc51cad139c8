"""What is the same for every compiler: the types, the typing, and values on their way in and out.

numba-cuda-mlir has its own copy of Numba's classes, so each registration mixes these into its own.
"""

from __future__ import annotations

import hashlib
import inspect
import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, Protocol

import numpy as np
from numba.core.typeconv import Conversion

from ..emit.builder import Handle, builder, on_gpu, run_with
from ..emit.memory import Array, NewArray, Pointer
from ..emit.ptx import instruction
from ..emit.records import Record
from ..emit.values import Value, as_value
from ..errors import PolicyError, UsageError
from ..operation import Operation
from ..scalars import SCALARS, Scalar, boolean, dtype_name, float16, float32, int64, uint16, uint32
from ..static import Static, StaticClass, as_static
from .dry_run import DryRun
from .operators import OPERATORS, apply_operator
from .stack import rename_typed_attribute
from .ufuncs import stand_in

_VIEW_ALIAS = "view of lanes"  # after typing, Numba refuses `.view` on all but arrays and numbers


def call(bound_callee: Callable[..., Any], *arguments: Any) -> Any:
    """The emitter, and the lowering key, of every call."""
    return bound_callee(*arguments)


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
        raise UsageError(f"{callee!r} cannot be called in a kernel: build what it makes outside.")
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


class Wrapper:
    """A Numba type that is told apart by one hashable `content`."""

    holds_record = False

    def __init__(self, content: Any) -> None:
        self.content = content
        self.name = content if isinstance(content, str) else repr(content)

    @property
    def key(self) -> Any:
        return self.content

    @property
    def held_record(self) -> Any:
        """The type of the record that a value of this type holds, if any."""
        if isinstance(self.content, tuple):
            return self.content[0].held_record
        return self.content if self.holds_record else None

    @property
    def mangling_args(self) -> tuple[str, tuple[()]]:
        return "memspace_" + hashlib.sha256(self.name.encode()).hexdigest()[:16], ()


class Held(Wrapper):
    """Its content is a `RecordType`."""

    holds_record = True


class Refused(Wrapper):
    """What a refused operator gives, so that our sentence is not buried in a list of overloads.

    It is raised by the next operation that meets it, or else when it is lowered.
    """

    def unify(self, typing_context: Any, other: Any) -> Any:
        return self

    def can_convert_to(self, typing_context: Any, other: Any) -> Any:
        """It passes for a number, so that Numba's own operations let it reach the lowering."""
        return Conversion.safe if str(other) in ("int64", "float32") else Conversion.unsafe


class Callee(Wrapper):
    """Its content is a `Static` or its class, or else an inner type whose value it passes on.

    That comes with a name, for a method, or with a tuple of keywords, for one particular call.
    """

    binding: ClassVar[Binding]
    typing_key = staticmethod(call)

    def get_call_type(self, context: Any, args: Sequence[Any], kws: dict[str, Any]) -> Any:
        argument_types = (*args, *kws.values())
        bound = self.binding.callee((self, tuple(kws)))
        with self.binding.errors(context):
            result = self.binding.result_type(context, call, (bound, *argument_types))
        names = [*(f"_{k}" for k in range(len(args))), *kws]
        parameters = [inspect.Parameter(n, inspect.Parameter.POSITIONAL_OR_KEYWORD) for n in names]
        signature = self.binding.templates.signature(result, *argument_types, recvr=bound)
        return signature.replace(pysig=inspect.Signature(parameters))

    def get_call_signatures(self) -> tuple[list[Any], bool]:
        return [], True

    def get_impl_key(self, signature: Any) -> Any:
        return call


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


@dataclass(frozen=True)
class Binding:
    """One compiler's modules, and its classes for our types."""

    types: Any
    templates: Any
    typing_error: Callable[[Any], type[Exception]]  # by typing context
    array_dtype: Callable[[Any, Scalar], Any]  # likewise
    callee: type[Any]
    record: type[Any]
    refused: type[Any]

    @contextmanager
    def errors(self, typing_context: Any) -> Iterator[None]:
        try:
            yield
        except (UsageError, PolicyError) as refusal:
            raise self.typing_error(typing_context)(str(refusal)) from None

    def register_constants(self, typeof_impl: Any) -> None:
        for kind in (Static, StaticClass):
            typeof_impl.register(kind)(lambda value, context: self.callee(as_static(value)))

    def register_typing(self, registry: Any) -> None:
        binding = self

        def attribute(self: Any, owner: Any, name: str) -> Any:
            if name == "view":
                rename_typed_attribute(_VIEW_ALIAS)
            with binding.errors(self.context):
                return binding.attribute_type(owner, name)

        def overload(self: Any, args: tuple[Any, ...], kws: Any) -> Any:
            return binding.operator_signature(self.context, self.key, args)

        def slicing(self: Any, args: tuple[Any, ...], kws: Any) -> Any:
            if isinstance(args[1], slice):
                operands = (args[0], binding.types.literal(args[1]))
                return binding.operator_signature(self.context, operator.getitem, operands)

        def template(base: type, **members: Any) -> type:
            return type("MemspaceTemplate", (base,), {"__module__": __name__, **members})

        for owner in (self.callee, self.record, self.refused):
            base = self.templates.AttributeTemplate
            registry.register_attr(template(base, key=owner, generic_resolve=attribute))
        base = self.templates.AbstractTemplate
        registry.register(template(base, key="static_getitem", generic=slicing))
        for function in OPERATORS:
            overloads = template(
                base, key=staticmethod(function), generic=overload, prefer_literal=True
            )
            registry.register_global(function, self.types.Function(overloads))

    def operator_operands(self, function: Callable[..., Any]) -> list[tuple[Any, ...]]:
        """The patterns of types for which an operator's lowering is ours."""
        record, anything = self.record, self.types.Any
        if len(OPERATORS[function]) == 1:
            return [(record,)]
        if function is operator.setitem:
            return [(record, anything, anything)]
        others = (anything, self.types.Array)  # Numba's own (Any, Array) would be as good a match
        return [(record, record), *((record, x) for x in others), *((x, record) for x in others)]

    def operator_signature(self, context: Any, function: Any, args: tuple[Any, ...]) -> Any:
        if not any(isinstance(operand, self.record | self.refused) for operand in args):
            return None
        indexes = function in (operator.getitem, operator.setitem)
        if indexes and not isinstance(args[0], self.record | self.refused):
            return None
        try:
            result = self.result_type(context, partial(apply_operator, function), args)
        except (UsageError, PolicyError) as refusal:
            result = self.refused(str(refusal))
        return self.templates.signature(result, *args)

    def attribute_type(self, owner: Any, name: str) -> Any:
        if isinstance(owner, self.refused):
            raise UsageError(owner.content)
        name = "view" if name == _VIEW_ALIAS else name
        if name.startswith("_") or isinstance(owner.content, tuple):
            return None
        is_record = isinstance(owner, self.record)
        methods = owner.content.record_class if is_record else type(owner.content)
        if isinstance(getattr(methods, name, None), Operation):
            return self.callee((owner, name))
        constant = getattr(owner.content, name, None)
        if isinstance(constant, int) and int64.min <= constant <= int64.max:
            return self.types.literal(constant)
        is_constant = isinstance(constant, Static | int | float)
        is_shape = isinstance(constant, tuple) and all(isinstance(n, int) for n in constant)
        return self.type_of(constant) if is_constant or is_shape else None

    def attribute(self, adapter: Any, owner: Any, handle: Handle, name: str) -> Handle:
        result_type = self.attribute_type(owner, name)
        if isinstance(result_type, self.callee) and isinstance(result_type.content, tuple):
            return self.emit(adapter, lambda receiver: receiver, [owner], [handle], owner)
        return self.emit(adapter, lambda: getattr(owner.content, name), [], [], result_type)

    def result_type(self, context: Any, emit: Any, argument_types: Sequence[Any]) -> Any:
        dry_run = DryRun(context)
        arguments = (self.enter(dry_run, numba_type, None) for numba_type in argument_types)
        return self.type_of(run_with(dry_run, lambda: emit(*arguments)), context)

    def emit(
        self,
        adapter: Any,
        emit: Callable[..., Any],
        argument_types: Sequence[Any],
        handles: Sequence[Handle],
        result_type: Any,
    ) -> Handle:
        pairs = zip(argument_types, handles, strict=True)
        arguments = (self.enter(adapter, *pair) for pair in pairs)
        with self.errors(adapter.typing_context):
            return run_with(adapter, lambda: self.leave(adapter, result_type, emit(*arguments)))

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
        if isinstance(numba_type, self.refused):
            raise UsageError(numba_type.content)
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
