"""Check the CUDA kernels on a GPU, in stages that each write a log as they go.

The stages need no network. On a machine that lacks hermfast's smaller dependencies, bring the
folder .wheels, which --pack fills beforehand on a machine that has a network.
"""

# Only the standard library may be imported here: the rest may still be in the wheels.
import argparse
import contextlib
import importlib.metadata
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
import tomllib
import zipfile
from collections.abc import Sequence
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
WHEELS = ROOT / ".wheels"
MAX_PACKED_BYTES = 40 * 10**6
TOO_LARGE_TO_PACK = {"matplotlib", "numba", "numpy", "pandas", "pillow", "scipy"}
TEST_TOOLS = {"hypothesis", "pytest", "pytest-xdist"}
SANITIZERS = ("memcheck", "racecheck")
BENCHMARKS = ("sampling", "replicas", "wide")
# The cheapest news comes first, in case the time runs out.
STAGES = ("tests", *BENCHMARKS, "figure", *SANITIZERS)
VERSIONED = r"numpy|scipy|numba.*|llvmlite|cupy.*|cuda.*|nvidia.*|jax.*|torch|pytest"
SMALL_FIGURE = (
    "steps=2 replicas=1 network.width=2 data.dim=4 measure.test_size=2 measure.points=1 "
    "measure.first=1"
)

PREFLIGHT_SECONDS = 180
PREFLIGHT = """
import sys, traceback
try:
    from hermfast._core import gpu
    xp = gpu.runtime().xp
    import hypothesis, pytest, xdist
    import hermfast as hf
    from hermfast.cli import main
    from hermfast.experiments import kinds
except (ImportError, RuntimeError) as error:
    sys.exit(f"error: {error}")
for compiler, launch in {
    "CuPy, which needs NVRTC": lambda: xp.arange(2) + 1,
    "numba-cuda, which needs NVVM and nvJitLink": lambda: hf.Key(0).fill_words(xp.empty(2, "u4")),
}.items():
    try:
        launch()
        xp.cuda.get_current_stream().synchronize()
    except Exception as error:
        traceback.print_exc()
        sys.exit(f"error: a first kernel could not be run by {compiler}: {error!r}")
try:  # only some stages need cuBLAS and graphs
    task = hf.Classification(hf.Gaussian(dim=4), hf.Gaussian(mean=[1] * 4))
    net = hf.TwoLayerNet(4, 2, device="cuda")
    steps = 1 if gpu.runtime().SIMULATED else 256
    hf.train(net, task, steps=steps, lr=0.01, optimizer=hf.SGD(0.5), tests={}, at=[])
    print("Training through cuBLAS ran.")
except Exception:
    traceback.print_exc()
sys.exit(main(["info"]))
"""


def pack(python_version: str, machine: str) -> int:
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    tools = [line for line in project["optional-dependencies"]["test"] if _name(line) in TEST_TOOLS]
    small = [line for line in project["dependencies"] if _name(line) not in TOO_LARGE_TO_PACK]
    platforms = [f"--platform=manylinux{glibc}_{machine}" for glibc in ("2014", "_2_17", "_2_28")]
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "pip", "download", "--quiet", "--only-binary=:all:"]
        command += [f"--python-version={python_version}", *platforms, f"--dest={folder}"]
        if subprocess.run([*command, *small, *tools]).returncode:
            return _refuse("pip could not download the wheels")
        sizes = [wheel.stat().st_size for wheel in Path(folder).iterdir()]
        if sum(sizes) > MAX_PACKED_BYTES:
            return _refuse(f"the wheels take {sum(sizes) / 1e6:.0f} MB, which is too much to carry")
        for old in WHEELS.glob("*.whl"):
            old.unlink()
        shutil.copytree(folder, WHEELS, dirs_exist_ok=True)
    print(f"Packed {len(sizes)} wheels, {sum(sizes) / 1e6:.1f} MB, into {WHEELS}")
    return 0


def _name(requirement: str) -> str:
    return re.split(r"[^\w-]", requirement)[0]


def _refuse(problem: str) -> int:
    print(f"error: {problem}", file=sys.stderr)
    return 2


def environment(site: Path, simulate: bool) -> dict[str, str]:
    """This checkout and the packed wheels, unpacked in ``site``, ahead of what is installed."""
    for wheel in WHEELS.glob("*.whl"):
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(site)
    paths = [ROOT, ROOT / "kernels", site, os.environ.get("PYTHONPATH")]
    return os.environ | {
        "PYTHONPATH": os.pathsep.join(str(path) for path in paths if path),
        "NUMBA_ENABLE_CUDASIM": str(int(simulate)),
        "PYTHONUNBUFFERED": "1",
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",  # a stranger's warning would fail the tests
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",  # JAX would take most of the GPU's memory
        "OPENBLAS_NUM_THREADS": "1",
    }


def versions(site: Path) -> str:
    """Found without importing anything, so that they are known whatever fails."""
    found: dict[str, str] = {}
    for package in importlib.metadata.distributions(path=[str(site), *sys.path]):
        if re.fullmatch(VERSIONED, package.name.lower()):
            found.setdefault(package.name.lower(), package.version)
    lines = [f"Python {sys.version}", *map(" ".join, sorted(found.items()))]
    if shutil.which("nvidia-smi"):
        lines.append(subprocess.getoutput("nvidia-smi"))
    return "\n".join([*lines, ""])


