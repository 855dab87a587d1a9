"""Online SGD in C: ``sgd.c``, compiled for one size and for this processor."""

import ctypes
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from bench.workload import COEF

ROWS = 64  # as in the source
CUBIC = np.polynomial.hermite_e.herme2poly(COEF).astype(np.float32)


def library_for(net):
    sizes = {"DIM": net.dim, "WIDTH": net.width, "ERF": int(net.activation == "erf")}
    flags = ["-O3", "-march=native", "-ffast-math", *(f"-D{n}={v}" for n, v in sizes.items())]
    source = Path(__file__).with_name("sgd.c")
    with tempfile.TemporaryDirectory() as folder:
        code, path = Path(folder, "sgd.o"), Path(folder, "sgd.so")
        subprocess.run(["cc", *flags, "-fPIC", "-c", source, "-o", code], check=True)
        # Linked with -ffast-math, it would turn denormals off for the whole process.
        subprocess.run(["cc", "-shared", code, "-o", path, "-lm"], check=True)
        library = ctypes.CDLL(str(path))
    library.seed(np.random.SeedSequence(0).generate_state(64).ctypes)
    return library


def from_net(net):
    """Copies in the layout of the source, each aligned to a cache line."""
    copies = []
    for values in (net.W.T if net.width > net.dim else net.W, net.b, net.a):
        room = np.empty(values.size + 16, np.float32)
        first = -room.ctypes.data % 64 // 4
        copies.append(room[first : first + values.size].reshape(values.shape))
        copies[-1][...] = values
    return copies


def sample(net, tiles):
    library = library_for(net)
    x, y = np.empty((tiles, ROWS, net.dim), np.float32), np.empty((tiles, ROWS), np.float32)
    for rows, labels in zip(x, y, strict=True):
        library.sample(rows.ctypes, labels.ctypes, CUBIC.ctypes)
    return x.reshape(-1, net.dim), y.ravel()


def fit(net, x, y, lr):
    """W as (width, dim), b and a, after a step on each row."""
    W, b, a = from_net(net)
    library_for(net).fit(*(each.ctypes for each in (W, b, a, x, y)), len(x), ctypes.c_float(lr))
    return W.T if net.width > net.dim else W, b, a


def runner(net, steps, lr):
    library = library_for(net)

    def run():
        arrays = *from_net(net), CUBIC
        library.train(*(each.ctypes for each in arrays), steps, ctypes.c_float(lr))

    return run
