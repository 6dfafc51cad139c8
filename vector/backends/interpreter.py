"""The back end of plain Python and the simulator: emitters run at once, on NumPy arrays.

A handle is an array whose last axis is the lanes. Each `for_each` adds an axis in front.
"""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from traceback import walk_stack
from types import FrameType, SimpleNamespace
from typing import Any

import numpy as np
from numba import vectorize
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import intrinsic
from numpy.lib.array_utils import byte_bounds

from ..emit.builder import COMPARISONS, CpuBuilder, Handle, builder, run_with
from ..emit.memory import Array, NewArray, Pointer
from ..emit.records import Record
from ..emit.values import Value
from ..errors import UsageError
from ..host_memory import aligned_empty
from ..scalars import SCALARS, Scalar, boolean, dtype_name, float64, int64, uint64
from ..static import Static, as_static
from .simulator import SimulatedThread

PACKAGE_FOLDER = os.path.dirname(os.path.dirname(os.path.dirname(__file__))) + os.sep
_ATOMIC_LOCK = threading.Lock()
_UNWRITTEN_BYTE = 0xFF  # NaN in most float types: a read of unwritten shared memory shows


def _divide(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return left / right if left.dtype.kind == "f" else (left - np.fmod(left, right)) // right


@global_compiler_lock  # or each of the simulator's threads would compile its own
@cache
def _fused_multiply_add() -> np.ufunc:
    """NumPy has none."""

    @intrinsic
    def fma(typing_context: Any, a: Any, b: Any, c: Any) -> Any:
        return a(a, a, a), lambda context, code, signature, operands: code.fma(*operands)

    signatures = [f"{name}({name}, {name}, {name})" for name in ("float32", "float64")]
    return vectorize(signatures)(lambda a, b, c: fma(a, b, c))


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": _divide,
    "rem": np.fmod,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "shl": np.left_shift,
    "shr": np.right_shift,
    "ctpop": lambda bits: np.bitwise_count(bits).astype(bits.dtype),
    "fma": lambda *operands: _fused_multiply_add()(*operands),
    "rint": np.rint,
    "trunc": np.trunc,
    "ceil": np.ceil,
    "floor": np.floor,
}


@dataclass(frozen=True)
class Place:
    """A pointer that cannot leave its array: the array's bytes, and positions in them."""

    memory: np.ndarray
    start_address: int  # of `memory`
    position: Any  # an int, or one for each step of a `for_each`

    @classmethod
    def of(cls, array: np.ndarray) -> Place:
        low, high = byte_bounds(array)
        interface = {
            "data": (low, not array.flags.writeable),
            "shape": (high - low if array.size else 0,),
            "typestr": "|u1",
            "version": 3,
        }
        memory = np.asarray(SimpleNamespace(__array_interface__=interface, owner=array))
        return cls(memory, low, array.__array_interface__["data"][0] - low)

    def span(self, nbytes: int) -> Any:
        """The index of `nbytes` from each position."""
        single = isinstance(self.position, int)
        first, last = (self.position,) * 2 if single else (self.position.min(), self.position.max())
        if first < 0 or last + nbytes > self.memory.size:
            raise IndexError("An access with checked=False lies outside its array.")
        return slice(first, first + nbytes) if single else self.position + np.arange(nbytes)


# Each is told of every access: its kind, its place, its bytes, and whether it is on an edge path.
access_observers: list[Callable[[str, Place, int, bool], None]] = []
# Each may put a stand-in, which sees plain indexing, in place of a new shared array.
shared_array_wrappers: list[Callable[[Any], Any]] = []


def _announce(kind: str, place: Place, nbytes: int, edge: bool) -> None:
    for observer in access_observers:
        observer(kind, place, nbytes, edge)


def unwritten_memory(nbytes: int, align_bytes: int) -> np.ndarray:
    memory = aligned_empty(nbytes, np.uint8, align_bytes)
    memory[:] = _UNWRITTEN_BYTE
    return memory


