"""The decorator that makes an emitter callable everywhere."""

from __future__ import annotations

from collections.abc import Callable
from functools import update_wrapper
from types import MethodType
from typing import Any

from .backends.interpreter import interpret
from .emit.builder import active_builder
from .static import Static


class Operation(Static):
    """A function or method that kernels, `njit`, other emitters and plain Python can all call."""

    __qualname__: str

    def __init__(self, emit: Callable[..., Any]) -> None:
        self.emit = emit
        update_wrapper(self, emit)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if active_builder.get() is None:
            return interpret(self.emit, args, kwargs)
        return self.emit(*args, **kwargs)

    def __get__(self, instance: Any, owner: type) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __repr__(self) -> str:
        return f"ms.{self.__qualname__}"

    def __reduce__(self) -> str:
        return self.__qualname__


operation: Callable[[Callable[..., Any]], Any] = Operation
