"""Run-time checks that are never silent.

The CPU raises at once. On the GPU a branch before each access would keep a thread from having
several loads in flight, so a failed check only notes its sentence in a register and has its access
skipped. The note is tested where the function returns and at the top of each `while` loop, which
could otherwise spin for ever on the zeros of a skipped load.
"""

from __future__ import annotations

import hashlib
import os
from functools import partial
from typing import Any

from numba.core.analysis import compute_cfg_from_blocks

from ..markers import CHECK
from ..scalars import Scalar, int32, int64, uint32
from .builder import cpu, gpu, on_gpu, run_with
from .flow import when
from .memory import Pointer
from .ptx import ptx
from .values import Number, Value, as_value, concat, negate, select

_SCRATCH_BYTES = 256
_PLACE = " (block %u,%u,%u, thread %u,%u,%u)\n"


def check(
    holds: Number,
    error: type[Exception],
    sentence: str,
    received: Number = 0,
    *,
    detail: tuple[str, Number] = ("", 0),
    at_once: bool = False,
) -> Number:
    """Fail unless `holds`. Returns whether what follows may touch memory.

    `received` goes into the sentence's `{}`. The CPU also adds the `detail`, which would cost the
    GPU registers. `at_once` is for conditions that fold while compiling.
    """
    if holds is True:
        return True
    if not on_gpu():
        handles = [as_value(number, int64).handle for number in (received, detail[1])]
        text = sentence.replace("{}", "{0}") + detail[0].replace("{}", "{1}")
        when(negate(holds), lambda: cpu().fail(error, text, handles))
        return True
    log = _FaultLog.of(gpu().lowering)
    if at_once:
        when(negate(holds), lambda: _report(_text(log.format(sentence)), received))
        return True
    log.note(holds, sentence, received)
    return holds


def scratch_memory() -> Pointer:
    """Global memory that a failed access which cannot be skipped may read in place of an array."""
    return Pointer(gpu().global_memory("memspace_scratch", bytes(_SCRATCH_BYTES)))


class _Variable:
    def __init__(self, scalar: Scalar) -> None:
        self.scalar, self.pointer = scalar, gpu().variable(scalar)

    def get(self) -> Value:
        return Value.of(self.scalar, gpu().load(self.pointer, self.scalar, 1, "generic", False))

    def set_unless(self, keep: Number, number: Number) -> None:
        chosen = as_value(select(keep, self.get(), number), self.scalar)
        gpu().store(self.pointer, chosen.handle, "generic", False)


class _FaultLog:
    """One function's sentences, and the registers that say which of them came true."""

    def __init__(self, lowering: Any) -> None:
        self.lowering = lowering
        self.sentences = b"\0"  # so that position 0 means no fault
        self.position, self.received = _Variable(int32), _Variable(int64)
        gpu().at_exits(partial(run_with, gpu(), self.flush), _while_loop_headers(lowering.blocks))

    @classmethod
    def of(cls, lowering: Any) -> _FaultLog:
        if not hasattr(lowering, "memspace_fault_log"):
            lowering.memspace_fault_log = cls(lowering)
        return lowering.memspace_fault_log

    def format(self, sentence: str) -> bytes:
        place = f"{os.path.basename(self.lowering.loc.filename)}:{self.lowering.loc.line}: "
        # The first argument is the value received, or else a zero, which "%.0lld" leaves out.
        before, has_value, after = sentence.replace("%", "%%").partition("{}")
        body = f"{before}%lld{after}" if has_value else f"{before}%.0lld"
        return f"{place.replace('%', '%%')}{body}{_PLACE}\0".encode(errors="replace")

    def note(self, holds: Number, sentence: str, received: Number) -> None:
        text = self.format(sentence)
        if text not in self.sentences:
            self.sentences += text
        self.position.set_unless(holds, self.sentences.index(text) << 1 | ("{}" in sentence))
        if "{}" in sentence:
            self.received.set_unless(holds, as_value(received, int64))

    def flush(self) -> None:
        position = self.position.get()

        def report() -> None:
            received = select((position & 1) != 0, self.received.get(), 0)
            _report(_text(self.sentences) + (position >> 1), received)

        when(position != 0, report)


def _while_loop_headers(blocks: dict[int, Any]) -> list[int]:
    headers = compute_cfg_from_blocks(blocks).loops()
    return [label for label in headers if not any(blocks[label].find_exprs("iternext"))]


def _text(contents: bytes) -> Pointer:
    name = f"memspace_text_{hashlib.sha256(contents).hexdigest()[:16]}"
    return Pointer(gpu().global_memory(name, contents))


def _report(sentence: Pointer, received: Number) -> None:
    """One thread prints and fails the launch. The others leave, so as not to cut it short."""
    record = Pointer(gpu().global_memory("memspace_fault", bytes(64)))
    turn = ptx(f"atom.exch.b32 {{out}}, [{{0}}+48], 1; {CHECK}\n", record.address, lanes=1)
    ptx("exit;", where=turn != 0)
    registers = [f"%{name}.{axis}" for name in ("ctaid", "tid") for axis in "xyz"]
    place = [ptx(f"mov.u32 {{out}}, {register};", lanes=1) for register in registers]
    arguments = concat([as_value(received, int64).view(uint32), *place])
    for k in (0, 1):
        text = f"st.v4.b32 [{{0}}+{16 * k}], {{{{{{1}}}}}}; {CHECK}\n"
        ptx(text, record.address, arguments[4 * k : 4 * k + 4])
    gpu().call("vprintf", int32, [sentence.handle, record.handle])
    ptx("trap;")
