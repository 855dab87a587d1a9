import numpy as np
from numpy.polynomial.hermite_e import hermeval

import hermfast as hf
from bench.workload import COEF

ROWS, DIM = 32_768, 128


def test_hermfast(record):
    model, out = hf.HermiteModel(COEF, dim=DIM), np.empty((ROWS, DIM), np.float32)
    record("sample-hermfast", lambda: model.sample(ROWS, rng=0, out=out, threads=1), out.size, 40)


def test_numpy(record):
    rng, coef = np.random.default_rng(0), np.array(COEF, np.float32)
    out = np.empty((ROWS, DIM), np.float32)

    def run():
        for tile in np.split(out, 128):  # so that hermeval's temporaries stay in cache
            tile[:] = hermeval(rng.standard_normal(dtype=np.float32, out=tile), coef)

    record("sample-numpy", run, out.size)
