"""Values that kernels hold in variables: vectors, fragments and tiles."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar

from ..static import Static


class RecordType(Static):
    """The type of a record. Its constant attributes are the record's too."""

    record_class: ClassVar[type[Record]]

    def register_words(self, on_gpu: bool) -> int | None:
        """The 32-bit words that hold a record, or None where it is a pointer to its contents."""
        raise NotImplementedError

    def wrap(self, payload: Any) -> Any:
        return self.record_class(self, payload)


@dataclass(frozen=True, eq=False, repr=False)
class Record:
    """`payload` is a `Value` of words or a `Pointer`, as the type's `register_words` says."""

    type: Any
    payload: Any

    __array_ufunc__ = None  # so that NumPy's scalars leave `scalar * record` to us

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "type":
            raise AttributeError(name)
        return getattr(self.type, name)

    def __repr__(self) -> str:
        return f"a {self.type}"
