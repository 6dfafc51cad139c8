"""`BlockLoad` and `BlockStore`: a block moves a run of scalars, and each thread holds a vector."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

from ..policies.rows import FAR, Caller
from ..policies.vector_plan import MAX_ACCESS_BYTES, Site
from ..policies.views import numba_view
from ..vector.emit import memory
from ..vector.emit.builder import builder
from ..vector.emit.flow import when
from ..vector.emit.funnel import shift_down
from ..vector.emit.threads import WARP_THREADS
from ..vector.emit.values import Number, Value, clamp, concat, constant, lesser, negate
from ..vector.errors import PolicyError
from ..vector.lanes import Lanes, gather, word_count
from ..vector.operation import operation
from ..vector.scalars import Scalar, as_scalar, uint8, uint32
from ..vector.static import Static, one_of, whole_number
from ..vector.vectors import Vector, VectorValue
from .layouts import CHUNK_BYTES
from .staging import PHASE_THREADS, Staging
from .team import MAX_BLOCK_THREADS, check_agreement, check_block, member_index, vector_plan
from .tuning_table import BLOCKED_ALGORITHMS, active_table

ALGORITHMS = (*BLOCKED_ALGORITHMS, "striped")


@dataclass(frozen=True, init=False, repr=False)
class BlockPolicy(Static):
    """A block of `threads` moves `threads * items` consecutive scalars.

    "striped" gives thread t the scalars t, t + threads, and so on. The other algorithms give it
    `items` from `t * items`: "direct" one at a time, "vectorize" in wide accesses, "transpose" and
    "warp_transpose" coalesced, by way of shared memory. None takes the tuned one of those four.
    """

    scalar: Scalar
    threads: int
    items: int
    algorithm: str | None
    checked: bool

    def __init__(
        self,
        scalar: Any,
        threads: int,
        items: int,
        algorithm: str | None = None,
        *,
        checked: bool = True,
    ) -> None:
        scalar = as_scalar(scalar)
        self._set(
            scalar=scalar,
            threads=whole_number("threads", threads, 1, MAX_BLOCK_THREADS),
            items=whole_number("items", items, 1, MAX_ACCESS_BYTES * 8 // scalar.bits),
            algorithm=one_of("algorithm", algorithm, (None, *ALGORITHMS)),
            checked=one_of("checked", checked, (True, False)),
        )
        if reason := self._obstacle(algorithm):
            raise PolicyError(
                f"{self._name} cannot move {items} x {scalar} in {threads} threads: {reason}"
            )

    @property
    def _name(self) -> str:
        return "BlockStore" if isinstance(self, BlockStore) else "BlockLoad"

    def _obstacle(self, algorithm: str | None) -> str | None:
        is_transposed = algorithm in ("transpose", "warp_transpose")
        if self.items * self.scalar.bits % 8 and (is_transposed or isinstance(self, BlockStore)):
            return (
                f"two threads would share a byte. Make items a multiple of {8 // self.scalar.bits}."
            )
        if algorithm == "warp_transpose" and self.threads % WARP_THREADS:
            return "'warp_transpose' needs whole warps. Use 'transpose'."
        return None

    @property
    def access_type(self) -> Vector:
        return Vector(self.scalar, self.items)

    @property
    def tile_size(self) -> int:
        """The scalars that the block moves."""
        return self.threads * self.items

    def algorithm_on(self, arch: Any) -> str:
        """The algorithm that runs on an architecture, such as "sm_90"."""
        if self.algorithm:
            return self.algorithm
        tuned = active_table().lookup(self.scalar, arch)
        # Without a transpose, more items than were measured would spread a warp's accesses.
        suits = self.items <= tuned.items or "transpose" in tuned.algorithm
        choices = tuned.algorithm if suits else "warp_transpose", "transpose", "vectorize"
        return next(x for x in choices if not self._obstacle(x))

    def view(self, array: Any) -> Any:
        """A zero-copy view that Numba accepts, of an array whose real dtype suits this policy."""
        return numba_view(array, self.scalar, self._name)

    def __repr__(self) -> str:
        unchecked = ", checked=False" * (not self.checked)
        sizes = f"{self.scalar}, {self.threads}, {self.items}"
        return f"{self._name}({sizes}, {self.algorithm!r}{unchecked})"


class _Call:
    """One call of a block policy, cut into the pieces that this thread moves."""

    def __init__(self, policy: BlockPolicy, array: Any, index: Any, end: Any, where: Any) -> None:
        self.policy, self.array = policy, array
        scalar, items, threads = policy.scalar, policy.items, policy.threads
        self.caller = Caller(
            policy._name, scalar, "generic", isinstance(policy, BlockStore), policy.checked
        )
        *self.leading, first = self.caller.coordinates(array, index)
        self.first = clamp(first, -FAR, FAR)
        check_block(self.caller, threads)
        self.thread = self.member = member_index(threads)
        self.algorithm = policy.algorithm_on(builder().arch)
        if self.algorithm == "striped" and self.caller.writes and scalar.bits < 8:
            self.algorithm = "striped bytes"
        self.staging: Staging | None = None
        if self.algorithm in ("transpose", "warp_transpose"):
            self._stage(WARP_THREADS if self.algorithm == "warp_transpose" else threads)
        elif self.algorithm == "striped":
            self.lanes, self.offsets = 1, [self.thread + k * threads for k in range(items)]
        else:
            widest_bits = max(scalar.bits, 8) if self.algorithm == "direct" else CHUNK_BYTES * 8
            piece_bits = math.gcd(items * scalar.bits, widest_bits)
            self.lanes = piece_bits // scalar.bits if piece_bits >= 8 else 1
            self.offsets = [self.thread * items + k for k in range(0, items, self.lanes)]
        self.exact, self.forgiving = (
            vector_plan(policy._name, scalar, self.lanes, checked)
            for checked in (False, policy.checked)
        )
        self.site: Site = self.forgiving.site(array, self.at(0), end, where, span=policy.tile_size)
        check_agreement(self.caller, *self.leading, first, end, where)

    def _stage(self, group_threads: int) -> None:
        policy = self.policy
        staging = Staging.allocate(
            policy.threads, group_threads, policy.access_type.nbytes, self.thread
        )
        self.staging, self.lanes = staging, staging.chunk_bytes * 8 // policy.scalar.bits
        self.member = self.thread & WARP_THREADS - 1 if staging.is_warp else self.thread
        self.group_start = (self.thread - self.member) * policy.items if staging.is_warp else 0
        if staging.is_padded and group_threads % PHASE_THREADS:
            self.chunks = [(chunk, True) for chunk in staging.chunks_by_phases(self.member)]
        else:  # past the last chunk, a thread takes that one again, and does not keep it
            firsts = range(0, staging.chunks, group_threads)
            self.chunks = [self.chunk(first, staging.chunks) for first in firsts]
        self.offsets = [self.group_start + chunk * self.lanes for chunk, _ in self.chunks]

    def chunk(self, first: int, count: int) -> tuple[Number, Number]:
        """This thread's chunk from `first` on, kept below `count`, and whether it was."""
        assert self.staging
        chunk = self.member + first
        if first + self.staging.group_threads <= count:
            return chunk, True
        return lesser(chunk, count - 1), chunk < count

    def at(self, offset: Number) -> tuple[Number, ...]:
        return (*self.leading, self.first + offset)


