"""Puts a launch's arrays where a GPU would have them, and brings the results back."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..vector.host_memory import aligned_empty
from .arrays import TracedArray
from .recorder import Allocation
from .records import TraceError

DEVICE_ALIGN_BYTES = 256  # what cudaMalloc promises


@dataclass(frozen=True, eq=False)
class DeviceView:
    """A view of a host array, to be taken after the array's copy to the device."""

    whole: np.ndarray
    view: np.ndarray

    def __getitem__(self, index: Any) -> DeviceView:
        view = self.view[index]
        is_view = isinstance(view, np.ndarray) and np.may_share_memory(view, self.whole)
        if not is_view and np.size(view):
            raise TraceError(f"The index {index!r} makes a copy, but must make a view: use slices.")
        return DeviceView(self.whole, view)

    @property
    def T(self) -> DeviceView:
        return DeviceView(self.whole, self.view.T)


def on_device(array: np.ndarray) -> DeviceView:
    """Stands for `cuda.to_device(array)`: a slice of it keeps its offset and strides in a trace.

    The kernel's results are copied back to `array`.
    """
    if not isinstance(array, np.ndarray):
        raise TypeError(f"on_device takes a NumPy array, not a {type(array).__name__}.")
    return DeviceView(array, array)


def _bytes_of(array: np.ndarray) -> np.ndarray:
    return array.reshape(-1, order="A").view(np.uint8)


class DeviceMemory:
    def __init__(self, rebind: Callable[[Any], Any]) -> None:
        self._rebind = rebind
        self._copies: dict[Hashable, tuple[np.ndarray, Allocation]] = {}

    @property
    def allocations(self) -> list[Allocation]:
        return [allocation for _, allocation in self._copies.values()]

    def argument(self, name: str, value: Any) -> Any:
        """What the kernel gets for a value."""
        if isinstance(value, tuple):
            parts = [self.argument(f"{name}[{k}]", part) for k, part in enumerate(value)]
            return getattr(value, "_make", tuple)(parts)
        if isinstance(value, np.ndarray):
            value = on_device(value)
        elif type(value).__name__ == "FakeCUDAArray":  # the simulator's, perhaps a slice of one
            whole = value._ary
            while isinstance(whole.base, np.ndarray):
                whole = whole.base
            value = DeviceView(whole, value._ary)
        if isinstance(value, DeviceView):
            return TracedArray(self._copy(name, value))
        if hasattr(value, "__cuda_array_interface__") or hasattr(value, "__dlpack__"):
            raise TraceError(
                f"{name} is a {type(value).__name__}, but a trace runs on the CPU: pass a NumPy "
                "array, or for a view, on_device(array)[...] from memspace.tracing."
            )
        return self._rebind(value)

    def _copy(self, name: str, value: DeviceView) -> np.ndarray:
        whole, view = value.whole, value.view
        if not whole.flags.forc:
            raise TraceError(
                f"{name} is not contiguous, so a launch could not copy it to the device: to trace "
                "a view, slice on_device(array) from memspace.tracing."
            )
        key = whole.ctypes.data, whole.nbytes
        if key not in self._copies:
            memory = aligned_empty(whole.nbytes, np.uint8, DEVICE_ALIGN_BYTES)
            memory[:] = _bytes_of(whole)
            self._copies[key] = whole, Allocation(name, "global", memory)
        elif whole.flags.writeable:
            self._copies[key] = whole, self._copies[key][1]
        allocation = self._copies[key][1]
        if name not in allocation.name.split("/"):
            allocation.name += f"/{name}"
        offset_bytes = view.ctypes.data - whole.ctypes.data if view.size else 0
        copy = np.ndarray(view.shape, view.dtype, allocation.memory, offset_bytes, view.strides)
        copy.flags.writeable = view.flags.writeable
        return copy

    def copy_back(self) -> None:
        # Only the bytes that changed, and all found first: host arrays may overlap.
        pairs = [(_bytes_of(host), device.memory) for host, device in self._copies.values()]
        for host, device, changed in [(*pair, pair[0] != pair[1]) for pair in pairs]:
            if changed.any():
                host[changed] = device[changed]
