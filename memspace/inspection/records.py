"""The plain records that inspection passes along, from compiler to report."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property

OPS = ("load", "store", "atomic")
SPACES = ("global", "shared", "local", "generic", "const", "tensor", "texture")


class InspectionError(ValueError):
    """The code cannot be inspected: it is unreadable, or a tool is missing."""


@dataclass(frozen=True)
class Location:
    file: str
    line: int


@dataclass(frozen=True)
class Movement:
    """What one instruction does to memory, at any level of the compiler."""

    op: str
    space: str
    nbytes: int | None  # per thread; None where the instruction does not say, as for TMA
    kind: str = "plain"  # or "matrix", "async", "bulk", "spill"


@dataclass(frozen=True)
class Access:
    """One instruction that reads or writes memory."""

    op: str
    space: str
    nbytes: int | None
    kind: str
    instruction: str
    array: str | None = None
    file: str | None = None
    line: int | None = None
    edge: bool = False
    ptx: str | None = None  # for machine code, the PTX instruction that it came from
    ptx_nbytes: int | None = None
    purpose: str | None = None  # "operand a", "operand b" or "reduction"
    candidates: tuple[str, ...] = ()  # every parameter that it may reach; `array` is a sure one


@dataclass(frozen=True)
class Instruction:
    """One instruction of any sort. `opcode` keeps its modifiers: `LDG.E.128`."""

    opcode: str
    text: str
    file: str | None = None
    line: int | None = None
    edge: bool = False


@dataclass(frozen=True)
class Note:
    """A remark on some source lines: a disagreement between levels, or advice."""

    topic: str
    message: str
    file: str | None
    lines: tuple[int, ...]


@dataclass(frozen=True)
class Parameter:
    """A kernel parameter that points to memory."""

    name: str
    scalar: str | None = None
    scalar_nbytes: int | None = None
    contiguous: bool = True  # along the last axis


@dataclass(frozen=True)
class Binary:
    """A GPU compiler's output for one kernel."""

    entry: str
    llvm: str
    ptx_modules: tuple[str, ...]
    cubin: bytes
    # By position among the entry's PTX parameters; None if only the PTX can tell.
    pointers: dict[int, Parameter] | None = None


@dataclass(frozen=True, repr=False)
class Findings:
    """Everything known about one kernel. `Report` adds the ways to show it."""

    name: str
    arch: str
    compiler: str
    accesses: tuple[Access, ...]
    instructions: tuple[Instruction, ...]
    llvm: str = ""
    ptx: str = ""
    sass: str = ""
    assembly: str = ""
    llvm_accesses: tuple[Access, ...] = ()
    ptx_accesses: tuple[Access, ...] = ()
    ptx_instructions: tuple[Instruction, ...] = ()
    registers: int | None = None
    shared_bytes: int = 0
    local_bytes: int = 0
    disagreements: tuple[Note, ...] = ()
    advice: tuple[Note, ...] = ()
    # Read at inspection, so that a later edit cannot put other text beside the instructions.
    sources: dict[str, tuple[str, ...]] = field(default_factory=dict)

    @property
    def spill_bytes(self) -> int:
        """The bytes that all spill stores write, as `ptxas -v` counts them."""
        return sum(a.nbytes or 0 for a in self.accesses if (a.kind, a.op) == ("spill", "store"))

    @cached_property
    def files(self) -> tuple[str, ...]:
        """The source files that the machine code comes from."""
        return tuple(dict.fromkeys(each.file for each in self.instructions if each.file))

    def source_line(self, file: str | None, line: int | None) -> str:
        lines = self.sources.get(file or "", ())
        return lines[line - 1] if line and line <= len(lines) else ""
