"""Gathers threads' accesses into warps' requests, and those into source lines."""

from __future__ import annotations

import linecache
from collections import defaultdict
from collections.abc import Hashable, Iterable
from typing import NamedTuple

from ..vector.emit.threads import WARP_THREADS
from .records import OPS, Access, Line, Location, Request

# Keeps apart the arrays of one request, as in `(x if odd else y)[i]`, wherever the host put them.
_ARRAY_SPACING_BYTES = 1 << 40


class _Expression(NamedTuple):
    location: Location
    op: str
    space: str
    array: str


def _request(together: list[Access]) -> Request:
    first = together[0]
    arrays = list(dict.fromkeys(each.array_address for each in together))
    addresses = {
        each.thread % WARP_THREADS: arrays.index(each.array_address) * _ARRAY_SPACING_BYTES
        + (each.address - each.array_address)
        for each in together
    }
    warp = first.thread // WARP_THREADS
    return Request(first.block, warp, first.op, first.space, first.nbytes, addresses)


def _calls(accesses: Iterable[Access]) -> set[Hashable]:
    return {(each.block, each.thread, each.call) for each in accesses}


def group_lines(accesses: Iterable[Access]) -> tuple[Line, ...]:
    by_request: dict[Hashable, list[Access]] = defaultdict(list)
    for access in sorted(accesses, key=lambda each: (each.block, each.thread)):
        warp = access.thread // WARP_THREADS
        by_request[access.block, warp, access.call, access.step].append(access)

    rows: dict[tuple[_Expression, bool, int], list[list[Access]]] = defaultdict(list)
    calls: dict[_Expression, set[Hashable]] = defaultdict(set)
    for together in by_request.values():
        first, array = together[0], "/".join(sorted({each.array for each in together}))
        expression = _Expression(first.location, first.op, first.space, array)
        rows[expression, first.edge, first.nbytes].append(together)
        calls[expression] |= _calls(together)

    lines = [
        Line(
            *expression.location,
            linecache.getline(*expression.location).strip(),
            expression.op,
            expression.space,
            expression.array,
            nbytes,
            edge,
            len(calls[expression]),
            len(_calls(each for together in requests for each in together)) if edge else 0,
            tuple(map(_request, requests)),
        )
        for (expression, edge, nbytes), requests in rows.items()
    ]
    lines.sort(key=lambda a: (a.file, a.line, OPS.index(a.op), a.array, a.edge, -a.nbytes))
    return tuple(lines)
