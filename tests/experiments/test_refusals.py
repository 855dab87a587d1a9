"""A refused or failed command changes nothing, and says what happened, where, and what to do."""

import errno
import os
import signal
from pathlib import Path

import pytest
from filelock import FileLock

import hermfast as hf
from hermfast.cli import main
from hermfast.experiments.runs.context import CHECKPOINT_NAMES
from hermfast.io.files import atomic_writer, together
from hermfast.learners.engines.cpu import CpuEngine
from hermfast.plotting import figures
from tests.experiments.small import SMALL

TINY = """
steps = 100
lr = 0.1
network.width = 4
measure = { test_size = 9, points = 2 }
data = { dim = 2, coef = [0.4, 0.5, 0.3] }
"""


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("tiny.toml").write_text(TINY)
    # Rendering is most of the time of a tiny run.
    monkeypatch.setattr(figures.Figure, "savefig", lambda _, file, **__: file.write(b"figure"))


def run(words="", command="run"):
    return main([command, "tiny.toml", "--out", "out", *words.split()])


def contents():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def interrupted(words, monkeypatch, command="run"):
    """Ctrl-C comes once the run has passed step 200."""

    def advance(engine, step, on_work, real=CpuEngine.advance):
        if engine.step > 200:
            raise KeyboardInterrupt
        real(engine, min(step, 10**4), on_work)

    with monkeypatch.context() as patch:
        patch.setattr(CpuEngine, "advance", advance)
        assert run(f"{words} --checkpoint-every 0", command) == 130


@pytest.mark.parametrize("overwrite", ["", "--overwrite"])
@pytest.mark.parametrize(
    "words",
    [
        "--set steps=4e19",
        "--set network.activation=rlu",
        "--set lr=-1",
        "--set data.coef=[]",
        "--set data={file='absent.npz'}",
        "--threads 0",
    ],
)
def test_a_refused_run_leaves_every_byte(words, overwrite):
    assert run() == 0
    before = contents()
    assert run(f"{words} {overwrite}") == 2
    assert contents() == before
    assert run("--set steps=200") == 0


def test_nor_does_it_leave_new_folders_even_if_refused_midway():
    before = contents()
    assert main(["run", "tiny.toml", "--set", "lr=-1"]) == 2
    changes = [*SMALL["smoothed-sgd"], "replicas=1", "trace.init_overlap=2"]
    words = [word for change in changes for word in ("--set", change)]
    assert main(["run", "smoothed-sgd", "--out", "deep/er", *words]) == 2
    assert contents() == before


@pytest.mark.parametrize("finished_first", [True, False])
def test_longer_means_the_step_reached(finished_first, monkeypatch, capsys):
    if finished_first:
        assert run() == 0
    interrupted("--set steps=4e12", monkeypatch)
    before = contents()
    assert run("--set steps=150") == 2
    assert "reached step" in capsys.readouterr().err
    assert contents() == before
    assert run("--set steps=1e5") == 0
    assert "Resuming" in capsys.readouterr().err
    assert hf.load("out/result.npz").steps[-1] == 1e5


@pytest.mark.parametrize("again", ["", "--overwrite"])
def test_a_stopped_overwrite_keeps_the_old_run_and_resumes(again, monkeypatch, capsys):
    assert run() == 0
    before = contents()
    interrupted("--set lr=0.2 --set steps=1e5 --overwrite", monkeypatch)
    assert contents().items() > before.items()
    assert run(f"--set lr=0.2 --set steps=1e5 {again}") == 0
    assert "Resuming" in capsys.readouterr().err
    assert contents().keys() == before.keys()
    assert run("--set lr=0.2 --set steps=2e5") == 0
    assert {1e5, 2e5} < set(hf.load("out/result.npz").steps)


def full(*_, **__):
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


@pytest.mark.filterwarnings("default:the figure")
def test_a_figure_that_cannot_be_written_costs_no_result(monkeypatch, capsys):
    assert run() == 0
    monkeypatch.setattr(figures.Figure, "savefig", full)
    assert run("--set lr=0.2 --overwrite") == 0
    assert "cannot be written (No space" in capsys.readouterr().err
    assert hf.load("out/result.npz").settings["experiment"]["lr"] == 0.2
    assert not list(Path("out").glob("figure.*"))


