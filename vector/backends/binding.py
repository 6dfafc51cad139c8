"""What is the same for every compiler: our types, and typing by a dry run.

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
from typing import Any, ClassVar

from ..emit.builder import Handle, run_with
from ..errors import PolicyError, UsageError
from ..operation import Operation
from ..scalars import int64
from ..static import Static, StaticClass, as_static
from .dry_run import DryRun
from .operators import OPERATORS, TYPED_FUNCTIONS, apply_operator
from .passing import Passing
from .stack import rename_typed_attribute

_VIEW_ALIAS = "view of lanes"  # after typing, Numba refuses `.view` on all but arrays and numbers


def call(bound_callee: Callable[..., Any], *arguments: Any) -> Any:
    """The emitter, and the lowering key, of every call."""
    return bound_callee(*arguments)


class Wrapper:
    """A Numba type that is told apart by one hashable `content`."""

    holds_record = False

    def __init__(self, content: Any) -> None:
        self.content = content
        self.name = repr(content)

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


@dataclass(frozen=True)
class Binding(Passing):
    """One compiler's typing of our calls, operators and attributes, and their lowering."""

    templates: Any
    typing_error: Callable[[Any], type[Exception]]  # by typing context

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
            try:
                return binding.operator_signature(self.context, self.key, args)
            except binding.typing_error(self.context) as refusal:
                self.refusal = refusal
                return binding.templates.signature(binding.types.none, *args)

        def lowering_key(self: Any, signature: Any) -> Any:
            """Numba asks once an overload has won. A refusal raised sooner is buried in a list."""
            if self.refusal:
                raise self.refusal
            return self.key

        def slicing(self: Any, args: tuple[Any, ...], kws: Any) -> Any:
            if isinstance(args[1], slice):
                operands = (args[0], binding.types.literal(args[1]))
                return binding.operator_signature(self.context, operator.getitem, operands)

        def template(base: type, **members: Any) -> type:
            return type("MemspaceTemplate", (base,), {"__module__": __name__, **members})

        for owner in (self.callee, self.record):
            base = self.templates.AttributeTemplate
            registry.register_attr(template(base, key=owner, generic_resolve=attribute))
        base = self.templates.AbstractTemplate
        registry.register(template(base, key="static_getitem", generic=slicing))
        base = template(
            base, generic=overload, get_impl_key=lowering_key, refusal=None, prefer_literal=True
        )
        for function in TYPED_FUNCTIONS:
            overloads = template(base, key=staticmethod(function))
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
        owners = args[:1] if function in (operator.getitem, operator.setitem) else args
        if not any(isinstance(operand, self.record) for operand in owners):
            return None
        with self.errors(context):
            result = self.result_type(context, partial(apply_operator, function), args)
        return self.templates.signature(result, *args)

    def attribute_type(self, owner: Any, name: str) -> Any:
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
