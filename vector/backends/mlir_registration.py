"""Registration with numba-cuda-mlir. It is imported as soon as that compiler is."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from functools import cache, partial
from types import CodeType
from typing import Any

from numba_cuda_mlir import cuda, extending, models
from numba_cuda_mlir._mlir.dialects import arith, llvm
from numba_cuda_mlir.descriptor import MLIRDispatcher
from numba_cuda_mlir.numba_cuda import types
from numba_cuda_mlir.numba_cuda.core.errors import TypingError
from numba_cuda_mlir.numba_cuda.typing import templates

from ..scalars import uint8, uint32
from .binding import Binding, Callee, Held, call
from .mlir_builder import Mlir, machine_type
from .operators import OPERATORS, apply_operator
from .stack import calling_objects


# This compiler finds the lowering of a call by the callee's value, unless it is a `Function`.
class CalleeType(Callee, types.Function):
    templates = ()


class RecordType(Held, types.Type):
    pass


@cache
def _device_function(function: Any) -> Any:
    return cuda.jit(device=True)(function)


def _drop_code_constants() -> None:
    """An inline lambda leaves its code object behind, unused, and the compiler cannot lower it."""
    for inferer in (each for each in calling_objects() if type(each).__name__ == "TypeInferer"):
        for statement in (each for block in inferer.blocks.values() for each in block.body):
            source: Any = getattr(statement, "value", None)
            if type(source).__name__ == "Const" and isinstance(source.value, CodeType):
                source.value = ""


class _MlirBinding(Binding):
    def _call_function(self, adapter: Any, callee: Any, handle: Any, *args: Any) -> Any:
        # An inline lambda comes in a dispatcher of numba-cuda's, whose typing needs a GPU.
        dispatcher = getattr(callee, "dispatcher", None)
        if dispatcher is not None and not isinstance(dispatcher, MLIRDispatcher):
            _drop_code_constants()
            callee = adapter.typing_context.resolve_value_type(_device_function(dispatcher.py_func))
        return super()._call_function(adapter, callee, handle, *args)


BINDING = _MlirBinding(
    types,
    lambda context, scalar: getattr(types, scalar.dtype.name),
    CalleeType,
    RecordType,
    templates,
    lambda context: TypingError,
)
CalleeType.binding = BINDING
BINDING.register_typing(extending.typing_registry)
BINDING.register_constants(extending.typeof_impl)


class _ConstantModel(models.PrimitiveModel):
    """A constant stays a Python object until it has to be passed to a function."""

    def as_argument(self, builder: Any, value: Any) -> Any:
        return arith.constant(self.be_type, 0)


def _model(manager: Any, numba_type: Any) -> Any:
    if numba_type.held_record is None:
        return _ConstantModel(manager, numba_type, machine_type(uint8))
    words = numba_type.held_record.register_words(on_gpu=True)
    machine = machine_type(uint32, words) if words else llvm.PointerType.get()
    return models.PrimitiveModel(manager, numba_type, machine)


def _lower(emit: Any, lowering: Any, target: Any, variables: Sequence[Any]) -> None:
    """A `variable` is a Python constant where Numba has folded an index."""
    argument_types, handles = [], []
    for variable in variables:
        is_constant = isinstance(variable, int | slice)
        argument_types.append(
            types.literal(variable) if is_constant else lowering.get_numba_type(variable.name)
        )
        handles.append(None if is_constant else lowering.load_var(variable))
    result_type = lowering.get_numba_type(target.name) if target else types.none
    result = BINDING.emit(Mlir(lowering), emit, argument_types, handles, result_type)
    if target:
        lowering.store_var(target, result)


@extending.lower_builtin(call, CalleeType, types.VarArg(types.Any))
def _lower_call(lowering: Any, target: Any, args: Sequence[Any], kws: Sequence[Any]) -> None:
    _lower(call, lowering, target, [*args, *dict(kws).values()])


def _lower_operator(function: Any, lowering: Any, target: Any, args: Any, kws: Any) -> None:
    if function is operator.getitem:
        args = [args[0], _constant_index(lowering, target, args[1])]
    _lower(partial(apply_operator, function), lowering, target, args)


def _constant_index(lowering: Any, target: Any, index: Any) -> Any:
    """The compiler passes the slice's variable, whose type has lost the bounds."""
    for assignment in lowering.blocks[lowering.current_offset].body:
        expression: Any = getattr(assignment, "value", None)
        is_static = getattr(expression, "op", None) == "static_getitem"
        if is_static and assignment.target is target and isinstance(expression.index, slice):
            return expression.index
    return index


def _lower_attribute(context: Any, lowering: Any, target: Any, variable: Any, name: str) -> None:
    owner, handle = lowering.get_numba_type(variable.name), lowering.load_var(variable)
    lowering.store_var(target, BINDING.attribute(Mlir(lowering), owner, handle, name))


def _register_operator(function: Any) -> None:
    def lower(*arguments: Any) -> None:
        _lower_operator(function, *arguments)

    for pattern in BINDING.operator_operands(function):
        extending.lower_builtin(function, *pattern)(lower)


for _type in (CalleeType, RecordType):
    models.mlir_data_manager.register(_type, _model)
    extending.lowering_registry.lower_getattr_generic(_type)(_lower_attribute)
for _function in OPERATORS:
    _register_operator(_function)
extending.refresh_registries(include_uninitialized_cuda=False)
