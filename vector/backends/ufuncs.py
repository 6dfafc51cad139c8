"""Stand-ins for the NumPy functions that a CUDA compiler can type, but has no code for."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..errors import UsageError
from ..scalars import Scalar

# Each gives NumPy's result on floats. `math.trunc` would not: one compiler goes through an int32.
_STAND_INS: dict[np.ufunc, Callable[..., Any]] = {
    np.absolute: math.fabs,
    np.ceil: math.ceil,
    np.copysign: math.copysign,
    np.exp: math.exp,
    np.exp2: math.exp2,
    np.expm1: math.expm1,
    np.fabs: math.fabs,
    np.floor: math.floor,
    np.fmod: math.fmod,
    np.log1p: math.log1p,
    np.power: math.pow,
    np.sqrt: math.sqrt,
}


def stand_in(ufunc: np.ufunc, result: Scalar) -> Callable[..., Any]:
    if ufunc not in _STAND_INS or not result.is_float:
        raise UsageError(
            f"map got np.{ufunc.__name__}, but this compiler has no code for it on these lanes: "
            "use an operator, a function of math, or a lambda made of them."
        )
    return _STAND_INS[ufunc]
