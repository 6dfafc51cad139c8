"""Joins a kernel's machine code to the PTX that it came from."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, replace

from ..vector.arch import Arch
from .cubin import Cubin
from .disagreements import llvm_against_ptx, ptx_against_sass
from .llvm import read_llvm
from .origins import Origins, traced
from .ptx import Module, Statement, parse_ptx
from .ptx_memory import address_operand, ptx_movement
from .purposes import find_purposes
from .records import Access, Binary, Findings, InspectionError, Instruction, Location, Movement
from .sass import MachineInstruction, parse_sass, reached_from, sass_movement
from .toolkit import disassemble


@dataclass
class Source:
    """A PTX instruction, and the machine accesses that it became."""

    statement: Statement
    access: Access | None
    became: list[Access]


def read_binary(binary: Binary, name: str, arch: Arch, compiler: str) -> Findings:
    cubin, sass = Cubin(binary.cubin), disassemble(binary.cubin)
    functions = parse_sass(sass)
    if binary.entry not in functions:
        raise InspectionError(f"The machine code has no function {binary.entry}.")
    reached = reached_from(binary.entry, functions)
    sources, by_position = _read_ptx(binary, cubin, reached)

    accesses, instructions = [], []
    for machine in (each for function in reached for each in functions[function]):
        moved = sass_movement(machine)
        source = _choose_source(by_position.get(machine.ptx_position, []), moved)
        location = (source and source.statement.location) or machine.location
        edge = bool(source and source.statement.edge)
        access = _machine_access(machine, moved, source, location) if moved else None
        if access is None or not (source and source.statement.check and access.kind != "spill"):
            instructions.append(Instruction(machine.opcode, machine.text, *_split(location), edge))
            accesses += [access] if access else []

    wanted = [source for source in sources if not source.statement.check]
    lowered = [(s.access, s.became, s.statement.inline) for s in wanted if s.access]
    llvm_accesses = read_llvm(binary.llvm, binary.entry, {}, on_cpu=False)[0]
    return Findings(
        name=name,
        arch=str(arch),
        compiler=compiler,
        accesses=tuple(accesses),
        instructions=tuple(instructions),
        llvm=binary.llvm,
        ptx="\n".join(binary.ptx_modules),
        sass=sass,
        llvm_accesses=tuple(llvm_accesses),
        ptx_accesses=tuple(access for access, _, _ in lowered),
        ptx_instructions=tuple(
            Instruction(s.opcode, s.text, *_split(s.location), s.edge)
            for s in (source.statement for source in wanted)
        ),
        registers=cubin.registers(binary.entry),
        shared_bytes=cubin.shared_bytes(binary.entry, arch.sm),
        local_bytes=sum(map(cubin.frame_bytes, reached)),
        disagreements=(
            *llvm_against_ptx(llvm_accesses, [(access, inline) for access, _, inline in lowered]),
            *ptx_against_sass([(access, became) for access, became, _ in lowered]),
        ),
    )


def _split(location: Location | None) -> tuple[str | None, int | None]:
    return (location.file, location.line) if location else (None, None)


def _read_ptx(
    binary: Binary, cubin: Cubin, reached: list[str]
) -> tuple[list[Source], dict[Location | None, list[Source]]]:
    """The kernel's PTX instructions, in order and by the position that nvdisasm gives them."""
    sources = []
    by_position: dict[Location | None, list[Source]] = defaultdict(list)
    found_entry = False
    for section, embedded in cubin.embedded_ptx().items():
        original = next((m for m in binary.ptx_modules if _same_lines(embedded, m)), embedded)
        module = parse_ptx(original)
        found_entry |= binary.entry in module.functions
        for source in _module_sources(module, binary, reached):
            sources.append(source)
            for row in source.statement.rows:
                by_position[Location(section, row)].append(source)
    if not found_entry:
        raise InspectionError("The cubin does not record the kernel's PTX, so it cannot be traced.")
    return sources, by_position


def _same_lines(embedded: str, original: str) -> bool:
    kept, rows = embedded.rstrip().split("\n"), original.split("\n")
    return len(kept) <= len(rows) and all(a.strip() in b for a, b in zip(kept, rows, strict=False))


def _module_sources(module: Module, binary: Binary, reached: list[str]) -> list[Source]:
    functions = {
        function.name: function
        for name in reached
        if name in module.functions
        for function in module.reached_from(name)
    }
    sources = []
    for function in functions.values():
        is_entry = function.name == binary.entry
        origins = Origins(module, function, binary.pointers) if is_entry else None
        purposes = find_purposes(module, function)
        for position, statement in enumerate(function.statements):
            access = None
            if moved := ptx_movement(statement):
                access = Access(
                    moved.op,
                    moved.space,
                    moved.nbytes,
                    moved.kind,
                    statement.text,
                    None,
                    *_split(statement.location),
                    edge=statement.edge,
                    purpose=purposes.get(position),
                )
                if origins and moved.space in ("global", "generic"):
                    access = traced(access, origins.of(address_operand(statement, moved)))
            sources.append(Source(statement, access, []))
    return sources


def _choose_source(row: list[Source], moved: Movement | None) -> Source | None:
    """The line tables name only a row of PTX, and inline PTX may put several instructions in it."""
    fitting = [s for s in row if moved and s.access and _may_become(s.access, moved)]
    if not fitting:
        return row[0] if row else None
    chosen = min(fitting, key=lambda source: len(source.became))
    if chosen.access and len({s.access and s.access.array for s in fitting}) > 1:
        names = {name for s in fitting if s.access for name in s.access.candidates}
        return replace(chosen, access=traced(chosen.access, {None, *names}))
    return chosen


def _may_become(ptx: Access, moved: Movement) -> bool:
    if moved.space == "local" and (ptx.edge or ptx.array):
        return False  # a spill, which takes the line of whichever instruction caused it
    # An atomic that the hardware lacks becomes a loop of loads and swaps.
    return ptx.op in (moved.op, "atomic") and (
        ptx.space == moved.space or "generic" in (ptx.space, moved.space)
    )


def _machine_access(
    machine: MachineInstruction, moved: Movement, source: Source | None, location: Location | None
) -> Access:
    file, line = _split(location)
    access = Access(moved.op, moved.space, moved.nbytes, moved.kind, machine.text, None, file, line)
    ptx = source.access if source else None
    if source and ptx and _may_become(ptx, moved):
        access = replace(
            access,
            kind="matrix" if ptx.kind == "matrix" else moved.kind,
            edge=ptx.edge,
            ptx=ptx.instruction,
            ptx_nbytes=ptx.nbytes,
            purpose=ptx.purpose,
        )
        if moved.space in ("global", "generic"):
            access = replace(access, array=ptx.array, candidates=ptx.candidates)
        source.became.append(access)
    elif moved.space == "local":
        access = replace(access, kind="spill")
    return access
