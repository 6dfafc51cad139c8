"""Assertions, the table and the picture."""

import sys

import numpy as np
import pytest
from numba import cuda

import memspace as ms

load4 = ms.Load(ms.float32, 4)


def kernel(x, y):
    lane = cuda.threadIdx.x
    tile = ms.shared_array(128, ms.float32)
    tile[lane * 4] = x[lane * 2]
    y[lane] = load4.masked(x, lane * 4).sum()


FIRST = kernel.__code__.co_firstlineno + 3


@pytest.fixture(scope="module")
def trace():
    return ms.trace(kernel, 1, 32, np.ones(127, np.float32), np.zeros(32, np.float32))


def test_the_table(trace):
    title, _, *rows = str(trace).splitlines()
    assert title == "kernel: grid 1, block 32"
    assert [row[6:75] for row in rows] == [
        "op     space   array  bytes  requests  sectors  ideal  conflict  edge",
        "load   global  x          4         1        8      4         -     -",
        "store  shared  tile       4         1        -      -     4-way     -",
        "load   global  x         16         1       16     16         -     -",
        "load   global  x          4         3        1      1         -  1/32",
        "store  global  y          4         1        4      4         -     -",
    ]
    assert (int(rows[1][:6]), rows[1][77:]) == (FIRST, "tile[lane * 4] = x[lane * 2]")


@pytest.mark.parametrize(
    ("assertion", "failing", "passing", "problem", "row"),
    [
        ("assert_coalesced", 1.9, 2, "at most 1.9 x the ideal sectors", "8      4"),
        ("assert_no_bank_conflicts", 3, 4, "no bank conflict over 3-way", "4-way"),
        ("assert_no_edge_path", 0, 1, "at most 0 calls on an edge path, but 1", "1/32"),
    ],
)
def test_a_failure_lists_only_the_offending_line(trace, assertion, failing, passing, problem, row):
    check = getattr(trace, assertion)
    assert check(passing) is trace
    with pytest.raises(AssertionError):
        check()
    with pytest.raises(AssertionError, match=f"kernel: expected {problem}") as caught:
        check(failing)
    _, _, offender = str(caught.value).splitlines()
    assert row in offender and "lane" in offender
    with pytest.raises(ValueError, match="must be at least"):
        check(float("nan"))


@pytest.mark.parametrize(
    ("assertion", "selection"),
    [
        ("assert_coalesced", {"space": "shared"}),
        ("assert_no_bank_conflicts", {"array": "x"}),
        ("assert_no_edge_path", {"array": "misspelt"}),
        ("assert_no_races", {"op": "load"}),
    ],
)
def test_an_assertion_with_nothing_to_check_fails(trace, assertion, selection):
    with pytest.raises(AssertionError, match=r"there is no .* to check"):
        getattr(trace.select(**selection), assertion)()


def test_selections_and_totals(trace):
    assert (trace.sectors, trace.ideal_sectors, len(trace.requests)) == (31, 27, 7)
    assert (trace.wavefronts, trace.bank_conflicts, trace.conflict_ways) == (4, 3, 4)
    assert trace.select(line=FIRST + 1, op="load", edge=False).sectors == 16
    assert trace.select(space=ms.MemorySpace.SHARED).sectors == 0
    with pytest.raises(ValueError, match="op='read' is none of load, store, atomic"):
        trace.select(op="read")


def test_the_picture_puts_each_lane_over_its_sector_and_bank(trace, tmp_path):
    image = pytest.importorskip("matplotlib.image")
    from memspace.tracing.picture import CONFLICTING, USED, WASTED

    figure = trace.select(line=FIRST).plot(tmp_path / "trace.png")
    pixels = image.imread(tmp_path / "trace.png")

    def colour(axes, column, lane):
        x, y = axes.transData.transform((column, lane + 0.5))
        red, green, blue, _ = np.rint(pixels[-int(y) - 1, int(x)] * 255).astype(int)
        return f"#{red:02x}{green:02x}{blue:02x}"

    sectors, banks = figure.axes
    assert "8 sectors, ideal 4" in sectors.get_title("left")
    assert [colour(sectors, 1 + byte / 32, 5) for byte in (10, 14, 18)] == [USED, WASTED, "#ffffff"]
    assert [colour(banks, bank + 0.5, 9) for bank in (4, 5)] == [CONFLICTING, "#ffffff"]
    with pytest.raises(ValueError, match="0 rows"):
        trace.select(line=1).plot()


def test_drawing_without_matplotlib_names_the_extra(trace, monkeypatch):
    monkeypatch.delitem(sys.modules, "memspace.tracing.picture", raising=False)
    monkeypatch.setitem(sys.modules, "matplotlib.figure", None)
    with pytest.raises(ImportError, match="pip install matplotlib"):
        trace.plot()
