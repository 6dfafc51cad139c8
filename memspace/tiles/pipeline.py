"""`Pipeline`: tile copies that run ahead of the work on them."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Any

from ..policies.shared import refuse_oversized
from ..vector.emit import mbarrier, memory
from ..vector.emit.builder import builder, cpu, gpu, on_gpu
from ..vector.emit.checks import Rule, check
from ..vector.emit.flow import loop, when
from ..vector.emit.memory import Pointer
from ..vector.emit.ptx import ptx
from ..vector.emit.records import Record, RecordType
from ..vector.emit.threads import sync_block, thread_index
from ..vector.emit.values import Number, Value, as_value, select
from ..vector.errors import PolicyError, UsageError
from ..vector.operation import operation
from ..vector.scalars import int64, uint32
from ..vector.static import Static, whole_number
from . import tensor_maps
from .shared_tile import NOT_READY, SharedTile
from .team import check_block
from .tile_copy import TileCopy
from .tile_loads import TileLoad

MAX_STAGES = 8

# A thread's own words, which end up in registers. After them comes each copy's last tensor map.
_FIELDS = ("address", "next_fetch", "next_wait", "in_flight", "held", "parity", "is_open")


class Stages(Record):
    """An open pipeline. It counts the fetches and the waits itself."""

    def _word(self, field: str | int) -> Pointer:
        return self.payload + 4 * (
            _FIELDS.index(field) if isinstance(field, str) else len(_FIELDS) + field
        )

    def _get(self, field: str | int) -> Value:
        return memory.load(self._word(field), 4)

    def _put(self, field: str | int, number: Number) -> None:
        memory.store(self._word(field), as_value(number, uint32), 4)

    def _advance(self, field: str) -> tuple[Value, Value]:
        """The stage that a cursor was at, and whether it has come round."""
        stage = self._get(field)
        wraps = stage == self.type.pipeline.stages - 1
        self._put(field, select(wraps, 0, stage + 1))
        return stage, wraps

    def _memory(self) -> Pointer:
        if on_gpu():
            return Pointer(gpu().shared_pointer(self._get("address").to(int64).handle))
        state = cpu().simulated_thread().state
        return Pointer(None) if state is None else state["stages", self.payload.address]

    def _tiles(self, stage: Number) -> list[SharedTile]:
        pipeline = self.type.pipeline
        start = self._memory() + stage * pipeline.tile_offsets[-1]
        places = zip(pipeline.copies, pipeline.tile_offsets, strict=False)
        return [SharedTile(copy.tile_type, start + offset) for copy, offset in places]

    def _barrier(self, stage: Number) -> Pointer:
        pipeline = self.type.pipeline
        return self._memory() + pipeline.stages * pipeline.tile_offsets[-1] + stage * mbarrier.BYTES

    def _allow_only(self, ready: list[SharedTile]) -> None:
        """The simulator's copies are done at once, so it is told what the GPU would race on."""
        if not on_gpu() and (state := cpu().simulated_thread().state) is not None:
            every = [
                tile for stage in range(self.type.pipeline.stages) for tile in self._tiles(stage)
            ]
            addresses = [{tile.payload.address for tile in tiles} for tiles in (every, ready)]
            state[NOT_READY] = (state.get(NOT_READY, set()) | addresses[0]) - addresses[1]

    def _take_oldest(self) -> tuple[Value, Value]:
        """The next stage to wait for, and the phase of its barrier."""
        (stage, wraps), parity = self._advance("next_wait"), self._get("parity")
        self._put("parity", parity ^ wraps.to(uint32))
        return stage, parity

    def _retire_barriers(self) -> None:
        def drain(number: Number, state: None) -> None:
            stage, parity = self._take_oldest()
            mbarrier.wait(self._barrier(stage), parity)

        in_flight = self._get("in_flight")
        when(in_flight != 0, lambda: loop(0, in_flight, drain))
        sync_block()
        for stage in range(self.type.pipeline.stages):
            mbarrier.retire(self._barrier(stage), thread_index() == 0)

    def _acquire_once(self, copy_number: int, tensor_map: Pointer) -> None:
        mark = (tensor_map.address >> 7).to(uint32)
        is_new = (self._get(copy_number) != mark) & (thread_index() == 0)
        when(is_new, lambda: tensor_maps.acquire_map(tensor_map))
        self._put(copy_number, mark)

    @operation
    def fetch(self, *sources: Any, fill: Any = 0) -> None:
        """Start filling the next stage. Give an array and an index for each copy, in turn."""
        pipeline = self.type.pipeline
        if len(sources) != 2 * len(pipeline.copies):
            raise UsageError(
                f"fetch got {len(sources)} arguments, but takes an array and an index for each of "
                f"its {len(pipeline.copies)} copies."
            )
        in_flight = self._get("in_flight")
        sentence = (
            f"fetch: all {pipeline.stages} stages are in use. Call wait() first, which frees one."
        )
        pipeline.check(Rule(in_flight + self._get("held") < pipeline.stages, ValueError, sentence))
        stage, _ = self._advance("next_fetch")
        self._put("in_flight", in_flight + 1)
        others = []
        for k, (copy, tile) in enumerate(zip(pipeline.copies, self._tiles(stage), strict=True)):
            transfer, tensor_map = copy.transfer(*sources[2 * k : 2 * k + 2], tile, writes=False)
            if copy.uses_tma:
                self._acquire_once(k, tensor_map.data)
            load = TileLoad(transfer, fill, copy.is_async, in_pipeline=True)
            others.append(copy.start(load, tensor_map, self._barrier(stage)))
        for start_other in others:  # their branches come after all that has none
            start_other()
        if pipeline.is_async:
            ptx("cp.async.commit_group;")
        if pipeline.uses_tma:
            mbarrier.arrive(self._barrier(stage), thread_index() == 0)

    @operation
    def wait(self) -> Any:
        """The oldest fetched stage: its tile, or a tuple of them. It frees the one before."""
        pipeline, in_flight = self.type.pipeline, self._get("in_flight")
        sentence = "wait: nothing has been fetched, so it would never return. Call fetch() first."
        is_fetched = pipeline.check(Rule(in_flight != 0, ValueError, sentence))
        stage, parity = self._take_oldest()
        self._put("in_flight", select(is_fetched, in_flight - 1, 0))
        self._put("held", 1)
        if pipeline.is_async:  # PTX takes only a constant, so empty groups make up a full ring
            for count in range(1, pipeline.stages - 1):
                ptx("cp.async.commit_group;", where=in_flight <= count)
            ptx("cp.async.wait_group {0};", pipeline.stages - 2)
        if pipeline.uses_tma:
            when(is_fetched, lambda: mbarrier.wait(self._barrier(stage), parity))
        sync_block()
        tiles = self._tiles(stage)
        self._allow_only(tiles)
        return tiles[0] if len(tiles) == 1 else tuple(tiles)


