"""Host objects that a kernel sees as compile-time constants."""

from __future__ import annotations

import operator
from abc import ABCMeta
from functools import singledispatch
from typing import Any

from .errors import PolicyError


class StaticClass(ABCMeta):  # an ABC so that other packages' classes can be registered
    """How a compiler knows our classes, which a kernel must not call."""


class Static(metaclass=StaticClass):
    """An immutable, hashable object whose `repr` tells it from every other.

    A kernel can read its constant attributes and call its operations.
    """

    def __getstate__(self) -> dict[str, Any]:
        fields = getattr(self, "__dataclass_fields__", vars(self))
        return {name: getattr(self, name) for name in fields}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._set(**state)

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError(f"{self!r} cannot be changed: build another.")

    def _set(self, **fields: Any) -> None:
        """Fill in a frozen dataclass from its constructor."""
        vars(self).update(fields)


@singledispatch
def as_static(value: Any) -> Any:
    """The object that stands for `value` in a kernel: itself, unless its class is foreign."""
    return value


def whole_number(name: str, value: Any, lowest: int = 1, highest: int | None = None) -> int:
    """A constructor's integer parameter, checked."""
    if hasattr(value, "__index__") and not isinstance(value, bool):
        number = operator.index(value)
        if number >= lowest and (highest is None or number <= highest):
            return number
    limits = f"of at least {lowest}" if highest is None else f"from {lowest} to {highest}"
    raise PolicyError(f"{name} is {value!r}, but must be an integer {limits}.")


def one_of(name: str, value: Any, choices: Any) -> Any:
    """A constructor's parameter that has a few legal values, checked."""
    if not any(type(value) is type(choice) and value == choice for choice in choices):
        listed = ", ".join(map(repr, choices))
        raise PolicyError(f"{name} is {value!r}, but must be one of {listed}.")
    return value
