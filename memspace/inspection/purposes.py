"""Finds the accesses in PTX whose width is set by what they serve, from where their values go."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator

from ..vector.emit.threads import WARP_THREADS
from .origins import pointer_users, spread
from .ptx import IDENTIFIER, Function, Module, Statement
from .ptx_memory import address_operand, ptx_movement

# What lies between a fragment's load and its product moves bits, and computes nothing.
REARRANGING = ("mov", "prmt", "cvt", "selp", "shl", "and", "or", "bfi", "lop3")
ACROSS_WARP = ("shfl.", "redux.")
MAX_WARPS = 1024 // WARP_THREADS


def find_purposes(module: Module, function: Function) -> dict[int, str]:
    """By position among the function's statements."""
    return dict((*_operand_loads(function), *_reduction_accesses(module, function)))


def _names(*operands: str) -> list[str]:
    return IDENTIFIER.findall(" ".join(operands))


def _operand_loads(function: Function) -> Iterator[tuple[int, str]]:
    made_from: dict[str, list[str]] = defaultdict(list)
    for statement in function.statements:
        if statement.opcode.startswith("mma."):
            for role, operand in zip("ab", statement.operands[1:], strict=False):
                made_from[f"operand {role}"] += _names(operand)
        elif statement.opcode.partition(".")[0] in REARRANGING:
            for result in _names(*statement.operands[:1]):
                made_from[result] += _names(*statement.operands[1:])
    served = spread(("operand a", "operand b"), made_from)
    for position, statement in enumerate(function.statements):
        if wmma := re.match(r"wmma\.load\.([ab])\.", statement.opcode):
            yield position, f"operand {wmma[1]}"
        elif statement.opcode.startswith(("ld.", "ldmatrix.")):
            for register in _names(*statement.operands[:1]):
                yield from ((position, role) for role in sorted(served[register]))


def _reduction_accesses(module: Module, function: Function) -> Iterator[tuple[int, str]]:
    """Those to a shared variable that has a slot for each warp, and holds only warps' results."""
    warp_results = _warp_results(function)
    variables = spread(module.shared_bytes, pointer_users(function))
    positions: dict[str, list[int]] = defaultdict(list)
    slot_bytes: dict[str, int] = defaultdict(int)
    holds_more = set()
    for position, statement in enumerate(function.statements):
        moved = ptx_movement(statement)
        if moved is None or moved.space != "shared":
            continue
        address = address_operand(statement, moved)
        for variable in (each for name in _names(address) for each in variables[name]):
            positions[variable].append(position)
            if moved.op != "load":
                end = _offset(address) + (moved.nbytes or 0)
                slot_bytes[variable] = max(slot_bytes[variable], end)
                if not warp_results.issuperset(_names(*statement.operands[1:])):
                    holds_more.add(variable)
    for variable in positions.keys() - holds_more:
        if module.shared_bytes[variable] == MAX_WARPS * slot_bytes[variable]:
            yield from ((position, "reduction") for position in positions[variable])


def _warp_results(function: Function) -> set[str]:
    """The registers that are computed from other lanes' values."""
    users: dict[str, list[str]] = defaultdict(list)
    for statement in function.statements:
        for source in _value_sources(statement):
            users[source] += _names(statement.operands[0])
    return set(spread(["other lanes"], users))


def _value_sources(statement: Statement) -> list[str]:
    if any(operand.startswith("[") for operand in statement.operands):
        return []
    if statement.opcode.startswith(ACROSS_WARP) and statement.operands:
        return ["other lanes"]
    return _names(*statement.operands[1:])


def _offset(address: str) -> int:
    offset = re.search(r"\+\s*(\d{1,9})\s*\]", address)
    return int(offset[1]) if offset else 0
