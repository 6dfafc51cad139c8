"""Splits PTX into functions and instructions."""

from __future__ import annotations

import re
from dataclasses import dataclass, field

from ..vector.markers import CHECK, EDGE
from .records import InspectionError, Location
from .sources import unescape_path, users_location

COMMENT_OR_STRING = re.compile(r'"(?:[^"\\\n]|\\.)*"|//[^\n]*|/\*.*?(?:\*/|\Z)', re.DOTALL)
NAME = r"[A-Za-z_$%][\w$]*"
TOKEN = re.compile(
    rf"""\s*(?:
      (?P<open>\{{) | (?P<close>\}})
    | (?P<version>\.version\s+\d+\.\d+)
    | \.target\s+(?P<target>\w+)(?:\s*,\s*\w+)*
    | \.file\s+(?P<file_number>\d{{1,9}})\s+"(?P<file>[^\n]*?)"[^\n]*
    | \.loc\s+(?P<loc>\d[^\n]*)
    | (?P<ignored>\.address_size\s+\d+ | \.section\b[^{{}}]*\{{[^}}]*\}} | {NAME}\s*:(?!:))
    | (?P<header>(?:\.(?:visible|weak|extern)\s+)*\.(?:entry|func)\b[^{{;]*)
    | (?P<declaration>\.[^;]*; | ;)
    | (?P<instruction>(?:@!?\s*{NAME}\s+)?(?P<opcode>[a-z][\w.:]*)(?P<operands>[^;]*));
    | (?P<end>\Z))""",
    re.VERBOSE | re.ASCII,
)
HEADER = re.compile(
    rf"\.(?P<sort>entry|func)\s*(?:\.attribute\s*\(.*?\)\s*\)\s*)?(?:\([^)]*\))?\s*"
    rf"(?P<name>{NAME})\s*(?:\((?P<parameters>[^)]*)\))?",
    re.DOTALL,
)
POSITION = r"(\d{1,9})\s+(\d{1,9})\s+(\d{1,9})"
LOC = re.compile(rf"{POSITION}(?:.*inlined_at\s+{POSITION})?")
IDENTIFIER = re.compile(rf"(?<![\w$.%]){NAME}")
OPERAND = re.compile(r"(?:\[[^\]]*\]|\{[^}]*\}|\([^)]*\)|[^,\[{(])+")
VARIABLE = re.compile(r"(?:\.\w+\s+)*?\.(?:global|shared|const|local)\b([^=;]*)")
SHARED_BYTES = re.compile(rf"\.shared\b[^;]*\.b8\s+({NAME})\[(\d{{1,9}})\]")

Position = tuple[int, ...]  # file number, line, column


@dataclass
class Statement:
    """One instruction. In `operands`, a register declared inside `{ }` has a unique name."""

    opcode: str
    operands: tuple[str, ...]
    text: str
    rows: range  # the lines of the PTX text that it covers
    edge: bool
    check: bool
    inline: bool
    frames: tuple[Position, ...]
    location: Location | None = None


@dataclass
class Function:
    name: str
    is_kernel: bool
    parameters: dict[str, str]  # name to declaration, in order
    statements: list[Statement] = field(default_factory=list)


@dataclass
class Module:
    target: str = ""
    functions: dict[str, Function] = field(default_factory=dict)
    variables: set[str] = field(default_factory=set)
    shared_bytes: dict[str, int] = field(default_factory=dict)  # of each shared array of bytes

    def reached_from(self, name: str) -> list[Function]:
        """A function and all that it may call."""
        reached = [self.functions[name]]
        seen = {name}
        for function in reached:
            for statement in function.statements:
                if statement.opcode.startswith(("call", "mov")):
                    names = set(IDENTIFIER.findall(statement.text)) & self.functions.keys()
                    reached += [self.functions[callee] for callee in sorted(names - seen)]
                    seen |= names
        return reached


def parse_ptx(text: str) -> Module:
    return _Parser(text).parse()


def _blank_comment(match: re.Match[str]) -> str:
    return match[0] if match[0].startswith('"') else " " + "\n" * match[0].count("\n")


