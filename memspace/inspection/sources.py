"""Which source line is the user's, and what it says."""

from __future__ import annotations

import linecache
import os
import re
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path

from ..vector import arch
from .records import Location

OUR_FOLDERS = (Path(__file__).resolve().parents[1], Path(arch.__file__).resolve().parent)
OTHER_LIBRARIES = re.compile(
    r"-packages/(numba|numba_cuda|numba_cuda_mlir|triton|cupy|nvidia)/"
    r"|/(cuda[^/]*|targets/[^/]+)/(bin/\.\./)?include/"
)
# PTX can name any file, and the report would quote it.
SOURCE_SUFFIXES = (".py", ".cu", ".cuh", ".c", ".cc", ".cpp", ".h", ".hpp")


@cache
def is_library(file: str) -> bool:
    path = Path(os.path.realpath(file))
    ours = os.path.isabs(file) and any(map(path.is_relative_to, OUR_FOLDERS))
    return ours or bool(OTHER_LIBRARIES.search(path.as_posix()))


@cache
def unescape_path(path: str) -> str:
    """PTX writes a path as C would, with its non-ASCII bytes in octal."""
    raw = re.sub(
        rb"\\(?:([0-3][0-7]{2})|([\\\"]))",
        lambda escape: escape[2] or bytes([int(escape[1], 8) or ord("?")]),
        path.encode(errors="replace"),
    )
    return raw.decode(errors="replace")


def users_location(frames: Sequence[Location]) -> Location | None:
    """Of an inlined call stack, innermost first, the innermost frame that the user wrote."""
    known = [Location(_own_name(f.file), f.line) for f in frames if f.line > 0]
    return next((f for f in known if not is_library(f.file)), known[-1] if known else None)


def _own_name(file: str) -> str:
    """Numba puts the working directory before names such as <stdin>, which are not files."""
    name = os.path.basename(file)
    return name if name.startswith("<") else file


def read_sources(files: Iterable[str | None]) -> dict[str, tuple[str, ...]]:
    sources = {}
    for file in filter(None, set(files)):
        is_notebook_cell = file in linecache.cache and not os.path.exists(file)
        if is_notebook_cell or (file.endswith(SOURCE_SUFFIXES) and os.path.isfile(file)):
            linecache.checkcache(file)
            sources[file] = tuple(line.rstrip() for line in linecache.getlines(file))
    return sources
