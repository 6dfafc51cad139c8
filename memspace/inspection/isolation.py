"""Lets a compiler run for a GPU that is not there, and leave no trace."""

from __future__ import annotations

import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

from .sources import is_library


@contextmanager
def replaced(owner: Any, name: str, replacement: Callable[..., Any]) -> Iterator[None]:
    """Replace a function for this thread only: others may be launching real kernels."""
    original, thread = getattr(owner, name), threading.get_ident()
    active = True

    def choose(*args: Any, **kwargs: Any) -> Any:
        # A module first imported meanwhile may keep this function for good.
        ours = active and threading.get_ident() == thread
        return (replacement if ours else original)(*args, **kwargs)

    setattr(owner, name, choose)
    try:
        yield
    finally:
        active = False
        setattr(owner, name, original)


@contextmanager
def hushed() -> Iterator[None]:
    """Hide the warnings that only inspection would provoke."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*Could not find source for function")
        warnings.filterwarnings("ignore", "Not adding .* as it is not optimizable")
        yield


def forgiving_source(lowering: Any, finder: str) -> AbstractContextManager[None]:
    """For line numbers, a compiler parses a function's lines alone: a lambda's may not be valid."""
    find = getattr(lowering, finder)

    def find_or_not(function: Any) -> Any:
        try:
            return find(function)
        except SyntaxError:
            return None

    return replaced(lowering, finder, find_or_not)


def with_line_info(options: dict[str, Any]) -> dict[str, Any]:
    return {**options, "lineinfo": not options.get("debug")}


@contextmanager
def fresh_callees(
    dispatcher_class: type,
    compile_method: str,
    recompile: Callable[[Any, Any], Any],
    **options: Any,
) -> Iterator[None]:
    """Make each function that the kernel calls forget its code, and remember it afterwards.

    Code lowered for one architecture must not serve another, in either direction. Catching callees
    as they are typed finds those in globals, closures, modules and `@overload`s alike. The caller
    holds the compiler's lock. `recompile` redoes one signature of a function that declared them.
    """
    saved: dict[int, tuple[Any, dict[str, Any], bool]] = {}

    def forget(callee: Any) -> None:
        if id(callee) in saved:
            return
        state = vars(callee)
        saved[id(callee)] = callee, dict(state), callee._can_compile
        declared = [] if callee._can_compile else list(callee.overloads.values())
        state.pop("_device_dispatcher", None)
        callee.overloads = {}
        callee.targetoptions = {**callee.targetoptions, **options}
        if not is_library(callee.py_func.__code__.co_filename):
            callee.targetoptions = with_line_info(callee.targetoptions)
        for result in declared:
            recompile(callee, result.signature)

    def after_forgetting(method: Callable[..., Any]) -> Callable[..., Any]:
        def call(callee: Any, *args: Any, **kwargs: Any) -> Any:
            forget(callee)
            return method(callee, *args, **kwargs)

        return call

    try:
        with ExitStack() as stack:
            for name in ("get_call_template", compile_method):
                method = after_forgetting(getattr(dispatcher_class, name))
                stack.enter_context(replaced(dispatcher_class, name, method))
            yield
    finally:
        for callee, state, could_compile in saved.values():
            callee._can_compile = could_compile
            vars(callee).update(state)
            if "_device_dispatcher" not in state:
                vars(callee).pop("_device_dispatcher", None)
