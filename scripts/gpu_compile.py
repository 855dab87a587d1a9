"""Compile and assemble every CUDA kernel without a GPU, and report what each one uses.

Fails if a kernel spills or keeps an array in local memory, or if a float32 kernel does float64
arithmetic that is not listed here.
"""

import importlib
import pkgutil
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple
from unittest import mock

import hermfast_kernels.cuda
from hermfast_kernels.cuda.runtime import Kernel

TARGETS = ((8, 0), (9, 0))
FLOAT64_ON_PURPOSE = {
    "mend_overflow": "redoes only the values that overflowed",
    "fill_basis": "the recurrence accumulates in float64",
    "draw_chain": "the overlap chain is float64",
    "walk_chain": "the overlap chain is float64",
    "descend_sphere": "w is float64, whatever the samples are",
}


class Usage(NamedTuple):
    registers: int
    spilled: int
    local: int
    shared: int
    float64: int


def kernels() -> dict[str, Kernel]:
    package = hermfast_kernels.cuda
    names = (f"{package.__name__}.{info.name}" for info in pkgutil.iter_modules(package.__path__))
    members = (member for name in names for member in vars(importlib.import_module(name)).values())
    return {member.name: member for member in members if isinstance(member, Kernel)}


def assembler() -> str:
    """ptxas from NVIDIA's wheels, which matches their compiler, or else the one on PATH."""
    wheels = (path for root in sys.path for path in Path(root).glob("nvidia/*/bin/ptxas"))
    found = next(wheels, None) or shutil.which("ptxas")
    if found is None:
        sys.exit("error: ptxas was not found; install hermfast's cuda-offline extra")
    return str(found)


@contextmanager
def without_device(target: tuple[int, int]) -> Iterator[None]:
    """Stand in for the few questions that compiling a kernel asks of the driver."""
    device = SimpleNamespace(compute_capability=target)
    with (
        mock.patch("numba.cuda.dispatcher.get_current_device", return_value=device),
        mock.patch("numba.cuda.codegen.CUDACodeLibrary._ensure_cc", return_value=target),
        mock.patch("numba.cuda.dispatcher._Kernel.bind"),
    ):
        yield


def ptx_of(kernel: Kernel, real: str | None, target: tuple[int, int]) -> str:
    """Through the same call as a real launch."""
    with without_device(target):
        (compiled,) = kernel.compile(real).overloads.values()
        return compiled.inspect_asm(target)


def usage(ptx: str, target: tuple[int, int]) -> Usage:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernel.ptx").write_text(ptx)
        command = [assembler(), "--verbose", "--gpu-name=sm_{}{}".format(*target), "kernel.ptx"]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if done.returncode or "registers" not in done.stderr:
        raise RuntimeError(f"ptxas failed: {done.stderr}")

    def total(pattern: str) -> int:
        return sum(map(int, re.findall(rf"(\d+) {pattern}", done.stderr)))

    float64 = len(re.findall(r"^\s+(?:@\S+ )?[a-z][\w.]*\.f64", ptx, re.MULTILINE))
    sizes = map(total, ("registers", "bytes spill stores", "bytes stack frame", "bytes smem"))
    return Usage(*sizes, float64)


def problems(name: str, real: str | None, used: Usage) -> Iterator[str]:
    if used.spilled or used.local:
        yield "uses local memory"
    if used.float64 and real != "float64" and name not in FLOAT64_ON_PURPOSE:
        yield "does float64 arithmetic"


def check(target: tuple[int, int]) -> list[tuple[str, str | None, Usage]]:
    return [
        (name, real, usage(ptx_of(kernel, real, target), target))
        for name, kernel in kernels().items()
        for real in kernel.precisions
    ]


def main() -> int:
    columns = "{:<16}{:<9}{:<7}{:>10}{:>8}{:>7}{:>8}{:>9}  {}"
    print(columns.format("kernel", "dtype", "target", *Usage._fields, "").rstrip())
    failures = 0
    with ProcessPoolExecutor(len(TARGETS)) as pool:
        for target, rows in zip(TARGETS, pool.map(check, TARGETS), strict=True):
            for name, real, used in rows:
                found = [f"FAILED: {problem}" for problem in problems(name, real, used)]
                note = "; ".join(found) or FLOAT64_ON_PURPOSE.get(name, "") * (real != "float64")
                failures += len(found)
                print(
                    columns.format(
                        name, real or "-", "sm_{}{}".format(*target), *used, note
                    ).rstrip()
                )
    print("Sizes are in bytes; float64 counts PTX instructions.", f"{failures} problems.")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
