"""A CPU without F16C, FMA, SSE4 or POPCNT gives the same bits."""

import os
import subprocess
import sys
from pathlib import Path

TESTS = [
    "test_arithmetic.py::test_operations[njit-float16]",
    "test_arithmetic.py::test_operations[njit-float64]",
    "test_conversions.py::test_pairs[njit-float16]",
    "test_conversions.py::test_pairs[njit-float32]",
]


def test_a_generic_cpu():
    result = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", *(f"tests/vector/{name}" for name in TESTS)],
        cwd=Path(__file__).parents[2],
        env={**os.environ, "NUMBA_CPU_NAME": "generic"},
        capture_output=True,
        text=True,
    )
    assert f"{len(TESTS)} passed" in result.stdout, result.stdout + result.stderr
