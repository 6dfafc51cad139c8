"""`Load` and `Store`."""

from __future__ import annotations

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

from ..vector.errors import PolicyError
from ..vector.operation import operation
from ..vector.scalars import as_scalar
from ..vector.static import Static, one_of, whole_number
from ..vector.vectors import Vector
from .cache_hints import checked_hints
from .plan import Fragment, Plan, Request
from .spaces import FragmentKind, MemorySpace
from .vector_plan import WIDTH_NEEDS, VectorPlan
from .views import numba_view


@dataclass(frozen=True, init=False, repr=False)
class Policy(Static):
    """A way to move values, chosen on the host and called in a kernel.

    `access_size` counts scalars, and fills 16 bytes if left out. `cache` is one of PTX's hints or
    a tuple of them. `checked=False` removes the run-time checks. `max_bytes` caps the width of an
    access, and so the alignment that it needs. `packing` names the order of sub-byte scalars.
    """

    request: Request
    fragment: Fragment | None

    def __init__(
        self,
        scalar: Any,
        access_size: int | None = None,
        space: MemorySpace | str = MemorySpace.GENERIC,
        fragment: Fragment | None = None,
        *,
        cache: str | tuple[str, ...] | None = None,
        checked: bool = True,
        max_bytes: int = 16,
        packing: str = "low_first",
    ) -> None:
        if not isinstance(fragment, Fragment | None):
            raise PolicyError(
                f"fragment is {fragment!r}, but must be such as ms.Wmma(...).a('row')."
            )
        name = next(kind.__name__ for kind in type(self).__mro__ if Policy in kind.__bases__)
        space = MemorySpace.of(space)
        request = Request(
            name,
            scalar if isinstance(scalar, Vector) else as_scalar(scalar),
            None if access_size is None else whole_number("access_size", access_size),
            space,
            checked_hints(cache, "load" if name == "Load" else "store", space),
            one_of("checked", checked, (True, False)),
            one_of("max_bytes", max_bytes, WIDTH_NEEDS),
            packing,
        )
        self._set(request=request, fragment=fragment)
        self._set(request=replace(request, access_size=self.plan.access_size))

    @cached_property
    def plan(self) -> Plan:
        """The instructions that serve this policy."""
        return self.fragment.plan(self.request) if self.fragment else VectorPlan(self.request)

    @property
    def scalar(self) -> Any:
        return self.request.scalar

    @property
    def access_size(self) -> int:
        return self.plan.access_size

    @property
    def nbytes(self) -> int:
        return self.plan.nbytes

    @property
    def space(self) -> MemorySpace:
        return self.request.space

    @property
    def cache(self) -> tuple[str, ...]:
        return self.request.cache

    @property
    def checked(self) -> bool:
        return self.request.checked

    @property
    def kind(self) -> FragmentKind:
        return self.plan.kind

    @property
    def access_type(self) -> Any:
        """The `Vector` or fragment type that is moved."""
        return self.plan.access_type

    def view(self, array: Any) -> Any:
        """A zero-copy view that Numba accepts, of an array whose real dtype suits this policy."""
        return numba_view(array, self.plan.caller.scalar, self.request.policy_name)

    @operation
    def overhang(self, array: Any, index: Any, align: Any = None) -> Any:
        """The scalars from the last multiple of `align` bytes, or of the width, up to `index`.

        Start a loop of masked calls that many scalars early, and every interior one is aligned.
        """
        if not isinstance(self.plan, VectorPlan):
            raise self.plan.caller.refuse("overhang is for vectors: a fragment must be aligned.")
        return self.plan.overhang(array, index, align)

    def __repr__(self) -> str:
        request = self.request
        parts = [f"{request.scalar}, {self.access_size}, {request.space.value}"]
        parts += [f"fragment={self.fragment}"] * bool(self.fragment)
        for field in fields(Request)[4:]:
            if getattr(request, field.name) != field.default:
                parts.append(f"{field.name}={getattr(request, field.name)!r}")
        return f"<{request.policy_name}({', '.join(parts)}): {self.plan.instructions}>"


class Load(Policy):
    """Reads a vector or a matrix fragment. See `Policy` for the parameters."""

    @operation
    def __call__(self, array: Any, index: Any) -> Any:
        """Exactly this access, or an error: in bounds, contiguous and aligned."""
        return self.plan.load(array, index)

    @operation
    def masked(
        self, array: Any, index: Any, fill: Any = 0, end: Any = None, where: Any = True
    ) -> Any:
        """Any position, alignment and stride. Lanes outside `0:end` read as `fill`."""
        return self.plan.load_masked(array, index, fill, end, where)


class Writes(Static):
    """The calls of a policy that writes."""

    plan: Any

    @operation
    def __call__(self, array: Any, index: Any, value: Any) -> None:
        """Exactly this access, or an error: in bounds, contiguous and aligned."""
        self.plan.store(array, index, value)

    @operation
    def masked(
        self, array: Any, index: Any, value: Any, end: Any = None, where: Any = True
    ) -> None:
        """Any position, alignment and stride. Lanes outside `0:end` are not written."""
        self.plan.store_masked(array, index, value, end, where)


class Store(Policy, Writes):
    """Writes a vector or an accumulator. See `Policy` for the parameters."""
