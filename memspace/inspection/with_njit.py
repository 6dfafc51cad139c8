"""Compiles a function as `numba.njit` would."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numba

from .signatures import TypeSystem

TYPES = TypeSystem("njit", numba.types, numba.typeof)
# Line numbers, without the rest of what `debug` turns on.
LINE_INFO = {"debug": True, "_dbg_extend_lifetimes": False, "_dbg_optnone": False}


def compile_function(
    function: Callable[..., Any],
    options: dict[str, Any] | None,
    local_types: dict[str, Any],
    arguments: dict[str, Any],
) -> tuple[str, str, str]:
    """The function's symbol, its optimised LLVM IR and its assembly."""
    options = {**(options or {}), "nopython": True}
    if not options.get("debug"):
        options |= LINE_INFO | {"boundscheck": bool(options.get("boundscheck"))}
    dispatcher = numba.jit(locals=local_types, **options)(function)
    argument_types = tuple(arguments.values())
    dispatcher.compile(argument_types)
    result = dispatcher.overloads[argument_types]
    library = result.library
    return result.fndesc.llvm_func_name, library.get_llvm_str(), library.get_asm_str()


def data_argument(name: str, leaf: Any) -> str:
    """The LLVM argument that points to the data of the parameter `x`, or of its item `x[1]`."""
    path = name.replace("[", ".").replace("]", "")
    return f"%arg.{path}.4" if isinstance(leaf, numba.types.Array) else f"%arg.{path}"
