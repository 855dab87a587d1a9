"""A digest follows every edit that can change a result, and nothing else."""

import os
import subprocess
import sys

import pytest

from hermfast.io.code_digest import code_digest

SOURCE = """
import argparse, dataclasses, enum, functools, logging, math, threading
import numba, numpy as np, pandas as pd, scipy.stats
import hermfast as hf
from numpy.random import normal

SCALE = 2.0
UNUSED = 1
NAMES = {"ash", "elm", "fir", "oak", "yew"}
CONFIG = {"first": 1, "rates": np.arange(5000.0)}
TABLE = pd.DataFrame({"name": ["a", "b"], "x": [1.5, 2.5]})
LAW = scipy.stats.norm(0, 3)
MODEL = hf.SpikedCumulant(4, snr=15, rng=0)
OPTIONS = argparse.Namespace(gain=5, shard=0)
LOCK = threading.Lock()
LOG = logging.getLogger("run")
calls = []
count = 0
CACHE = {"size": 31}

class Mode(enum.Enum):
    FAST = 11

@dataclasses.dataclass
class Box:
    width: float = 7
    def __post_init__(self):
        self.reads = 0
    @property
    def area(self):
        self.reads += 1
        return self.width ** 2
    @property
    def side(self):
        return self.width * 4
    @staticmethod
    def unit():
        return 13
    def __call__(self):
        return self.area + self.side + self.unit()

BOX = Box(8)

@numba.njit
def compiled(x):
    return x + 17

@functools.cache
def helper(n):
    return 19 if n == 0 else helper(n - 1)

def made(shift):
    def inner(first, x, power=2):
        global count
        count += 1
        calls.append(x)
        with LOCK:
            x = math.sqrt(x) + CACHE["size"]
        LOG.debug("%s", normal())
        try:
            y = 1 / x
            z = y
        except ZeroDivisionError:
            z = 0
        rows = MODEL.sample(1, rng=0) if x > 5 else [n for n in NAMES if n in {"ash", "elm", "fir"}]
        total = SCALE * x**power + shift + helper(2) + compiled(x) + BOX() + OPTIONS.gain
        return total, first, z, rows, list(CONFIG.values()), TABLE, LAW.mean(), Mode.FAST
    return inner

f = functools.partial(made(23), 29)
"""


def run(source):
    exec(compile(source, "<cell>", "exec"), names := {"__name__": "__main__"})
    return names["f"]


def digest(source):
    return code_digest(run(source))["digest"]


def edited(old, new):
    assert SOURCE.count(old) == 1
    return SOURCE.replace(old, new)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('"size": 31', '"size": 32'),
        ("SCALE * x", "SCALE + x"),
        ("SCALE = 2.0", "SCALE = 2.0000000001"),
        ("power=2", "power=3"),
        ("made(23)", "made(24)"),
        (", 29)", ", 30)"),
        ("return 19", "return 20"),
        ("x + 17", "x + 18"),
        ("Box(8)", "Box(9)"),
        ("width ** 2", "width ** 3"),
        ("width * 4", "width * 5"),
        ("return 13", "return 14"),
        ("FAST = 11", "FAST = 12"),
        ('"yew"', '"box"'),
        ("np.arange(5000.0)", "np.arange(5000.0) + 1e-9 * (np.arange(5000) == 2500)"),
        ('"first": 1, "rates": np.arange(5000.0)', '"rates": np.arange(5000.0), "first": 1'),
        ("2.5]", "2.6]"),
        ("norm(0, 3)", "norm(0, 4)"),
        ("snr=15", "snr=16"),
        ("snr=15, rng=0", "snr=15, rng=1"),
        ("gain=5", "gain=6"),
        ("math.sqrt", "math.exp"),
        ("import normal", "import uniform as normal"),
        ("try:\n            y = 1 / x", "y = 1 / x\n        try:"),
    ],
)
def test_an_edit_changes_it(old, new):
    assert digest(edited(old, new)) != digest(SOURCE)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("SCALE = 2.0", "\n\n# a comment\nSCALE = 2.0"),
        ("global count", '"""A docstring."""\n        # and a comment\n        global count'),
        ("class Box:", 'class Box:\n    """A docstring."""'),
        ("SCALE * x**power", "SCALE * (\n x\n **\n power\n)"),
        ("UNUSED = 1", "UNUSED = 2"),
        ("shard=0", "shard=1"),
        ("threading\n", "threading\nmodule = math\n"),
        ("logging, math, threading", "logging, threading\nmath = __import__('math')"),
    ],
)
def test_what_changes_no_result_leaves_it(old, new):
    assert digest(edited(old, new)) == digest(SOURCE)


