"""The table of tuned block configurations, and its file."""

from __future__ import annotations

import json
import os
import tempfile
from dataclasses import asdict, dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from ..vector.arch import Arch
from ..vector.errors import PolicyError
from ..vector.scalars import as_scalar
from ..vector.static import one_of, whole_number
from .team import MAX_BLOCK_THREADS

FORMAT_VERSION = 1
BLOCKED_ALGORITHMS = ("direct", "vectorize", "transpose", "warp_transpose")
SCALAR_BYTES = (1, 2, 4, 8)
SHIPPED_PATH = Path(__file__).with_name("tuned.json")
PATH_VARIABLE = "MEMSPACE_TUNING"


@dataclass(frozen=True)
class BlockConfig:
    """`ms.BlockLoad(scalar, *config)` takes it."""

    threads: int
    items: int
    algorithm: str

    def __post_init__(self) -> None:
        whole_number("threads", self.threads, 1, MAX_BLOCK_THREADS)
        whole_number("items", self.items)
        one_of("algorithm", self.algorithm, BLOCKED_ALGORITHMS)

    def __iter__(self) -> Any:
        return iter((self.threads, self.items, self.algorithm))


@dataclass(frozen=True)
class TunedRow:
    sm: int
    scalar_bytes: int
    config: BlockConfig
    card: str
    gigabytes_per_second: float

    def __post_init__(self) -> None:
        whole_number("sm", self.sm)
        one_of("scalar_bytes", self.scalar_bytes, SCALAR_BYTES)


@dataclass(frozen=True)
class TuningTable:
    """Measured rows, and a fallback for one-byte scalars where there is none."""

    rows: tuple[TunedRow, ...]
    fallback: BlockConfig

    def lookup(self, scalar: Any, arch: Arch | str | None) -> BlockConfig:
        scalar = as_scalar(scalar)
        arch = arch if isinstance(arch, Arch | None) else Arch.parse(arch)
        key = arch and arch.sm, scalar.unit_bytes
        row = next((row for row in self.rows if (row.sm, row.scalar_bytes) == key), None)
        config, item_bits = (row.config, row.scalar_bytes * 8) if row else (self.fallback, 8)
        return replace(config, items=max(config.items * item_bits // scalar.bits, 1))

    def with_rows(self, rows: list[TunedRow]) -> TuningTable:
        merged = {(row.sm, row.scalar_bytes): row for row in (*self.rows, *rows)}
        return replace(self, rows=tuple(merged[key] for key in sorted(merged)))

    @classmethod
    def read(cls, path: str | Path) -> TuningTable:
        try:
            stored = json.loads(Path(path).read_bytes())
            one_of("format", stored["format"], (FORMAT_VERSION,))
            rows = (
                TunedRow(**{**row, "config": BlockConfig(**row["config"])})
                for row in stored["rows"]
            )
            return cls(tuple(rows), BlockConfig(**stored["fallback"]))
        except (OSError, ValueError, TypeError, KeyError, RecursionError) as problem:
            reason = f"it lacks {problem}." if isinstance(problem, KeyError) else str(problem)
            raise PolicyError(
                f"{path} is not a tuning table that this memspace reads: {reason.rstrip('.')}. "
                "Run `memspace tune --output` with a new file's name."
            ) from None

    def write(self, path: str | Path) -> None:
        """A reader sees the old file or the new one, never a part."""
        path = Path(path).resolve()
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            draft = Path(folder, path.name)
            with draft.open("w") as file:
                print(
                    json.dumps({"format": FORMAT_VERSION, **asdict(self)}, indent=2),
                    file=file,
                    flush=True,
                )
                os.fsync(file.fileno())
            draft.replace(path)
        _read_once.cache_clear()


_read_once = cache(TuningTable.read)


def active_path() -> Path:
    return Path(os.environ.get(PATH_VARIABLE) or SHIPPED_PATH)


def active_table() -> TuningTable:
    return _read_once(active_path())


def tuned(scalar: Any, arch: str | None = None) -> BlockConfig:
    """The fastest block measured for a scalar on an architecture, such as "sm_90".

    Without one, or where nothing was measured, it is the table's fallback.
    """
    return active_table().lookup(scalar, arch)
