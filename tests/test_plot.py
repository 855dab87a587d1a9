from dataclasses import replace

import matplotlib.pyplot as plt
import numpy as np
import pytest
from matplotlib.figure import Figure

import hermfast as hf
from hermfast.cli import main

STEPS = np.array([0, 1, 10, 100])


def made_up(tests=("test",), labels=None, kind=None, **measured):
    """Four rows, of which row r has the loss (r + 1) (t + 1) / (step + 1) on test t."""
    curve = np.arange(1, 5)[:, None] / (STEPS + 1)
    loss = {name: (t + 1) * curve for t, name in enumerate(tests)}
    return hf.Result(
        steps=STEPS,
        samples=2 * STEPS,
        loss=loss,
        loss_se=loss,
        error=loss,
        gap_se=np.full((4, 4, len(loss), len(loss)), np.inf),
        overlap=np.zeros((4, 4, 0)),
        directions=[],
        measured=measured,
        weights=np.zeros((4, 0)),
        key=hf.Key(1),
        replica=np.arange(4) % 2 if labels else np.arange(4),
        diverged_at=np.full(4, -1),
        stopped_at=np.full(4, -1),
        labels={name: np.repeat(values, 2) for name, values in (labels or {}).items()},
        settings={"experiment": {"kind": kind}} if kind else {},
    )


def ramp(*shape):
    return np.arange(16 * np.prod(shape, dtype=int), dtype=float).reshape(4, 4, *shape)


def names(axes):
    return [line.get_label() for line in axes.get_lines()]


def test_measurements_of_every_shape():
    result = made_up(signed=ramp() - 9, few=ramp(2), many=ramp(3, 3), wide=10 ** ramp())
    signed, few, many, wide = hf.plot(result, metric=list(result.measured)).axes
    assert [axes.get_yscale() for axes in (signed, wide)] == ["linear", "log"]
    np.testing.assert_array_equal(signed.get_lines()[0].get_xydata(), [[2, -2], [20, -1], [200, 0]])
    assert names(few) == ["few[0]", "few[1]"]
    np.testing.assert_array_equal(few.get_lines()[1].get_ydata(), [15, 17, 19])
    assert names(many) == ["median of 9", "largest", "smallest"]
    assert [line.get_ydata()[0] for line in many.get_lines()] == [67, 71, 63]


def test_a_measurement_made_at_some_steps_is_joined_up():
    result = made_up(some=np.where(STEPS == 10, np.nan, ramp()))
    assert hf.plot(result, metric="some").axes[0].get_lines()[0].get_xdata().tolist() == [2, 200]


def test_the_default_metric():
    measured = made_up((), a=ramp(), b=ramp())
    planted = replace(measured, directions=["u"], overlap=ramp(1))
    for result, expected in [
        (made_up(a=ramp()), ["test loss"]),
        (planted, ["|overlap|"]),
        (measured, ["a", "b"]),
    ]:
        assert [axes.get_ylabel() for axes in hf.plot(result).axes] == expected


def test_a_measurement_called_loss_hides_nothing():
    figure = hf.plot(made_up(loss=ramp()), metric=["loss", "measured.loss"])
    assert [axes.get_lines()[0].get_ydata()[0] for axes in figure.axes] == [1.25, 7]


def test_a_measurement_called_loss_gets_no_bayes_floor():
    bayes = hf.theory.bayes(hf.Classification(hf.Gaussian(dim=1), hf.Gaussian(dim=1, mean=1)))
    with pytest.raises(ValueError, match="bayes is drawn under"):
        hf.plot(made_up((), loss=ramp()), bayes=bayes)


def test_a_learner_without_samples_is_drawn_against_steps():
    axes = hf.plot(replace(made_up(), samples=0 * STEPS)).axes[0]
    assert axes.get_xlabel() == "steps"
    assert axes.get_lines()[0].get_xdata().tolist() == [1, 10, 100]