def command_of(stage: str, scratch: Path, simulate: bool) -> list[str] | None:
    """None if this machine lacks the stage's tool."""
    python = [sys.executable, "-m"]
    pytest = [*python, "pytest", "-v", "--tb=short", "-p", "no:cacheprovider"]
    if stage == "tests":  # compiling takes most of their time, so share it between cores
        workers = min(8, len(os.sched_getaffinity(0)) - 1)
        return [*pytest, "-p", "xdist.plugin", f"--numprocesses={workers}", "tests/gpu"]
    if stage in BENCHMARKS:
        return [*python, "bench.gpu", stage]
    if stage == "figure":
        changes = [f"--set={change}" for change in SMALL_FIGURE.split()] if simulate else []
        run = ["run", "hermite-synthetic", "--device=cuda", f"--out={scratch / 'figure'}"]
        return [*python, "hermfast", *run, *changes]
    launches = [*pytest, "tests/gpu/test_launches.py"]
    if simulate:
        return launches
    sanitizer = shutil.which("compute-sanitizer")
    options = [f"--tool={stage}", "--error-exitcode=1", "--report-api-errors=no"]
    return [sanitizer, *options, *launches] if sanitizer else None


def run_logged(command: list[str], variables: dict[str, str], log: Path, seconds: float) -> str:
    """Show the output and add it to the log, line by line. Returns the outcome."""
    process = subprocess.Popen(
        command, cwd=ROOT, env=variables, stdout=subprocess.PIPE, stderr=subprocess.STDOUT,
        text=True, errors="replace", process_group=0,
    )  # fmt: skip

    def stop() -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)

    alarm = threading.Timer(seconds, stop)
    started = time.monotonic()
    alarm.start()
    try:
        with process, log.open("a", encoding="utf-8", buffering=1) as file:
            try:
                for line in process.stdout or ():
                    print(line, end="", flush=True)
                    file.write(line)
            except BaseException:
                stop()
                raise
    finally:
        alarm.cancel()
    elapsed = time.monotonic() - started
    if process.returncode == 0:
        return f"passed in {elapsed:.0f} s"
    return f"FAILED: out of time after {elapsed:.0f} s" if elapsed >= seconds else "FAILED"


def check(stages: Sequence[str], out: Path, minutes: float, simulate: bool) -> int:
    deadline = time.monotonic() + 60 * minutes
    outcomes = {}
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        variables = environment(scratch / "site", simulate)
        out.mkdir(parents=True, exist_ok=True)
        start = out / "start.log"
        start.write_text(versions(scratch / "site"), "utf-8")
        print(start.read_text("utf-8"), flush=True)
        outcome = run_logged([sys.executable, "-c", PREFLIGHT], variables, start, PREFLIGHT_SECONDS)
        found = start.read_text("utf-8")
        if not outcome.startswith("passed"):
            if "No module named" in found:
                print("Install it, or bring the wheels that --pack collects.", file=sys.stderr)
            return _refuse(f"no stage can run; the reason is above, and in {start}")
        for stage in stages:
            log = out / f"{stage}.log"
            log.write_text(found, "utf-8")
            command = command_of(stage, scratch, simulate)
            seconds = deadline - time.monotonic()
            if command is None:
                outcomes[stage] = "NOT RUN: compute-sanitizer is not installed"
            elif seconds <= 0:
                outcomes[stage] = "NOT RUN: out of time; name it in a command of its own"
            else:
                outcomes[stage] = run_logged(command, variables, log, seconds)
            with log.open("a", encoding="utf-8") as file:
                print(f"{stage}: {outcomes[stage]}", file=file)
            for figure in scratch.glob("figure/*.png"):
                shutil.move(figure, out / figure.name)
    print("\nA rehearsal under the simulator, not a GPU:" if simulate else "\nOn the GPU:")
    for stage, outcome in outcomes.items():
        print(f"  {stage}: {outcome}")
    print(f"The logs are in {out}")
    return int(not all(outcome.startswith("passed") for outcome in outcomes.values()))


def compile_only() -> int:
    with tempfile.TemporaryDirectory() as folder:
        variables = environment(Path(folder), simulate=False)
        command = [sys.executable, "-m", "scripts.gpu_compile"]
        return subprocess.run(command, cwd=ROOT, env=variables).returncode


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/check-gpu", description=__doc__)
    add = parser.add_argument
    add("stages", nargs="*", metavar="STAGE", help=f"{', '.join(STAGES)}; by default all")
    add("--out", type=Path, default=ROOT / "results/check-gpu", help="the folder for the logs")
    add("--minutes", type=float, default=9.0, help="the limit for all stages together; default 9")
    modes = parser.add_mutually_exclusive_group().add_argument
    modes("--simulate", action="store_true", help="rehearse the stages without a GPU")
    modes("--compile-only", action="store_true", help="link and inspect the kernels; needs no GPU")
    modes("--pack", action="store_true", help="download the smaller dependencies into .wheels")
    add("--python-version", default="3.12", help="with --pack: the GPU machine's; default 3.12")
    add("--machine", default="x86_64", help="with --pack: its processor; default x86_64")
    options = parser.parse_intermixed_args()
    for stage in options.stages:
        if stage not in STAGES:
            parser.error(f"a stage must be one of {', '.join(STAGES)}, got {stage!r}")
    if options.stages and (options.pack or options.compile_only):
        parser.error("--pack and --compile-only take no stages")
    if not 0 < options.minutes <= 24 * 60:
        parser.error(f"--minutes must be above 0 and at most 1440, got {options.minutes}")
    if options.pack:
        return pack(options.python_version, options.machine)
    if options.compile_only:
        return compile_only()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # so that the stage is stopped too
    try:
        return check(options.stages or STAGES, options.out, options.minutes, options.simulate)
    except OSError as error:
        return _refuse(str(error))
    except KeyboardInterrupt:
        return 130


if __name__ == "__main__":
    sys.exit(main())
