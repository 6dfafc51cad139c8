"""Python's operators and functions that compiled code hands to a record's methods."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from ..emit.records import Record
from ..errors import UsageError

_ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "and", "or", "xor")
_MIRRORED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le", "eq": "eq", "ne": "ne"}
_MATH_OF_ONE = (
    "exp exp2 expm1 log log2 log10 log1p sqrt sin cos tan asin acos atan sinh cosh tanh asinh "
    "acosh atanh erf erfc gamma lgamma fabs floor ceil trunc isnan isinf isfinite"
)
_MATH_OF_TWO = "pow atan2 copysign hypot"
_UFUNCS = "exp exp2 log log2 sqrt sin cos tanh floor ceil rint isnan"

# Each function that records overload: its method, and that of a record on the right-hand side.
OPERATORS: dict[Callable[..., Any], tuple[str, ...]] = {
    **{
        getattr(operator, f"__{in_place}{name}__"): (f"__{name}__", f"__r{name}__")
        for name in (*_ARITHMETIC, "lshift", "rshift", "pow")
        for in_place in ("", "i")
    },
    **{getattr(operator, name): (f"__{name}__", f"__{to}__") for name, to in _MIRRORED.items()},
    operator.getitem: ("__getitem__", ""),
    operator.setitem: ("__setitem__", ""),
    operator.neg: ("__neg__",),
    operator.pos: ("__pos__",),
    operator.invert: ("__invert__",),
    abs: ("__abs__",),
    len: ("__len__",),
}

# What to write in place of a function that takes no record.
_INSTEAD: dict[Callable[..., Any], str] = {
    max: "v.max() or ms.maximum(v, w)",
    min: "v.min() or ms.minimum(v, w)",
    sum: "v.sum()",
    operator.matmul: "ms.dot(v, w), or ms.mma(a, b, c) on fragments",
    np.absolute: "abs(v)",
    np.clip: "ms.minimum(ms.maximum(v, low), high)",
    np.where: "ms.where(mask, v, w)",
    **{getattr(np, name): f"ms.{name}(v, w)" for name in ("dot", "maximum", "minimum")},
    **{getattr(np, name): f"v.{name}()" for name in ("sum", "max", "min")},
    **{getattr(np, name): f"v.map(np.{name})" for name in _UFUNCS.split()},
}

# The others are typed only to be refused: by the method that plain Python reaches, if there is one.
TYPED_FUNCTIONS: dict[Callable[..., Any], tuple[str, ...]] = {
    **OPERATORS,
    **dict.fromkeys((bool, operator.not_), ("__bool__",)),
    **{getattr(math, name): ("__float__",) for name in _MATH_OF_ONE.split()},
    **{getattr(math, name): ("__float__", "__float__") for name in _MATH_OF_TWO.split()},
    **dict.fromkeys(_INSTEAD, ()),
}


def apply_operator(function: Callable[..., Any], *operands: Any) -> Any:
    for method, ordered in zip(TYPED_FUNCTIONS[function], (operands, operands[::-1]), strict=False):
        if isinstance(ordered[0], Record) and hasattr(type(ordered[0]), method):
            return getattr(ordered[0], method)(*ordered[1:])
    given = " and ".join(map(repr, operands))
    advice = f": use {_INSTEAD[function]}" if function in _INSTEAD else ""
    raise UsageError(f"{function.__name__} is not defined for {given}{advice}.")
