"""`TileCopy`: a block copies an N-d tile between global and shared memory."""

from __future__ import annotations

import zlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from ..policies.rows import Caller
from ..policies.views import numba_view
from ..vector.arch import Needs
from ..vector.emit import mbarrier
from ..vector.emit.builder import on_gpu, require
from ..vector.emit.checks import Rule
from ..vector.emit.flow import when
from ..vector.emit.memory import Array, Pointer
from ..vector.emit.ptx import ptx
from ..vector.emit.threads import sync_block
from ..vector.emit.values import negate
from ..vector.errors import PolicyError
from ..vector.operation import operation
from ..vector.scalars import Scalar, as_scalar
from ..vector.static import Static, one_of, whole_number
from . import tensor_maps
from .layouts import checked_shape, row_major
from .shared_tile import SharedTile, TileType, tile_type
from .team import MAX_BLOCK_THREADS, check_block, member_index
from .tensor_maps import TMA_NEEDS
from .tile_loads import ASYNC_BYTES, ASYNC_NEEDS, TileLoad, is_zero
from .tile_stores import store_tile
from .transfer import Transfer, chunk_bytes
from .transposed_store import TransposedStore

COPY_METHODS = {"registers": Needs(), "cp.async": ASYNC_NEEDS, "tma": TMA_NEEDS}
MAX_THREAD_CHUNKS = 64


