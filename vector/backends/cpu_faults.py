"""Raising a failed check from `njit` code."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from numba.core import types

from ..emit.builder import Handle


class _Fault(Exception):
    """Compiled code cannot format text, so the exception does."""

    def __init__(self, sentence: str, *received: int) -> None:
        super().__init__(sentence.format(*received) if received else sentence)


class OutOfBounds(_Fault, IndexError):
    pass


class BadAccess(_Fault, ValueError):
    pass


def raise_fault(
    context: Any, code: Any, error: type[Exception], sentence: str, received: Sequence[Handle]
) -> None:
    fault = OutOfBounds if error is IndexError else BadAccess
    argument_types = (None, *[types.int64] * len(received))
    context.call_conv.return_dynamic_user_exc(code, fault, (sentence, *received), argument_types)