class BlockLoad(BlockPolicy):
    """Reads a block's tile. See `BlockPolicy` for the parameters."""

    @operation
    def __call__(
        self, array: Any, index: Any, fill: Any = 0, end: Any = None, where: Any = True
    ) -> Any:
        """Every thread passes the tile's first index. Scalars outside `0:end` read as `fill`."""
        call = _Call(self, array, index, end, where)

        def whole() -> Value:
            return gather([call.exact.load(array, call.at(x)).contents for x in call.offsets]).words

        def partial() -> Value:
            pieces = (
                call.forgiving.load_masked(array, call.at(x), fill, end, where)
                for x in call.offsets
            )
            return gather([piece.contents for piece in pieces]).words

        count = call.lanes * len(call.offsets)
        words = when(call.site.is_fast, whole, constant(uint32, 0, word_count(self.scalar, count)))
        words = when(negate(call.site.is_fast), partial, words)
        if staging := call.staging:
            staging.sync()  # in a loop, slower threads may still be reading the last tile
            for piece, (chunk, is_own) in zip(
                _pieces(self.scalar, words, call), call.chunks, strict=True
            ):
                staging.write_chunk(chunk, piece.payload, is_own)
            staging.sync()
            words = staging.read_items(call.member)
        return VectorValue(self.access_type, words)

    masked = __call__


