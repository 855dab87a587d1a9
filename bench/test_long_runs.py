import subprocess
import sys
import tempfile
import time

import pytest

import hermfast as hf
from bench.workload import COEF, LR, WIDTH, task

CELLS = 60  # for each worker
ONE_SECOND = {
    "steps": 280_000,
    "lr": LR,
    "measure": {"test_size": 500, "points": 10},
    "data": {"dim": 128, "coef": list(COEF)},
}
TINY = {
    "steps": 200,
    "lr": LR,
    "network": {"width": 8},
    "measure": {"test_size": 20, "points": 3},
    "data": {"dim": 4, "skewness": 0.5},
}


def sweep(experiment, cells, **options):
    """Returns the seconds spent inside cells, over the seconds in all."""
    with tempfile.TemporaryDirectory() as out:
        began = time.perf_counter()
        report = hf.sweep(experiment, {"seed": range(cells)}, out=out, progress=False, **options)
        assert report.ok
        return report.busy_seconds / (time.perf_counter() - began)


def timed(record, note, where, count, **options):
    def run():
        idle = 1 - sweep(ONE_SECOND, CELLS * count, **options) / count
        note(f"A sweep with {count} × {where} workers spends {idle:.1%} of its time outside cells.")

    record(f"sweep-{where}-{count}", run, CELLS * count)


@pytest.mark.parametrize("workers", [1, 2])
def test_local_workers(record_once, note, use_cores, workers):
    """Starting the workers is part of the time."""
    use_cores(workers)
    sweep(ONE_SECOND, 1, workers=1)
    timed(record_once, note, "local", workers, workers=workers)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("workers", [1, 2])
def test_dask_workers(record_once, note, use_cores, workers):
    """The scheduler and the driver share the workers' cores."""
    import distributed

    use_cores(workers)
    shape = {
        "n_workers": workers,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": None,
    }
    with distributed.LocalCluster(**shape) as cluster, distributed.Client(cluster) as client:
        sweep(ONE_SECOND, 2 * workers, scheduler=client)
        timed(record_once, note, "Dask", workers, scheduler=client)


@pytest.mark.parametrize("cells", [100, 1000])
def test_many_cells(record_once, cells):
    sweep(TINY, 1, workers=1)
    record_once(f"cells-{cells}", lambda: sweep(TINY, cells, workers=1), cells)


@pytest.mark.parametrize("kept", [False, True])
def test_the_cost_of_a_checkpoint(record, kept):
    def run():
        with tempfile.TemporaryDirectory() as folder:
            options = {
                "tests": {},
                "at": [],
                "threads": 1,
                "checkpoint": f"{folder}/run.npz" if kept else None,
            }
            hf.train(
                hf.TwoLayerNet(128, WIDTH, rng=0), task(128), steps=10**6, lr=LR, rng=0, **options
            )

    record(f"checkpoint-{kept}", run, 10**6, 1)


def peak_megabytes(experiment, cells):
    code = f"""
import tempfile, hermfast as hf
with tempfile.TemporaryDirectory() as out:
    hf.sweep({experiment}, dict(seed=range({cells})), out=out, workers=1)
print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))
"""
    return int(subprocess.check_output([sys.executable, "-c", code])) / 1000


def test_memory(note):
    peak_megabytes(ONE_SECOND, 1)  # compiling takes memory too
    short, long = (peak_megabytes(ONE_SECOND | {"steps": steps}, 1) for steps in (10**6, 10**7))
    note(f"Peak memory is {short:.0f} MB for 10⁶ steps, and {long:.0f} MB for 10⁷.")
    assert long < 1.02 * short
    few, some, many = (peak_megabytes(TINY, cells) for cells in (100, 300, 1000))
    note(f"Peak memory is {few:.0f}, {some:.0f} and {many:.0f} MB for 100, 300 and 1,000 cells.")
    assert many - some < 1.5 * (some - few) * 700 / 200 + 2
