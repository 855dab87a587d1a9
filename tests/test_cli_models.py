"""``sample`` and ``solve`` at extreme scales, and what they leave when they refuse."""

import tomllib

import numpy as np
import pytest

import hermfast as hf
from hermfast.cli import main, sample_files


@pytest.fixture
def refused(tmp_path, monkeypatch, capsys):
    """The one line of a command that must print nothing else, and change no file."""
    monkeypatch.chdir(tmp_path)

    def run(line):
        before = {path: path.read_bytes() for path in tmp_path.iterdir()}
        assert main(line.split()) == 2
        printed = capsys.readouterr()
        assert (printed.out, printed.err.count("\n")) == ("", 1)
        assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
        return printed.err

    return run


@pytest.mark.parametrize("variance", [1e-300, 1e300])
def test_solve_scales_its_coefficients(variance, capsys):
    def solved(variance):
        assert main(f"solve --variance {variance} --skewness 1 --kurtosis 4".split()) == 0
        return np.array(tomllib.loads(capsys.readouterr().out)["coef"])

    np.testing.assert_allclose(solved(variance), solved(1) * variance**0.5)


@pytest.mark.parametrize("out", ["", "--out x.csv", "--out x.npy"])
def test_samples_beyond_float32(refused, out, monkeypatch):
    assert "float64" in refused(f"sample --coef 0,1e39 {out}")
    monkeypatch.setattr(sample_files, "tile_rows", lambda dim: 1)  # the first tiles are finite
    assert "float64" in refused(f"sample --coef 0,1e38 -n 20000 {out}")


def test_a_label_that_is_a_vector_gets_a_column_for_each_entry(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    task = hf.Denoising(hf.Gaussian(dim=2), noise=1)
    hf.save("task.npz", task)
    for name in "x.npy", "x.csv":
        assert main(["sample", "task.npz", "-n", "7", "--out", name]) == 0
        found = hf.read_array(name).astype(np.float32)
        np.testing.assert_array_equal(found, np.hstack(task.sample(7, rng=0)))
    assert (tmp_path / "x.csv").read_text().startswith("x0,x1,y0,y1\n")


def test_sizes_have_limits(refused):
    assert "-n must be at most 1000000000000," in refused("sample --coef 0,1 -n 1e13 --out x.npy")
    assert "--dim must be at most 10000000," in refused("sample --coef 0,1 --dim 10000001")


def test_a_refused_solve_keeps_its_figure(refused, tmp_path):
    assert "--degree" in refused("solve --degree 12 --plot region.png")
    assert "--plot" in refused("solve --plot region.txt")
    (tmp_path / "region.png").write_text("earlier")
    assert "out of reach" in refused("solve --kurtosis -1.2 --plot region.png --overwrite")


def test_samples_too_small_for_float32_are_refused(refused):
    assert "dtype float64" in refused("sample --coef 0,1e-50")
