"""The report as HTML, with each source line beside its instructions."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from importlib import resources as package_files
from xml.etree.ElementTree import Element, SubElement, tostring

from . import text
from .records import Access, Findings, Instruction

MAX_GAP_LINES = 6  # a longer run of lines with no instructions is left out


def render_html(findings: Findings) -> str:
    """A fragment with its own styles. It is built as a tree, so no text can become markup."""
    root = Element("div", {"class": "memspace-report"})
    _add(root, "style", package_files.files(__package__).joinpath("report.css").read_text())
    _add(root, "h3", text.title(findings))
    facts = _add(root, "p", css="facts")
    for fact in text.resources(findings):
        _add(facts, "span", fact)
    _add_access_table(root, findings)
    for heading, notes in text.note_sections(findings):
        _add(root, "h4", heading)
        items = _add(root, "ul")
        for note in notes:
            _add(
                _add(items, "li"), "b", text.note_heading(findings, note)
            ).tail = f": {note.message}"
    _add_listings(root, findings)
    return tostring(root, encoding="unicode", method="html")


def _add(parent: Element, tag: str, content: str = "", css: str = "") -> Element:
    element = SubElement(parent, tag, {"class": css} if css else {})
    element.text = content
    return element


def _add_access_table(root: Element, findings: Findings) -> None:
    if not findings.accesses:
        _add(root, "p", "No accesses.")
        return
    table = _add(root, "table", css="accesses")
    for tag, rows in ("th", [text.COLUMNS]), ("td", text.access_rows(findings, findings.accesses)):
        for row in rows:
            cells = dict(zip(text.COLUMNS, row, strict=True))
            line = _add(table, "tr", css="edge" if "(edge)" in cells["instruction"] else "")
            for name, cell in cells.items():
                _add(line, tag, cell, "number" if name in text.RIGHT_ALIGNED else name)


def _add_listings(root: Element, findings: Findings) -> None:
    code: dict[str | None, dict[int, list[Instruction]]] = defaultdict(lambda: defaultdict(list))
    for instruction in findings.instructions:
        code[instruction.file][instruction.line or 0].append(instruction)
    accesses: dict[tuple[str | None, int], list[Access]] = defaultdict(list)
    for access in findings.accesses:
        accesses[access.file, access.line or 0].append(access)

    for file, lines in code.items():
        _add(root, "h4", file or "Without a source line")
        table = _add(root, "table", css="listing")
        for line in _shown_lines(lines):
            row = _add(table, "tr")
            _add(row, "td", "\N{VERTICAL ELLIPSIS}" if line is None else str(line or ""), "number")
            _add(row, "td", findings.source_line(file, line), "source")
            cell = _add(row, "td", css="code")
            if line in lines:
                _add_code(cell, accesses[file, line], lines[line])


def _shown_lines(used: Iterable[int]) -> list[int | None]:
    """The used lines and the short gaps between them; None stands for a long gap."""
    shown: list[int | None] = []
    previous = None
    for line in sorted(used):
        gap = range(line if previous is None else previous + 1, line)
        shown += [*(gap if len(gap) <= MAX_GAP_LINES else [None]), line]
        previous = line
    return shown


def _add_code(cell: Element, accesses: list[Access], instructions: list[Instruction]) -> None:
    for edge in (False, True):
        chosen = [access for access in accesses if access.edge == edge]
        parent = _fold(cell, f"{len(chosen)} on the edge path") if edge and chosen else cell
        for access in chosen:
            row = _add(parent, "div")
            width = f"{access.nbytes} B" if access.nbytes else access.kind
            _add(
                row, "span", f"{width} {access.space}", f"badge {_grade(access)}"
            ).tail = access.instruction
            if access.ptx:
                row.set("title", access.ptx)
    count = len(instructions)
    everything = _fold(cell, f"{count} instruction{'s' * (count > 1)}")
    _add(everything, "div", "\n".join(each.text for each in instructions))


def _fold(parent: Element, summary: str) -> Element:
    details = _add(parent, "details")
    _add(details, "summary", summary)
    return details


def _grade(access: Access) -> str:
    if access.edge:
        return "rare"
    if access.space in ("local", "generic"):
        return "slow"
    return "wide" if (access.nbytes or 16) >= 16 else "narrow"
