"""Wide loads, sub-byte types and tensor cores for Numba kernels."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from tensor_layouts import Layout, Swizzle, compose

from .compilers import usable_compiler
from .fragments.products import mma, mma_xor
from .fragments.shapes import Mma, Wmma
from .fragments.tensor_memory import TensorMemory
from .fragments.tensor_plan import TensorFragment
from .policies.atomics import AtomicAdd
from .policies.policy import Load, Store
from .policies.shared import shared_array
from .policies.spaces import FragmentKind, MemorySpace
from .tiles.block import BlockLoad, BlockStore
from .tiles.collectives import (
    block_max,
    block_min,
    block_sum,
    shuffle,
    sync_warp,
    warp_max,
    warp_min,
    warp_sum,
)
from .tiles.layouts import row_major, swizzled
from .tiles.pipeline import Pipeline
from .tiles.shared_tile import shared_tile
from .tiles.sweep import sweep
from .tiles.tile_copy import TileCopy
from .tiles.tile_products import mma_tiles
from .tiles.tuning_table import BlockConfig, tuned
from .vector.elementwise import fma, maximum, minimum, where
from .vector.errors import PolicyError, UsageError
from .vector.host_memory import aligned_empty
from .vector.host_packing import pack, unpack
from .vector.scalars import (
    Scalar,
    bfloat16,
    bin1,
    float4_e2m1fn,
    float8_e4m3fn,
    float8_e5m2,
    float16,
    float32,
    float64,
    int4,
    int8,
    int16,
    int32,
    int64,
    tfloat32,
    uint4,
    uint8,
    uint16,
    uint32,
    uint64,
)
from .vector.vectors import Convert, Vector, concat, dot, slide
from .vector.version import VERSION as __version__

if TYPE_CHECKING:
    from . import testing
    from .inspection import inspect, inspect_ptx
    from .tracing import trace

# The tools stand on top of the library and take time to import, so they come when first used.
_TOOLS = {"inspect": ".inspection", "inspect_ptx": ".inspection", "trace": ".tracing"}


def __getattr__(name: str) -> Any:
    if name == "testing":
        return import_module(".testing", __name__)
    if name in _TOOLS:
        return getattr(import_module(_TOOLS[name], __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*globals().keys() - {"Any", "TYPE_CHECKING", "import_module"} | {*_TOOLS, "testing"}]
