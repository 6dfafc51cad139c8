"""GPU architectures, and which one the current compilation is for."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

OLDEST_SM = 75


@dataclass(frozen=True)
class Arch:
    """`sm_90a` is `Arch(90, "a")`. The suffix unlocks instructions of that chip alone."""

    sm: int
    suffix: str = ""

    @classmethod
    def parse(cls, name: str) -> Arch:
        match = re.fullmatch(r"sm_([0-9]{2,3})([af]?)", name) if isinstance(name, str) else None
        if not match or int(match[1]) < OLDEST_SM:
            raise ValueError(
                f"{name!r} is not an architecture that memspace supports: "
                f"name one from sm_{OLDEST_SM} up, such as 'sm_90' or 'sm_100a'."
            )
        return cls(int(match[1]), match[2])

    @property
    def compute_capability(self) -> tuple[int, int]:
        return self.sm // 10, self.sm % 10

    def __str__(self) -> str:
        return f"sm_{self.sm}{self.suffix}"


@dataclass(frozen=True)
class Needs:
    """The architectures that have an instruction: all from `sm` up, or `only` those named."""

    sm: int = OLDEST_SM
    only: tuple[str, ...] = ()

    def met_by(self, arch: Arch) -> bool:
        return str(arch) in self.only if self.only else arch.sm >= self.sm

    def __str__(self) -> str:
        return ", ".join(self.only) or f"sm_{self.sm} and later"


pinned_arch: ContextVar[Arch | None] = ContextVar("pinned_arch", default=None)


@contextmanager
def compiling_for(arch: Arch) -> Iterator[None]:
    """Tell the back ends the exact target, whose suffix the compilers drop on the way down."""
    token = pinned_arch.set(arch)
    try:
        yield
    finally:
        pinned_arch.reset(token)
