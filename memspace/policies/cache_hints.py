"""PTX's qualifiers for global loads and stores, and which of them go together."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import combinations
from typing import Any

from ..vector.arch import Needs
from ..vector.emit.memory import ORDERINGS
from ..vector.errors import PolicyError
from ..vector.static import one_of
from .spaces import MemorySpace


@dataclass(frozen=True)
class CacheHint:
    name: str
    group: str  # an access takes one hint of a group
    operations: tuple[str, ...] = ("load", "store")
    excludes: tuple[str, ...] = ()  # other groups and hints
    needs: Needs = Needs()


_LOAD, _STORE = ("load",), ("store",)
_L1_POLICIES = ("evict_normal", "evict_first", "evict_last", "evict_unchanged", "no_allocate")

# In the order in which PTX writes them.
CACHE_HINTS = {
    hint.name: hint
    for hint in (
        CacheHint("volatile", "order", excludes=("operator", "nc", "L1")),
        CacheHint("relaxed.gpu", "order", excludes=("operator", "nc")),
        CacheHint("ca", "operator", _LOAD),
        CacheHint("cg", "operator"),
        CacheHint("cs", "operator"),
        CacheHint("lu", "operator", _LOAD, excludes=("nc",)),
        CacheHint("cv", "operator", _LOAD, excludes=("nc",)),
        CacheHint("wb", "operator", _STORE),
        CacheHint("wt", "operator", _STORE),
        CacheHint("nc", "nc", _LOAD),
        *(CacheHint(f"L1::{policy}", "L1", excludes=("operator",)) for policy in _L1_POLICIES),
        CacheHint("L2::64B", "L2", _LOAD),
        CacheHint("L2::128B", "L2", _LOAD),
        CacheHint("L2::256B", "L2", _LOAD, needs=Needs(80)),
    )
}


def checked_hints(cache: Any, operation: str, space: MemorySpace) -> tuple[str, ...]:
    """The names in `cache`, in PTX's order, if an access can take them all."""
    given = () if cache is None else cache if isinstance(cache, tuple | list) else (cache,)
    known = [name for name, hint in CACHE_HINTS.items() if operation in hint.operations]
    wanted = {one_of(f"A {operation}'s cache hint", name, known) for name in given}
    hints = [CACHE_HINTS[name] for name in known if name in wanted]
    if wanted.difference(ORDERINGS) and space not in (MemorySpace.GLOBAL, MemorySpace.GENERIC):
        raise PolicyError(
            f"cache is {cache!r}, but {space.value} memory has no cache: leave it out."
        )
    if "nc" in wanted and space is not MemorySpace.GLOBAL:
        raise PolicyError("cache='nc' reads global memory alone: add space='global'.")
    for first, second in combinations(hints, 2):
        if first.group in (second.group, *second.excludes) or second.group in first.excludes:
            raise PolicyError(
                f"cache has {first.name!r} and {second.name!r}, which no access takes together: "
                "keep one."
            )
    return tuple(hint.name for hint in hints)
