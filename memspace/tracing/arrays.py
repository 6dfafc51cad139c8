"""The array that a traced kernel sees: plain indexing reports to the thread's recorder."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from typing import Any

import numpy as np

from .recorder import current_recorder
from .records import TraceError

_DESCRIPTIONS = {"shape", "strides", "size", "ndim", "dtype", "itemsize", "nbytes", "flags"}
_VIEWS = {"T", "real", "imag"}
_VIEW_METHODS = {"view", "reshape", "ravel", "transpose"}


class TracedArray:
    """An array, a slice of one, or one record. Policies know it as the simulator's kind."""

    __cuda_ndarray__ = True
    _ary: np.ndarray

    def __init__(self, array: np.ndarray) -> None:
        vars(self)["_ary"] = array

    def select(self, index: Any) -> np.ndarray:
        """A view of what the index names, 0-d for an item, with no access."""
        if isinstance(index, str):
            return self._ary[index]
        parts = [
            part if part is None or part is ... or isinstance(part, slice) else operator.index(part)
            for part in (index if isinstance(index, tuple) else (index,))
        ]
        return self._ary[tuple(parts) if ... in parts else (*parts, ...)]

    def __getitem__(self, index: Any) -> Any:
        view = self.select(index)
        if view.ndim or view.dtype.names:
            return TracedArray(view)
        report("load", view)
        return view[()]

    def __setitem__(self, index: Any, value: Any) -> None:
        view = self.select(index)
        if view.ndim:
            values = np.broadcast_to(_loaded(value), view.shape)
            for position in np.ndindex(view.shape):
                TracedArray(view)[position] = values[position]
        elif view.dtype.names:
            for name in view.dtype.names:
                TracedArray(view)[name] = value[name]
        else:
            report("store", view)
            view[()] = _loaded(value)

    def __len__(self) -> int:
        return len(self._ary)

    def __iter__(self) -> Iterator[Any]:
        return (self[position] for position in range(len(self)))

    def __getattr__(self, name: str) -> Any:
        if name in (self._ary.dtype.names or ()):
            return self[name]
        if name in _DESCRIPTIONS:
            return getattr(self._ary, name)
        if name in _VIEWS:
            return TracedArray(getattr(self._ary, name))
        if name in _VIEW_METHODS:
            return lambda *args: self._view(name, *args)
        raise AttributeError(
            f"A trace cannot follow an array's .{name}: index the array item by item."
        )

    def __setattr__(self, name: str, value: Any) -> None:
        self[name] = value

    def _view(self, method: str, *args: Any) -> TracedArray:
        view = getattr(self._ary, method)(*(map(as_dtype, args) if method == "view" else args))
        if view.size and not np.may_share_memory(view, self._ary):
            raise TraceError(f"{method} would copy this array, which a kernel cannot: index it.")
        return TracedArray(view)


def as_dtype(kind: Any) -> np.dtype:
    """From NumPy's type, or either compiler's."""
    if isinstance(kind, type | np.dtype | str):
        return np.dtype(kind)
    return kind.dtype if hasattr(kind, "fields") else np.dtype(str(kind))


def report(op: str, item: np.ndarray) -> None:
    recorder = current_recorder()
    assert recorder is not None
    # Numba moves the halves of a complex number apart.
    nbytes = item.itemsize // 2 if item.dtype.kind == "c" else item.itemsize
    for offset in range(0, item.itemsize, nbytes):
        recorder.access(op, item.__array_interface__["data"][0] + offset, nbytes)


def _loaded(value: Any) -> Any:
    if not isinstance(value, TracedArray):
        return value
    for position in np.ndindex(value.shape):
        report("load", value.select(position))
    return value._ary.copy()
