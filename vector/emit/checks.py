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
from typing import Any, NamedTuple

from numba.core.analysis import compute_cfg_from_blocks

from ..markers import CHECK
from ..scalars import int32, int64, uint32
from .builder import cpu, gpu, on_gpu, run_with
from .flow import when
from .memory import Pointer, load, store
from .ptx import ptx
from .values import Number, Value, as_value, concat, negate, select

_PLACE = " (block %u,%u,%u, thread %u,%u,%u)\n"


class Rule(NamedTuple):
    """What must hold, and what to say if it does not.

    `received` goes into the sentence's `{}`. The CPU also adds the `detail`, a sentence with a
    number of its own, which would cost the GPU registers.
    """

    holds: Number
    error: type[Exception]
    sentence: str
    received: Number = 0
    detail: tuple[str, Number] = ("", 0)


def check(*rules: Rule, prefix: str = "", at_once: bool = False) -> Number:
    """Fail with the first rule that is broken. Returns whether what follows may touch memory.

    `at_once` is for conditions that fold while compiling.
    """
    doubtful = [r._replace(sentence=prefix + r.sentence) for r in rules if r.holds is not True]
    if doubtful and on_gpu() and not at_once:
        return _FaultLog.of(gpu().lowering).note(doubtful)
    for rule in doubtful:
        when(negate(rule.holds), partial(_fail, rule))
    return True


def _fail(rule: Rule) -> None:
    if on_gpu():
        return _report(_text(_format(rule.sentence)), rule.received)
    text = rule.sentence.replace("{}", "{0}") + rule.detail[0].replace("{}", "{1}")
    handles = [as_value(number, int64).handle for number in (rule.received, rule.detail[1])]
    cpu().fail(rule.error, text, handles)


def scratch_memory(nbytes: int) -> Pointer:
    """Global memory that a failed access which cannot be skipped may read in place of an array."""
    return Pointer(gpu().global_memory(f"memspace_scratch_{nbytes}", bytes(nbytes)))


class _FaultLog:
    """One function's sentences, and three registers: which came true, and the value received."""

    def __init__(self, lowering: Any) -> None:
        self.sentences = b"\0"  # so that position 0 means no fault
        self.registers = [Pointer(gpu().local_words(1)) for _ in range(3)]
        gpu().at_exits(partial(run_with, gpu(), self.flush), _while_loop_headers(lowering.blocks))

    @classmethod
    def of(cls, lowering: Any) -> _FaultLog:
        if not hasattr(lowering, "memspace_fault_log"):
            lowering.memspace_fault_log = cls(lowering)
        return lowering.memspace_fault_log

    def _position(self, rule: Rule) -> int:
        """Where its sentence starts, and in the lowest bit whether that has a number."""
        text = _format(rule.sentence)
        if text not in self.sentences:
            self.sentences += text
        return self.sentences.index(text) << 1 | ("{}" in rule.sentence)

    def note(self, rules: list[Rule]) -> Number:
        all_hold, position, received = True, None, None
        for rule in reversed(rules):
            all_hold &= rule.holds
            here = as_value(self._position(rule), uint32)
            position = here if position is None else select(rule.holds, position, here)
            if "{}" in rule.sentence and received is not rule.received:
                number = rule.received
                received = (
                    number if received is None else select(rule.holds, *_longs(received, number))
                )
        news = (
            [position] if received is None else [position, as_value(received, int64).view(uint32)]
        )
        fault = concat(news)
        for k in range(fault.lanes):
            # As plain selects, LLVM would untangle these into far more work for the good case.
            text = "{{ .reg .pred ok; setp.ne.u32 ok, {0}, 0; selp.b32 {out}, {1}, {2}, ok; }}"
            operands = as_value(all_hold, uint32), load(self.registers[k], 4), fault[k]
            store(self.registers[k], ptx(text, *operands, lanes=1, pure=True), 4)
        return all_hold

    def flush(self) -> None:
        position, *received = (load(register, 4) for register in self.registers)

        def report() -> None:
            number = select((position & 1) != 0, concat(received).view(int64), 0)
            _report(_text(self.sentences) + (position >> 1), number)

        when(position != 0, report)


def _longs(*numbers: Number) -> list[Value]:
    return [as_value(number, int64) for number in numbers]


def _format(sentence: str) -> bytes:
    """A `printf` format. It takes the value received, or else a zero, which "%.0lld" leaves out."""
    location = gpu().lowering.loc
    text = f"{os.path.basename(location.filename)}:{location.line}: ".replace("%", "%%")
    before, has_value, after = sentence.replace("%", "%%").partition("{}")
    text += f"{before}%lld{after}" if has_value else f"{before}%.0lld"
    return f"{text}{_PLACE}\0".encode(errors="replace")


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
    gpu().call("llvm.trap", None, [])  # LLVM knows that it ends the code, which PTX's does not say
