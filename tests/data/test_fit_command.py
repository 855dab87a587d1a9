import os
import re
import signal
from pathlib import Path

import numpy as np
import pytest

import hermfast as hf
from hermfast.cli import main, sheets
from hermfast.learners import gan
from hermfast.plotting import figures

GAN = "fit t.csv --method gan --latents 2"
CHECKPOINT = Path("t-model.checkpoint.npz")


@pytest.fixture
def table(command):
    values = np.random.default_rng(0).exponential(size=(30, 2))
    np.savetxt("t.csv", values, delimiter=",")
    return values


def folder():
    return {path.name: path.is_file() and path.read_bytes() for path in Path().iterdir()}


def test_sigterm_between_the_files_leaves_none(command, table, monkeypatch):
    def stopped(figure, path):
        assert signal.getsignal(signal.SIGTERM) != signal.SIG_DFL
        os.kill(os.getpid(), signal.SIGTERM)

    with monkeypatch.context() as patch:
        patch.setattr(figures, "write", stopped)
        with pytest.raises(SystemExit):
            main(["fit", "t.csv", "--standardize"])
    assert list(folder()) == ["t.csv"]
    command("fit t.csv --standardize")
    assert sorted(folder()) == ["t-model.json", "t-model.npz", "t-model.png", "t.csv"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--degree 1000000000", "degree must be at most"),
        ("--columns 7", "at most 1"),
        ("--method gan --init bais", "unknown init"),
        ("--method gan --latents 0", "latents must be at least"),
        ("--method gan --seed -1", "--seed"),
        ("--out blocked.npz", "blocked.png: it is a folder"),
        ("--labels t-model.json --label 1", "t-model.json is an input"),
    ],
)
def test_a_refused_overwrite_leaves_every_byte(command, table, options, message):
    for ending in ("npz", "json", "png", "checkpoint.npz"):
        Path(f"t-model.{ending}").write_text("earlier")
    Path("blocked.png").mkdir()
    before = folder()
    assert message in command(f"fit t.csv --overwrite {options}", 2)
    assert folder() == before


@pytest.mark.parametrize("line", [f"{GAN} --epochs 1", "fit t.csv"])
def test_overwrite_clears_the_checkpoint_of_another_run(command, table, line):
    hf.fit_gan(table[::-1], latents=2, epochs=1, rng=0, checkpoint=CHECKPOINT)
    before = folder()
    assert "--overwrite" in command(f"{GAN} --epochs 1", 2)
    assert folder() == before
    command(f"{line} --overwrite")
    assert not CHECKPOINT.exists()


def test_a_stopped_gan_goes_on_even_with_overwrite(command, table, monkeypatch):
    epochs, train_epoch = [], gan._train_epoch

    def stopping_once(*arguments):
        epochs.append(arguments[4])
        if epochs == [0, 1, 2]:
            raise KeyboardInterrupt
        train_epoch(*arguments)

    monkeypatch.setattr(gan, "_train_epoch", stopping_once)
    command(f"{GAN} --epochs 4 --overwrite", 130)
    command(f"{GAN} --epochs 4 --overwrite")
    assert epochs == [0, 1, 2, 2, 3]
    assert not CHECKPOINT.exists()


def test_the_worst_of_many_columns_are_shown(command, monkeypatch):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(2000, 14))
    values[:, 0] = 5
    values[:, 13] = rng.random(2000) < 0.5  # which no cubic can follow
    names = [*(f"c{j}" for j in range(13)), "cost $5_$\x1b"]
    np.savetxt("wide.csv", values, delimiter=",", header=",".join(names), comments="")
    drawn, draw = [], sheets.draw
    monkeypatch.setattr(sheets, "draw", lambda *given: drawn.append(draw(*given)) or drawn[0])
    printed = command("fit wide.csv")
    listed = [name.strip() for name in re.findall(r"^(c\d+|cost \S+) ", printed, re.MULTILINE)]
    assert listed[0] == "cost $5_$"
    assert len(listed) == 12
    assert "c0" not in listed
    assert "12 worst-fitted of 14 columns. In the rest" in printed
    assert "\x1b" not in printed
    assert [axes.get_title().strip() for axes in drawn[0].axes] == listed


@pytest.mark.parametrize(
    ("name", "stem"),
    [("a.1.csv", "a.1"), ("x.CSV.gz", "x"), ("zip.train", "zip.train"), ("iris.data", "iris")],
)
def test_the_default_name_keeps_what_tells_files_apart(command, table, name, stem):
    Path("t.csv").rename(name)
    Path(f"{stem}-model.npz").touch()
    assert f"error: {stem}-model.npz exists" in command(f"fit {name}", 2)


def test_too_high_an_order_is_refused_before_reading(command):
    assert "order must be at most" in command("cumulants absent.csv --order 1000000000", 2)
