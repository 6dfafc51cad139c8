"""The three ways to show a report, and its advice."""

import json
import runpy
from html.parser import HTMLParser

import pytest
from inspection.samples import WIDE_COPY, cuda_of, line_of

from memspace.inspection import inspect, inspect_ptx

MARKUP = "</td><script>alert(1)</script><img src=x>&amp;"
SOURCE = f"""def copy(x, y):
    y[0] = x[0]  # {MARKUP}
    y[1] = x[1]  # \x1b[2J
"""


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.texts = set(), []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)

    def handle_data(self, data):
        self.texts.append(data)


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    path = tmp_path_factory.mktemp("source") / "kernel é.py"
    path.write_text(SOURCE)
    kernel = cuda_of("numba-cuda").jit(runpy.run_path(str(path))["copy"])
    report = inspect(kernel, "int16[::1], int16[:]")
    path.write_text("# edited since\n")
    return report


def test_table(report):
    rows = str(report).splitlines()
    assert rows[0].startswith(f"copy on sm_90 (numba-cuda): {report.registers} registers")
    assert rows[2].split()[:6] == ["line", "op", "space", "bytes", "count", "array"]
    assert rows[3].split()[:8] == ["2", "load", "global", "2", "1", "x", "LDG.E.U16", "y[0]"]
    assert "\x1b" not in str(report)


def test_html_keeps_source_as_text(report):
    for html in report._repr_html_(), report.to_html():
        page = Page(html)
        assert not page.tags & {"script", "img"}
        assert SOURCE.splitlines()[1] in page.texts
        assert {access.instruction for access in report.accesses} <= set(page.texts)


def test_json(report):
    loaded = json.loads(report.to_json())
    assert loaded["registers"] == report.registers
    expected = [vars(a) | {"candidates": list(a.candidates)} for a in report.accesses]
    assert loaded["accesses"] == expected


def test_advice_names_the_cause_and_the_policy(report):
    (load,) = [note for note in report.advice if "from x" in note.message]
    assert (load.topic, load.lines) == ("narrow", (2, 3))
    assert 'ms.Load(ms.int16, 8, "global")' in load.message and "strided" not in load.message
    stores = [note for note in report.advice if note is not load]
    assert {line for note in stores for line in note.lines} == {2, 3}
    for note in stores:
        assert 'ms.Store(ms.int16, 8, "global")' in note.message and "strided" in note.message


def test_advice_on_generic_and_local_memory():
    cuda = cuda_of("numba-cuda")

    @cuda.jit
    def kernel(x, n):
        shared = cuda.shared.array(8, "int32")
        local = cuda.local.array(8, "int32")
        local[n & 7] = n
        either = shared if n > 9 else x
        either[0] = local[n >> 3]

    advice = {note.topic: note for note in inspect(kernel, "int32[::1], int32").advice}
    assert advice["generic"].lines == (line_of(kernel, "either[0]"),)
    assert 'space="global"' in advice["generic"].message
    assert "ms.Vector" in advice["local"].message


def test_wide_accesses_get_no_advice_and_ptx_cannot_quote_any_file(tmp_path):
    pytest.importorskip("cuda.bindings.nvjitlink")
    notes = tmp_path / "notes.txt"
    notes.write_text("private\n")
    text = WIDE_COPY.replace("    ld.global", "    .loc 1 1 0\n    ld.global")
    report = inspect_ptx(f'{text}.file 1 "{notes}"\n')
    assert report.accesses[0].line == 1
    assert report.advice == ()
    assert "private" not in str(report) + report.to_html()
