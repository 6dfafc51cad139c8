"""The report as a table for the terminal."""

from __future__ import annotations

import os
import textwrap
from collections import Counter
from collections.abc import Iterable, Sequence

from ..terminal import aligned_table, excerpt, printable
from .records import Access, Findings, Instruction, Note

COLUMNS = ("line", "op", "space", "bytes", "count", "array", "instruction", "source")
RIGHT_ALIGNED = {"line", "bytes", "count"}
PAGE_COLUMNS = 100


def title(findings: Findings) -> str:
    return f"{findings.name} on {findings.arch} ({findings.compiler})"


def resources(findings: Findings) -> list[str]:
    if findings.registers is None:
        return []
    return [
        f"{findings.registers} registers",
        f"{findings.shared_bytes} B shared",
        f"{findings.local_bytes} B local",
        f"{findings.spill_bytes} B spilled",
    ]


def opcode(access: Access) -> str:
    """`LDG.E.128`, or for LLVM IR `load <4 x i32>`."""
    words = access.instruction.split(" = ")[-1].split()
    if access.instruction.startswith("@"):
        return words[1]
    if words[0].isupper() or "." in words[0]:
        return words[0]
    return " ".join(words).split(",")[0].split(" %")[0].split("(")[0][:48]


def place(findings: Findings, file: str | None, lines: Iterable[int | None]) -> str:
    """Line numbers, with their file's name only if the kernel has several."""
    numbers = ", ".join(str(line) for line in lines if line)
    if numbers and file and len(findings.files) > 1:
        return f"{os.path.basename(file)}:{numbers}"
    return numbers


def access_rows(findings: Findings, accesses: Iterable[Access]) -> list[tuple[str, ...]]:
    """One row of `COLUMNS` for each set of like accesses, in source order."""
    ordered = sorted(accesses, key=lambda a: (a.file or "", a.line or 0, a.edge))
    counts = Counter(
        (a.file, a.line, a.op, a.space, a.nbytes, a.array, opcode(a), a.edge, a.kind == "spill")
        for a in ordered
    )
    rows: list[tuple[str, ...]] = []
    previous = None
    for (file, line, op, space, nbytes, array, code, edge, spill), count in counts.items():
        source = "" if (file, line) == previous else findings.source_line(file, line).strip()
        previous = file, line
        where = place(findings, file, [line]) or "?"
        code += " (edge)" * edge + " (spill)" * spill
        rows.append((where, op, space, str(nbytes or "-"), str(count), array or "-", code, source))
    return rows


def access_table(findings: Findings, accesses: Iterable[Access]) -> str:
    rows: list[Sequence[str]] = [COLUMNS]
    for *cells, source in access_rows(findings, accesses):
        rows.append([*map(printable, cells), excerpt(source)])
    return aligned_table(rows, [">" if name in RIGHT_ALIGNED else "<" for name in COLUMNS])


def instruction_list(findings: Findings, instructions: Iterable[Instruction]) -> str:
    return "\n".join(
        printable(
            f"line {place(findings, each.file, [each.line]) or '?'}: {each.text}    "
            + findings.source_line(each.file, each.line).strip()
        ).rstrip()
        for each in instructions
    )


def note_heading(findings: Findings, note: Note) -> str:
    where = place(findings, note.file, note.lines)
    return f"{note.topic}, line{'s' * (len(note.lines) > 1)} {where}" if where else note.topic


def note_sections(findings: Findings) -> list[tuple[str, tuple[Note, ...]]]:
    sections = [("Changed by the compiler", findings.disagreements), ("Advice", findings.advice)]
    return [(heading, notes) for heading, notes in sections if notes]


def render_text(findings: Findings) -> str:
    summary = ": ".join(filter(None, [title(findings), ", ".join(resources(findings))]))
    table = access_table(findings, findings.accesses) if findings.accesses else "No accesses."
    parts = [printable(summary), table]
    for heading, notes in note_sections(findings):
        paragraphs = [
            textwrap.fill(
                printable(f"{note_heading(findings, note)}: {note.message}"),
                PAGE_COLUMNS,
                initial_indent="- ",
                subsequent_indent="  ",
                break_on_hyphens=False,
            )
            for note in notes
        ]
        parts.append("\n".join([heading, *paragraphs]))
    return "\n\n".join(parts)
