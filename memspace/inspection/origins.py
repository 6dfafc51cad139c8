"""Traces an address in PTX back to the kernel parameter that it came from."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace

from .ptx import IDENTIFIER, Function, Module, Statement
from .records import Access, Parameter

# The operands through which a pointer reaches an instruction's result. Whatever is multiplied or
# shifted is an index.
POINTER_OPERANDS = {
    "mov": (1,),
    "cvta": (1,),
    "cvt": (1,),
    "add": (1, 2),
    "sub": (1,),
    "mad": (3,),
    "selp": (1, 2),
    "and": (1,),
    "or": (1, 2),
    "xor": (1,),
    "min": (1, 2),
    "max": (1, 2),
    "shfl": (1,),
}
LOADED = "<loaded from memory>"
LOW_BITS_MASK = re.compile(r"\d{1,9}|0[xX][0-9a-fA-F]{1,8}")


def spread(seeds: Iterable[str], users: Mapping[str, list[str]]) -> dict[str, set[str]]:
    """For each value, the seeds that flow into it. `users` maps a value to those made from it."""
    origins: dict[str, set[str]] = defaultdict(set)
    for seed in seeds:
        pending = [seed]
        while pending:
            value = pending.pop()
            if seed not in origins[value]:
                origins[value].add(seed)
                pending += users.get(value, ())
    return origins


def pointer_users(kernel: Function) -> dict[str, list[str]]:
    """For each register or variable, the addresses that may be made from it."""
    users: dict[str, list[str]] = defaultdict(list)
    for statement in kernel.statements:
        for source in _pointer_sources(statement):
            users[source] += IDENTIFIER.findall(statement.operands[0])
    return users


class Origins:
    """Ignores control flow: compilers give each PTX register one meaning."""

    def __init__(
        self, module: Module, kernel: Function, pointers: Mapping[int, Parameter] | None
    ) -> None:
        names = list(kernel.parameters)
        if pointers is None:
            self.parameters = {
                name: Parameter(_short_name(name, kernel))
                for name, declaration in kernel.parameters.items()
                if re.search(r"\.[ub]64\b|\[", declaration)
            }
            certain = _known_pointers(kernel)
        else:
            self.parameters = {names[k]: pointer for k, pointer in pointers.items()}
            certain = set(self.parameters)
        # A checked access that fails is sent to a harmless variable of ours, not another array.
        variables = {name for name in module.variables if "memspace" not in name}
        self.certain = certain | variables
        self.origins = spread([*self.parameters, *variables, LOADED], pointer_users(kernel))

    def of(self, address: str) -> set[str | None]:
        """The parameters' names, and None if it may come from elsewhere."""
        base = IDENTIFIER.search(address)
        origins = self.origins.get(base[0], set()) if base else set()
        found = map(self.parameters.get, origins & self.certain or origins)
        return {parameter.name if parameter else None for parameter in found}


def traced(access: Access, names: set[str | None]) -> Access:
    """The access, given the parameters that its address may come from."""
    array = next(iter(names)) if len(names) == 1 else None
    return replace(access, array=array, candidates=tuple(sorted(filter(None, names))))


def _pointer_sources(statement: Statement) -> list[str]:
    opcode, operands = statement.opcode, statement.operands
    name = opcode.partition(".")[0]
    if name == "ld" and len(operands) > 1:
        if ".param" in opcode:
            return IDENTIFIER.findall(operands[1])
        return [LOADED] if opcode.endswith("64") else []
    if name == "and" and LOW_BITS_MASK.fullmatch("".join(operands[2:])):
        return []  # an address's misalignment, which is an offset
    chosen = [operands[k] for k in POINTER_OPERANDS.get(name, ()) if k < len(operands)]
    return IDENTIFIER.findall(" ".join(chosen))


def _known_pointers(kernel: Function) -> set[str]:
    """The parameters that are declared as pointers, or converted as only a pointer is."""
    converted = {
        s.operands[-1] for s in kernel.statements if s.opcode.startswith("cvta.") and s.operands
    }
    known = {name for name, declaration in kernel.parameters.items() if ".ptr" in declaration}
    for statement in kernel.statements:
        if statement.opcode.startswith("ld.param") and converted & set(statement.operands[:1]):
            known.update(_pointer_sources(statement))
    return known


def _short_name(name: str, kernel: Function) -> str:
    return name.removeprefix(f"{kernel.name}_")