@dataclass(frozen=True, init=False, repr=False)
class TileCopy(Static):
    """A block of `threads` copies tiles of `shape` scalars, along an array's last axes.

    `layout` is the shared tile's, row-major if left out. `method` is "registers", "cp.async" or
    "tma"; None is cp.async where the GPU has it.
    """

    scalar: Scalar
    shape: tuple[int, ...]
    threads: int
    layout: Any
    method: str | None
    checked: bool

    def __init__(
        self,
        scalar: Any,
        shape: Any,
        threads: int,
        layout: Any = None,
        method: str | None = None,
        *,
        checked: bool = True,
    ) -> None:
        self._set(
            scalar=as_scalar(scalar),
            shape=checked_shape(shape),
            threads=whole_number("threads", threads, 1, MAX_BLOCK_THREADS),
            layout=row_major(shape) if layout is None else layout,
            method=one_of("method", method, (None, *COPY_METHODS)),
            checked=one_of("checked", checked, (True, False)),
        )
        name = self.caller(writes=False).name
        if self.shape[-1] * self.scalar.bits % 8:
            raise PolicyError(
                f"{name}: two rows would share a byte. Make each a whole number of bytes."
            )
        if self.tile_type.shape != self.shape:
            raise PolicyError(
                f"{name}: the layout's shape is {self.tile_type.shape}. Make them agree."
            )
        if np.unique(self.tile_type.offsets).size < self.tile_type.offsets.size:
            raise PolicyError(
                f"{name}: {self.layout} gives two coordinates one place, which threads would race "
                "to fill. Use a layout without overlaps."
            )
        if self.nbytes > MAX_THREAD_CHUNKS * self.threads * self.access_bytes:
            raise PolicyError(
                f"{name}: a thread makes at most {MAX_THREAD_CHUNKS} accesses, here of "
                f"{self.access_bytes} bytes. Use more threads, a smaller tile, or rows of a "
                "multiple of 16 bytes."
            )
        if method == "cp.async" and self.access_bytes not in ASYNC_BYTES:
            raise PolicyError(
                f"{name}: the rows and the layout allow accesses of {self.access_bytes} bytes, but "
                "cp.async moves 4, 8 or 16. Use method='registers'."
            )
        if method == "tma":
            tensor_maps.swizzle_bytes(self.tile_type)

    @cached_property
    def tile_type(self) -> TileType:
        return tile_type(self.layout, self.scalar)

    @property
    def nbytes(self) -> int:
        return int(np.prod(self.shape)) * self.scalar.bits // 8

    @property
    def access_bytes(self) -> int:
        """The width of each thread's accesses."""
        return chunk_bytes(self.tile_type)

    @cached_property
    def _signature(self) -> int:
        return zlib.crc32(repr((self.tile_type, self.shape)).encode()) % 2**30 + 2

    def prepare(self, array: Any) -> Any:
        """The kernel argument for an array that this copies from or to. Make it once, and keep it.

        It is a view that Numba accepts, which under "tma" comes paired with its tensor map.
        """
        is_foreign = hasattr(array, "view") and not hasattr(array, "copy_to_host")
        array = numba_view(array, self.scalar, "TileCopy") if is_foreign else array
        if self.method != "tma":
            return array
        if not hasattr(array, "__cuda_array_interface__"):
            return array, np.empty((self._signature, 0), np.uint8)
        return array, tensor_maps.DeviceMap(self._tensor_map(array), self._signature)

    def _tensor_map(self, array: Any) -> bytes | None:
        interface = array.__cuda_array_interface__
        if len(interface["shape"]) < len(self.shape):
            raise PolicyError(
                f"The array's shape is {interface['shape']}, but the tile's {self.shape}."
            )
        return tensor_maps.encode(self.tile_type, interface)

    def suits_tma(self, array: Any) -> bool:
        """Whether TMA can address a device array. One that it cannot is copied by the threads."""
        is_on_device = hasattr(array, "__cuda_array_interface__")
        return self.method == "tma" and is_on_device and self._tensor_map(array) is not None

    @property
    def is_async(self) -> bool:
        """In a kernel: whether the threads' own loads are by `cp.async`."""
        return (
            self.method != "registers" and self.access_bytes in ASYNC_BYTES and on_gpu(ASYNC_NEEDS)
        )

    @property
    def uses_tma(self) -> bool:
        return self.method == "tma" and on_gpu()

    def caller(self, writes: bool) -> Caller:
        name = f"TileCopy of {self.shape} x {self.scalar}"
        return Caller(name, self.scalar, "global", writes, self.checked)

    def transfer(self, source: Any, index: Any, tile: Any, writes: bool) -> tuple[Transfer, Any]:
        """A call's transfer, and its tensor map if it has one."""
        caller = self.caller(writes)
        array, tensor_map = self._admit(caller, source, tile)
        thread = member_index(self.threads)
        return Transfer(caller, array, index, tile, self.threads, thread), tensor_map

    def _admit(self, caller: Caller, source: Any, tile: Any) -> tuple[Array, Any]:
        require(
            COPY_METHODS[self.method or "registers"], f"method={self.method!r}", "Leave method out."
        )
        tensor_map = None
        if self.method == "tma":
            if not isinstance(source, tuple) or [type(part) for part in source] != [Array] * 2:
                raise caller.refuse(
                    "TMA needs the array's map: pass the kernel copy.prepare(array)."
                )
            source, tensor_map = source
            sentence = "the array was prepared by another TileCopy: use this one's prepare."
            caller.check(
                Rule(tensor_map.shape[0] == self._signature, ValueError, sentence), at_once=True
            )
        if not isinstance(source, Array):
            raise caller.refuse(
                f"the first argument is {source!r}, but must be an array in global memory."
            )
        if not isinstance(tile, SharedTile) or tile.type != self.tile_type:
            raise caller.refuse(
                f"the tile is {tile!r}, but must be a {self.tile_type}: use copy.tile()."
            )
        return source, tensor_map

    def start(self, load: TileLoad, tensor_map: Any, barrier: Pointer) -> Callable[[], None]:
        """Begin a load, which TMA counts on `barrier`. Call the result, for the rarer tiles."""
        if not (self.uses_tma and is_zero(load.fill)):
            load.start_whole()
            return load.start_other
        places, fits = load.transfer.tma_index(-(2**31))
        by_tma = fits & (tensor_map.shape[1] == 2)
        operands = tensor_map.data, places, load.transfer.tile.payload, self.nbytes, barrier
        when(by_tma & (load.transfer.thread == 0), lambda: tensor_maps.start_load(*operands))

        def by_threads() -> None:
            load.start_whole()
            load.start_other()

        return partial(when, negate(by_tma), by_threads)

    @operation
    def tile(self) -> SharedTile:
        """A shared tile of this copy's layout."""
        return self.tile_type.allocate()

    @operation
    def load(self, array: Any, index: Any, tile: Any, fill: Any = 0) -> None:
        """Fill the tile from `index` on, with `fill` outside the array, between two barriers."""
        transfer, tensor_map = self.transfer(array, index, tile, writes=False)
        check_block(transfer.caller, self.threads)
        tile.admit_use(transfer.caller)
        barrier, is_leader = Pointer(None), transfer.thread == 0
        if self.uses_tma:
            barrier = mbarrier.allocate()
            mbarrier.init(barrier, is_leader)
            when(is_leader, lambda: tensor_maps.acquire_map(tensor_map.data))
            tensor_maps.fence()
        sync_block()
        self.start(
            TileLoad(transfer, fill, self.is_async, in_pipeline=False), tensor_map, barrier
        )()
        if self.is_async:
            ptx("cp.async.wait_all;")
        if self.uses_tma:
            mbarrier.arrive(barrier, is_leader)
            mbarrier.wait(barrier, 0)
        sync_block()
        if self.uses_tma:
            mbarrier.retire(barrier, is_leader)

    @operation
    def store(self, array: Any, index: Any, tile: Any) -> None:
        """Write the part of the tile that lies inside the array, between two barriers."""
        transfer, tensor_map = self.transfer(array, index, tile, writes=True)
        check_block(transfer.caller, self.threads)
        tile.admit_use(transfer.caller)
        by_tma = False
        if self.uses_tma:
            tensor_maps.fence()
        sync_block()
        if self.uses_tma:
            places, fits = transfer.tma_index(0)
            # TMA writes whole 16-byte chunks, so the threads take a row's end that is ragged.
            row_bits = transfer.extents[-1] * self.scalar.bits
            by_tma = (
                fits & (tensor_map.shape[1] == 2) & (transfer.is_whole | ((row_bits & 127) == 0))
            )

            def issue() -> None:
                tensor_maps.acquire_map(tensor_map.data)
                tensor_maps.store(tensor_map.data, places, tile.payload)

            when(by_tma & (transfer.thread == 0), issue)
        store_tile(transfer, negate(by_tma))
        sync_block()

    @operation
    def store_transposed(self, array: Any, index: Any, tile: Any, overlap: Any = 0) -> None:
        """As `store`, with the tile's columns as rows. An `overlap` lets each start aligned."""
        caller = self.caller(writes=True)
        array, _ = self._admit(caller, array, tile)
        store = TransposedStore(caller, array, index, tile, self.threads, overlap)
        check_block(caller, self.threads)
        tile.admit_use(caller)
        sync_block()
        store.write()
        sync_block()

    def __repr__(self) -> str:
        width = f"{self.access_bytes}-byte"
        by_threads = {"registers": f"{width} loads", "cp.async": f"{width} cp.async"}
        ways = {**by_threads, "tma": f"TMA, or {by_threads['cp.async']} where that cannot reach"}
        default = (
            f"{width} cp.async from sm_80, else loads"
            if self.access_bytes >= 4
            else f"{width} loads"
        )
        unchecked = ", checked=False" * (not self.checked)
        parameters = f"{self.scalar}, {self.shape}, {self.threads}, {self.layout!r}{unchecked}"
        return f"<TileCopy({parameters}): {ways.get(self.method or '', default)}>"