def test_running_leaves_it():
    function = run(SOURCE)
    before = code_digest(function)
    function(1)
    function(9)
    assert code_digest(function) == before


def test_another_process_finds_the_same():
    script = f"{SOURCE}\nfrom hermfast.io.code_digest import *\nprint(code_digest(f)['digest'])"
    environment = os.environ | {"PYTHONHASHSEED": "12345"}
    printed = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert printed.strip() == digest(SOURCE)


@pytest.mark.parametrize(
    "source",
    [
        "import digested\nf = lambda: digested.used()",
        "from digested import used\nf = lambda: used()",
        "def f():\n    import digested\n    return digested.used()",
        "def f():\n    from digested import used\n    return used()",
    ],
)
def test_only_the_used_part_of_a_users_module_counts(source, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def digest_with(rate, other):
        module = f"RATE = {rate}\nused = lambda: RATE\nunused = lambda: {other}"
        (tmp_path / "digested.py").write_text(module)
        found = digest(source)
        del sys.modules["digested"]
        return found

    assert digest_with(1, 1) == digest_with(1, 2) != digest_with(2, 1)


def test_a_library_on_the_path_counts_by_its_name(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "shelved-1.dist-info").mkdir()
    (tmp_path / "shelved-1.dist-info" / "RECORD").write_text("shelved.py,,\n")
    for name in ("shelved", "beside"):
        (tmp_path / f"{name}.py").write_text("RATE = 3")
    parts = code_digest(run("import shelved, beside\nf = lambda: shelved.RATE + beside.RATE"))[
        "parts"
    ]
    del sys.modules["shelved"], sys.modules["beside"]
    assert [name for name in parts if "RATE" in name] == ["RATE in beside"]


def test_a_submodule_that_is_imported_late_counts(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "digested").mkdir()
    (tmp_path / "digested" / "rates.py").write_text("RATE = 3")
    function = run("def f():\n    from digested import rates\n    return rates.RATE")
    parts = code_digest(function)["parts"]
    del sys.modules["digested"], sys.modules["digested.rates"]
    assert parts["RATE in digested.rates"] == 3


@pytest.mark.parametrize(
    "source",
    [
        "seen = [{}]\ndef f(x):\n    seen.append(x)\n    return seen[0]",
        "class Rates:\n    rates = [{}]\n    def add(self, x): self.rates.append(x)\n"
        "f = lambda: Rates().rates",
        "from types import SimpleNamespace as Table\n"
        "options = Table(net=Table(width={}))\nf = lambda: print(options.net)",
        "import threading\nT = threading.local()\nT.gain = {}\nf = lambda: T.gain",
        "import threading\nclass Own(threading.local): pass\nf = Own()\nf.gain = {}",
        "import contextvars\nV = contextvars.ContextVar('v', default={})\nf = lambda: V.get()",
        "M = memoryview(bytes([{}]))\nf = lambda: M[0]",
        "import multiprocessing\nV = multiprocessing.Value('d', {})\nf = lambda: V.value",
        "__k__ = {}\nf = lambda: __k__",
        "class Box:\n    __k__ = {}\nf = lambda: Box.__k__",
        "class Kind(type):\n    k = {}\nclass Box(metaclass=Kind): pass\nf = lambda: Box.k",
        "import functools\nclass Box:\n    area = functools.cached_property(lambda self: 0)\n"
        "f = Box()\nf.area = {}",
        "class Log:\n    def __call__(self, x): self.seen.append(x)\n"
        "log = Log()\nlog.seen = [{}]\nf = lambda: log.seen[0]",
        "class Log:\n    def __call__(self): self.count += 1\n"
        "log = Log()\nlog.count = {}\nf = lambda: getattr(log, 'count')",
        "GAIN = {}\nf = lambda: globals()['GA' + 'IN']",
        "import argparse\nO = argparse.Namespace(gain={})\nf = lambda: eval('O.gain')",
        "import dataclasses\n@dataclasses.dataclass(frozen=True, slots=True)\n"
        "class Box:\n    gain: int\nf = Box({})",
        "class Box:\n    __slots__ = ['gain']\n    def __getstate__(self): pass\n"
        "f = Box()\nf.gain = {}",
        "import io\nclass Box:\n    def __getstate__(self): return self.file.read()\n"
        "f = Box()\nf.file = io.BufferedReader(io.BytesIO(b'{}'))",
        "import io, numpy as np\nfile = io.BytesIO()\nnp.savez(file, a=[{}])\nfile.seek(0)\n"
        "D = np.load(file)\nf = lambda: D['a']",
    ],
)
def test_what_is_read_elsewhere_counts(source):
    assert digest(source.format(1)) == digest(source.format(1)) != digest(source.format(2))


@pytest.mark.parametrize(
    "source",
    [
        "f = functools.update_wrapper(functools.partial(scaled, {}), scaled)",
        "f = numba.njit(lambda x: {} * x)",
        "f = numba.njit(lambda x: x, fastmath={} == 1)",
        "f = numba.njit([0, 'f4(f4)', 'f8(f8)'][{}])(lambda x: x)",
        "f = numba.vectorize([0, 'f4(f4)', 'f8(f8)'][{}])(lambda x: x)",
        "class Rate:\n    @functools.cache\n    def __call__(self): return {}\nf = Rate()",
        "class Rate:\n    __call__ = functools.partialmethod(scaled, {})\nf = Rate()",
        "f = numba.vectorize(lambda x: {} * x)",
        "f = np.vectorize(lambda x: {} * x)",
        "f = contextlib.contextmanager(lambda: (yield {}))",
        "f = hf.TwoLayerNet(2, 2, rng={}).predict",
        "f = scipy.interpolate.CubicSpline([0, 1, 2], [0, {}, 0])",
        "SHIFT = np.float64({})\nf = lambda: globals()['g']()\ng = lambda: SHIFT",
    ],
)
def test_it_sees_through_a_librarys_wrapper(source):
    start = "import contextlib, functools, numba, numpy as np, scipy.interpolate, hermfast as hf\n"
    source = start + "scaled = lambda factor, x: factor * x\n" + source
    assert digest(source.format(1)) == digest(source.format(1)) != digest(source.format(2))


@pytest.mark.parametrize(
    "source",
    [
        "f = functools.partial(np.polynomial.hermite_e.hermeval, c=[0, {}])",
        "f = scipy.stats.norm(0, {}).cdf",
    ],
)
def test_a_librarys_function_that_is_passed_directly_counts_by_name_and_arguments(source):
    source = "import functools, numpy as np, scipy.stats\n" + source
    assert digest(source.format(1)) == digest(source.format(1)) != digest(source.format(2))
    parts = code_digest(run(source.format(1)))["parts"]
    assert not {"the code of hermeval", "the code of rv_frozen.cdf"} & parts.keys()


def test_no_text_is_kept():
    assert "hunter2" not in repr(code_digest(run("TOKEN = 'hunter2'\nf = lambda: TOKEN")))


@pytest.mark.parametrize(
    "source",
    [
        "x = []\nfor _ in range(5000):\n    x = [x]",
        "import numpy as np\nx = np.frompyfunc(lambda x: x, 1, 1)",
        "import importlib\nx = lambda: importlib.import_module('mine')",
        "from importlib import import_module as x",
        "x = lambda: __import__('mine')",
        "import sys\nx = lambda name: getattr(sys.modules[__name__], name)",
        "x = (n for n in range(3))",
        "import ctypes\nx = ctypes.CFUNCTYPE(None)(lambda: None)",
        "class Shy:\n    def __getattribute__(self, name): raise KeyError\nx = Shy()",
    ],
)
def test_what_cannot_be_read_never_counts_as_the_same(source):
    source += "\nf = lambda: x"
    assert digest(source) != digest(source)


@pytest.mark.parametrize(
    "source",
    [
        "import io, tqdm\nx = tqdm.tqdm(total={}, file=io.StringIO()).update",
        "from matplotlib.figure import Figure\nx = Figure(dpi=9{}).subplots()",
        "from os import environ as x\nx['JOB'] = '{}'",
        "__file__ = 'copy{}.py'\nx = lambda: __file__",
        "import math, numpy, scipy.special\nx = math.sin, numpy.add.reduce, scipy.special.erf",
    ],
)
def test_its_surroundings_and_a_librarys_functions_are_no_change(source, monkeypatch):
    monkeypatch.setenv("JOB", "0")
    source += "\nf = lambda: x"
    assert digest(source.format(1)) == digest(source.format(2))
