"""The shell examples of the docs, at a size that takes moments."""

import shlex
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import hermfast as hf
from hermfast.cli import main
from tests.test_docs import ROOT, blocks, pages_with

SMALL = [
    "steps=40",
    "lr=0.001",
    "replicas=1",
    "network.width=3",
    "measure.test_size=4",
    "measure.points=2",
]
SMALL_CUSTOM = ["learner.steps=40", "learner.test_size=4", "replicas=1"]
ALSO = {
    "hermite-fashion": ["generator.epochs=1", "generator.latents=2"],
    "cuda": ["data.dim=2", "steps=2"],
}
NOT_OURS = ("#", "pip ", "scripts/", "python -m tests.", ".ci/run")


def commands(page):
    for line in "".join(blocks(page, "sh")).replace("\\\n", "").splitlines():
        if line.strip() and not line.startswith(NOT_OURS):
            yield shlex.split(line.replace("$SLURM_ARRAY_TASK_ID", "0"), comments=True)


def shrunk(words):
    if words[0] not in ("run", "sweep"):
        return words
    small = SMALL_CUSTOM if "own.toml" in words else SMALL
    changes = small + [change for word in words for change in ALSO.get(word, [])]
    changes = (word for change in changes for word in ("--set", change))
    return [*words, *changes, *(["--workers", "1"] if words[0] == "sweep" else [])]


@pytest.mark.parametrize("page", pages_with("sh"))
@pytest.mark.filterwarnings("ignore::hermfast.TruncationWarning")
def test_every_command_succeeds(page, tmp_path, monkeypatch, capsysbinary, request):
    monkeypatch.chdir(tmp_path)
    rows = np.random.default_rng(0).gamma(9, size=(200, 3))
    np.savetxt("table.csv", rows, delimiter=",", header="mass,load,age", comments="")
    trees = (f"{('oak', 'pine')[i % 2]},{mass}\n" for i, mass in enumerate(rows[:, 0]))
    Path("trees.csv").write_text("kind,mass\n" + "".join(trees))
    Path("mine.toml").write_text(blocks("docs/cli.md", "toml")[0])
    for program, *words in commands(page):
        assert program == "hermfast"
        if "fashion-mnist" in words:
            request.getfixturevalue("t_shirts")
        if "cuda" in words and sys.platform != "linux":
            continue
        words, target = (words[:-2], words[-1]) if ">" in words else (words, None)
        status = main(shrunk(words))
        printed = capsysbinary.readouterr()
        assert status == 0, (words, printed.err)
        if target:
            Path(target).write_bytes(printed.out)


@pytest.mark.parametrize("page", pages_with("sh"))
def test_every_script_exists(page):
    for line in "".join(blocks(page, "sh")).splitlines():
        if line.startswith(("scripts/", ".ci/")):
            assert (ROOT / line.split()[0]).is_file()


def test_the_job_array_is_a_script_that_sbatch_takes():
    """It wants an interpreter first, and reads no option after the first command."""
    (script,) = (block for block in blocks("docs/sweeps.md", "sh") if "#SBATCH" in block)
    first, *options, command = script.splitlines()
    assert first == "#!/bin/bash"
    assert all(line.startswith("#SBATCH --") for line in options)
    assert f"#SBATCH --array=0-{int(command.rpartition('/')[2]) - 1}" in options


@pytest.mark.filterwarnings("ignore")
def test_the_slurm_recipe_with_a_local_cluster_standing_in(tmp_path, monkeypatch):
    from distributed import LocalCluster

    class Local(LocalCluster):
        def __init__(self, cores, processes, memory, walltime):
            super().__init__(
                n_workers=0,
                processes=False,
                protocol="tcp://",
                host="127.0.0.1",
                dashboard_address=None,
            )

        def scale(self, n=0, jobs=0):
            return super().scale(min(n + jobs, 1))

    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "dask_jobqueue", SimpleNamespace(SLURMCluster=Local))
    experiment = {
        "steps": 9,
        "lr": 0.1,
        "network": {"width": 2},
        "data": {"dim": 2, "kurtosis": 4.0},
    }
    names = {"hf": hf, "experiment": experiment, "grid": {"data.skewness": [0, 1]}}
    exec(blocks("docs/sweeps.md", "py")[0], names)
    assert (hf.load_sweep("skew").status == "done").all()
