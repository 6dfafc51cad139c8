"""What no fragment's policy may ask for."""

from __future__ import annotations

from typing import Any

from ..policies.plan import Request
from ..vector.errors import PolicyError


def refuse_bad_request(
    name: str, request: Request, access_size: int, complaints: dict[str, Any]
) -> None:
    """Raise the first complaint that applies: of a plan's own, and then of those that all share."""
    shared = {
        f"the fragment fixes access_size at {access_size}: leave it out.": (
            request.access_size not in (None, access_size)
        ),
        "cache, max_bytes and packing are for vectors: leave them out.": (
            request.cache or request.max_bytes != 16 or request.packing != "low_first"
        ),
    }
    for complaint, applies in (complaints | shared).items():
        if applies:
            raise PolicyError(f"{name}: {complaint}")