class _Parser:
    def __init__(self, text: str) -> None:
        if "\0" in text:
            raise InspectionError("This is not PTX: it holds a NUL byte, as a binary file would.")
        self.raw_rows = ["", *text.split("\n")]
        self.code = COMMENT_OR_STRING.sub(_blank_comment, text)
        self.row = 1
        self.module = Module()
        self.files: dict[int, str] = {}
        self.function: Function | None = None
        self.scopes: list[dict[str, str]] = []
        self.frames: tuple[Position, ...] = ()
        self.stacks: dict[Position, tuple[Position, ...]] = {}
        self.inline_rows = self._inline_rows()

    def _inline_rows(self) -> set[int]:
        rows, inside = set(), False
        for number, row in enumerate(self.raw_rows):
            inside = "// begin inline asm" in row or (inside and "// end inline asm" not in row)
            if inside:
                rows.add(number)
        return rows

    def _error(self, problem: str) -> InspectionError:
        quoted = self.raw_rows[self.row].strip()[:60]
        return InspectionError(f"Cannot read the PTX at line {self.row}, {quoted!r}: {problem}.")

    def parse(self) -> Module:
        position = 0
        while True:
            token = TOKEN.match(self.code, position)
            rest = token[0] if token else self.code[position:]
            blank = len(rest) - len(rest.lstrip())
            self.row += rest.count("\n", 0, blank)
            if position == 0 and not (token and token["version"]):
                raise self._error("PTX starts with a .version directive")
            if not token:
                raise self._error("expected a directive, or an instruction that ends in ';'")
            if token["end"] is not None:
                return self._finish()
            last_row = self.row + rest.count("\n", blank)
            self._take(token, range(self.row, last_row + 1))
            self.row, position = last_row, token.end()

    def _take(self, token: re.Match[str], rows: range) -> None:
        if token["instruction"]:
            self._instruction(token, rows)
        elif token["loc"]:
            self._loc(token["loc"])
        elif token["declaration"]:
            self._declaration(token["declaration"], token.start())
        elif token["open"]:
            if self.function is None:
                raise self._error("'{' is outside any function")
            self.module.functions[self.function.name] = self.function
            self.scopes.append(dict(self.scopes[-1]) if self.scopes else {})
        elif token["close"]:
            if not self.scopes:
                raise self._error("'}' closes nothing")
            self.scopes.pop()
            self.function = self.function if self.scopes else None
        elif token["header"]:
            self._header(token["header"])
        elif token["target"]:
            self.module.target = token["target"]
        elif token["file_number"]:
            self.files[int(token["file_number"])] = unescape_path(token["file"])

    def _header(self, text: str) -> None:
        header = HEADER.search(text)
        if not header or self.scopes:
            raise self._error("a function cannot start here")
        parameters = {}
        for declaration in filter(str.strip, (header["parameters"] or "").split(",")):
            names = IDENTIFIER.findall(declaration)
            if not names:
                raise self._error("a parameter has no name")
            parameters[names[-1]] = declaration
        self.function = Function(header["name"], header["sort"] == "entry", parameters)
        self.frames = ()

    def _declaration(self, text: str, position: int) -> None:
        if text.startswith(".reg") and len(self.scopes) > 1:
            for name, count in re.findall(rf"({IDENTIFIER.pattern})(?:<(\d{{1,3}})>)?", text):
                for each in [f"{name}{k}" for k in range(int(count))] if count else [name]:
                    self.scopes[-1][each] = f"{each}$at{position}"
        elif variable := VARIABLE.match(text):
            self.module.variables.update(IDENTIFIER.findall(variable[1]))
            if shared := SHARED_BYTES.search(text):
                self.module.shared_bytes[shared[1]] = int(shared[2])

    def _loc(self, text: str) -> None:
        loc = LOC.match(text)
        if not loc:
            raise self._error(".loc takes a file, a line and a column")
        if self.row in self.inline_rows and "// begin" not in self.raw_rows[self.row - 1]:
            return  # newer LLVMs count on from the caller's line, row by row of inline PTX
        numbers = tuple(int(number) for number in loc.groups() if number)
        here, caller = numbers[:3], numbers[3:]
        callers = self.stacks.get(caller, (caller,)) if caller else ()
        self.frames = self.stacks[here] = (here, *callers[:32])

    def _instruction(self, token: re.Match[str], rows: range) -> None:
        if self.function is None or not self.scopes:
            raise self._error("an instruction is outside any function")
        operands, renamed = token["operands"], self.scopes[-1]
        if renamed:
            operands = IDENTIFIER.sub(lambda name: renamed.get(name[0], name[0]), operands)
        raw = "".join(self.raw_rows[rows.start : rows.stop])
        self.function.statements.append(
            Statement(
                opcode=token["opcode"],
                operands=tuple(filter(None, map(str.strip, OPERAND.findall(operands)))),
                text=" ".join(token["instruction"].split()),
                rows=rows,
                edge=EDGE in raw,
                check=CHECK in raw,
                inline=rows.start in self.inline_rows,
                frames=self.frames,
            )
        )

    def _finish(self) -> Module:
        if self.scopes:
            raise self._error("the text ends inside a function")
        if not self.module.target:
            raise self._error("there is no .target directive")
        # `.file` comes last, so lines get their files only now.
        locations: dict[tuple[Position, ...], Location | None] = {}
        for function in self.module.functions.values():
            for statement in function.statements:
                frames = statement.frames
                if frames not in locations:
                    locations[frames] = users_location(
                        [Location(self.files[f[0]], f[1]) for f in frames if f[0] in self.files]
                    )
                statement.location = locations[frames]
        return self.module
