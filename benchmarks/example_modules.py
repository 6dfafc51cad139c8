"""The examples under any CUDA compiler, for the tests and the benchmarks."""

import sys
import types
from functools import cache
from pathlib import Path

EXAMPLES = Path(__file__).parents[1] / "examples"


@cache
def load_example(name: str, package: str, label: str = "") -> types.ModuleType:
    """An example's module, with `cuda` imported from `package`. Each label gets its own copy."""
    path, module = EXAMPLES / f"{name}.py", types.ModuleType(f"{name}_{package}{label}")
    source = path.read_text().replace("from numba import cuda", f"from {package} import cuda")
    sys.modules[module.__name__] = module
    exec(compile(source, path, "exec"), vars(module))
    return module