def user_frame() -> FrameType:
    """The innermost caller outside memspace."""
    frames = (frame for frame, _ in walk_stack(sys._getframe()))
    return next(f for f in frames if not f.f_code.co_filename.startswith(PACKAGE_FOLDER))


class Interpreter(CpuBuilder):
    has_float16 = True
    _loop_depth = 0

    def constant(self, scalar: Scalar, numbers: Sequence[Any]) -> Handle:
        return np.array(numbers, scalar.dtype)

    def binary(self, name: str, scalar: Scalar, left: Handle, right: Handle) -> Handle:
        return _FUNCTIONS[name](left, right)

    def compare(self, symbol: str, scalar: Scalar, left: Handle, right: Handle) -> Handle:
        return COMPARISONS[symbol](left, right)

    def select(self, condition: Handle, if_true: Handle, if_false: Handle) -> Handle:
        return np.where(condition, if_true, if_false)

    def cast(self, handle: Handle, source: Scalar, target: Scalar) -> Handle:
        return handle.astype(target.dtype)

    def bitcast(self, handle: Handle, target: Scalar, lanes: int) -> Handle:
        if handle.dtype == np.bool_:
            handle = np.packbits(handle, axis=-1, bitorder="little")
        handle = np.ascontiguousarray(handle)
        if target is boolean:
            handle = np.unpackbits(handle.view(np.uint8), axis=-1, bitorder="little")
        return handle.view(target.dtype)

    def shuffle(self, handles: Sequence[Handle], picks: Sequence[int]) -> Handle:
        if len(handles) > 1 and self._loop_depth:
            steps = np.broadcast_shapes(*(handle.shape[:-1] for handle in handles))
            handles = [np.broadcast_to(handle, steps + handle.shape[-1:]) for handle in handles]
        lanes = np.concatenate(handles, axis=-1) if len(handles) > 1 else handles[0]
        # Indexing by a list lets go of Python's lock, and so switches the simulator's threads.
        run = range(picks[0], picks[0] + len(picks))
        return lanes[..., run.start : run.stop] if list(run) == picks else lanes[..., picks]

    def intrinsic(self, name: str, scalar: Scalar, *operands: Handle) -> Handle:
        return _FUNCTIONS[name](*operands)

    def when(self, condition: Handle, body: Callable[[], Any], otherwise: Any) -> Any:
        return body() if condition.item() else otherwise

    def repeat(self, body: Callable[[Any], Any], state: Any) -> Any:
        while True:
            again, state = body(state)
            if not again.item():
                return state

    def for_each(self, count: Handle, body: Callable[[Handle], Any]) -> Any:
        if count.item() == 1:  # NumPy allows only so many axes
            return body(np.zeros_like(count))
        self._loop_depth += 1
        steps = np.arange(count.item(), dtype=count.dtype).reshape(-1, *[1] * self._loop_depth)
        results = body(steps)
        self._loop_depth -= 1
        return [np.bitwise_or.reduce(x) if x.ndim == steps.ndim else x for x in results]

    def without_gil(self, condition: Handle, body: Callable[[], Any]) -> Any:
        return body()

    def fail(self, error: type[Exception], sentence: str, received: Sequence[Handle]) -> None:
        raise error(sentence.format(*(handle.item() for handle in received)))

    def offset(self, pointer: Place, nbytes: Handle) -> Place:
        distance = nbytes.item() if nbytes.ndim == 1 else nbytes
        return Place(pointer.memory, pointer.start_address, pointer.position + distance)

    def address(self, pointer: Place) -> Handle:
        return pointer.start_address + pointer.position

    def load(self, pointer: Place, scalar: Scalar, lanes: int, space: str, edge: bool) -> Handle:
        nbytes = scalar.bits // 8 * lanes
        _announce("load", pointer, nbytes, edge)
        return pointer.memory[pointer.span(nbytes)].copy().view(scalar.dtype)

    def store(self, pointer: Place, handle: Handle, space: str, edge: bool) -> None:
        contents = np.ascontiguousarray(handle).view(np.uint8)
        _announce("store", pointer, contents.shape[-1], edge)
        pointer.memory[pointer.span(contents.shape[-1])] = contents

    def compare_and_swap(self, pointer: Place, expected: Handle, new: Handle) -> Handle:
        cell = pointer.memory[pointer.span(new.nbytes)].view(new.dtype)
        _announce("atomic", pointer, new.nbytes, False)
        with _ATOMIC_LOCK:
            held = cell.copy()
            cell[:] = np.where(held == expected, new, held)
        return held

    def allocate(self, nbytes: int) -> Place:
        return Place.of(np.empty(nbytes, np.uint8))

    def shared_memory(self, nbytes: int, align_bytes: int, name: str = "") -> Place:
        def create() -> Place:
            return Place.of(unwritten_memory(nbytes, align_bytes))

        thread = self.simulated_thread()
        if thread is None:
            return create()
        caller = user_frame()
        return thread.of_block(("shared", name or (caller.f_code, caller.f_lasti), nbytes), create)

    def simulated_thread(self) -> SimulatedThread | None:
        return SimulatedThread.current()