@dataclass(frozen=True)
class StagesType(RecordType):
    pipeline: Pipeline
    record_class = Stages

    def register_words(self, on_gpu: bool) -> None:
        return None


@dataclass(frozen=True, init=False)
class Pipeline(Static):
    """A ring of `stages`, each with a shared tile for every one of the `TileCopy`s."""

    copies: tuple[TileCopy, ...]
    stages: int

    def __init__(self, *copies: TileCopy, stages: int = 2) -> None:
        if not copies or not all(isinstance(copy, TileCopy) for copy in copies):
            raise PolicyError(
                f"Pipeline got {copies}, but takes one TileCopy or more, and then stages= by name."
            )
        if len(counts := {copy.threads for copy in copies}) > 1:
            raise PolicyError(
                f"Pipeline got copies for {sorted(counts)} threads, but one block runs all."
            )
        self._set(copies=copies, stages=whole_number("stages", stages, 2, MAX_STAGES))
        refuse_oversized(self.nbytes, f"A pipeline of {stages} stages")

    @property
    def _align_bytes(self) -> int:
        return max(copy.tile_type.align_bytes for copy in self.copies)

    @cached_property
    def tile_offsets(self) -> tuple[int, ...]:
        """Where each tile starts in a stage, and then the stage's size."""
        align = self._align_bytes
        return (0, *accumulate(-(-copy.tile_type.nbytes // align) * align for copy in self.copies))

    @property
    def nbytes(self) -> int:
        """The shared memory that it takes."""
        has_barriers = any(copy.method == "tma" for copy in self.copies)
        return self.stages * (self.tile_offsets[-1] + mbarrier.BYTES * has_barriers)

    @property
    def is_async(self) -> bool:
        return any(copy.is_async for copy in self.copies)

    @property
    def uses_tma(self) -> bool:
        return any(copy.uses_tma for copy in self.copies)

    def check(self, rule: Rule) -> Number:
        return (
            check(rule, prefix="Pipeline.") if any(copy.checked for copy in self.copies) else True
        )

    @operation
    def open(self) -> Stages:
        """Allocate the stages. All the block's threads call this, and each `fetch` and `wait`."""
        for copy in self.copies:
            check_block(copy.caller(writes=False), copy.threads)
        words = len(_FIELDS) + len(self.copies)
        shared = Pointer(builder().shared_memory(self.nbytes, self._align_bytes))
        own = gpu().local_words(words) if on_gpu() else cpu().allocate(4 * words)
        stages = Stages(StagesType(self), Pointer(own))
        if self.uses_tma:  # opened again in a loop
            when(stages._get("is_open") != 0, stages._retire_barriers)
        for k in range(words):
            memory.store(stages.payload + 4 * k, as_value(0, uint32), 4)
        if on_gpu():
            stages._put("address", shared.operand("shared"))
            stages._put("is_open", 1)
        if self.is_async:
            ptx("cp.async.wait_all;")  # opened again in a loop, it may have fetches left over
        sync_block()
        if not on_gpu() and (state := cpu().simulated_thread().state) is not None:
            state["stages", stages.payload.address] = shared
        if self.uses_tma:
            for stage in range(self.stages):
                mbarrier.init(stages._barrier(stage), thread_index() == 0)
            tensor_maps.fence()
            sync_block()
        stages._allow_only([])
        return stages
