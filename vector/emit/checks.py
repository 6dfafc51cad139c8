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

from ..errors import UsageError
from ..markers import CHECK
from ..scalars import int32, int64, uint32
from .builder import cpu, gpu, on_gpu, run_with
from .flow import when
from .memory import Pointer, load, store
from .ptx import instruction, ptx, special_register
from .values import Number, Value, as_value, concat, convert, negate, select

_PLACE = " (block %u,%u,%u, thread %u,%u,%u)\n"
_MAX_SENTENCES = 0xFFFF


class Rule(NamedTuple):
    """What must hold, and what to say if it does not.

    `received` goes into the sentence's `{}`. The CPU also adds the `detail`, a sentence with
    numbers of its own, which would cost the GPU registers.
    """

    holds: Number
    error: type[Exception]
    sentence: str
    received: Number = 0
    detail: tuple[Any, ...] = ("",)


def check(
    *rules: Rule, prefix: str = "", at_once: bool = False, never_folds: bool = False
) -> Number:
    """Fail with a broken rule, on the CPU the first. Returns whether what follows may touch memory.

    `at_once` is for conditions that fold while compiling, and `never_folds` for those that cannot.
    """
    doubtful = [r._replace(sentence=prefix + r.sentence) for r in rules if r.holds is not True]
    if doubtful and on_gpu() and not at_once:
        return _FaultLog.of(gpu().lowering).note(doubtful, never_folds)
    for rule in doubtful:
        when(negate(rule.holds), partial(_fail, rule))
    return True


def _fail(rule: Rule) -> None:
    if on_gpu():
        return _report(_text(_format(rule.sentence)), rule.received)
    text, numbers = rule.sentence + rule.detail[0], rule.detail[1:]
    numbers = (rule.received, *numbers) if "{}" in rule.sentence else numbers
    handles = [as_value(number, int64).handle for number in numbers]
    cpu().fail(rule.error, text, handles)


def scratch_memory(nbytes: int) -> Pointer:
    """Global memory that a failed access which cannot be skipped may read in place of an array."""
    return Pointer(gpu().global_memory(f"memspace_scratch_{nbytes}", bytes(nbytes)))


class _FaultLog:
    """One function's sentences, and the two registers that keep its last fault.

    `low` has the low 32 bits of the value received. `tagged` has 16 more, over the number of the
    sentence, which counts from 1. A call that passes spends two skipped instructions on them.
    """

    def __init__(self, lowering: Any) -> None:
        self.sentences: list[bytes] = []
        self.first_numbers: dict[tuple[bytes, ...], int] = {}
        self.low, self.tagged = (Pointer(gpu().local_words(1)) for _ in range(2))
        gpu().at_exits(partial(run_with, gpu(), self.flush), gpu().while_loop_headers())

    @classmethod
    def of(cls, lowering: Any) -> _FaultLog:
        if not hasattr(lowering, "memspace_fault_log"):
            lowering.memspace_fault_log = cls(lowering)
        return lowering.memspace_fault_log

    def _first_number(self, rules: list[Rule]) -> int:
        texts = tuple(_format(rule.sentence) for rule in rules)
        if texts not in self.first_numbers:
            self.first_numbers[texts] = len(self.sentences) + 1
            self.sentences += texts
        if len(self.sentences) > _MAX_SENTENCES:
            raise UsageError("This function has too many checks: move some to device functions.")
        return self.first_numbers[texts]

    def note(self, rules: list[Rule], never_folds: bool) -> Number:
        """The first rule, on an index's range, differs from call to call while LLVM shares the
        rest. So it is blamed only when they hold, which takes no instruction."""
        rest_hold, place, received = True, 0, None
        # Each broken rule overrides those taken before it. Most have the same value.
        for number in (0, *reversed(range(1, len(rules)))):
            rule = rules[number]
            if number:
                rest_hold, place = rest_hold & rule.holds, select(rule.holds, place, number, uint32)
            if "{}" in rule.sentence and received is not rule.received:
                own = convert(rule.received, int64)
                received = own if received is None else select(rule.holds, received, own)
        if never_folds and isinstance(place, Value):
            # Seeing the parts of their test, the assembler would repeat some for each call.
            place = instruction("mov.b32", uint32, place)
            rest_hold = place == 0
        all_hold = rules[0].holds & rest_hold
        words = as_value(0 if received is None else received, int64).view(uint32)
        if received is not None:
            _set_unless(all_hold, self.low, "mov.b32 {out}, {2}", words[0])
        # A product, because the unit that does logic is busy with the comparisons.
        tag = place + self._first_number(rules)
        _set_unless(all_hold, self.tagged, "mad.lo.u32 {out}, {2}, 65536, {3}", words[1], tag)
        return all_hold

    def flush(self) -> None:
        tagged = load(self.tagged, 4)

        def report() -> None:
            # Each sentence comes after a byte that says whether it takes the value.
            width = max(map(len, self.sentences))
            rows = (bytes([b"%lld" in text]) + text.ljust(width, b"\0") for text in self.sentences)
            row = _text(b"".join(rows)) + ((tagged & _MAX_SENTENCES) - 1) * (width + 1)
            has_value = ptx(f"ld.u8 {{out}}, [{{0}}]; {CHECK}\n", row.address, lanes=1) != 0
            received = concat([load(self.low, 4), (tagged.to(int32) >> 16).to(uint32)]).view(int64)
            _report(row + 1, select(has_value, received, 0))

        when(tagged != 0, report)


def _set_unless(holds: Number, register: Pointer, statement: str, *operands: Number) -> None:
    """Plain selects would be moved to the function's end, and keep all that they read alive."""
    text = (
        "{{ .reg .pred ok; setp.ne.u32 ok, {0}, 0; mov.b32 {out}, {1}; @!ok " + statement + "; }}"
    )
    store(register, ptx(text, as_value(holds, uint32), load(register, 4), *operands, lanes=1), 4)


def _format(sentence: str) -> bytes:
    """A `printf` format. It takes the value received, or else a zero, which "%.0lld" leaves out."""
    location = gpu().lowering.loc
    text = f"{os.path.basename(location.filename)}:{location.line}: ".replace("%", "%%")
    before, has_value, after = sentence.replace("%", "%%").partition("{}")
    text += f"{before}%lld{after}" if has_value else f"{before}%.0lld"
    return f"{text}{_PLACE}\0".encode(errors="replace")


def _text(contents: bytes) -> Pointer:
    name = f"memspace_text_{hashlib.sha256(contents).hexdigest()[:16]}"
    return Pointer(gpu().global_memory(name, contents))


def _report(sentence: Pointer, received: Number) -> None:
    """One thread prints and fails the launch. The others leave, so as not to cut it short."""
    record = Pointer(gpu().global_memory("memspace_fault", bytes(64)))
    turn = ptx(f"atom.exch.b32 {{out}}, [{{0}}+48], 1; {CHECK}\n", record.address, lanes=1)
    ptx("exit;", where=turn != 0)
    place = [special_register(f"{name}.{axis}") for name in ("ctaid", "tid") for axis in "xyz"]
    arguments = concat([as_value(received, int64).view(uint32), *place])
    for k in (0, 1):
        text = f"st.v4.b32 [{{0}}+{16 * k}], {{{{{{1}}}}}}; {CHECK}\n"
        ptx(text, record.address, arguments[4 * k : 4 * k + 4])
    gpu().call("vprintf", int32, [sentence.handle, record.handle])
    gpu().call("llvm.trap", None, [])  # LLVM knows that it ends the code, which PTX's does not say
