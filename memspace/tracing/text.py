"""A trace as a table for the terminal."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Sequence

from ..terminal import aligned_table, excerpt
from .records import Line, Location, Race


def _per_request(line: Line, count: int) -> str:
    return f"{round(count / len(line.requests), 1):g}" if line.space == "global" else "-"


def conflict(ways: int) -> str:
    return {0: "-", 1: "none"}.get(ways, f"{ways}-way")


# After the line's number: each column's heading, its alignment and its cell.
COLUMNS: list[tuple[str, str, Callable[[Line], object]]] = [
    ("op", "<", lambda line: line.op),
    ("space", "<", lambda line: line.space),
    ("array", "<", lambda line: line.array),
    ("bytes", ">", lambda line: line.nbytes),
    ("requests", ">", lambda line: len(line.requests)),
    ("sectors", ">", lambda line: _per_request(line, line.sectors)),
    ("ideal", ">", lambda line: _per_request(line, line.ideal_sectors)),
    ("conflict", ">", lambda line: conflict(line.conflict_ways)),
    ("edge", ">", lambda line: f"{line.edge_calls}/{line.calls}" if line.edge else "-"),
    ("source", "<", lambda line: excerpt(line.source)),
]


def place(file: str, line: int) -> str:
    return f"{os.path.basename(file)}:{line}"


def table(lines: Sequence[Line]) -> str:
    has_one_file = len({line.file for line in lines}) == 1
    rows = [["line", *(heading for heading, _, _ in COLUMNS)]]
    for line in lines:
        number = str(line.line) if has_one_file else place(line.file, line.line)
        rows.append([number, *(str(cell(line)) for _, _, cell in COLUMNS)])
    return aligned_table(rows, [">", *(align for _, align, _ in COLUMNS)])


def race_list(races: Iterable[Race]) -> str:
    def sentence(race: Race) -> str:
        one, other = (
            f"thread {each.thread} of block {each.block} ({place(each.file, each.line)})"
            for each in race.writers
        )
        more = f" {race.byte_count} bytes are written so." * (race.byte_count > 1)
        return (
            f"Race: {one} and {other} both write byte {race.first_byte} of {race.array}, "
            f"with no barrier between.{more}"
        )

    return "\n".join(map(sentence, races))


def left_out_note(locations: Sequence[Location]) -> str:
    places = ", ".join(place(*location) for location in locations)
    return f"Not counted: the matrix fragments at {places}." if locations else ""
