"""Imports run one way, and the package installs only itself."""

import ast
import graphlib
import shutil
import subprocess
import sys
import zipfile
from importlib.util import resolve_name
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
# Each part may import those before it.
LIBRARY = ("vector", "compilers", "policies", "fragments", "tiles")
TOOLS = ("support", "terminal", "inspection", "tracing", "testing", "cli", "__main__")
# These drive a compiler or the simulator from outside, and extend neither.
DRIVERS = (
    "memspace.inspection.with_",
    "memspace.tracing.blocks",
    "memspace.tracing.cuda_module",
)
PUBLIC_API = {"numba", "numba.njit", "numba.types"}


def source_files():
    """Each file's path in the installed package, and in the checkout."""
    for folder, installed in (("memspace", "memspace"), ("vector", "memspace/vector")):
        for path in (ROOT / folder).rglob("*"):
            if path.is_file() and "__pycache__" not in path.parts:
                yield Path(installed, path.relative_to(ROOT / folder)), path


MODULES = {
    ".".join(installed.with_suffix("").parts).removesuffix(".__init__"): path
    for installed, path in source_files()
    if path.suffix == ".py"
}


def statements(node):
    """All that can run, inside functions too."""
    for child in ast.iter_child_nodes(node):
        if not (isinstance(child, ast.If) and ast.unparse(child.test) == "TYPE_CHECKING"):
            yield child
            yield from statements(child)


def imports_of(module):
    """Our modules by their names, and others' with the name that is taken from them."""
    path = MODULES[module]
    package = module if path.name == "__init__.py" else module.rpartition(".")[0]
    for node in statements(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            source = resolve_name("." * node.level + (node.module or ""), package)
            for name in (f"{source}.{alias.name}" for alias in node.names):
                yield source if source in MODULES and name not in MODULES else name


IMPORTS = {module: set(imports_of(module)) for module in MODULES}


def test_each_part_imports_only_those_below_it():
    def height(module):
        """The package's own list of names stands between the library and the tools."""
        return (*LIBRARY, "memspace", *TOOLS).index(module.split(".")[:2][-1])

    upward = [
        (module, name)
        for module, names in IMPORTS.items()
        for name in names & MODULES.keys()
        if height(name) > height(module)
    ]
    assert "memspace.vector.scalars" in IMPORTS["memspace.policies.policy"]
    assert upward == []


def test_no_cycles():
    graphlib.TopologicalSorter(IMPORTS).prepare()


def test_only_back_ends_reach_into_a_compiler():
    reaching = {
        (module, name)
        for module, names in IMPORTS.items()
        for name in names - PUBLIC_API
        if name.partition(".")[0] in ("numba", "numba_cuda", "numba_cuda_mlir", "llvmlite")
    }
    allowed = ("memspace.vector.backends.", *DRIVERS)
    assert reaching and {pair for pair in reaching if not pair[0].startswith(allowed)} == set()


def python(*arguments, **options):
    result = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_importing_memspace_imports_no_cuda_compiler_and_no_tool():
    loaded = python("-c", "import sys, memspace; print(*sys.modules)").split()
    unwanted = ("numba.cuda", "numba_cuda", "cuda.bindings", *(f"memspace.{x}" for x in TOOLS))
    assert "memspace.policies" in loaded
    assert [name for name in loaded if name.startswith(unwanted)] == []


BOTH_COMPILERS = """
load, store = ms.Load(ms.int8, 16), ms.Store(ms.int8, 16)

def copy(x, y):
    store(y, 0, load(x, 0) + 1)

for cuda in (old, new, old):
    ms.testing.assert_access_width(cuda.jit(copy), "int8[::1], int8[::1]", 16)
"""


@pytest.mark.parametrize("step", [1, -1], ids=["memspace first", "memspace last"])
def test_both_compilers_in_one_process(step):
    imports = [
        "import memspace as ms",
        "from numba import cuda as old",
        "from numba_cuda_mlir import cuda as new",
    ]
    python("-c", "\n".join([*imports[::step], BOTH_COMPILERS]))


def test_the_wheel_holds_all_of_memspace_and_nothing_else(tmp_path):
    for name in ("memspace", "vector"):
        shutil.copytree(ROOT / name, tmp_path / name, symlinks=True)
    for name in ("setup.cfg", "pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, tmp_path)
    python("-c", "from setuptools import build_meta; build_meta.build_wheel('dist')", cwd=tmp_path)
    with zipfile.ZipFile(next(tmp_path.glob("dist/*.whl"))) as wheel:
        names = {name for name in wheel.namelist() if ".dist-info/" not in name}
    assert names == {installed.as_posix() for installed, _ in source_files()}
