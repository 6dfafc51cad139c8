"""The tuning table's file, the command that writes it, and the sweep behind that."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numba import cuda

import memspace as ms
from memspace.cli import main
from memspace.tiles.tuning_table import SHIPPED_PATH, TunedRow, TuningTable

# Users keep such files: every later release must open this one, so never edit it.
SAMPLE = Path(__file__).with_name("fixtures") / "tuned_format_1.json"
NEW_ROW = TunedRow(90, 4, ms.BlockConfig(32, 2, "vectorize"), "Another card", 5)


def spoiled(old, new):
    assert old in SAMPLE.read_text()
    return SAMPLE.read_text().replace(old, new).encode()


BAD_FILES = {
    "empty": (b"", "Expecting value"),
    "cut short": (SAMPLE.read_bytes()[:200], "line"),
    "not text": (b"\x80\x81\x82\x83", "decode"),
    "not an object": (b"[]", "list"),
    "nested without end": (b"[" * 100_000, "recursion"),
    "a later format": (spoiled('"format": 1', '"format": 2'), "format is 2"),
    "no format": (spoiled('"format": 1,', ""), "lacks 'format'"),
    "no fallback": (spoiled("fallback", "other"), "lacks 'fallback'"),
    "rows in an object": (b'{"format": 1, "rows": {"a": 1}, "fallback": {}}', "mapping"),
    "an unknown field": (spoiled('"card"', '"board"'), "board"),
    "an unknown algorithm": (spoiled("direct", "striped"), "algorithm is 'striped'"),
    "too many threads": (spoiled("256", "2048"), "threads is 2048"),
    "no items": (spoiled('"items": 8', '"items": 0'), "items is 0"),
    "a fraction": (spoiled('"items": 8', '"items": 8.5'), "items is 8.5"),
    "an odd scalar": (spoiled('"scalar_bytes": 4', '"scalar_bytes": 3'), "scalar_bytes is 3"),
    "a named architecture": (spoiled("90", '"sm_90"'), "sm is 'sm_90'"),
}


@pytest.fixture
def path(tmp_path, monkeypatch):
    """A copy of the sample, in use."""
    path = tmp_path / "table.json"
    path.write_bytes(SAMPLE.read_bytes())
    monkeypatch.setenv("MEMSPACE_TUNING", str(path))
    return path


def test_format_1_opens_and_the_variable_chooses_it(path, monkeypatch):
    assert tuple(ms.tuned(ms.float32, "sm_90")) == (64, 8, "direct")
    assert tuple(ms.tuned(ms.int4, "sm_90a")) == (128, 128, "vectorize")
    assert tuple(ms.tuned(ms.float16, "sm_90")) == (256, 16, "transpose")
    assert (
        tuple(ms.tuned(ms.float32, "sm_80")) == tuple(ms.tuned("float32")) == (256, 8, "transpose")
    )
    monkeypatch.setenv("MEMSPACE_TUNING", "")
    assert ms.tuned(ms.uint8) == TuningTable.read(SHIPPED_PATH).fallback


def test_a_round_trip_is_seen_at_once(path):
    assert ms.tuned(ms.int32, "sm_90") != NEW_ROW.config
    old = TuningTable.read(path)
    new = old.with_rows([NEW_ROW])
    new.write(path)
    assert TuningTable.read(path) == new and new.rows == (old.rows[0], NEW_ROW)
    assert json.loads(path.read_text())["format"] == 1
    assert ms.tuned(ms.int32, "sm_90") == NEW_ROW.config


def test_a_failed_write_keeps_the_old_file(path, monkeypatch):
    def fail(descriptor):
        raise OSError("the disk is full")

    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(OSError, match="full"):
        TuningTable.read(path).with_rows([NEW_ROW]).write(path)
    assert path.read_bytes() == SAMPLE.read_bytes() and list(path.parent.iterdir()) == [path]


def test_a_write_follows_a_link_and_leaves_a_reader_alone(path):
    link = path.with_name("link.json")
    link.symlink_to(path)
    with path.open("rb") as reader:
        TuningTable.read(link).with_rows([NEW_ROW]).write(link)
        assert reader.read() == SAMPLE.read_bytes()
    assert link.is_symlink() and NEW_ROW in TuningTable.read(path).rows


@pytest.mark.parametrize("kind", BAD_FILES)
def test_a_bad_file_is_named_and_left_alone(path, kind, capsys):
    contents, reason = BAD_FILES[kind]
    path.write_bytes(contents)
    with pytest.raises(ms.PolicyError, match=rf"table\.json is not a tuning table.*{reason}"):
        ms.tuned(ms.float32)
    assert main(["tune"]) == 2 and "is not a tuning table" in capsys.readouterr().err
    assert path.read_bytes() == contents


def test_a_missing_file_is_not_passed_over(path):
    path.unlink()
    with pytest.raises(ms.PolicyError, match="No such file"):
        ms.tuned(ms.float32)


def test_tune_without_a_gpu(path):
    result = subprocess.run(
        [sys.executable, "-m", "memspace", "tune"],
        env={**os.environ, "CUDA_VISIBLE_DEVICES": ""},
        capture_output=True,
        text=True,
    )
    sentence = "memspace: tune times kernels on a GPU, and there is none here.\n"
    assert (result.returncode, result.stderr) == (2, sentence)
    assert path.read_bytes() == SAMPLE.read_bytes()


@pytest.mark.parametrize("sizes, complaint", [([], "no configurations"), ([3], "whole bytes")])
def test_a_sweep_with_nothing_to_time(monkeypatch, sizes, complaint):
    monkeypatch.setattr("memspace.tiles.sweep.call_driver", lambda *arguments: None)
    with pytest.raises(ms.PolicyError, match=complaint):
        ms.sweep(lambda size: ms.Store(ms.int4, size), sizes)


def test_a_sweep_without_a_gpu_says_so_before_it_builds_a_launch():
    command = [sys.executable, "-c", "import memspace as ms; ms.sweep(lambda n: 1 / n, [0])"]
    hidden = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    errors = subprocess.run(command, env=hidden, capture_output=True, text=True).stderr
    assert errors.splitlines()[-1].startswith("RuntimeError: sweep times launches on a CUDA GPU")


def test_a_sweep(gpu):
    if gpu.compile_only:
        pytest.skip("there is no CUDA GPU here")
    out = gpu.cuda.to_device(np.zeros(32, np.uint8))

    def make_launch(size):
        store = ms.Store(ms.uint4, size)

        def kernel(out):
            store(out, cuda.grid(1) * size, store.access_type.fill(size))

        return lambda: gpu.jit(kernel)[1, 8](out)

    timings = ms.sweep(make_launch, [8, 3, 2], repeats=3)
    assert sorted(timing.config for timing in timings) == [2, 8]  # 3 is no whole number of bytes
    assert 0 < timings[0].seconds <= timings[1].seconds
    assert out.copy_to_host().tolist() == [0x22] * 8 + [0x88] * 24


def test_an_architecture_is_a_name():
    with pytest.raises(ValueError, match="such as 'sm_90'"):
        ms.tuned(ms.uint8, 90)
