"""Copies of a kernel and its device functions that see the traced `cuda`. The originals stay."""

from __future__ import annotations

import dis
import sys
import threading
from collections.abc import Iterator
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

from ..vector.backends.jitted import python_function
from .records import TraceError

CUDA_MODULES = ("numba.cuda", "numba.cuda.simulator", "numba_cuda_mlir.cuda")
LIBRARIES = {"memspace", "numba", "numba_cuda_mlir", "numpy"}  # their functions run as they are


def _global_names(code: CodeType) -> Iterator[str]:
    yield from (each.argval for each in dis.get_instructions(code) if each.opname == "LOAD_GLOBAL")
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _global_names(constant)


class Rebinder:
    """Called on a value, it gives what a traced kernel should see in its place."""

    def __init__(self, cuda: Any) -> None:
        self._lock = threading.RLock()  # the kernel's threads come here for a module's attributes
        self._copies: dict[int, tuple[Any, Any]] = {}  # by id: the original, and its stand-in
        for module in filter(None, map(sys.modules.get, CUDA_MODULES)):
            self._copies[id(module)] = module, cuda
            for name, stand_in in cuda.importable().items():  # `from numba.cuda import grid`
                if (member := vars(module).get(name)) is not None:
                    self._copies[id(member)] = member, stand_in

    def __call__(self, value: Any) -> Any:
        with self._lock:
            if id(value) in self._copies:
                return self._copies[id(value)][1]
            if isinstance(value, ModuleType):
                return self._copies.setdefault(id(value), (value, _Module(value, self)))[1]
            if isinstance(value, tuple):
                return getattr(value, "_make", tuple)(map(self, value))
            if type(value).__name__ in ("DeviceNDArray", "FakeCUDAArray"):
                raise TraceError(
                    "The kernel reaches a device array as a global, which a trace cannot follow: "
                    "pass it as an argument."
                )
            function = python_function(value)
            if function is None or (function is value and _is_library(function)):
                return value
            return self._function(function) if function is value else self(function)

    def _function(self, function: FunctionType) -> FunctionType:
        scope, cells = dict(function.__globals__), function.__closure__ or ()
        new_cells = tuple(CellType() for _ in cells)
        copy = FunctionType(function.__code__, scope, None, None, new_cells)
        self._copies[id(function)] = function, copy  # before its callees: it may be one of them
        copy.__defaults__ = self(function.__defaults__)
        copy.__kwdefaults__ = function.__kwdefaults__
        for name in set(_global_names(function.__code__)) & scope.keys():
            scope[name] = self(scope[name])
        for new, old in zip(new_cells, cells, strict=True):
            new.cell_contents = self(old.cell_contents)
        return copy


def _is_library(function: FunctionType) -> bool:
    return (function.__module__ or "").partition(".")[0] in LIBRARIES


class _Module:
    """A module whose attributes are rebound as they are used."""

    def __init__(self, module: ModuleType, rebind: Rebinder) -> None:
        self._module, self._rebind = module, rebind

    def __getattr__(self, name: str) -> Any:
        return vars(self).setdefault(name, self._rebind(getattr(self._module, name)))
