"""Reads nvdisasm's listing: the instructions, their lines, and what each does to memory."""

from __future__ import annotations

import re
from dataclasses import dataclass

from .records import InspectionError, Location, Movement
from .sources import unescape_path, users_location

PTX_SECTION_PREFIX = ".nv_debug_ptx_txt"
SECTION = re.compile(r"\s*\.section\s+([^,\s]+)")
POSITION = re.compile(r'\s*//## File "(.*?)", line (\d{1,9})')
ADDRESSED = re.compile(r"\s*/\*[0-9a-f]{4,}\*/")
INSTRUCTION = re.compile(r"\s*((?:@!?\w+\s+)?([A-Z][\w.]*)[^;]*);")
# nvdisasm takes the last backslash in a file's name for the end of its folder.
MISREAD_ESCAPE = re.compile(r"(?<=\\[23][0-7]{2})/(?=2[0-7]{2}[^/]*$)")
ANNOTATION = re.compile(r"\(\*.*?\*\)")

# (op, space, kind)
INSTRUCTIONS = {
    "LD": ("load", "generic", "plain"),
    "ST": ("store", "generic", "plain"),
    "LDG": ("load", "global", "plain"),
    "STG": ("store", "global", "plain"),
    "LDGMC": ("load", "global", "plain"),
    "LDS": ("load", "shared", "plain"),
    "STS": ("store", "shared", "plain"),
    "LDL": ("load", "local", "plain"),
    "STL": ("store", "local", "plain"),
    "LDC": ("load", "const", "plain"),
    "LDCU": ("load", "const", "plain"),
    "ULDC": ("load", "const", "plain"),
    "ATOM": ("atomic", "generic", "plain"),
    "ATOMG": ("atomic", "global", "plain"),
    "ATOMS": ("atomic", "shared", "plain"),
    "RED": ("atomic", "global", "plain"),
    "REDG": ("atomic", "global", "plain"),
    "LDSM": ("load", "shared", "matrix"),
    "STSM": ("store", "shared", "matrix"),
    "LDTM": ("load", "tensor", "matrix"),
    "STTM": ("store", "tensor", "matrix"),
    "LDGSTS": ("load", "global", "async"),
    "STAS": ("store", "shared", "async"),
    "REDAS": ("atomic", "shared", "async"),
    "UBLKCP.S.G": ("load", "global", "bulk"),
    "UBLKCP.G.S": ("store", "global", "bulk"),
    "UBLKCP.S.S": ("load", "shared", "bulk"),
    "UBLKRED.G.S": ("atomic", "global", "bulk"),
    "UBLKRED.S.S": ("atomic", "shared", "bulk"),
    "UMEMSETS": ("store", "shared", "bulk"),
    "UTMALDG": ("load", "global", "bulk"),
    "UTMASTG": ("store", "global", "bulk"),
    "UTMAREDG": ("atomic", "global", "bulk"),
    "TEX": ("load", "texture", "plain"),
    "TLD": ("load", "texture", "plain"),
    "TLD4": ("load", "texture", "plain"),
    "TXD": ("load", "texture", "plain"),
    "SULD": ("load", "texture", "plain"),
    "SUST": ("store", "texture", "plain"),
    "SUATOM": ("atomic", "texture", "plain"),
    "SURED": ("atomic", "texture", "plain"),
}
# An opcode that looks like this and is not in the table is an error, not a missing row.
LOOKS_LIKE_MEMORY = re.compile(r"(?!LDGDEPBAR$|REDUX$)(U?LD|U?ST|ATOM|RED|UBLKCP|UBLKRED)")
USER_CONSTANT_BANK = "c[0x3]"  # the other banks hold parameters and the compiler's own tables
WIDTH = re.compile(r"(?:BF|[USF])?(8|16|32|64|128|256)(?:[xX]([248]))?")
TENSOR_WORDS = {"16dp128bit": 2, "16dp256bit": 4}


@dataclass(frozen=True)
class MachineInstruction:
    opcode: str
    text: str
    location: Location | None
    ptx_position: Location | None  # the cubin's section of PTX text, and the line in it


def parse_sass(listing: str) -> dict[str, list[MachineInstruction]]:
    """The instructions of each function in the output of `nvdisasm -c -gi -gp`."""
    functions: dict[str, list[MachineInstruction]] = {}
    current: list[MachineInstruction] | None = None
    frames: list[Location] = []
    location = ptx_position = None
    for row in listing.split("\n"):
        if address := ADDRESSED.match(row):
            instruction = INSTRUCTION.match(ANNOTATION.sub("", row[address.end() :]))
            if not instruction or current is None:
                raise InspectionError(f"Cannot read this machine code: {row.strip()[:80]!r}.")
            if frames:  # a position holds until the next one
                location, frames = users_location(frames), []
            text = " ".join(instruction[1].split())
            current.append(MachineInstruction(instruction[2], text, location, ptx_position))
        elif position := POSITION.match(row):
            if position[1].startswith(PTX_SECTION_PREFIX):
                ptx_position = Location(position[1], int(position[2]))
            elif "\0" not in position[1]:
                file = unescape_path(MISREAD_ESCAPE.sub(r"\\", position[1]))
                frames.append(Location(file, int(position[2])))
        elif section := SECTION.match(row):
            current = functions.setdefault(section[1].removeprefix(".text."), [])
            location = ptx_position = None
    if not any(functions.values()):
        raise InspectionError("The disassembly holds no machine code.")
    return functions


def reached_from(entry: str, functions: dict[str, list[MachineInstruction]]) -> list[str]:
    """The names of a kernel and of the functions that it calls or takes the address of."""
    reached = [entry]
    for name in reached:
        mentioned = {m for i in functions[name] for m in re.findall(r"\(([\w$]+)", i.text)}
        reached += sorted((mentioned & functions.keys()) - set(reached))
    return reached


def sass_movement(instruction: MachineInstruction) -> Movement | None:
    name, *modifiers = instruction.opcode.split(".")
    row = INSTRUCTIONS.get(name) or INSTRUCTIONS.get(".".join([name, *modifiers[:2]]))
    if row is None:
        if LOOKS_LIKE_MEMORY.match(name):
            raise InspectionError(
                f"memspace does not know the memory instruction {instruction.text!r}, "
                "so its report would be incomplete."
            )
        return None
    op, space, kind = row
    never_runs = instruction.text.startswith("@!PT ")  # ptxas pads cp.async with these
    if never_runs or (space == "const" and USER_CONSTANT_BANK not in instruction.text):
        return None
    return Movement(op, space, _nbytes(modifiers, space, kind), kind)


def _nbytes(modifiers: list[str], space: str, kind: str) -> int | None:
    if kind == "bulk" or space == "texture":
        return None
    if space == "tensor":
        repeats = next((int(m[1:]) for m in modifiers if re.fullmatch(r"x\d{1,3}", m)), 1)
        return 4 * repeats * next((TENSOR_WORDS[m] for m in modifiers if m in TENSOR_WORDS), 1)
    if kind == "matrix":
        matrices = next((int(m) for m in modifiers[1:] if m in ("2", "4")), 1)
        return matrices * (8 if "MT1616" in modifiers else 4)
    widths = [match for match in map(WIDTH.fullmatch, modifiers) if match]
    return max((int(w[1]) * int(w[2] or 1) // 8 for w in widths), default=4)
