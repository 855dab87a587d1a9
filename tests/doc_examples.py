"""Finds the examples in the README and the docs, and runs those of a page in order.

A new page or block is run without being listed. One that is not run needs a row in a table here.
"""

import re
import shlex
import sys
import textwrap
import warnings
from pathlib import Path
from typing import NamedTuple

import matplotlib.pyplot as plt
import numpy as np
import pytest

import hermfast as hf
from hermfast.cli import main

ROOT = Path(__file__).parents[1]
PAGES = ["README.md", *sorted(f"docs/{path.name}" for path in ROOT.glob("docs/*.md"))]

NOT_EXAMPLES = {
    "text": "what a command prints",
    "c": "the signatures of function pointers",
    "{include}": "a directive for the site",
    "{toctree}": "a directive for the site",
}
# By the first words of a command.
NOT_RUN = {
    "pip install": "downloads and installs packages",
    "python3 -m venv": "makes an environment",
    "source .venv/": "needs that environment",
    "python -m tests.released.": "rewrites files of the repository",
    "scripts/demo": "installs an environment, and takes minutes",
    "scripts/test": "runs these tests",
    "scripts/check-install": "installs an environment; CI calls it",
    "scripts/docs": "installs an environment; CI builds the site",
    "scripts/bench": "installs JAX and PyTorch, and takes half an hour",
    "scripts/check-gpu": "installs an environment, and needs a GPU",
}
# By the page, the language and some text in the block. These tests run them, and so we do not.
RUN_ELSEWHERE = {
    ("docs/architecture.md", "python", "class Box("): "test_adding_a_model.py",
    ("docs/architecture.md", "python", "class Sines("): "test_adding_a_network.py",
    ("docs/architecture.md", "python", "class SineHead("): "test_adding_a_network.py",
    ("docs/architecture.md", "toml", "each sample twice"): "experiments/test_custom.py",
    ("docs/cookbook.md", "python", ""): "test_cookbook.py",  # each block by itself
    ("docs/deep.md", "python", ""): "deep/test_training.py",  # all, where PyTorch is installed
    ("docs/experiments.md", "python", "from_moments"): "experiments/test_custom.py",
    ("docs/experiments.md", "toml", "from_moments"): "experiments/test_custom.py",
    ("docs/experiments.md", "toml", "[[phases]]"): "experiments/test_custom.py",  # as PHASES
    ("docs/gpu.md", "python", "# CuPy arrays"): "gpu/test_arrays.py",
    ("docs/sweeps.md", "py", "SLURMCluster"): "test_doc_commands.py",  # on a local cluster
}

_SMALL = [
    "steps=40",
    "lr=0.001",
    "replicas=1",
    "network.width=3",
    "measure.test_size=4",
    "measure.points=2",
]
# Settings for a run or sweep that has this word, and would take minutes.
_SETTINGS = {
    "mine.toml": _SMALL,
    "hermite-synthetic": _SMALL,
    "cuda": ["data.dim=2", "steps=2"],  # under the simulator
}
_REPLACED = {
    "docs/tutorial.md": {"replicas = 8": "replicas = 3", "=8,16,32,64": "=8,32"},
    "docs/experiments.md": {"steps = 100_000": "steps = 2000"},
    "docs/sweeps.md": {"$SLURM_ARRAY_TASK_ID": "0"},
}
_FENCE = re.compile(r"^ *(`{3,}|~{3,})(\S*)[^\n]*\n(.*?)^ *\1", re.MULTILINE | re.DOTALL)


class Block(NamedTuple):
    page: str
    line: int  # of its opening fence
    language: str
    text: str

    def matches(self, page, language, text):
        return (self.page, self.language) == (page, language) and text in self.text

    def commands(self):
        lines = self.text.replace("\\\n", "").splitlines()
        return list(filter(None, (shlex.split(line, comments=True) for line in lines)))


def all_blocks(page):
    text = (ROOT / page).read_text("utf-8")
    return [
        Block(page, text.count("\n", 0, found.start()) + 1, found[2], textwrap.dedent(found[3]))
        for found in _FENCE.finditer(text)
    ]


def blocks(page, language):
    found = [block.text for block in all_blocks(page) if block.language == language]
    assert found
    return found


def examples(page):
    """The blocks that its own test must run."""
    return [
        block
        for block in all_blocks(page)
        if block.language not in NOT_EXAMPLES
        and not any(block.matches(*row) for row in RUN_ELSEWHERE)
    ]


@pytest.fixture
def run_examples(tmp_path, monkeypatch, capsysbinary, request):
    """Run blocks in an empty folder and one namespace, and return that.

    Commands print to printed.txt. A TOML block is added to the file that the next block runs. If
    there is none, it is run as a file of its own.
    """

    def run(examples):
        if any(re.search("fashion.mnist", block.text) for block in examples):
            request.getfixturevalue("t_shirts")
        return _run(examples, capsysbinary)

    monkeypatch.chdir(tmp_path)
    yield run
    plt.close("all")


def _run(examples, capture):
    _write_inputs()
    names = {}
    files = {}
    for block, following in zip(examples, [*examples[1:], None], strict=True):
        for old, new in _REPLACED.get(block.page, {}).items():
            block = block._replace(text=block.text.replace(old, new))
        place = f"{block.page}:{block.line}"
        assert block.language in ("python", "sh", "toml"), f"{place}: unknown language"
        if block.language == "python":
            exec(compile("\n" * block.line + block.text, ROOT / block.page, "exec"), names)
        elif block.language == "sh":
            for words in block.commands():
                _run_command(place, words, capture)
        elif following and (
            found := re.search(r"hermfast (?:run|sweep) (\S+\.toml)", following.text)
        ):
            files[found[1]] = files.get(found[1], "") + block.text
            Path(found[1]).write_text(files[found[1]], "utf-8")
        else:
            Path("block.toml").write_text(block.text, "utf-8")
            _run_command(place, ["hermfast", "run", "block.toml"], capture)
    return names


def _write_inputs():
    """The files that the pages suppose the reader to have."""
    rows = np.random.default_rng(0).gamma(9, size=(200, 3))
    np.savetxt("table.csv", rows, delimiter=",", header="mass,load,age", comments="")
    trees = (f"{('oak', 'pine')[i % 2]},{mass}\n" for i, mass in enumerate(rows[:, 0]))
    Path("trees.csv").write_text("kind,mass\n" + "".join(trees))
    Path("mine.toml").write_text(blocks("docs/experiments.md", "toml")[-1])


def _run_command(place, words, capture):
    if shlex.join(words).startswith(tuple(NOT_RUN)):
        return
    if "cuda" in words and sys.platform != "linux":  # there is no numba-cuda to simulate it
        return
    program, *arguments = words
    assert program == "hermfast", f"{place}: cannot run {program}; give the reason in NOT_RUN"
    target, mode = "printed.txt", "ab"
    if ">" in arguments:
        *arguments, _, target = arguments
        mode = "wb"
    if arguments[0] in ("run", "sweep"):
        settings = [setting for word in arguments for setting in _SETTINGS.get(word, [])]
        arguments += [word for setting in settings for word in ("--set", setting)]
    if arguments[0] == "sweep":
        arguments += ["--workers", "1"]
    capture.readouterr()
    with warnings.catch_warnings(action="ignore", category=hf.TruncationWarning):
        status = main(arguments)
    printed = capture.readouterr()
    assert status == 0, f"{place}: {shlex.join(words)} failed: {printed.err.decode()}"
    with Path(target).open(mode) as file:
        file.write(printed.out)
