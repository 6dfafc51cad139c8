"""The `memspace` command."""

import json
import subprocess
import sys

import pytest
from inspection.samples import FIXTURES, cuda_of

from memspace.cli import main

KERNELS = """
from numba import cuda
print("imported")

@cuda.jit
def copy(x, y):
    y[0] = x[0]

@cuda.jit
def broken(x):
    x[0] = x.colour

if __name__ == "__main__":
    raise SystemExit("ran as a script")
"""
COPY = ["inspect", "cli_kernels.py:copy", "float16[::1], float16[::1]"]
PTX = str(FIXTURES / "triton_add.ptx")


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    cuda_of("numba-cuda")
    (tmp_path / "cli_kernels.py").write_text(KERNELS)
    (tmp_path / "cli_crash.py").write_text("1 / 0")
    (tmp_path / "bad.ptx").write_text("hello")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))


def test_python_m_prints_clean_json_and_exits_with_1_on_a_miss():
    command = [sys.executable, "-m", "memspace", *COPY, "--json", "--require-width", "16"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1
    assert [a["nbytes"] for a in json.loads(done.stdout)["accesses"]] == [2, 2]
    assert "y[0] = x[0]" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ([*COPY, "--arch", "sm_80", "--require-width", "2"], "copy on sm_80"),
        ([*COPY, "--show", "llvm"], "target triple"),
        (["explain", "float16", "8", "global", "--cache", "nc"], "LDG.E.128.CONSTANT"),
        (["explain", "int4", "16", "shared", "--store", "--masked"], "STS.64"),
        (["explain", "bin1", "1"], "<Load(bin1, 1, global)"),
        (["inspect", PTX, "--show", "ptx"], "ld.global.v4"),
        (["inspect", f"{PTX}:add", "--show", "sass"], "LDG.E.128"),
        (["inspect", PTX, "--html", "--require-width", "16", "--op", "load"], "<!doctype html>"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_output(arguments, expected, capsys):
    assert main(arguments) == 0
    assert expected in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ([], "required: command"),
        (["inspect", "kernels"], "neither file.py:kernel nor"),
        (["inspect", "gone.py:k", "int8"], "no file gone.py"),
        (COPY[:2], "name a kernel and its signature"),
        (["inspect", "cli_kernels.py:cpy", "int8"], "its kernels: copy, broken"),
        (["inspect", "cli_crash.py:k", "int8"], "raised ZeroDivisionError"),
        (["inspect", "cli_kernels.py:broken", "int8[:]"], "Unknown attribute 'colour'"),
        ([*COPY[:2], "half[::1]"], "no scalar type 'half'"),
        ([*COPY, "--arch", "hopper"], "'hopper' is not an architecture"),
        ([*COPY, "--json", "--show", "ptx"], "not allowed with"),
        ([*COPY, "--op", "load"], "--require-width"),
        (["explain", "int4", "3", "--store"], "int4"),
        (["explain", "float16", "8", "shared", "--cache", "nc"], "shared"),
        (["inspect", "bad.ptx"], "starts with a .version"),
        (["inspect", PTX, "--show", "llvm"], "has no llvm"),
        (["inspect", PTX, "--require-width", "0"], "not a positive integer"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_mistake_gets_one_line_and_status_2(arguments, expected, capsys):
    assert main(arguments) == 2
    out, err = capsys.readouterr()
    (line,) = err.removeprefix("imported\n").splitlines()
    assert expected in line and not out
