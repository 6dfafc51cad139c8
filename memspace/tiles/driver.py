"""Calls to the CUDA driver, in the context that the user's compiler has made current."""

from __future__ import annotations

from typing import Any


def call_driver(name: str, *arguments: Any) -> Any:
    from cuda.bindings import driver

    status, *results = getattr(driver, name)(*arguments)
    if status:
        raise RuntimeError(f"The CUDA driver's {name} failed: {status.name}.")
    return results[0] if results else None
