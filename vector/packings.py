"""The orders in which libraries pack sub-byte scalars."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from .emit.values import Value
from .errors import PolicyError
from .scalars import Scalar
from .static import one_of


@dataclass(frozen=True)
class Packing:
    """A shuffle of the scalars within each `group_bytes`.

    Each swap exchanges the bits under a mask with those a distance above them. Done in order,
    they put stored words in logical order, lowest bits first.
    """

    name: str
    group_bytes: int
    swaps: tuple[tuple[int, int], ...] = ()

    def to_logical(self, words: Value) -> Value:
        return _swap(words, self.swaps)

    def to_stored(self, words: Value) -> Value:
        return _swap(words, self.swaps[::-1])


def _swap(words: Value, swaps: tuple[tuple[int, int], ...]) -> Value:
    for mask, distance in swaps:
        differences = (words ^ words >> distance) & mask
        words = words ^ differences ^ differences << distance
    return words


_NIBBLES = (0x0F0F0F0F, 4)
LOW_FIRST = Packing("low_first", 1)

# By name and scalar width.
_PACKINGS = {
    ("high_first", 4): Packing("high_first", 1, (_NIBBLES,)),
    ("high_first", 1): Packing("high_first", 1, (_NIBBLES, (0x33333333, 2), (0x55555555, 1))),
    ("awq", 4): Packing("awq", 4, ((0x0000FF00, 8), (0x00F000F0, 4))),
}


def find_packing(name: Any, scalar: Scalar) -> Packing:
    if one_of("packing", name, ("low_first", "high_first", "awq")) == LOW_FIRST.name:
        return LOW_FIRST
    if (name, scalar.bits) not in _PACKINGS:
        widths = " or ".join(str(bits) for known, bits in _PACKINGS if known == name)
        raise PolicyError(
            f"packing={name!r} orders scalars of {widths} bits, but {scalar} has {scalar.bits}: "
            "leave it out."
        )
    return _PACKINGS[name, scalar.bits]
