"""Where a thread is in its program: each call on its stack, and the turn of each loop around it.

The threads of a warp make an access together when their paths are equal. Counting a thread's
visits to an instruction would not do: one that skips a turn would fall out of step for good.
"""

from __future__ import annotations

import dis
import os
from bisect import bisect_right
from collections.abc import Hashable, Iterator
from types import CodeType, FrameType
from typing import Any

from ..vector.backends.interpreter import PACKAGE_FOLDER

_TRACING_FOLDER = os.path.dirname(__file__) + os.sep
_EMITTER_FOLDER = os.path.join(PACKAGE_FOLDER, "vector", "")


def find_loops(code: CodeType) -> list[range]:
    """The bytecode offsets of each loop, inner loops first."""
    ends = {
        each.argval: each.offset
        for each in dis.get_instructions(code)
        if each.opcode in dis.hasjrel and each.argval <= each.offset
    }
    loops: list[range] = []
    for start, end in sorted(ends.items()):
        # `continue` in a `while` jumps to a test ahead of the body: two spans that cross.
        crossed = [loop for loop in loops if start in loop and end not in loop]
        loops = [loop for loop in loops if loop not in crossed]
        loops.append(range(min([start, *(loop.start for loop in crossed)]), end + 1))
    return sorted(loops, key=len)


class Outline:
    """What is worked out once for each function."""

    def __init__(self, code: CodeType) -> None:
        self.code = code  # keeps its id from being reused
        self.instructions = list(dis.get_instructions(code))
        self._offsets = [each.offset for each in self.instructions]
        self.is_users = not code.co_filename.startswith(PACKAGE_FOLDER)
        self.is_tracer = code.co_filename.startswith(_TRACING_FOLDER)
        self.is_emitter = code.co_filename.startswith(_EMITTER_FOLDER)
        self.loops = [] if self.is_tracer else find_loops(code)
        # From 3.12, Python copies the end of a function into each branch that leads there.
        first_copies: dict[Hashable, int] = {}
        self._sites = [
            first_copies.setdefault(self._identity(each), each.offset) for each in self.instructions
        ]

    def _identity(self, instruction: dis.Instruction) -> Hashable:
        span, offset = instruction.positions, instruction.offset
        if not span or span.col_offset is None or any(offset in loop for loop in self.loops):
            return offset
        return instruction.opname, span

    def site(self, frame: FrameType) -> int:
        """Stands for the running expression."""
        return self._sites[self._position(frame)]

    def _position(self, frame: FrameType) -> int:
        """The running instruction's number. Once specialised, `f_lasti` may point past it."""
        return bisect_right(self._offsets, frame.f_lasti) - 1

    def assigned_name(self, frame: FrameType) -> str | None:
        """The variable that the running call's result goes to."""
        following = self.instructions[self._position(frame) + 1]
        if not following.opname.startswith(("STORE_FAST", "STORE_DEREF")):
            return None
        return following.argval if isinstance(following.argval, str) else following.argval[0]


class LoopTurns:
    """One frame's trace function. Python calls it at each new line and after each jump back."""

    def __init__(self, loops: list[range]) -> None:
        self._loops = loops
        self._turns = [0] * len(loops)
        self._offset = self._line = -1

    def __call__(self, frame: FrameType, event: str, argument: Any) -> LoopTurns:
        if event == "line":
            offset, line = frame.f_lasti, frame.f_lineno
            jumped_back = offset <= self._offset or line == self._line
            for number, loop in enumerate(self._loops):
                if offset not in loop:
                    self._turns[number] = 0
                elif jumped_back:
                    self._turns[number] += 1
                    jumped_back = False
            self._offset, self._line = offset, line
        return self

    def around(self, offset: int) -> tuple[int, ...]:
        return tuple(n for n, loop in zip(self._turns, self._loops, strict=True) if offset in loop)


class Paths:
    """Follows the threads of one launch."""

    def __init__(self) -> None:
        self._outlines: dict[int, Outline] = {}

    def outline(self, frame: FrameType) -> Outline:
        code = frame.f_code
        return self._outlines.get(id(code)) or self._outlines.setdefault(id(code), Outline(code))

    def follow(self, frame: FrameType, event: str, argument: Any) -> Any:
        """For `sys.settrace`. A generator that resumes keeps its turns."""
        loops = self.outline(frame).loops
        return (frame.f_trace or LoopTurns(loops)) if loops else None

    def steps(self, frames: list[FrameType]) -> Iterator[Hashable]:
        for frame in frames:
            outline, counter = self.outline(frame), frame.f_trace
            turns = counter.around(frame.f_lasti) if isinstance(counter, LoopTurns) else ()
            # The emitters branch on whether a number is Python's or NumPy's, which no GPU sees.
            if turns or not (outline.is_emitter or outline.is_tracer):
                yield id(outline), outline.site(frame), turns
