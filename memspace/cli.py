"""The `memspace` command."""

from __future__ import annotations

import argparse
import importlib.util
import os
import re
import sys
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass, replace
from functools import reduce
from pathlib import Path
from typing import Any, NoReturn

from . import testing
from .compilers import CUDA_MODULES
from .inspection import Report, inspect, inspect_ptx
from .inspection.api import DEFAULT_ARCH, GPU_COMPILERS, choose_compiler, compiler_module
from .inspection.records import OPS, SPACES
from .inspection.specimens import specimen
from .policies.policy import Load, Store
from .terminal import printable
from .tiles import tuning_table
from .tiles.sweep import tune_copy
from .vector.static import whole_number

EXIT_MISS, EXIT_USAGE = 1, 2
LISTINGS = ("llvm", "ptx", "sass", "assembly")
TERMINAL_COLOURS = re.compile(r"\x1b\[[0-9;]*m")
# The lines with which Numba opens an error, before it says what is wrong.
PREAMBLE = re.compile(r"Failed in .* pipeline|\s*$")


class UsageError(Exception):
    pass


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message} (see {self.prog} --help)")


@dataclass(frozen=True)
class Command:
    summary: str
    run: Callable[[argparse.Namespace], int]
    add_arguments: Callable[[argparse.ArgumentParser], None] | None = None


def add_output_arguments(parser: argparse.ArgumentParser, arches: str) -> None:
    parser.add_argument("--arch", help=f"such as {arches} (default: {DEFAULT_ARCH})")
    parser.add_argument("--compiler", choices=GPU_COMPILERS, help="for a function not yet jitted")
    output = parser.add_mutually_exclusive_group()
    output.add_argument("--show", choices=LISTINGS, help="print this code, not the report")
    output.add_argument("--json", action="store_true", help="print the report as JSON")
    output.add_argument("--html", action="store_true", help="print the report as a web page")


def render(report: Report, options: argparse.Namespace) -> str:
    if options.show:
        if not getattr(report, options.show):
            present = ", ".join(name for name in LISTINGS if getattr(report, name))
            raise UsageError(f"this report has no {options.show}: --show one of {present}.")
        return getattr(report, options.show)
    return report.to_json() if options.json else report.to_html() if options.html else str(report)


def add_inspect_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("target", help="file.py:kernel, file.ptx or file.ptx:kernel")
    parser.add_argument("signature", nargs="?", help='such as "float16[::1], int64"; not for PTX')
    add_output_arguments(parser, "sm_75, sm_100a or cpu")
    check = parser.add_argument_group("checking widths")
    check.add_argument(
        "--require-width", type=int, metavar="BYTES", help="exit with 1 if an access has another"
    )
    check.add_argument("--space", choices=SPACES, help="check this space (default: global)")
    check.add_argument("--op", choices=OPS, help="check only these accesses")
    check.add_argument("--array", help="check only accesses to this parameter")


def run_inspect(options: argparse.Namespace) -> int:
    if options.require_width is None and (options.space or options.op or options.array):
        raise UsageError("--space, --op and --array choose what --require-width checks: add it.")
    with redirect_stdout(sys.stderr):  # what the user's file prints must not spoil the JSON
        report = inspect_target(options)
    miss = None
    if options.require_width is not None:
        filters = options.space or "global", options.op, options.array
        try:
            testing.assert_access_width(report, None, options.require_width, *filters)
        except AssertionError as error:
            miss = error
    print(render(report, options), flush=True)
    if miss:
        print(f"\n{miss}", file=sys.stderr)
    return EXIT_MISS if miss else 0


def inspect_target(options: argparse.Namespace) -> Report:
    target = re.fullmatch(r"(.+\.(?:py|ptx))(?::([\w.$]+))?", options.target)
    if not target:
        raise UsageError(f"{options.target!r} is neither file.py:kernel nor file.ptx.")
    path, name = Path(target[1]), target[2]
    if not path.is_file():
        raise UsageError(f"there is no file {path}.")
    if path.suffix == ".ptx":
        if options.signature is not None or options.compiler:
            raise UsageError("PTX is already compiled, so it takes no signature or --compiler.")
        return inspect_ptx(path.read_bytes(), options.arch, kernel=name)
    if name is None or options.signature is None:
        raise UsageError(f'name a kernel and its signature: {path}:kernel "float32[::1], int64".')
    kernel = load_kernel(path, name)
    arch = options.arch or DEFAULT_ARCH
    return inspect(kernel, options.signature, arch, compiler=options.compiler)