def test_two_results_on_the_users_axes(tmp_path):
    figure = Figure(figsize=(3, 2))
    ours, other = figure.subplots(1, 2)
    ours.set_title("mine")
    longer = replace(made_up(), samples=1000 * STEPS)
    assert hf.plot(longer, ax=ours) is figure
    hf.plot(made_up(), ax=ours)
    hf.plot(made_up(), ax=ours, label="cost $5_$")
    figure.savefig(tmp_path / "figure.png")
    assert names(ours) == ["test", "test (2)", r"cost \$5_\$"]
    assert len({line.get_color() for line in ours.get_lines()}) == 3
    assert ours.get_xlim()[0] <= 2 < 100_000 <= ours.get_xlim()[1]
    assert ours.get_title() == "mine"
    assert figure.get_size_inches().tolist() == [3, 2]
    assert figure.axes == [ours, other]
    assert not other.has_data()
    assert not figure.legends


def test_negative_values_stay_in_view_on_shared_axes():
    result = made_up(signed=-ramp())
    for order in (["loss", "signed"], ["signed", "loss"]):
        axes = Figure().subplots()
        for metric in order:
            hf.plot(result, metric=metric, ax=axes)
        assert axes.get_yscale() == "linear"


def test_panels_are_overlaid_or_spread_over_the_axes():
    result = made_up(labels={"panel": ["left", "right"]})
    one, *two = Figure().subplots(1, 3)
    hf.plot(result, ax=one)
    hf.plot(result, ax=two)
    assert names(one) == [axes.get_title() for axes in two] == ["left", "right"]
    assert [line.get_ydata()[0] for line in one.get_lines()] == [0.75, 1.75]
    assert [axes.get_lines()[0].get_ydata()[0] for axes in two] == [0.75, 1.75]


def test_only_our_own_names_are_spelt_out():
    tests = ["non-gaussian", "mean"]
    assert names(hf.plot(made_up(tests, kind="custom")).axes[0]) == tests
    spelt = names(hf.plot(made_up(tests, kind="online-sgd")).axes[0])
    assert spelt[0] == "tested on non-Gaussian data"
    rungs = made_up(["real", "noise", "mean"], kind="custom")
    assert names(hf.plot(rungs).axes[0]) == ["real", "N(0, I)", "+ mean"]


def test_variants_go_by_their_names():
    labels = {"lr": [0.1, 0.2], "variant": ["slow", "fast"]}
    assert names(hf.plot(made_up(labels=labels)).axes[0]) == ["slow", "fast"]
    figure = hf.plot(made_up(["noise", "mean"], labels))
    assert [axes.get_title() for axes in figure.axes] == ["slow", "fast"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"metric": "nrom"}, "did you mean 'norm'"),
        ({"metric": []}, "at least one"),
        ({"metric": ["loss", "overlap"]}, "no overlaps"),
        ({"metric": ["loss", "norm"]}, "2 axes, one for each metric; got 1"),
        ({"ax": "left"}, "must be Matplotlib axes"),
    ],
)
def test_a_bad_request_draws_nothing(options, message):
    axes = Figure().subplots()
    with pytest.raises((ValueError, TypeError), match=message):
        hf.plot(made_up(norm=ramp()), **{"ax": axes} | options)
    assert not axes.has_data()


def test_a_new_figure_is_pyplots_and_one_for_a_file_is_not(tmp_path):
    hf.save(tmp_path / "result.npz", made_up())
    assert main(["plot", str(tmp_path / "result.npz")]) == 0
    hf.plot(made_up(), ax=Figure().subplots())
    assert not plt.get_fignums()
    figure = hf.plot(made_up())
    assert list(map(plt.figure, plt.get_fignums())) == [figure]


@pytest.mark.parametrize(
    ("backend", "left_open"), [("module://matplotlib_inline.backend_inline", 0), ("qtagg", 1)]
)
def test_a_figure_that_a_notebook_showed_is_not_shown_again(backend, left_open, monkeypatch):
    monkeypatch.setattr("hermfast.plotting.figures.get_backend", lambda: backend)
    hf.plot(made_up())._repr_html_()
    assert len(plt.get_fignums()) == left_open
