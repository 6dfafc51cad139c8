"""What the policies that a whole block calls have in common."""

from __future__ import annotations

from functools import cache
from typing import Any

from ..policies.plan import Request
from ..policies.rows import Caller
from ..policies.spaces import MemorySpace
from ..policies.vector_plan import VectorPlan
from ..vector.emit.builder import cpu, on_gpu
from ..vector.emit.checks import Rule
from ..vector.emit.threads import block_threads, thread_index
from ..vector.emit.values import Number, convert, lesser
from ..vector.scalars import Scalar, int64

MAX_BLOCK_THREADS = 1024


def check_block(caller: Caller, threads: int) -> None:
    sentence = (
        f"the block has {{}} threads, but this was built for {threads}: launch it with those."
    )
    count = block_threads()
    caller.check(Rule(count == threads, ValueError, sentence, count), at_once=True)


def check_agreement(caller: Caller, *given: Any) -> None:
    """Only the simulator compares the threads' arguments: on the GPU that would take a barrier."""
    if not on_gpu() and not cpu().simulated_thread().block_agrees((caller.name, *given)):
        raise ValueError(
            f"{caller.name}: the threads gave different values of the index, end or where, or some "
            "skipped a call. All must give the same: they describe the block's whole tile."
        )


def member_index(threads: int) -> Number:
    """This thread's int64 number in a block of `threads`."""
    index = thread_index()
    # Either changes nothing, but tells the compiler the range.
    return convert(
        lesser(index, threads - 1) if threads & threads - 1 else index & threads - 1, int64
    )


@cache
def vector_plan(
    name: str, scalar: Scalar, lanes: int, checked: bool, space: str = "generic"
) -> VectorPlan:
    """The plan for one thread's piece. `name` ends in "Load" for one that reads."""
    return VectorPlan(Request(name, scalar, lanes, MemorySpace(space), checked=checked))
