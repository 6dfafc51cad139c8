"""The trace is held to counters that Nsight Compute read, by benchmarks/trace_against_ncu.py."""

import json
import runpy
from collections import Counter
from pathlib import Path

import pytest

from memspace.tracing import Request

BENCHMARK = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "trace_against_ncu.py"))
LAUNCHES = json.loads(Path(__file__).with_name("ncu_counters.json").read_text())["launches"]
NAMED = {label: counters for label, counters in LAUNCHES if isinstance(label, str)}
TABLES = [(*label, counters) for label, counters in LAUNCHES if not isinstance(label, str)]


@pytest.mark.parametrize("name", BENCHMARK["named_launches"]())
def test_a_named_pattern_has_the_measured_counters(name):
    assert BENCHMARK["predict"](*BENCHMARK["named_launches"]()[name]) == NAMED[name]


def test_atomics_on_any_addresses_have_the_measured_counters():
    adds = [row for row in TABLES if row[0] == "add"]
    assert len(adds) == 28
    for *table, counters in adds:
        assert BENCHMARK["predict"](*BENCHMARK["table_launch"](*table)) == counters, table


def test_loads_and_stores_on_any_addresses_have_the_measured_counters():
    """Straight from the addresses: there are too many to run each kernel."""
    moves = [row for row in TABLES if row[0] == "move"]
    assert len(moves) == 186
    for _, nbytes, slots, counters in moves:
        addresses = {lane: slot * nbytes for lane, slot in enumerate(slots) if slot >= 0}
        predicted = Counter({"load requests": 1, "load sectors": 4})  # reading the table
        for op in ("load", "store"):
            in_global = Request(0, 0, op, "global", nbytes, addresses)
            in_shared = Request(0, 0, op, "shared", nbytes, addresses)
            predicted[f"{op} requests"] += 1
            predicted[f"{op} sectors"] += in_global.sectors
            predicted[f"{op} wavefronts"] += in_shared.wavefronts
            predicted[f"{op} bank_conflicts"] += in_shared.bank_conflicts
        assert dict(+predicted) == counters, (nbytes, slots)
