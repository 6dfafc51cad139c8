"""Assertions on a kernel's machine code, for any test runner. They need no GPU.

Each takes a kernel and a signature, as `ms.inspect` does, and returns the report. To compile only
once, or to test PTX, pass a `Report` as the kernel and `None` as the signature. All pass over the
edge path of masked calls.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any, NoReturn

from .inspection import Access, Report, inspect
from .inspection.api import DEFAULT_ARCH
from .inspection.records import OPS, SPACES, Instruction
from .inspection.text import access_table, instruction_list, title

__all__ = [
    "assert_access_width",
    "assert_instruction",
    "assert_max_registers",
    "assert_no_generic_access",
    "assert_no_instruction",
    "assert_no_local_memory",
]
__tracebackhide__ = True  # pytest shows the user's line, not ours

MAX_LISTED = 20
PTX_TYPE = re.compile(r"^[uf](\d+)$")  # not the signed ones, whose loads extend the sign


def assert_access_width(
    kernel: Any,
    signature: Any,
    nbytes: int,
    space: Any = "global",
    op: str | None = None,
    array: str | None = None,
    arch: str | None = None,
) -> Report:
    """At least one access matches the filters, and every match moves exactly `nbytes`.

    `None` turns a filter off. A generic access to a kernel parameter counts as global, and one
    that cannot be traced counts in every space, since it may be there. TMA and texture
    instructions have no width, and match nothing.
    """
    _require_count("nbytes", nbytes)
    space = getattr(space, "name", space)
    space = space.lower() if isinstance(space, str) else space
    for name, value, choices in ("space", space, SPACES), ("op", op, OPS):
        if value is not None and value not in choices:
            raise ValueError(f"{name}={value!r} is none of {', '.join(choices)} or None.")
    report = _report(kernel, signature, arch)
    main = [access for access in report.accesses if not access.edge]
    chosen = [a for a in main if a.nbytes and op in (None, a.op) and array in (None, *a.candidates)]
    # The CPU has one memory space.
    in_space = [a for a in chosen if space in (None, a.space) or report.arch == "cpu"]
    possible = [a for a in chosen if a.space == "generic" and _may_be_in(space, a)]
    subject = " ".join(filter(None, [space, op or "access", array and f"of {array}"]))
    if not any(array in (None, a.array) for a in in_space):
        listed = f"It has:\n{access_table(report, main)}" if main else "It has no accesses."
        _fail(report, f"expected a {subject} of {nbytes} bytes, but there is no {subject}.", listed)
    if wrong := [a for a in in_space + possible if a.nbytes != nbytes]:
        found = " or ".join(str(n) for n in sorted({a.nbytes or 0 for a in wrong}))
        problem = f"expected every {subject} to move {nbytes} bytes, but these move {found}:"
        _fail(report, problem, access_table(report, wrong))
    return report


def assert_no_local_memory(kernel: Any, signature: Any = None, arch: str | None = None) -> Report:
    """No register is spilled, and no per-thread array is in local memory."""
    return _assert_unused("local", _gpu_report(kernel, signature, arch))


def assert_no_generic_access(kernel: Any, signature: Any = None, arch: str | None = None) -> Report:
    """The compiler knows the memory space of every access."""
    return _assert_unused("generic", _gpu_report(kernel, signature, arch))


def assert_max_registers(
    kernel: Any, signature: Any, limit: int, arch: str | None = None
) -> Report:
    """A thread uses at most `limit` registers."""
    _require_count("limit", limit)
    report = _gpu_report(kernel, signature, arch)
    if (report.registers or 0) > limit:
        problem = f"expected at most {limit} registers, but it uses {report.registers}."
        above = [
            each
            for each in report.instructions
            # ptxas counts two registers more than the code names.
            if any(int(number) + 2 >= limit for number in re.findall(r"\bR(\d+)", each.text))
        ]
        _fail(report, f"{problem} The highest appear in:", _listed(report, above))
    return report


def assert_instruction(kernel: Any, signature: Any, opcode: str, arch: str | None = None) -> Report:
    """Some instruction has this name and these modifiers, among any others.

    Upper case means machine code ("LDG.128" matches LDG.E.128.CONSTANT); lower case means PTX
    ("ld.global.nc"), or LLVM IR on the CPU.
    """
    report = _report(kernel, signature, arch)
    candidates = _level(report, opcode)
    if not any(_matches(opcode, each) for each in candidates):
        name = opcode.split(".")[0]
        near = [each for each in candidates if _matches(name, each)]
        names = ", ".join(sorted({each.opcode.split(".")[0] for each in candidates}))
        detail = f"The nearest are:\n{_listed(report, near)}" if near else f"It has: {names}."
        _fail(report, f"expected the instruction {opcode}, but there is none.", detail)
    return report


def assert_no_instruction(
    kernel: Any, signature: Any, opcode: str, arch: str | None = None
) -> Report:
    """No instruction matches `opcode`, which is written as for `assert_instruction`."""
    report = _report(kernel, signature, arch)
    if found := [each for each in _level(report, opcode) if _matches(opcode, each)]:
        _fail(report, f"expected no {opcode}, but found {len(found)}:", _listed(report, found))
    return report


def _report(kernel: Any, signature: Any, arch: str | None) -> Report:
    if not isinstance(kernel, Report):
        if signature is None:
            raise TypeError("A kernel needs a signature, such as 'float32[::1], int64'.")
        return inspect(kernel, signature, DEFAULT_ARCH if arch is None else arch)
    if signature is not None or arch not in (None, kernel.arch):
        raise ValueError(
            f"This report is already compiled, for {kernel.arch}: "
            "pass None as the signature, and no other arch."
        )
    return kernel


def _gpu_report(kernel: Any, signature: Any, arch: str | None) -> Report:
    report = _report(kernel, signature, arch)
    if report.arch == "cpu":
        raise ValueError("This assertion is about GPU code, so it cannot take arch='cpu'.")
    return report


def _require_count(name: str, value: Any) -> None:
    if not hasattr(value, "__index__") or value <= 0:
        raise ValueError(f"{name}={value!r} is not a positive integer.")


def _may_be_in(space: str | None, generic: Access) -> bool:
    return space == "global" or (space in ("shared", "local") and generic.array is None)


def _assert_unused(space: str, report: Report) -> Report:
    if found := [a for a in report.accesses if a.space == space and not a.edge]:
        problem = f"expected no {space} memory access, but found {len(found)}:"
        _fail(report, problem, access_table(report, found))
    return report


def _level(report: Report, opcode: str) -> list[Instruction]:
    """The main-path instructions in the language that `opcode` is written in."""
    if not re.fullmatch(r"([A-Z][A-Z0-9_]*|[a-z][a-z0-9_]*)(\.[\w:]+)*", opcode):
        raise ValueError(f"{opcode!r} is not an opcode, such as 'LDG.128' or 'ld.global.nc'.")
    if opcode[0].isupper() and report.arch == "cpu":
        raise ValueError(f"{opcode!r} is GPU machine code; on the CPU, name an LLVM instruction.")
    is_ptx = opcode[0].islower() and report.arch != "cpu"
    instructions = report.ptx_instructions if is_ptx else report.instructions
    return [each for each in instructions if not each.edge]


def _matches(opcode: str, instruction: Instruction) -> bool:
    name, *modifiers = opcode.split(".")
    found_name, *found = instruction.opcode.split(".")
    if name in ("ld", "st"):  # which of .b32, .u32 and .f32 is written is the compiler's whim
        modifiers, found = ([PTX_TYPE.sub(r"b\1", m) for m in each] for each in (modifiers, found))
    # "shared" also matches "shared::cta".
    return name == found_name and set(modifiers) <= {*found, *(m.split("::")[0] for m in found)}


def _listed(report: Report, instructions: Sequence[Instruction]) -> str:
    more = len(instructions) - MAX_LISTED
    listed = instruction_list(report, instructions[:MAX_LISTED])
    return f"{listed}\n... and {more} more" if more > 0 else listed


def _fail(report: Report, problem: str, detail: str) -> NoReturn:
    raise AssertionError(f"{title(report)}: {problem}\n{detail}")
