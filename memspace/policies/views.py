"""Views of other libraries' arrays that Numba accepts."""

from __future__ import annotations

import sys
from typing import Any

from ..vector.errors import PolicyError
from ..vector.scalars import Scalar, dtype_name, float4_e2m1fn


def numba_view(array: Any, scalar: Scalar, policy_name: str) -> Any:
    if not hasattr(array, "dtype") or not hasattr(array, "view"):
        raise PolicyError(
            f"{policy_name}.view got a {type(array).__name__}, but takes a NumPy, CuPy or PyTorch "
            "array."
        )
    name = dtype_name(array.dtype)
    is_packed_fp4 = scalar is float4_e2m1fn and name == "float4_e2m1fn_x2"
    if not scalar.is_held_by(name) and not is_packed_fp4:
        raise PolicyError(
            f"{policy_name}.view got an array of {name}, but the policy needs {scalar.holders}: "
            "convert the array, or make the policy for its dtype."
        )
    # Numba's CPU target has no narrow floats, so their bits travel as integers on every target.
    shown = scalar.code.name if scalar.is_narrow_float and "float" in name else name
    if not hasattr(array, "detach"):
        return array if shown == name else array.view(shown)
    tensor = array.detach().view(getattr(sys.modules["torch"], shown))
    return tensor if tensor.is_cuda else tensor.numpy()
