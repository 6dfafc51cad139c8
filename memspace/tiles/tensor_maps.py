"""TMA: the host's description of an array, and the kernel's instructions that use it."""

from __future__ import annotations

import ctypes
import weakref
from typing import Any

import numpy as np

from ..vector.arch import Needs
from ..vector.emit import mbarrier
from ..vector.emit.memory import Pointer
from ..vector.emit.ptx import ptx
from ..vector.emit.values import Number, Value, as_value, concat
from ..vector.errors import PolicyError
from ..vector.scalars import int32
from .driver import call_driver
from .layouts import CHUNK_BYTES
from .shared_tile import TileType

TMA_NEEDS = Needs(90)
MAX_RANK, MAX_BOX_EXTENT = 5, 256
_MAP_BYTES = 128


def swizzle_bytes(tile: TileType) -> int:
    """The span of the TMA swizzle that gives this tile's layout, or 0 for none."""
    row_bytes = tile.shape[-1] * tile.scalar.bits // 8
    box = (*tile.shape[:-1], row_bytes * 8 // tile.scalar.code.bits)
    if len(box) > MAX_RANK or max(box) > MAX_BOX_EXTENT or row_bytes % CHUNK_BYTES:
        raise PolicyError(
            f"TMA cannot copy a tile of {tile.shape}: it takes up to {MAX_RANK} axes of up to "
            f"{MAX_BOX_EXTENT}, in rows of a multiple of {CHUNK_BYTES} bytes. "
            "Use method='cp.async'."
        )
    if tile.swizzle_bytes is not None:
        return tile.swizzle_bytes
    raise PolicyError(
        f"TMA cannot write {tile.layout}: it knows ms.row_major, and ms.swizzled for rows of 32, "
        "64 or 128 bytes without rows_apart. Use one of those, or method='cp.async'."
    )


def encode(tile: TileType, interface: dict[str, Any]) -> bytes | None:
    """The tensor map of an array, from its CUDA interface, unless TMA cannot address it."""
    from cuda.bindings import driver

    item_bytes, unit_bytes = int(interface["typestr"][2:]), tile.scalar.unit_bytes
    address, shape = interface["data"][0], interface["shape"]
    strides = interface.get("strides") or tuple(
        item_bytes * int(np.prod(shape[axis + 1 :])) for axis in range(len(shape))
    )
    extents = (*shape[:-1], shape[-1] * item_bytes // unit_bytes)
    is_aligned = not any(n % CHUNK_BYTES for n in (address, *strides[:-1]))
    is_in_range = all(0 < n < 2**31 for n in extents) and all(0 < n < 2**40 for n in strides)
    if len(shape) > MAX_RANK or strides[-1] != item_bytes or not (is_aligned and is_in_range):
        return None
    outer = (1,) * (len(shape) - len(tile.shape))
    box = (*outer, *tile.shape[:-1], tile.shape[-1] * tile.scalar.bits // 8 // unit_bytes)
    span = swizzle_bytes(tile)
    tensor_map = call_driver(
        "cuTensorMapEncodeTiled",
        getattr(driver.CUtensorMapDataType, f"CU_TENSOR_MAP_DATA_TYPE_UINT{unit_bytes * 8}"),
        len(shape),
        address,
        [driver.cuuint64_t(n) for n in extents[::-1]],
        [driver.cuuint64_t(n) for n in strides[-2::-1] or (CHUNK_BYTES,)],
        [driver.cuuint32_t(n) for n in box[::-1]],
        [driver.cuuint32_t(1) for _ in shape],
        driver.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
        getattr(
            driver.CUtensorMapSwizzle, f"CU_TENSOR_MAP_SWIZZLE_{f'{span}B' if span else 'NONE'}"
        ),
        driver.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
        driver.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
    )
    return ctypes.string_at(tensor_map.getPtr(), _MAP_BYTES)


class DeviceMap:
    """A tensor map in global memory, as an array whose shape a kernel can check for free.

    The shape is (the signature of the tile that it was made for, 2 if there is a map or else 1).
    """

    def __init__(self, contents: bytes | None, signature: int) -> None:
        memory = call_driver("cuMemAlloc", _MAP_BYTES)
        weakref.finalize(self, call_driver, "cuMemFree", memory).atexit = False
        call_driver("cuMemcpyHtoD", memory, contents or bytes(_MAP_BYTES), _MAP_BYTES)
        call_driver("cuStreamSynchronize", 0)  # the launch may be on any stream
        self.__cuda_array_interface__ = {
            "data": (int(memory), False),
            "shape": (signature, 1 + bool(contents)),
            "strides": (0, 1),
            "typestr": "|u1",
            "version": 3,
        }


def _coordinates(places: list[Number]) -> tuple[str, Value]:
    return f"cp.async.bulk.tensor.{len(places)}d", concat(
        [as_value(x, int32) for x in places[::-1]]
    )


def acquire_map(tensor_map: Pointer) -> None:
    ptx(f"fence.proxy.tensormap::generic.acquire.sys [{{0}}], {_MAP_BYTES};", tensor_map.address)


def start_load(
    tensor_map: Pointer, places: list[Number], tile: Pointer, nbytes: int, barrier: Pointer
) -> None:
    """By one thread."""
    name, coordinates = _coordinates(places)
    # The block's barrier has put the other threads' reads of the tile before this.
    ptx("fence.proxy.async.shared::cta;")
    mbarrier.expect_bytes(barrier, nbytes)
    text = (
        name + ".shared::cluster.global.mbarrier::complete_tx::bytes [{0}], [{1}, {{{2}}}], [{3}];"
    )
    ptx(text, tile.operand("shared"), tensor_map.address, coordinates, barrier.operand("shared"))


def store(tensor_map: Pointer, places: list[Number], tile: Pointer) -> None:
    """By one thread, which waits until it is done."""
    name, coordinates = _coordinates(places)
    text = name + ".global.shared::cta.bulk_group [{0}, {{{1}}}], [{2}];"
    ptx(text, tensor_map.address, coordinates, tile.operand("shared"))
    ptx("cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;")


def fence() -> None:
    """Order this thread's own accesses, global and shared, before the copy engine's."""
    ptx("fence.proxy.async;")
