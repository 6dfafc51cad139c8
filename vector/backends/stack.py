"""A way to the compiler's own state, for the few things that its extension API does not pass."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from traceback import walk_stack
from typing import Any


def calling_objects() -> Iterator[Any]:
    """The `self` of each method on the call stack, innermost first."""
    return (frame.f_locals.get("self") for frame, _ in walk_stack(sys._getframe()))


def rename_typed_attribute(alias: str) -> None:
    """Give the attribute expression that is being typed, if any, another name from here on."""
    for caller in calling_objects():
        if type(caller).__name__ == "GetAttrConstraint":
            caller.inst.value.attr = alias
            return
