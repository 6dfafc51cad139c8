"""The shared memory in which a block turns coalesced chunks into each thread's own items."""

from __future__ import annotations

import math
from dataclasses import dataclass

from ..vector.emit import memory
from ..vector.emit.builder import builder
from ..vector.emit.memory import Pointer
from ..vector.emit.threads import sync_block, sync_warp
from ..vector.emit.values import Number, Value, select
from .layouts import CHUNK_BYTES, floor_divmod
from .shared_tile import SHARED

_BANK_ROW_BYTES = 128
PHASE_THREADS = _BANK_ROW_BYTES // CHUNK_BYTES  # those whose chunks the banks serve at once


@dataclass(frozen=True)
class Staging:
    """One group's bytes: a block's, or a warp's.

    Threads whose items are an even number of chunks would meet in the same banks, so a spare
    chunk follows each stretch that is both whole threads and whole rows of banks.
    """

    data: Pointer
    group_threads: int
    thread_bytes: int
    is_warp: bool

    @classmethod
    def allocate(
        cls, threads: int, group_threads: int, thread_bytes: int, thread: Number
    ) -> Staging:
        is_warp = group_threads < threads
        model = cls(Pointer(None), group_threads, thread_bytes, is_warp)
        group_bytes = model._position(group_threads * thread_bytes)
        # Every use starts with a barrier of the group, so calls of one shape can take turns.
        name = f"memspace_staging_{threads}_{group_threads}_{thread_bytes}"
        nbytes = threads // group_threads * group_bytes
        data = Pointer(builder().shared_memory(nbytes, _BANK_ROW_BYTES, name))
        start = floor_divmod(thread, group_threads)[0] * group_bytes if is_warp else 0
        return cls(data + start, group_threads, thread_bytes, is_warp)

    @property
    def chunk_bytes(self) -> int:
        return math.gcd(self.group_threads * self.thread_bytes, CHUNK_BYTES)

    @property
    def chunks(self) -> int:
        return self.group_threads * self.thread_bytes // self.chunk_bytes

    @property
    def is_padded(self) -> bool:
        return self.thread_bytes % (2 * CHUNK_BYTES) == 0

    def chunks_by_phases(self, member: Number) -> list[Number]:
        """A member's chunks, such that no full phase spans a spare one: the rest take the last."""
        turns, odd = self.thread_bytes // CHUNK_BYTES, self.group_threads % PHASE_THREADS
        full = self.group_threads - odd
        first = select(member < full, member, member + full * (turns - 1))
        stride = select(member < full, full, odd)
        return [first + stride * turn for turn in range(turns)]

    def _position(self, byte: Number) -> Number:
        if not self.is_padded:
            return byte
        stretch = math.lcm(self.thread_bytes, _BANK_ROW_BYTES)
        return byte + floor_divmod(byte, stretch)[0] * CHUNK_BYTES

    def sync(self) -> None:
        sync_warp() if self.is_warp else sync_block()

    def read_chunk(self, chunk: Number) -> Value:
        return memory.load(
            self.data + self._position(chunk * self.chunk_bytes), self.chunk_bytes, SHARED
        )

    def write_chunk(self, chunk: Number, words: Value, where: Number) -> None:
        target = self.data + self._position(chunk * self.chunk_bytes)
        memory.store(target, words, self.chunk_bytes, SHARED, where)

    def read_items(self, member: Number) -> Value:
        return memory.load(
            self.data + self._position(member * self.thread_bytes), self.thread_bytes, SHARED
        )

    def write_items(self, member: Number, words: Value) -> None:
        memory.store(
            self.data + self._position(member * self.thread_bytes), words, self.thread_bytes, SHARED
        )

    def write_byte(self, byte: Number, word: Value) -> None:
        memory.store(self.data + self._position(byte), word, 1, SHARED)
