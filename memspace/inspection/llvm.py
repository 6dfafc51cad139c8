"""Finds the accesses to array data in LLVM IR, leaving out Numba's bookkeeping."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping

from .origins import spread, traced
from .records import Access, Instruction, Location
from .sources import users_location

VALUE = re.compile(r'[%@](?:"[^"]*"|[\w.$-]+)')
FUNCTION = re.compile(r'^define [^@\n]*@"?([^"(\n]+)"?\(([^\n]*)\n(.*?)^\}', re.M | re.S)
STATEMENT = re.compile(rf"\s+(?:({VALUE.pattern}) = )?(?:(?:must|no)?tail )?([a-z]\w*) ?(.*)")
ATTACHMENTS = re.compile(r", !\w.*")
TYPE = re.compile(
    r"(?:<(?P<lanes>\d+) x )?(?:i(?P<bits>\d+)|(?P<float>half|bfloat|float|double))>?(?![\w*])"
    r"(?! addrspace)"
)
FLOAT_BITS = {"half": 16, "bfloat": 16, "float": 32, "double": 64}
QUALIFIERS = re.compile(r"(?:(?:atomic|volatile|weak) )*")
METADATA = re.compile(r"^!(\d+) = (?:distinct )?!(DI\w+) ?\((.*)\)", re.M)
FIELD = re.compile(r'(\w+): (?:"((?:[^"\\]|\\.)*)"|!?(\d+))')
ESCAPES = re.compile(r"(?:\\[0-9A-Fa-f]{2})+")
# Instructions whose result points where an operand does. Of a getelementptr, only the first does.
CARRIERS = {"bitcast", "addrspacecast", "inttoptr", "ptrtoint", "add", "and", "or", "select", "phi"}
CARRIERS |= {"freeze", "insertelement", "shufflevector", "insertvalue", "extractvalue"}
# (op, the position of the address among the arguments, kind)
INTRINSICS = {
    "llvm.masked.load": [("load", 0, "plain")],
    "llvm.masked.store": [("store", 1, "plain")],
    "llvm.masked.gather": [("load", 0, "gather")],
    "llvm.masked.scatter": [("store", 1, "gather")],
    "llvm.memcpy": [("store", 0, "bulk"), ("load", 1, "bulk")],
    "llvm.memmove": [("store", 0, "bulk"), ("load", 1, "bulk")],
    "llvm.memset": [("store", 0, "bulk")],
}
INTRINSIC = re.compile(rf'(.*?)@"?({"|".join(map(re.escape, INTRINSICS))})[\w.]*"?\((.*)')
# Numba's wrappers and run-time library.
BOOKKEEPING = re.compile(
    r"_ZN7cpython|cfunc\.|NRT_|nrt_|__gufunc__|\.dtor|numba_|_ZN5numba2np5ufunc"
)
UNNAMED_DATA = "<data>"


def read_llvm(
    text: str, entry: str, pointers: Mapping[str, str], on_cpu: bool
) -> tuple[list[Access], list[Instruction]]:
    """`pointers` names the arrays behind the entry's arguments, such as {"%arg.x.4": "x"}.

    The CPU's IR is optimised, and an access counts if its address comes from array data. The GPU
    compilers keep theirs to themselves, so in their input all counts but the stack and results.
    """
    accesses, instructions = [], []
    # Each of several joined modules numbers its metadata from 0.
    for module in re.split(r"^; ModuleID", text, flags=re.M):
        lines = _Lines(module)
        for name, header, body in FUNCTION.findall(module):
            if BOOKKEEPING.match(name):
                continue
            rows = [match for match in map(STATEMENT.fullmatch, body.split("\n")) if match]
            data = {v for v in VALUE.findall(header) if re.search(r"^%arg\..*\.4$", v)}
            stack = {row[1] for row in rows if row[2] == "alloca"} | {'%".ret"', "%.ret"}
            # A prange loop is a generated function, which keeps the arrays' names but no lines.
            is_prange = "__numba_parfor_gufunc" in name
            data -= {"%arg.sched.4"} if is_prange else set()
            names = pointers if name == entry or is_prange else {}
            origins = spread([*names, *data, UNNAMED_DATA] if on_cpu else stack, _users(rows))
            for row in rows:
                where = None if is_prange else lines.users_line(row[3])
                file, line = (where.file, where.line) if where else (None, None)
                shown = ATTACHMENTS.sub("", row[0].strip())
                edge = on_cpu and row[3].startswith("volatile ")
                instructions.append(Instruction(row[2], shown, file, line, edge))
                for op, address, nbytes, kind in _movements(row[2], ATTACHMENTS.sub("", row[3])):
                    roots = origins.get(address, set())
                    if bool(roots) == on_cpu:
                        space = "global" if on_cpu else "generic"
                        access = Access(op, space, nbytes, kind, shown, None, file, line, edge)
                        accesses.append(traced(access, {names.get(root) for root in roots}))
    return accesses, instructions


def _arguments(text: str) -> list[str]:
    """Split at the commas that are in no bracket."""
    parts, depth, start = [], 0, 0
    for mark in re.finditer(r'"[^"]*"|[][(){}<>,]', text):
        depth += (mark[0] in "[({<") - (mark[0] in "])}>")
        if mark[0] == "," and depth == 0:
            parts.append(text[start : mark.start()].strip())
            start = mark.end()
    return [*parts, text[start:].strip()]


def _last_value(operand: str) -> str:
    return "".join(VALUE.findall(operand)[-1:])


def _users(rows: list[re.Match[str]]) -> dict[str, list[str]]:
    users = defaultdict(list)
    for result, opcode, operands in (row.groups() for row in rows):
        if opcode == "getelementptr":
            users[_last_value("".join(_arguments(operands)[1:2]))].append(result)
        elif opcode in CARRIERS:
            for value in VALUE.findall(operands):
                users[value].append(result)
        elif opcode == "load" and operands.startswith("ptr,"):
            users[UNNAMED_DATA].append(result)  # the data of an array allocated here
    users[UNNAMED_DATA] += {
        v for row in rows for v in VALUE.findall(row[3]) if v.startswith("@.const.array.data")
    }
    return users


def _movements(opcode: str, operands: str) -> Iterator[tuple[str, str, int | None, str]]:
    """(op, address, bytes, kind)"""
    if opcode in ("load", "store", "atomicrmw", "cmpxchg"):
        first, second = [*_arguments(QUALIFIERS.sub("", operands, count=1)), ""][:2]
        is_atomic = opcode not in ("load", "store")
        value, address = (second, first) if is_atomic else (first, second)
        if nbytes := _nbytes(value):
            yield "atomic" if is_atomic else opcode, _last_value(address), nbytes, "plain"
    elif opcode == "call" and (call := INTRINSIC.match(operands)):
        arguments = _arguments(call[3])
        for op, position, kind in INTRINSICS[call[2]]:
            moved = TYPE.search(call[1] if op == "load" else arguments[0])
            nbytes = _nbytes(moved[0], kind == "gather") if moved and kind != "bulk" else None
            address = _last_value("".join(arguments[position : position + 1]))
            yield op, address, nbytes, "bulk" if kind == "bulk" else "plain"


def _nbytes(typed_value: str, one_lane: bool = False) -> int | None:
    """None for pointers, which are never array data."""
    if typed_value.startswith(("{", "[")):  # a complex number, or a tuple
        fields = typed_value[1:].split("}")[0].split("]")[0]
        repeat = re.match(r"(\d+) x (.*)", fields)
        sizes = [_nbytes(field) or 0 for field in _arguments(repeat[2] if repeat else fields)]
        return sum(sizes) * (int(repeat[1]) if repeat else 1) or None
    match = TYPE.match(typed_value)
    if not match or typed_value[match.end() :].startswith(">*"):
        return None
    bits = int(match["bits"]) if match["bits"] else FLOAT_BITS[match["float"]]
    return -(-bits * (1 if one_lane else int(match["lanes"] or 1)) // 8)


class _Lines:
    """The source lines in a module's debug metadata."""

    def __init__(self, module: str) -> None:
        self.nodes = {
            number: {name: text or value for name, text, value in FIELD.findall(fields)}
            for number, _, fields in METADATA.findall(module)
        }
        self.known: dict[str, Location | None] = {}

    def users_line(self, operands: str) -> Location | None:
        attached = re.search(r"!dbg !(\d+)", operands)
        if not attached:
            return None
        if attached[1] not in self.known:
            frames: list[Location] = []
            node = self.nodes.get(attached[1])
            while node and len(frames) < 64:
                frames.append(Location(self._file(node), int(node.get("line", 0))))
                node = self.nodes.get(node.get("inlinedAt", ""))
            self.known[attached[1]] = users_location(frames)
        return self.known[attached[1]]

    def _file(self, location: dict[str, str]) -> str:
        scope = self.nodes.get(location.get("scope", ""), {})
        file = self.nodes.get(scope.get("file", ""), {})
        path = os.path.join(file.get("directory", ""), file.get("filename", ""))
        return ESCAPES.sub(
            lambda run: bytes.fromhex(run[0].replace("\\", "")).decode(errors="replace"), path
        )
