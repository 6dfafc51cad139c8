"""The way back from a jitted function to Python's, without importing its compiler."""

from __future__ import annotations

from types import FunctionType
from typing import Any


def python_function(value: Any) -> FunctionType | None:
    """The function itself, or the one that any of Numba's decorators wrapped."""
    is_jitted = type(value).__name__.endswith(("Dispatcher", "FakeCUDAKernel"))
    function = getattr(value, "py_func", None) if is_jitted else value
    return function if isinstance(function, FunctionType) else None
