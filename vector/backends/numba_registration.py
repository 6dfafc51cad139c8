"""Registration with Numba. numba-cuda reads the same registries, in any import order."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from functools import partial
from typing import Any

from numba.core import errors, imputils, types
from numba.core.datamodel import default_manager, models
from numba.core.pythonapi import NativeValue, unbox
from numba.core.typing import templates
from numba.core.typing.typeof import typeof_impl
from wrapt import register_post_import_hook

from ..scalars import Scalar, float16, uint32
from .binding import Binding, Callee, Held, call
from .llvmlite_builder import Llvmlite, machine_type
from .njit_builder import Njit
from .numba_cuda_builder import NumbaCuda
from .operators import OPERATORS, apply_operator


class CalleeType(Callee, types.Callable, types.Dummy):
    pass


class RecordType(Held, types.Type):
    pass


def _is_cuda(context: Any) -> bool:
    return type(context).__module__.startswith("numba.cuda")


def _typing_error(context: Any) -> type[Exception]:
    if _is_cuda(context):
        from numba.cuda.core.errors import TypingError

        return TypingError
    return errors.TypingError


def _array_dtype(context: Any, scalar: Scalar) -> Any:
    if scalar is float16 and _is_cuda(context):
        from numba.cuda import types as cuda_types

        return cuda_types.float16
    return getattr(types, (scalar.code if scalar.is_narrow_float else scalar.dtype).name)


BINDING = Binding(types, _array_dtype, CalleeType, RecordType, templates, _typing_error)
CalleeType.binding = BINDING
BINDING.register_typing(templates.builtin_registry)
BINDING.register_constants(typeof_impl)
# numba-cuda asks Numba about an object that it does not know, but not about a class.
register_post_import_hook(
    lambda module: BINDING.register_constants(module.typeof_impl), "numba.cuda.typing.typeof"
)


def _model(manager: Any, numba_type: Any) -> Any:
    if numba_type.held_record is None:
        return models.OpaqueModel(manager, numba_type)
    on_gpu = manager is not default_manager
    if words := numba_type.held_record.register_words(on_gpu):
        return models.PrimitiveModel(manager, numba_type, machine_type(uint32, words))
    if on_gpu:
        return models.OpaqueModel(manager, numba_type)
    members = [("owner", types.MemInfoPointer(types.voidptr)), ("contents", types.voidptr)]
    return models.StructModel(manager, numba_type, members)


def _builder(context: Any, code: Any) -> Llvmlite:
    return (NumbaCuda if _is_cuda(context) else Njit)(context, code)


def _lower(emit: Any, context: Any, code: Any, signature: Any, handles: Sequence[Any]) -> Any:
    builder = _builder(context, code)
    result = BINDING.emit(builder, emit, signature.args, handles, signature.return_type)
    builder.finish()
    return result


@imputils.lower_builtin(call, CalleeType, types.VarArg(types.Any))
def _lower_call(context: Any, code: Any, signature: Any, handles: Sequence[Any]) -> Any:
    return _lower(call, context, code, signature, handles)


def _lower_attribute(context: Any, code: Any, owner: Any, handle: Any, name: str) -> Any:
    return BINDING.attribute(_builder(context, code), owner, handle, name)


def _register_operator(function: Any, key: Any, *patterns: tuple[Any, ...]) -> None:
    def lower(context: Any, code: Any, signature: Any, handles: Sequence[Any]) -> Any:
        return _lower(partial(apply_operator, function), context, code, signature, handles)

    for pattern in patterns:
        imputils.lower_builtin(key, *pattern)(lower)


for _type in (CalleeType, RecordType):
    default_manager.register(_type, _model)
    imputils.lower_getattr_generic(_type)(_lower_attribute)
for _function in OPERATORS:
    _register_operator(_function, _function, *BINDING.operator_operands(_function))
_register_operator(operator.getitem, "static_getitem", (RecordType, types.SliceLiteral))


@unbox(CalleeType)
def _unbox_constant(numba_type: Any, python_object: Any, boxing: Any) -> NativeValue:
    return NativeValue(boxing.context.get_dummy_value())
