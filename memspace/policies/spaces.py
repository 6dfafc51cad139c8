"""Where a policy reads or writes, and what it moves."""

from __future__ import annotations

from enum import Enum
from typing import Any

from ..vector.static import one_of


class MemorySpace(Enum):
    GENERIC = "generic"  # the compiler infers it
    GLOBAL = "global"
    SHARED = "shared"
    TENSOR = "tensor"  # Blackwell's tensor memory

    @classmethod
    def of(cls, space: Any) -> MemorySpace:
        if isinstance(space, cls):
            return space
        return cls(one_of("space", space, [member.value for member in cls]))


class FragmentKind(Enum):
    SCALAR = "scalar"  # a thread's own run of scalars
    WMMA_MATRIX = "wmma_matrix"
    MMA_MATRIX = "mma_matrix"
    TENSOR_MATRIX = "tensor_matrix"
