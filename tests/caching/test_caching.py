"""`cache=True` reloads what this memspace compiled, and nothing that another did."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import memspace as ms


class Installation:
    """A copy of memspace that a test can upgrade, and a cache that outlives the upgrade."""

    def __init__(self, folder):
        self.folder = folder
        shutil.copytree(Path(ms.__file__).parent, folder / "memspace")

    def change(self, path, line):
        with open(self.folder / "memspace" / path, "a") as file:
            print(line, file=file)

    def run(self, script, *arguments, **variables):
        """Whether each of the script's functions came from the cache."""
        path = os.pathsep.join([str(self.folder), *sys.path])
        variables |= {"PYTHONPATH": path, "NUMBA_CACHE_DIR": str(self.folder / "cache")}
        result = subprocess.run(
            [sys.executable, Path(__file__).with_name(script), *arguments],
            env={**os.environ, **variables},
            capture_output=True,
            text=True,
            timeout=100,
        )
        assert result.returncode == 0, result.stdout + result.stderr
        return json.loads(result.stdout)


@pytest.fixture
def installed(tmp_path):
    return Installation(tmp_path)


def test_njit(installed):
    def run(*checks, **variables):
        return installed.run("cached_on_cpu.py", *checks, **variables)

    everything = "globals", "passed", "fragments", "prange"
    first = run(*everything)
    assert len(first) == 6 and not any(first.values())
    assert run(*everything) == dict.fromkeys(first, True)
    assert run("prange") == {"parallel": True}  # with nothing else loaded to help it raise

    in_another_file = run("globals", "passed", CHOSEN_SIZE="2")
    assert [name for name, hit in in_another_file.items() if hit] == ["by_global", "by_callee"]

    installed.change("policies/rows.py", "# another commit, with the same release number")
    assert run("globals", "passed") == dict.fromkeys(in_another_file, False)


def check_kernel(installed, package, device):
    def was_cached():
        return installed.run("cached_on_gpu.py", package, device)["double"]

    assert not was_cached()
    assert was_cached()
    installed.change("vector/version.py", "VERSION += '.post1'")
    assert not was_cached()


def test_a_kernel_for_a_pretend_device(installed, compiler):
    pytest.importorskip(f"{compiler.package}.cuda")
    check_kernel(installed, compiler.package, "pretend")


def test_a_launched_kernel(installed, gpu):
    if gpu.compile_only:
        pytest.skip("there is no CUDA GPU here")
    check_kernel(installed, gpu.package, "real")
