"""What a policy was asked for, and the interface of the plan that answers."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

from ..vector.emit.records import RecordType
from ..vector.static import Static
from .rows import Caller
from .spaces import FragmentKind, MemorySpace


@dataclass(frozen=True)
class Request:
    """A policy's parameters, as given to `Load`, `Store` or `AtomicAdd`."""

    policy_name: str
    scalar: Any  # a `Scalar`, or for a fragment perhaps a packed word
    access_size: int | None
    space: MemorySpace
    cache: tuple[str, ...] = ()
    checked: bool = True
    max_bytes: int = 16
    packing: str = "low_first"

    @property
    def writes(self) -> bool:
        return not self.policy_name.endswith("Load")


class Plan:
    """Which instructions serve a request, and their emitters. Its `str` says so in a sentence."""

    kind: ClassVar[FragmentKind]
    request: Request
    access_type: RecordType
    access_size: int
    nbytes: int

    @property
    def instructions(self) -> str:
        raise NotImplementedError

    @cached_property
    def caller(self) -> Caller:
        request, moved = self.request, self.access_type
        name = f"{request.policy_name} of a {moved}"
        scalar = getattr(request.scalar, "scalar", request.scalar)
        return Caller(name, scalar, request.space.value, request.writes, request.checked)

    def admit(self, value: Any) -> None:
        self.caller.admit_value(value, self.access_type)

    def load(self, array: Any, index: Any) -> Any:
        raise NotImplementedError

    def store(self, array: Any, index: Any, value: Any) -> None:
        raise NotImplementedError

    def load_masked(self, array: Any, index: Any, fill: Any, end: Any, where: Any) -> Any:
        raise NotImplementedError

    def store_masked(self, array: Any, index: Any, value: Any, end: Any, where: Any) -> None:
        raise NotImplementedError


class Fragment(Static):
    """What `fragment=` takes: a warp's share of a matrix, which knows how it is moved."""

    def plan(self, request: Request) -> Plan:
        raise NotImplementedError
