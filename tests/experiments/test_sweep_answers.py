"""Times, measurements, figures and exponents from a sweep's folder."""

import csv
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest

import hermfast as hf
from hermfast.cli import main
from hermfast.experiments import kinds
from hermfast.experiments.runs.context import Context
from hermfast.experiments.settings import toml_files
from hermfast.experiments.sweeps import work
from tests.experiments.small import SMALL

SPHERE = {
    "kind": "custom",
    "let": {"d": 8, "n": 2},
    "task": {"type": "SpikedCumulant", "dim": "= d", "snr": 15},
    "learner": {
        "type": "spherical_sgd",
        "contrast": "he4",
        "engine": "overlap",
        "steps": "= n * d**3",
        "lr": "= 0.2 / d**2",
        "stop_at": 0.7,
    },
}
LADDER = {
    "steps": 3000,
    "lr": 0.1,
    "network": {"width": 8},
    "measure": {"test_size": 500, "points": 5, "ladder": 2},
    "data": {"dim": 4, "mean": 1.0},
}
TIMES = {2: [7, 8, np.inf], 4: [60, 64, 70], 8: [500, np.inf, np.inf], 16: [1, 2, np.nan]}


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def sweep(experiment, grid, **options):
    return hf.sweep(experiment, grid, out="out", workers=1, **options)


def alone(document, **changes):
    return kinds.parse(document | changes).run(Context(progress=False)).result


def summary(column):
    lines = csv.DictReader(Path("out/summary.csv").read_text().splitlines())
    return [float(line[column]) for line in lines]


def test_recovery_times_and_their_exponent(capsys):
    dims = [8, 12, 16]
    sweep(SPHERE, {"let.d": dims}, replicas=5)
    results = [alone(SPHERE, let={"d": d, "n": 2}, replicas=5) for d in dims]
    times = np.array([result.recovery_time() for result in results])
    np.testing.assert_array_equal(hf.load_sweep("out").recovery_time, times)
    assert summary("recovery_time") == times.ravel().tolist()
    law = hf.recovery_exponent(dims, times)
    assert hf.sweep_exponent("out") == law
    assert main(["plot", "out", "--fit"]) == 0
    assert f"exponent {law.exponent:.2f} ± {law.se:.2f}" in capsys.readouterr().out
    earlier = np.array([result.recovery_time(0.5) for result in results])
    assert (earlier < times).any()
    np.testing.assert_array_equal(hf.load_sweep("out", level=0.5).recovery_time, earlier)
    assert sweep(SPHERE, {"let.d": dims}, replicas=5, level=0.5).ran == 0
    assert summary("recovery_time") == earlier.ravel().tolist()
    assert hf.sweep_exponent("out") == hf.recovery_exponent(dims, earlier)


def test_replicas_that_share_a_launch_keep_their_own_rows():
    variants = {"slow": {"learner": {"lr": 1e-4}}, "fast": {}}
    document = SPHERE | {"variants": variants}
    experiments = [kinds.parse(document | {"first_replica": r}) for r in (1, 3)]
    outcomes = work._outcomes(experiments, Context(progress=False))
    for replica, outcome in zip((1, 3), outcomes, strict=True):
        assert outcome.result.values("variant") == ["slow", "fast"]
        expected = alone(document, first_replica=replica)
        np.testing.assert_array_equal(outcome.result.overlap, expected.overlap)


def test_onsets_keep_never_apart_from_divergence(capsys):
    sweep(LADDER, {"lr": [0.1, 1e9]})
    data = hf.load_sweep("out").sel(replica=0)
    result = alone(LADDER)
    (onset,) = result.parting_step("mean", "noise")
    assert np.isfinite(onset)
    np.testing.assert_array_equal(data["onset_time.mean"], [onset, np.nan])
    np.testing.assert_array_equal(data["onset_time.variance"], [np.inf, np.nan])
    np.testing.assert_array_equal(summary("onset_time.variance"), [np.inf, np.nan])
    assert data["parting_time.noise"][0] == result.parting_step("non-gaussian", "noise")[0]
    assert hf.load_sweep("out", reference="noise")["parting_time.mean"][0, 0] == np.inf
    assert main(["info", "out"]) == 0
    printed = " ".join(capsys.readouterr().out.split())
    assert f"0.1 {onset:,.0f} never 1000000000.0 1 of 1 diverged" in printed
    assert len(hf.plot_sweep("out", "onset_time").axes[0].texts) == 3


def test_arrays_of_different_widths_are_padded():
    document = toml_files.read(toml_files.locate("localisation"), SMALL["localisation"])
    sweep(document, {"network.width": [2, 3]}, replicas=1)
    data = hf.load_sweep("out")
    narrow = alone(document, replicas=1, network=document["network"] | {"width": 2})
    ratios = data.ipr.sel({"network.width": 2, "replica": 0})
    np.testing.assert_allclose(ratios[..., :2], narrow.measured["ipr"], rtol=1e-5)
    assert np.isnan(ratios[..., 2]).all()
    np.testing.assert_allclose(data["final.mean_ipr"], data.ipr.isel(step=-1).mean("ipr_0"), 1e-5)


