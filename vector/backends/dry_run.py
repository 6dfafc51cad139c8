"""The builder that emits nothing: running an emitter on it finds the result type, or a refusal."""

from __future__ import annotations

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from ..emit.values import Value
from ..scalars import Scalar, int32


def _nothing(*args: Any, **kwargs: Any) -> None:
    return None


class DryRun:
    """It poses as a CPU with threads: a result's type may not depend on the target."""

    arch = None
    simd = True
    permutes_bytes = False
    has_float16 = True
    takes_any_alignment = True

    def __init__(self, typing_context: Any) -> None:
        self.typing_context = typing_context

    def __getattr__(self, primitive: str) -> Callable[..., None]:
        return _nothing

    def when(self, condition: None, body: Callable[[], Any], otherwise: Any) -> Any:
        body()
        return otherwise

    def repeat(self, body: Callable[[Any], Any], state: Any) -> Any:
        return body(state)[1]

    def for_each(self, count: None, body: Callable[[None], Any]) -> Any:
        return body(None)

    def without_gil(self, condition: None, body: Callable[[], Any]) -> Any:
        return body()

    def simulated_thread(self) -> Any:
        unknown = Value.of(int32, None)
        return SimpleNamespace(
            index=unknown,
            block_threads=unknown,
            warp_threads=unknown,
            sync_block=_nothing,
            exchange=_nothing,
            once_per_warp=lambda work, agreed: work(),
            block_agrees=lambda numbers: True,
            shared_place=_nothing,
            state=None,
        )

    def lacks_ufunc(self, callee: Any, signature: Any) -> bool:
        return False

    def tuple_items(self, tuple_type: Any, handle: None) -> list[None]:
        return [None] * len(tuple_type)

    def array_parts(self, array_type: Any, item: Scalar, handle: None) -> Any:
        return None, [None] * array_type.ndim, [None] * array_type.ndim
