import gc
import os
import shutil
import subprocess
import sys
from pathlib import Path

# Before Numba loads, since it reads this once.
os.environ.setdefault("NUMBA_ENABLE_CUDASIM", "1")  # scripts/check-gpu sets it to 0

import numpy as np
import pytest
from hypothesis import settings

import hermfast as hf
import hermfast_kernels
from hermfast.experiments import kinds
from hermfast.experiments.runs.context import Context
from hermfast.experiments.settings import toml_files
from hermfast.io.readers.fashion import DEBIAN_FOLDER

gc.set_threshold(20_000, 20, 20)  # Numba makes millions of objects, and keeps most of them

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def _read_only(x):
    x = x.copy()
    x.flags.writeable = False
    return x


def _unaligned(x):
    out = np.zeros(x.nbytes + 1, np.uint8)[1:].view(x.dtype).reshape(x.shape)
    out[...] = x
    return out


LAYOUTS = {
    "read-only": _read_only,
    "strided": lambda x: np.repeat(x, 2, axis=-1)[..., ::2],
    "reversed": lambda x: x[::-1].copy()[::-1],
    "fortran": np.asfortranarray,
    "byte-swapped": lambda x: x.astype(x.dtype.newbyteorder()),
    "unaligned": _unaligned,
    "integer": lambda x: x.astype(np.int16),
    "list": np.ndarray.tolist,
}


@pytest.fixture(params=LAYOUTS)
def layout(request):
    """Another way to hold an array of whole numbers."""
    return LAYOUTS[request.param]


@pytest.fixture(params=[np.float32, np.float64])
def dtype(request):
    return request.param


@pytest.fixture
def task():
    return hf.Classification(hf.Gaussian(dim=6), hf.HermiteModel([0.4, 0.5, 0.3, 0.1], dim=6))


@pytest.fixture
def python(tmp_path):
    """Run code in a new interpreter, with more environment variables, and return its output."""

    def run(code, **variables):
        done = subprocess.run(
            [sys.executable, "-c", code],
            env=os.environ | {name: str(value) for name, value in variables.items()},
            cwd=tmp_path,
            capture_output=True,
            text=True,
            timeout=600,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    return run


@pytest.fixture
def own_kernels(tmp_path):
    """A copy of the kernels in the folder where ``python`` runs, which is first on its path."""
    source, ignore = Path(hermfast_kernels.__file__).parent, shutil.ignore_patterns("__pycache__")
    return shutil.copytree(source, tmp_path / "hermfast_kernels", ignore=ignore)


@pytest.fixture(autouse=True)
def _own_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("HERMFAST_CACHE", str(tmp_path_factory.mktemp("home") / "cache"))


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close("all")


@pytest.fixture(scope="session")
def t_shirts():
    if not os.environ.get("CI") and not DEBIAN_FOLDER.is_dir():
        pytest.skip("needs Debian's dataset-fashion-mnist")
    return hf.fashion_mnist(label=0, folder=DEBIAN_FOLDER)[0]


@pytest.fixture
def preset():
    """Run a preset with these ``--set`` changes. Returns its settings and its result."""

    def run(name, *overrides):
        settings = kinds.parse(toml_files.read(toml_files.locate(name), overrides))
        return settings, settings.run(Context()).result

    return run
