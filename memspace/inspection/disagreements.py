"""Where one level of the compiler changed the widths that the level above asked for."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable

from .records import Access, Note

Place = tuple[str | None, int | None, str]  # file, line, op


def _place(access: Access) -> Place:
    return access.file, access.line, access.op


def _note(topic: str, message: str, place: Place) -> Note:
    file, line, _ = place
    return Note(topic, message, file, (line,) if line else ())


def _counted(widths: Iterable[int]) -> str:
    counts = sorted(Counter(widths).items(), reverse=True)
    return " and ".join(f"{count} x {nbytes}" for nbytes, count in counts) + " bytes"


def llvm_against_ptx(llvm: list[Access], ptx: list[tuple[Access, bool]]) -> list[Note]:
    """Compares each line's widest access. `ptx` says of each access whether it is inline PTX."""
    asked: dict[Place, int] = defaultdict(int)
    given: dict[Place, int] = defaultdict(int)
    for widest, accesses in (asked, llvm), (given, [a for a, inline in ptx if not inline]):
        for access in accesses:
            if access.line and access.nbytes and access.space != "local":
                widest[_place(access)] = max(widest[_place(access)], access.nbytes)
    return [
        _note(
            "split" if given[place] < nbytes else "merged",
            f"The widest {place[2]} has {nbytes} bytes in the LLVM IR "
            f"and {given[place]} in the PTX.",
            place,
        )
        for place, nbytes in asked.items()
        if given.get(place, nbytes) != nbytes
    ]


def ptx_against_sass(ptx: list[tuple[Access, list[Access]]]) -> list[Note]:
    """`ptx` pairs each PTX access with the machine accesses that it became."""
    main = [(access, became) for access, became in ptx if access.nbytes and not access.edge]
    # Of several merged accesses, only one is named as the source of the result.
    merged = {
        (access.op, access.space, access.array)
        for access, became in main
        if any((each.nbytes or 0) > (access.nbytes or 0) for each in became)
    }
    notes = []
    for access, became in main:
        asked = access.nbytes or 0
        widths = [each.nbytes or 0 for each in became if each.op == access.op]
        subject = f"A PTX {access.op} of {asked} bytes"
        subject += f" on {access.array}" if access.array else f" in {access.space} memory"
        if not widths:
            # Constants become operands, and a local array that fits becomes registers.
            expected = access.space in ("const", "local")
            if expected or (access.op, access.space, access.array) in merged:
                continue
            topic, outcome = "removed", "has no machine instruction of its own"
        elif max(widths) > asked:
            topic, outcome = "merged", f"is part of one of {max(widths)} in the machine code"
        elif min(widths) < asked:
            topic = "split" if len(widths) > 1 else "narrowed"
            outcome = f"is {_counted(widths)} in the machine code"
        else:
            continue
        notes.append(_note(topic, f"{subject} {outcome}.", _place(access)))
    return list(dict.fromkeys(notes))
