"""How long a warm `ms.inspect` takes as a kernel grows. Needs no GPU."""

import statistics
import time

import memspace as ms
from memspace.inspection.api import GPU_COMPILERS, compiler_module

LENGTHS_IN_STATEMENTS = (3, 30, 300)
REPEATS = 3
SIGNATURE = "float32[::1], float32[::1]"


def straight_line_kernel(statements, cuda):
    rows = [f"    y[i + {k} * n] = x[i + {k} * n] + 1" for k in range(statements)]
    source = "\n".join(["def kernel(x, y):", "    i, n = cuda.grid(1), cuda.gridsize(1)", *rows])
    names = {"__name__": __name__, "cuda": cuda}
    exec(source, names)
    return cuda.jit(names["kernel"])


def inspect_seconds(kernel):
    start = time.perf_counter()
    ms.inspect(kernel, SIGNATURE)
    return time.perf_counter() - start


def main():
    print("| Compiler | " + " | ".join(f"{n} statements" for n in LENGTHS_IN_STATEMENTS) + " |")
    print("|---" * (1 + len(LENGTHS_IN_STATEMENTS)) + "|")
    for compiler, (_, _, problem) in GPU_COMPILERS.items():
        if problem():
            continue
        cuda = compiler_module(compiler).cuda
        kernels = [straight_line_kernel(length, cuda) for length in LENGTHS_IN_STATEMENTS]
        inspect_seconds(kernels[0])  # the first call loads the compiler
        medians = [statistics.median(map(inspect_seconds, [k] * REPEATS)) for k in kernels]
        print(f"| {compiler} | " + " | ".join(f"{seconds:.2f} s" for seconds in medians) + " |")


if __name__ == "__main__":
    main()