def interpret(emit: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Run an emitter on Python's values, and give Python's values back."""

    def run() -> Any:
        keywords = {name: _enter(value) for name, value in kwargs.items()}
        return _leave(emit(*map(_enter, args), **keywords))

    with np.errstate(all="ignore"):
        return run_with(Interpreter(), run)


def _enter(argument: Any) -> Any:
    if isinstance(argument, Record | Static):
        return as_static(argument)
    if isinstance(argument, int) and not int64.min <= argument <= uint64.max:
        raise UsageError(f"{argument} does not fit 64 bits, as every integer in a kernel must.")
    if isinstance(argument, tuple):
        return tuple(map(_enter, argument))
    if isinstance(argument, float | np.generic):
        return _enter_number(argument)
    if hasattr(argument, "__cuda_ndarray__") and hasattr(argument, "_ary"):
        argument = argument._ary  # the simulator's wrapper
    if isinstance(argument, np.ndarray):
        return Array(
            dtype_name(argument.dtype),
            argument.itemsize,
            argument.flags.writeable,
            Pointer(Place.of(argument)),
            argument.shape,
            argument.strides,
        )
    if callable(argument) and not isinstance(argument, type) and not hasattr(argument, "bitwidth"):
        return _outside(argument)
    return argument


def _enter_number(number: Any) -> Any:
    if isinstance(number, np.bool_):
        return bool(number)
    scalar = SCALARS.get(dtype_name(type(number)), float64 if isinstance(number, float) else None)
    return Value.of(scalar.lane, np.array([number]).astype(scalar.lane.dtype)) if scalar else number


def _outside(function: Callable[..., Any]) -> Callable[..., Any]:
    """A user's function, which takes and gives Python's values."""

    def widened(number: Any) -> Any:  # as Numba's arithmetic does, where NumPy's would wrap
        return (
            np.int64(number) if isinstance(number, np.integer) and number.itemsize < 8 else number
        )

    def call(*numbers: Any) -> Any:
        try:
            return function(*numbers)
        except (OverflowError, ValueError):  # compiled, `math` gives an infinity or NaN
            is_math = getattr(function, "__module__", "") == "math"
            twin: Any = is_math and vars(np).get(function.__name__)
            if getattr(twin, "nin", 0) != len(numbers):
                raise
            return twin(*numbers)

    return lambda *args: _enter(run_with(None, partial(call, *map(widened, _leave(args)))))


def _leave(result: Any) -> Any:
    if isinstance(result, Value):
        return result.handle[0]
    if isinstance(result, tuple):
        return tuple(map(_leave, result))
    if isinstance(result, NewArray):
        dtype = result.scalar.dtype
        nbytes = int(np.prod(result.shape)) * dtype.itemsize
        place = builder().shared_memory(nbytes, result.align_bytes)
        array = place.memory.view(dtype).reshape(result.shape)
        for wrap in shared_array_wrappers:
            array = wrap(array)
        return array
    return result