def test_kinds_that_save_tables_have_times_too():
    document = toml_files.read(toml_files.locate("correlated-latents"), SMALL["correlated-latents"])
    sweep(document, {"dim": [8]}, replicas=3)
    data = hf.load_sweep("out", level=0.3)
    expected = data.step.where(abs(data["overlap.v"]) >= 0.3, np.inf).min("step")
    assert np.isfinite(expected).any()
    assert data.recovery_time.equals(expected)


@pytest.fixture
def _times():
    sweep(lambda rng, d: {"time": TIMES[d][rng.replica]}, {"d": list(TIMES)}, replicas=3)


@pytest.mark.usefixtures("_times")
def test_unfinished_and_diverged_runs_are_shown():
    (axes,) = hf.plot_sweep("out").axes
    np.testing.assert_array_equal(axes.lines[0].get_ydata(), [8, 64, np.inf, np.nan])
    marks = {text.xy[0]: text.get_text() for text in axes.texts}
    assert marks == {2: "▲1/3", 8: "▲2/3", 16: "✕1/3"}
    assert (axes.get_xscale(), axes.get_yscale()) == ("log", "log")
    (axes,) = hf.plot_sweep("out", logx=False, logy=False).axes
    assert (axes.get_xscale(), axes.get_yscale()) == ("linear", "linear")


@pytest.mark.usefixtures("_times")
def test_a_fit_leaves_no_run_out_unasked(capsys):
    assert main(["plot", "out", "--fit"]) == 2
    assert "NaN at d=16" in capsys.readouterr().err
    with pytest.raises(ValueError, match="at d=8, half of the runs are unfinished"):
        hf.sweep_exponent("out", where={"d": [2, 4, 8]})
    assert hf.sweep_exponent("out", where={"d": [2, 4]}).exponent == pytest.approx(3)
    (axes,) = hf.plot_sweep("out", fit=True, where={"d": [2, 4]}).axes
    np.testing.assert_allclose(axes.lines[-1].get_ydata(), axes.lines[-1].get_xdata() ** 3)


@pytest.mark.usefixtures("_times")
def test_only_a_finished_figure_is_left_for_pyplot_to_show():
    with pytest.raises(ValueError, match="NaN at d=16"):
        hf.plot_sweep("out", fit=True)
    assert not plt.get_fignums()
    figure = hf.plot_sweep("out")
    assert list(map(plt.figure, plt.get_fignums())) == [figure]


def test_a_large_integer_keeps_its_place_beside_a_fraction():
    values = [0.5, 2**60 + 1, 2**61]
    sweep(lambda rng, x: {"place": values.index(x)}, {"x": values})
    assert hf.load_sweep("out").place.values.ravel().tolist() == [0, 1, 2]


def test_curves_have_a_band_and_overlaps_no_sign():
    sweep(SPHERE, {"let.d": [8]}, replicas=4)
    signed = hf.load_sweep("out")["overlap.spike"].values[0, :, 1:, 0]
    assert signed.min() < 0 < signed.max()
    (axes,) = hf.plot_sweep("out").axes
    sizes = np.abs(signed)
    np.testing.assert_allclose(axes.lines[0].get_ydata(), sizes.mean(axis=0))
    top = sizes.mean(axis=0) + sizes.std(axis=0, ddof=1) / 2
    assert axes.collections[0].get_paths()[0].vertices[:, 1].max() == pytest.approx(top.max())


def test_a_run_that_recorded_only_its_stop(capsys):
    sweep(SPHERE, {"let.d": [8, 12]}, replicas=3, overrides={"learner.at": []})
    assert main(["info", "out"]) == main(["plot", "out", "--fit"]) == 0
    assert "recovery_time, median" in capsys.readouterr().out
    assert main(["plot", "out", "--metric", "overlap"]) == 2
    assert "measured at no step" in capsys.readouterr().err


def test_a_heat_map_tells_close_values_apart():
    sweep(lambda rng, x, y: {"loss": 1 + x + y}, {"x": [0, 0.01], "y": [0, 0.02]})
    axes, _ = hf.plot_sweep("out", heatmap=True).axes
    assert [text.get_text() for text in axes.texts] == ["1", "1.02", "1.01", "1.03"]


def test_a_heat_map_is_labelled_in_words_and_the_users_names():
    sweep(SPHERE, {"let.d": [4, 8], "let.n": [1, 2]})
    for metric in ("final.overlap", "final.overlap.spike", "overlap"):
        axes, bar = hf.plot_sweep("out", metric, heatmap=True).axes
        labels = axes.get_xlabel(), axes.get_ylabel(), bar.get_ylabel()
        assert labels == ("d", "n", "final |overlap| with spike")
