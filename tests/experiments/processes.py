"""A Dask scheduler and its workers, as real processes on loopback."""

import json
import os
import subprocess
import sys
import time
from contextlib import suppress

import psutil

NO_HERMFAST = "raise ModuleNotFoundError(\"No module named 'hermfast'\")"
_LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


def until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


class Cluster:
    """Each process has a folder of its own, where a sweep's relative paths lead nowhere.

    The scheduler never has hermfast. ``settings`` are Dask's for it.
    """

    def __init__(self, folder, **settings):
        self._folder = folder
        self._processes = []
        file = folder / "scheduler.json"
        options = ["--port", "0", "--scheduler-file", str(file)]
        variables = {f"DASK_DISTRIBUTED__SCHEDULER__{k.upper()}": v for k, v in settings.items()}
        self.scheduler = self._start("scheduler", options, NO_HERMFAST, variables)
        until(lambda: file.exists() and file.read_text().endswith("}"))
        self.address = json.loads(file.read_text())["address"]

    def add_worker(self, *options, hermfast=None, restarts=False):
        """``hermfast`` is the source of a module that hides the real one."""
        nanny = "--nanny" if restarts else "--no-nanny"
        return self._start("worker", [self.address, "--nthreads", "1", nanny, *options], hermfast)

    def _start(self, role, options, hermfast, variables=None):
        home = self._folder / str(len(self._processes))
        home.mkdir(parents=True)
        if hermfast is not None:
            (home / "hermfast.py").write_text(hermfast)  # python -m looks here first
        process = subprocess.Popen(
            [sys.executable, "-m", f"distributed.cli.dask_{role}", *_LOOPBACK, *options],
            cwd=home,
            env=os.environ | (variables or {}),
            stderr=subprocess.DEVNULL,
        )
        self._processes.append(process)
        return process

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self._processes:
            if process.poll() is None:
                parent = psutil.Process(process.pid)
                for member in (parent, *parent.children(recursive=True)):
                    with suppress(psutil.NoSuchProcess):
                        member.kill()
            process.wait()