def test_a_full_disk_is_named_and_mixes_no_files(monkeypatch, capsys):
    assert run() == 0
    before = contents()

    def write_in_vain(path):
        with atomic_writer(path):
            full()

    with monkeypatch.context() as patch:
        patch.setattr("hermfast.io.tidy.Tidy.to_csv", lambda _, path: write_in_vain(path))
        assert run("--set lr=0.2 --overwrite") == 2
    assert "out/curves.csv: cannot be written (No space" in capsys.readouterr().err
    assert contents().items() > before.items()
    assert run("--set lr=0.2 --overwrite") == 0
    assert "Resuming" in capsys.readouterr().err


def test_a_signal_comes_before_or_after_files_that_belong_together(monkeypatch):
    def replace(source, target, real=os.replace):
        real(source, target)
        signal.raise_signal(signal.SIGTERM)

    def write_both(between):
        with together():
            hf.save("first.npz", 1)
            between()
            hf.save("second.npz", 2)

    handler = signal.signal(signal.SIGTERM, signal.SIG_DFL)
    try:
        with pytest.raises(SystemExit):
            write_both(lambda: signal.raise_signal(signal.SIGTERM))
        assert os.listdir() == ["tiny.toml"]
        monkeypatch.setattr(os, "replace", replace)
        with pytest.raises(SystemExit):
            write_both(lambda: None)
    finally:
        signal.signal(signal.SIGTERM, handler)
    assert (hf.load("first.npz"), hf.load("second.npz")) == (1, 2)


def test_a_sweep_that_finished_no_cell_takes_other_settings_unless_it_is_running(monkeypatch):
    interrupted("--set steps=4e12 --workers 1", monkeypatch, "sweep")
    with FileLock("out/locks/1-of-2"):
        assert run("--workers 1", "sweep") == 2
    assert run("--workers 1", "sweep") == 0


def test_a_cells_damaged_checkpoint_is_reported_with_a_fix(monkeypatch, capsys):
    interrupted("--set steps=1e5 --workers 1", monkeypatch, "sweep")
    (piece,) = Path("out/checkpoints").rglob(CHECKPOINT_NAMES)
    piece.write_bytes(b"PK\x03\x04")
    assert run("--set steps=1e5 --workers 1", "sweep") == 1
    message = capsys.readouterr().err
    assert str(piece) in message
    assert "Delete that file" in message
    piece.unlink()
    assert run("--set steps=1e5 --workers 1", "sweep") == 0


def test_a_sweep_in_which_every_cell_failed_says_so(capsys):
    assert run("--set lr=-1 --workers 1", "sweep") == 1
    assert "No cell gave a result" in capsys.readouterr().out
    assert main(["info", "out"]) == 2
    assert "lr must be at least 0" in capsys.readouterr().err


def test_a_folder_in_place_of_a_file(monkeypatch, capsys):
    interrupted("--set steps=1e5", monkeypatch)
    with pytest.raises(ValueError, match=r"out is a folder.* load out/result\.npz"):
        hf.load("out")
    assert main(["plot", "out"]) == 2
    assert "has not finished; run its command again" in capsys.readouterr().err


def test_a_stopped_overwrite_outlasts_the_old_command_and_takes_another_length(monkeypatch, capsys):
    assert run() == 0
    interrupted("--set lr=0.2 --set steps=4e12 --overwrite", monkeypatch)
    assert run() == 0
    capsys.readouterr()
    assert run("--set lr=0.2 --set steps=1e5 --overwrite") == 0
    assert "Resuming from out/checkpoints/replacement" in capsys.readouterr().err


@pytest.mark.parametrize("key", ["cov_snr", "delta"])
def test_a_drift_that_cannot_be_solved_is_refused_before_the_run(preset, key):
    with pytest.raises(ValueError, match=f"{key} must be"):
        preset("correlated-latents", f"{key}=1e300")
