"""What a PTX instruction does to memory."""

from __future__ import annotations

import re

from .ptx import Statement
from .records import InspectionError, Movement

# The first matching prefix decides: (op, kind, the space if the opcode cannot name another).
INSTRUCTIONS: dict[str, tuple[str, str, str | None] | None] = {
    "ld.": ("load", "plain", None),
    "ldu.": ("load", "plain", "global"),
    "st.bulk.": ("store", "bulk", "shared"),
    "st.async.": ("store", "async", None),
    "st.": ("store", "plain", None),
    "atom.": ("atomic", "plain", None),
    "red.": ("atomic", "plain", None),
    "multimem.ld_reduce.": ("load", "plain", "global"),
    "multimem.st.": ("store", "plain", "global"),
    "multimem.red.": ("atomic", "plain", "global"),
    "ldmatrix.": ("load", "matrix", "shared"),
    "stmatrix.": ("store", "matrix", "shared"),
    "wmma.load.": ("load", "matrix", None),
    "wmma.store.": ("store", "matrix", None),
    "tcgen05.ld.": ("load", "matrix", "tensor"),
    "tcgen05.st.": ("store", "matrix", "tensor"),
    "cp.async.ca.": ("load", "async", "global"),
    "cp.async.cg.": ("load", "async", "global"),
    "cp.async.bulk.commit_group": None,
    "cp.async.bulk.wait_group": None,
    "cp.async.bulk.prefetch.": None,
    "cp.async.bulk.": ("load", "bulk", None),
    "cp.reduce.async.bulk.": ("atomic", "bulk", None),
    "tex.": ("load", "plain", "texture"),
    "tld4.": ("load", "plain", "texture"),
    "suld.": ("load", "plain", "texture"),
    "sust.": ("store", "plain", "texture"),
    "sured.": ("atomic", "plain", "texture"),
}
PREFIX = re.compile("|".join(map(re.escape, INSTRUCTIONS)))
SPACE = re.compile(r"\.(global|shared|local|const|param)\b")
TYPE = re.compile(r"\.(?:bf|[bsuf])(8|16|32|64|128)(x2)?(?=\.|$)")
VECTOR = re.compile(r"\.v([248])\b")


def ptx_movement(statement: Statement) -> Movement | None:
    prefix = PREFIX.match(statement.opcode)
    row = INSTRUCTIONS[prefix[0]] if prefix else None
    spaces = SPACE.findall(statement.opcode) if row else []
    if row is None or "param" in spaces:
        return None
    op, kind, space = row
    if kind == "bulk" and space is None:  # the opcode names the destination, then the source
        op = "store" if op == "load" and spaces[:1] == ["global"] else op
        space = "global" if "global" in spaces else "shared"
    space = space or (spaces[0] if spaces else "generic")
    return Movement(op, space, _nbytes(statement, kind, space), kind)


def address_operand(statement: Statement, movement: Movement) -> str:
    """The bracketed address; of a copy's two, the one in `movement.space`."""
    addresses = [operand for operand in statement.operands if operand.startswith("[")]
    is_copy_in = statement.opcode.startswith("cp.") and movement.op == "load"
    return "".join(addresses[is_copy_in:][:1])


def _nbytes(statement: Statement, kind: str, space: str) -> int | None:
    opcode = statement.opcode
    if kind == "bulk" or space == "texture" or opcode.startswith("wmma."):
        return None  # a WMMA tile has no width until ptxas expands it
    if kind == "matrix":
        registers = next((o for o in statement.operands if o.startswith("{")), "")
        return 4 * (registers.count(",") + 1)
    if opcode.startswith("cp."):
        size = re.fullmatch(r"0[xX]0*(4|8|10)|(4|8|16)", "".join(statement.operands[2:3]))
        if not size:
            raise _unreadable(statement, "cp.async copies 4, 8 or 16 bytes")
        return int(size[0], 0)
    types, vector = TYPE.findall(opcode), VECTOR.search(opcode)
    if not types:
        raise _unreadable(statement, "it has no type")
    bits, lanes = int(types[-1][0]) * (2 if types[-1][1] else 1), int(vector[1]) if vector else 1
    if lanes == 8 and bits < 32 and opcode.startswith(("ld.", "st.")):
        # The assembler, which runs in this process, crashes on it.
        raise _unreadable(statement, ".v8 needs a 32-bit type")
    return lanes * bits // 8


def _unreadable(statement: Statement, problem: str) -> InspectionError:
    return InspectionError(
        f"Cannot read the PTX at line {statement.rows.start}, {statement.text[:60]!r}: {problem}."
    )
