"""The seam: all that a back end has to implement."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any, Protocol, cast

from ..arch import Arch, Needs
from ..errors import UsageError
from ..scalars import Scalar

# A back end's own representation of a number, a SIMD vector or a pointer.
Handle = Any

# The symbols that `compare` takes, and what each means.
COMPARISONS = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
}


class Builder(Protocol):
    """What every target can do."""

    arch: Arch | None = None  # None on the CPU
    permutes_bytes: bool = False  # whether one SIMD instruction picks any bytes of two registers
    simd: bool = True  # whether lanes are computed together; the GPU takes them one by one
    has_float16: bool = False  # whether `cast` takes float16
    takes_any_alignment: bool = False  # the interpreter does not, so that it moves as the GPU does

    def constant(self, scalar: Scalar, numbers: Sequence[Any]) -> Handle: ...

    def binary(self, name: str, scalar: Scalar, left: Handle, right: Handle) -> Handle:
        """add, sub, mul, div, rem, and, or, xor, shl or shr, as in C."""

    def compare(self, symbol: str, scalar: Scalar, left: Handle, right: Handle) -> Handle: ...

    def select(self, condition: Handle, if_true: Handle, if_false: Handle) -> Handle: ...

    def cast(self, handle: Handle, source: Scalar, target: Scalar) -> Handle:
        """Convert each lane as C does."""

    def bitcast(self, handle: Handle, target: Scalar, lanes: int) -> Handle: ...

    def shuffle(self, handles: Sequence[Handle], picks: Sequence[int]) -> Handle:
        """Pick lanes from the handles laid end to end."""

    def intrinsic(self, name: str, scalar: Scalar, *operands: Handle) -> Handle:
        """ctpop, fma, rint, trunc, ceil or floor."""

    def when(
        self, condition: Handle, body: Callable[[], list[Handle]], otherwise: list[Handle]
    ) -> list[Handle]: ...

    def repeat(
        self, body: Callable[[list[Handle]], tuple[Handle, list[Handle]]], state: list[Handle]
    ) -> list[Handle]:
        """`again, state = body(state)`, until `again` is false."""

    def offset(self, pointer: Handle, nbytes: Handle) -> Handle: ...

    def address(self, pointer: Handle) -> Handle:
        """An int64, or a Python int where the address is known."""

    def load(self, pointer: Handle, scalar: Scalar, lanes: int, space: str, edge: bool) -> Handle:
        """One access."""

    def store(self, pointer: Handle, handle: Handle, space: str, edge: bool) -> None: ...

    def shared_memory(self, nbytes: int, align_bytes: int, name: str = "") -> Handle:
        """Memory that the block shares: one allocation for a name, or for a place in the code."""


class CpuBuilder(Builder, Protocol):
    """What `njit` and the interpreter add."""

    def simulated_thread(self) -> Any:
        """The calling `SimulatedThread`, or None outside the CUDA simulator."""

    def fail(self, error: type[Exception], sentence: str, received: Sequence[Handle]) -> None:
        """Raise, with int64s formatted into the sentence."""

    def without_gil(self, condition: Handle, body: Callable[[], Any]) -> Any:
        """`body()`, which cannot fail. If the condition holds, other threads run meanwhile."""

    def compare_and_swap(self, pointer: Handle, expected: Handle, new: Handle) -> Handle:
        """Atomically store `new` if memory holds `expected`. Gives what it held."""

    def allocate(self, nbytes: int) -> Handle:
        """A pointer to memory that lives as long as the record that is made from it."""

    def for_each(self, count: Handle, body: Callable[[Handle], list[Handle]]) -> list[Handle]:
        """Run `body` for independent steps, in any order or all at once, and OR what they give."""


class GpuBuilder(Builder, Protocol):
    """What the CUDA compilers add."""

    lowering: Any  # the compiler's state for the function: its `loc` and its `blocks`

    def ptx(
        self, text: str, constraints: str, results: list[Scalar], operands: list[Handle], pure: bool
    ) -> list[Handle]: ...

    def call(self, name: str, result: Scalar | None, operands: list[Handle]) -> Handle:
        """Call an intrinsic or a library function by name."""

    def address_in(self, pointer: Handle, space: str) -> Handle:
        """A generic pointer's int64 address within the global or the shared space."""

    def shared_pointer(self, address: Handle) -> Handle:
        """The generic pointer for an int64 address within the shared space."""

    def local_words(self, count: int) -> Handle:
        """A pointer to the thread's own words, which are zero when the function starts."""

    def global_memory(self, name: str, contents: bytes) -> Handle:
        """A pointer to the module's one variable of this name."""

    def while_loop_headers(self) -> list[int]:
        """The label of the first block of each loop that is not a `for`."""

    def at_exits(self, emit: Callable[[], None], block_labels: Sequence[int]) -> None:
        """Once the function is lowered, run `emit` before each return and each of these blocks."""


active_builder: ContextVar[Builder | None] = ContextVar("active_builder", default=None)


def run_with(target: Any, emit: Callable[[], Any]) -> Any:
    """`emit()`, with `target` as the builder. None is plain Python."""
    token = active_builder.set(target)
    try:
        return emit()
    finally:
        active_builder.reset(token)


# The active builder, by what the caller knows it to be.
builder = cast(Callable[[], Builder], active_builder.get)
cpu = cast(Callable[[], CpuBuilder], active_builder.get)
gpu = cast(Callable[[], GpuBuilder], active_builder.get)


def on_gpu(needs: Needs | int = 0) -> bool:
    """Whether the target is a GPU, and one that meets `needs` (or is at least that sm)."""
    arch = builder().arch
    if arch is None:
        return False
    return arch.sm >= needs if isinstance(needs, int) else needs.met_by(arch)


def require(needs: Needs, what: object, way_out: str = "") -> None:
    """Refuse an instruction that the target GPU lacks. The CPU emulates them all."""
    if on_gpu() and not on_gpu(needs):
        raise UsageError(
            f"{what} is not available on {builder().arch}: it needs {needs}. {way_out}".strip()
        )
