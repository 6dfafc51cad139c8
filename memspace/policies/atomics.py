"""`AtomicAdd`."""

from __future__ import annotations

from functools import cached_property, partial
from typing import Any

from ..vector.arch import Needs
from ..vector.arithmetic import arithmetic
from ..vector.emit.builder import cpu, on_gpu
from ..vector.emit.flow import repeat, when
from ..vector.emit.memory import Pointer, Route, in_own_space
from ..vector.emit.ptx import ptx
from ..vector.emit.values import Number, Value
from ..vector.errors import PolicyError
from ..vector.gpu_conversions import PTX_TYPES
from ..vector.lanes import Lanes
from ..vector.markers import EDGE
from ..vector.scalars import bfloat16, float16, float32, float64, int32, int64, uint32, uint64
from .plan import Request
from .policy import Policy, Writes
from .spaces import MemorySpace
from .vector_plan import VectorPlan

# The scalars that can be added, and the GPUs that add them without a compare-and-swap loop.
NATIVE_ADDS = {
    **dict.fromkeys((int32, uint32, int64, uint64, float16, float32, float64), Needs()),
    bfloat16: Needs(90),
}
VECTOR_ADDS = dict.fromkeys((float16, bfloat16, float32), Needs(90))  # in global memory


class AtomicPlan(VectorPlan):
    writes_plain_bytes = False

    def __init__(self, request: Request) -> None:
        if request.scalar not in NATIVE_ADDS:
            raise PolicyError(
                f"AtomicAdd got {request.scalar}, but the hardware adds only "
                f"{', '.join(map(str, NATIVE_ADDS))}: accumulate in one of those."
            )
        super().__init__(request)

    def _opcode(self, space: str, nbytes: int) -> str:
        scalar = self.scalar
        name = PTX_TYPES[scalar if scalar.is_float else scalar.code]
        vector = f".v{nbytes // 4}" * (nbytes * 8 > max(scalar.bits, 32))
        is_half = scalar.bits == 16
        pair = "x2" * (is_half and nbytes >= 4)
        prefix = "" if space == "generic" else f".{space}"
        return f"red{prefix}.add{'.noftz' * is_half}{vector}.{name}{pair}"

    def _lone_bytes(self) -> int:
        """The most that one instruction adds where there are no vector atomics."""
        return max(self.scalar.bits // 8, min(self.width_bytes, 4))

    def widest_add_bytes(self, space: str) -> int:
        """The most that one instruction adds, from sm_90."""
        is_vector = space == "global" and self.scalar in VECTOR_ADDS
        return self.width_bytes if is_vector else self._lone_bytes()

    @property
    def instructions(self) -> str:
        def spelled(width: int) -> str:
            return f"{self.nbytes // width} x {self._opcode(self.route.space, width)}"

        lone = spelled(self._lone_bytes())
        if self.scalar not in VECTOR_ADDS or self.route.space == "shared" or self.width_bytes <= 4:
            return lone
        return f"{spelled(self.width_bytes)} from sm_90, else lane by lane"

    def _add(self, pointer: Pointer, words: Value, nbytes: int, edge: bool, space: str) -> None:
        width = self.scalar.bits // 8
        is_native = on_gpu(NATIVE_ADDS[self.scalar])
        if is_native and not edge:
            has_vectors = self.scalar in VECTOR_ADDS and on_gpu(VECTOR_ADDS[self.scalar])
            width = self.widest_add_bytes(space) if has_vectors else self._lone_bytes()
        # PTX wants floats in float registers, and pairs of halves in words.
        register = uint32 if self.scalar.bits == 16 and width >= 4 else self.scalar.code
        units = words.view(register if self.scalar.bits == 16 or not is_native else self.scalar)
        per_access = width * 8 // units.scalar.bits
        comment = f" {EDGE}\n" * edge
        for k in range(nbytes // width):
            target, addend = pointer + k * width, units[k * per_access : (k + 1) * per_access]
            if is_native:
                source = "{{{1}}}" if per_access > 1 else "{1}"
                text = f"{self._opcode(space, width)} [{{0}}], {source};{comment}"
                ptx(text, target.operand(space), addend)
            else:
                self._add_by_swapping(target, addend, Route(space, edge=edge), comment)

    def _add_by_swapping(self, pointer: Pointer, addend: Value, route: Route, comment: str) -> None:
        code = addend.scalar

        def attempt(held: Value) -> tuple[Number, Value]:
            total = arithmetic("+", *(Lanes.of_codes(self.scalar, x) for x in (held, addend))).codes
            if on_gpu():
                text = (
                    f"atom.{route.space}.cas.b{code.bits} {{out}}, [{{0}}], {{1}}, {{2}};{comment}"
                )
                found = ptx(text, pointer.operand(route.space), held, total, result=code, lanes=1)
            else:
                found = Value.of(
                    code, cpu().compare_and_swap(pointer.handle, held.handle, total.handle)
                )
            return found != held, found

        repeat(attempt, addend & 0)  # a wrong first guess only costs a second attempt

    def write(
        self, pointer: Pointer, words: Value, nbytes: int, route: Route, where: Number
    ) -> None:
        self.caller.check_visible(pointer)
        add = partial(self._add, pointer, words, nbytes, route.edge)
        when(where, lambda: in_own_space(pointer, route.space, add))


class AtomicAdd(Policy, Writes):
    """Adds a vector to memory, atomically for each lane. It is called as a `Store` is."""

    def __init__(
        self,
        scalar: Any,
        access_size: int | None = None,
        space: MemorySpace | str = MemorySpace.GENERIC,
        *,
        checked: bool = True,
    ) -> None:
        super().__init__(scalar, access_size, space, checked=checked)

    @cached_property
    def plan(self) -> AtomicPlan:
        return AtomicPlan(self.request)
