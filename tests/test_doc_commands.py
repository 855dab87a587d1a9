"""The docs' commands that cannot be run here as they are."""

import shlex
import sys
from types import SimpleNamespace

import pytest

import hermfast as hf
from tests.doc_examples import NOT_RUN, PAGES, ROOT, all_blocks, blocks

SHELL = [block for page in PAGES for block in all_blocks(page) if block.language == "sh"]
COMMANDS = [shlex.join(words) for block in SHELL for words in block.commands()]


def test_every_script_exists():
    scripts = {command.split()[0] for command in COMMANDS if command.startswith("scripts/")}
    assert [script for script in scripts if not (ROOT / script).is_file()] == []


@pytest.mark.parametrize("start", NOT_RUN)
def test_every_reason_not_to_run_a_command_is_needed(start):
    assert any(command.startswith(start) for command in COMMANDS)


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
