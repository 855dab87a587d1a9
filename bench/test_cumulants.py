import numpy as np
from scipy.optimize import fsolve
from scipy.stats import kstat

import hermfast as hf
from bench.workload import COEF

VALUES, TARGETS = 4_000_000, 10_000


def samples():
    return hf.HermiteModel(COEF, dim=1).sample(VALUES, rng=0, dtype=np.float64)[:, 0]


def targets():
    """Reachable (0, 1, skewness, kurtosis), up to 2 in skewness and 10 above the least kurtosis."""
    rng = np.random.default_rng(0)
    skewness = rng.uniform(-2, 2, TARGETS)
    kurtosis = 1.6 * skewness**2 - 1 + rng.uniform(0, 10, TARGETS)
    return np.array([0 * skewness, 1 + 0 * skewness, skewness, kurtosis])


def fleishman(c, skewness, kurtosis):
    a, b, d = c.tolist()  # plain floats are faster than NumPy's
    aa, bb, dd, ad = a * a, b * b, d * d, a * d
    third = b * (6 * aa + 36 * ad + 8 * bb + 108 * dd)
    fourth = ad * (24 * aa + 216 * ad + 576 * bb + 1296 * dd)
    fourth += bb * (48 * aa + 48 * bb + 2160 * dd) + 3240 * dd * dd
    return aa + 2 * bb + 6 * dd - 1, third - skewness, fourth - kurtosis


def by_fsolve(table):
    start = np.array([1.0, 0, 0])
    return [fsolve(fleishman, start, args=(s, k), xtol=1e-10) for s, k in table[2:].T.tolist()]


def test_estimate(record):
    x = samples()
    record("estimate-hermfast", lambda: hf.cumulants.estimate(x), VALUES, 20)


def test_kstat(record):
    x = samples()
    record("estimate-kstat", lambda: [kstat(x, n) for n in (1, 2, 3, 4)], VALUES, 3)


def test_solve(record):
    table = targets()
    record("solve-hermfast", lambda: hf.cumulants.solve(table), TARGETS, 20)


def test_fsolve(record):
    table = targets()
    record("solve-fsolve", lambda: by_fsolve(table), TARGETS, 2)


def test_peers_do_the_same_work():
    x, table = samples(), targets()[:, :200]
    np.testing.assert_allclose(hf.cumulants.estimate(x), [kstat(x, n) for n in (1, 2, 3, 4)])
    # Compared by their cumulants, since fsolve lands on the other root for about 1% of targets.
    for coef in (hf.cumulants.solve(table).coef, np.insert(by_fsolve(table), 0, 0, axis=1)):
        np.testing.assert_allclose(hf.cumulants.exact(coef, 4), table, atol=1e-8)