def load_kernel(path: Path, name: str) -> Any:
    """Import the file as `import` would, so its `__main__` block does not run."""
    path = path.resolve()
    packages: list[str] = []
    while (path.parents[len(packages)] / "__init__.py").is_file():
        packages.insert(0, path.parents[len(packages)].name)
    sys.path.insert(0, str(path.parents[len(packages)]))
    spec = importlib.util.spec_from_file_location(".".join([*packages, path.stem]), path)
    assert spec and spec.loader  # true of every .py file
    module = importlib.util.module_from_spec(spec)
    sys.modules.setdefault(spec.name, module)
    try:
        spec.loader.exec_module(module)
    except (Exception, SystemExit) as error:
        reason = f"{type(error).__name__}: {one_line(error)}"
        raise UsageError(f"importing {path.name} raised {reason}") from None
    try:
        return reduce(getattr, name.split("."), module)
    except AttributeError:
        kernels = ", ".join(key for key, value in vars(module).items() if hasattr(value, "py_func"))
        raise UsageError(
            f"{path.name} has no {name!r}; its kernels: {kernels or 'none'}."
        ) from None


def add_explain_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("scalar", help="such as float16 or int4")
    parser.add_argument("size", type=int, nargs="?", help="in scalars (default: 16 bytes of them)")
    parser.add_argument("space", nargs="?", default="global", help="global, shared or generic")
    parser.add_argument("--store", action="store_true", help="a Store, not a Load")
    parser.add_argument("--masked", action="store_true", help="the masked call, not the exact one")
    parser.add_argument("--cache", action="append", help="a cache hint such as nc; may be repeated")
    add_output_arguments(parser, "sm_75 or sm_100a")


def run_explain(options: argparse.Namespace) -> int:
    if options.arch == "cpu":
        raise UsageError("explain shows GPU code: name an architecture such as sm_90.")
    cache = tuple(options.cache) if options.cache else None
    policy = (Store if options.store else Load)(
        options.scalar, options.size, options.space, cache=cache
    )
    compiler = choose_compiler(None, options.compiler)
    kernel = specimen(policy, options.masked, compiler_module(compiler).cuda)
    arch = options.arch or DEFAULT_ARCH
    report = inspect(kernel.function, kernel.signature, arch, compiler=compiler)
    shown = render(replace(report, advice=()), options)  # the kernel is ours, not the user's
    heading = [] if options.json or options.html else [repr(policy), policy.plan, kernel.source]
    print(*heading, shown, sep="\n\n")
    return 0


def run_support(options: argparse.Namespace) -> int:
    from .support import support_table

    print(support_table())
    return 0


def add_tune_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--output",
        type=Path,
        default=tuning_table.active_path(),
        help=f"the table to update (default: ${tuning_table.PATH_VARIABLE}, or the installed one)",
    )
    parser.add_argument("--compiler", choices=GPU_COMPILERS)
    parser.add_argument("--mebibytes", type=int, default=512, help="of each array that is copied")


def run_tune(options: argparse.Namespace) -> int:
    path = options.output
    table = tuning_table.TuningTable.read(path if path.exists() else tuning_table.SHIPPED_PATH)
    if not os.access(path.resolve().parent, os.W_OK):
        raise UsageError(f"cannot write in {path.parent}: give --output a file somewhere else.")
    array_bytes = whole_number("--mebibytes", options.mebibytes) << 20
    cuda = importlib.import_module(CUDA_MODULES[choose_compiler(None, options.compiler)])
    if not cuda.is_available():
        raise UsageError("tune times kernels on a GPU, and there is none here.")
    for scalar_bytes in tuning_table.SCALAR_BYTES:
        row = tune_copy(cuda, scalar_bytes, array_bytes)
        print(f"{scalar_bytes}-byte scalars: {row.config}, {row.gigabytes_per_second:,} GB/s")
        table = table.with_rows([row])
    table.write(path)
    print(f"Wrote {path}.")
    return 0


COMMANDS = {
    "inspect": Command("report a kernel's memory accesses", run_inspect, add_inspect_arguments),
    "explain": Command("show a policy's plan and code", run_explain, add_explain_arguments),
    "support": Command("print what each architecture supports", run_support),
    "tune": Command(
        "measure the block policies' defaults on this GPU", run_tune, add_tune_arguments
    ),
}


def one_line(error: BaseException) -> str:
    """What an error says, without Numba's pages of candidates, but with the user's line."""
    text = TERMINAL_COLOURS.sub("", str(error))
    lines = [line.strip() for line in text.splitlines() if not PREAMBLE.match(line)]
    if not lines:
        return type(error).__name__
    message = " ".join(lines[:2]) if lines[0].endswith(":") else lines[0]
    where = re.search(r'^File "(.*)", line (\d+):', text, re.MULTILINE)
    return f"{message} ({Path(where[1]).name}:{where[2]})" if where else message


def main(arguments: Sequence[str] | None = None) -> int:
    parser = Parser(prog="memspace", description="See what a kernel's memory accesses really do.")
    subparsers = parser.add_subparsers(dest="command", required=True)
    for name, command in COMMANDS.items():
        subparser = subparsers.add_parser(name, help=command.summary, description=command.summary)
        if command.add_arguments:
            command.add_arguments(subparser)
    try:
        options = parser.parse_args(arguments)
        return COMMANDS[options.command].run(options)
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return EXIT_USAGE
    except Exception as error:  # the compilers' errors share no base class
        print(f"memspace: {printable(one_line(error))}", file=sys.stderr)
        return EXIT_USAGE
