"""The decorator that makes an emitter callable everywhere."""

from __future__ import annotations

from collections.abc import Callable
from types import MethodType
from typing import Any

from .backends.interpreter import interpret
from .emit.builder import active_builder
from .static import Static

_DESCRIPTION = ("__module__", "__name__", "__qualname__", "__doc__")


class Operation(Static):
    """A function or method that kernels, `njit`, other emitters and plain Python can all call."""

    __qualname__: str
    emit: Callable[..., Any]

    def __init__(self, emit: Callable[..., Any]) -> None:
        described = {name: getattr(emit, name) for name in _DESCRIPTION}
        self._set(emit=emit, __wrapped__=emit, **described)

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