class BlockStore(BlockPolicy):
    """Writes a block's tile. See `BlockPolicy` for the parameters."""

    @operation
    def __call__(
        self, array: Any, index: Any, value: Any, end: Any = None, where: Any = True
    ) -> None:
        """Every thread passes the tile's first index. Scalars outside `0:end` are not written."""
        call = _Call(self, array, index, end, where)
        call.caller.admit_value(value, self.access_type)
        if call.staging:
            return self._store_staged(call, call.staging, value)
        words = self._unstripe(call, value) if call.algorithm == "striped bytes" else value.payload
        pieces = list(zip(call.offsets, _pieces(self.scalar, words, call), strict=True))

        def whole() -> None:
            for offset, piece in pieces:
                call.exact.store(array, call.at(offset), piece)

        def partial() -> None:
            for offset, piece in pieces:
                call.forgiving.store_masked(array, call.at(offset), piece, end, where)

        when(call.site.is_fast, whole)
        when(negate(call.site.is_fast), partial)

    masked = __call__

    def _unstripe(self, call: _Call, value: VectorValue) -> Value:
        """Neighbouring threads hold the parts of a byte, so they swap items first."""
        staging = Staging.allocate(self.threads, self.threads, self.items, call.thread)
        staging.sync()
        for k in range(self.items):
            code = value.contents.get(k).codes.to(uint32)
            staging.write_byte(call.thread + k * self.threads, code)
        staging.sync()
        codes = Lanes(uint8, self.items, staging.read_items(call.thread)).codes
        return Lanes.of_codes(self.scalar, codes).words

    def _store_staged(self, call: _Call, staging: Staging, value: VectorValue) -> None:
        plan, chunk_bytes = call.forgiving, staging.chunk_bytes

        def whole() -> None:
            for offset, (chunk, is_own) in zip(call.offsets, call.chunks, strict=True):
                pointer = call.exact.locate(call.array, call.at(offset))[0]
                memory.store(pointer, staging.read_chunk(chunk), chunk_bytes, plan.route, is_own)

        def realigned() -> None:
            """Cut the group's bytes where the destination is aligned: one more chunk, shifted."""
            lead_bytes = (
                -call.site.pointer.misalignment(chunk_bytes) & chunk_bytes - 1
                if chunk_bytes >= 4
                else 0
            )
            begin = call.first + call.group_start
            end = lesser(call.site.end, begin + staging.group_threads * self.items)
            for first in range(0, staging.chunks + 1, staging.group_threads):
                chunk, is_own = call.chunk(first, staging.chunks + 1)
                pair = [staging.read_chunk(clamp(chunk - k, 0, staging.chunks - 1)) for k in (1, 0)]
                words = (
                    shift_down(concat(pair), lead_bytes * 8, chunk_bytes * 8)
                    if chunk_bytes >= 4
                    else pair[0]
                )
                offset = (
                    call.group_start + (chunk - 1) * call.lanes + lead_bytes * 8 // self.scalar.bits
                )
                piece, where = VectorValue(plan.access_type, words), call.site.where & is_own
                plan.store_masked(call.array, call.at(offset), piece, end, where, begin)

        staging.sync()  # in a loop, slower threads may still be reading the last tile
        staging.write_items(call.member, value.payload)
        staging.sync()
        when(call.site.is_fast, whole)
        when(negate(call.site.is_fast), realigned)


def _pieces(scalar: Scalar, words: Value, call: _Call) -> list[VectorValue]:
    lanes = Lanes(scalar, call.lanes * len(call.offsets), words)
    starts = range(0, lanes.count, call.lanes)
    return [VectorValue.of(gather([lanes], range(start, start + call.lanes))) for start in starts]
