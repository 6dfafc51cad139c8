"""Raising a failed check from `njit` code, `prange` workers included."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from copy import copy
from functools import partial
from typing import Any

from llvmlite.ir import Function, FunctionType, IRBuilder
from numba.core import cgutils, ir, rewrites, types
from numba.extending import intrinsic

from ..emit.builder import Handle
from .binding import Wrapper

# Numba drops what a worker thread raises, so it waits here for the function that started the loop.
_worker_faults: list[Exception] = []


def _in_worker() -> bool:
    """Whether the caller was called straight from a thread that Python did not start."""
    return sys._getframe(1).f_back is None


class _Fault(Exception):
    """Compiled code cannot format text, so the exception does."""

    def __init__(self, sentence: str, *received: int) -> None:
        super().__init__(sentence.format(*received) if received else sentence)
        if _in_worker():
            _worker_faults[:] = [self]


class OutOfBounds(_Fault, IndexError):
    pass


class BadAccess(_Fault, ValueError):
    pass


def _boxing_function(context: Any, module: Any, fields: Any, numba_types: None) -> Any:
    """It frees a record of int64s, and gives them as a tuple.

    Numba's own needs an environment that a cached `prange` body lacks, and deadlocks without it.
    """
    name, pointer = f"memspace_box_{len(fields)}", cgutils.voidptr_t
    if name in module.globals:
        return module.globals[name]
    function = Function(module, FunctionType(pointer, [pointer]), name)
    function.linkage, code = "internal", IRBuilder(function.append_basic_block())
    python = context.get_python_api(code)
    record = code.load(code.bitcast(function.args[0], fields.as_pointer()))
    numbers = [python.long_from_longlong(number) for number in cgutils.unpack_tuple(code, record)]
    context.nrt.free(code, function.args[0])
    result = python.tuple_pack(numbers)
    for number in numbers:
        python.decref(number)
    code.ret(result)
    return function


def raise_fault(
    context: Any, code: Any, error: type[Exception], sentence: str, received: Sequence[Handle]
) -> None:
    fault = OutOfBounds if error is IndexError else BadAccess
    if not received:
        return context.call_conv.return_user_exc(code, fault, (sentence,))
    convention = copy(context.call_conv)
    convention.emit_unwrap_dynamic_exception_fn = partial(_boxing_function, context)
    convention.return_dynamic_user_exc(code, fault, (sentence, *received), None)
    # Numba marks only a constant exception's store. Without the mark it cannot tell that this path
    # raises, so it counts references to every array on each call, and leaks them here.
    stores = [x for x in code.block.instructions if x.opname == "store"]
    stores[-1].set_metadata("numba_exception_output", code.module.add_metadata([cgutils.true_bit]))


def _raise_first_fault(own_type: Any, own_value: Any) -> None:
    if _in_worker():
        return
    faults, _worker_faults[:] = list(_worker_faults), []
    if isinstance(own_value, BaseException):
        raise own_value
    if own_type is not None:  # Python builds an exception only when it is first looked at
        raise own_type(*own_value) if isinstance(own_value, tuple) else own_type(own_value)
    if faults:
        raise faults[0]


@intrinsic
def _raise_worker_faults(typing_context: Any) -> Any:
    def emit(context: Any, code: Any, signature: Any, operands: Any) -> Any:
        python = context.get_python_api(code)
        lock = python.gil_ensure()
        # The calling thread is a worker too, and then its own exception is left pending.
        parts = [cgutils.alloca_once(code, python.pyobj, zfill=True) for _ in range(3)]
        python.err_fetch(*parts)
        own = [code.load(part) for part in parts[:2]]
        own = [code.select(cgutils.is_null(code, x), python.borrow_none(), x) for x in own]
        function = python.unserialize(python.serialize_object(_raise_first_fault))
        result = python.call_function_objargs(function, own)
        for reference in (function, result, *map(code.load, parts)):
            python.decref(reference)
        python.gil_release(lock)
        with cgutils.if_unlikely(code, cgutils.is_null(code, result)):
            context.call_conv.return_exc(code)
        return context.get_dummy_value()

    return types.none(), emit


def _may_fail(typemap: dict[str, Any] | None, seen: set[Any]) -> bool:
    """Whether a function reaches memspace. One loaded from a cache has no types to tell by."""
    if typemap is None or any(isinstance(known, Wrapper) for known in typemap.values()):
        return True
    callees = {t.dispatcher for t in typemap.values() if isinstance(t, types.Dispatcher)} - seen
    seen |= callees
    results = [result for callee in callees for result in callee.overloads.values()]
    return any(_may_fail(getattr(r.type_annotation, "typemap", None), seen) for r in results)


@rewrites.register_rewrite("after-inference")
class _CheckWorkersOnReturn(rewrites.Rewrite):
    def __init__(self, state: Any) -> None:
        self.state = state
        self.checked_blocks: set[int] = set()
        self.applies = state.flags.auto_parallel.enabled and _may_fail(state.typemap, set())

    def match(self, function: Any, block: Any, typemap: Any, calltypes: Any) -> bool:
        self.block = block
        returns = isinstance(block.terminator, ir.Return)
        return self.applies and returns and id(block) not in self.checked_blocks

    def apply(self) -> Any:
        state, block, place = self.state, self.block, self.block.terminator.loc
        self.checked_blocks.add(id(block))
        callee, result = (block.scope.redefine("$memspace_check", place) for _ in range(2))
        call = ir.Expr.call(callee, (), (), place)
        callee_type = state.typingctx.resolve_value_type(_raise_worker_faults)
        state.typemap[callee.name], state.typemap[result.name] = callee_type, types.none
        state.calltypes[call] = callee_type.get_call_type(state.typingctx, (), {})
        check = ir.Global("raise_worker_faults", _raise_worker_faults, place)
        block.insert_before_terminator(ir.Assign(check, callee, place))
        block.insert_before_terminator(ir.Assign(call, result, place))
        return block
