from dataclasses import replace

import numpy as np
import pytest
from matplotlib.figure import Figure

import hermfast as hf
from tests.test_plot import STEPS, made_up, names, ramp

BEST = hf.theory.Bayes(loss=0.01, loss_se=0, error=0.02, error_se=0, loss_name="squared")


def with_settings(result, **settings):
    return replace(result, settings=settings)


def lines(axes):
    return {line.get_label(): line for line in axes.get_lines()}


def is_drawn_as_theory(line):
    return line.get_linestyle() == "--" and line.get_color() == "0.1"


def test_theory_lies_over_a_simulation_whichever_way_it_is_given():
    simulated = made_up()
    ode = with_settings(replace(simulated, loss={"test": 3 * simulated.loss["test"]}), engine="ode")
    by_argument = hf.plot(simulated, theory=ode).axes[0]
    on_axes = Figure().subplots()
    hf.plot(simulated, ax=on_axes)
    hf.plot(ode, ax=on_axes)
    for axes in (by_argument, on_axes):
        assert names(axes) == ["test", "theory"]
        assert list(map(is_drawn_as_theory, axes.get_lines())) == [False, True]
        assert [line.get_ydata()[0] for line in axes.get_lines()] == [1.25, 3.75]
        assert len(axes.collections) == 1  # theory has no band
    assert not is_drawn_as_theory(hf.plot(ode).axes[0].get_lines()[0])


def test_a_users_own_theory_and_that_of_ridge_regression():
    ridge = hf.theory.Ridge(n=np.array([9, 3]), loss=np.array([1, 2]), train_loss=np.array([3, 4]))
    theories = {"$x^$": ([0, 2, 20], [9, 5, 4]), "_ridge theory": ridge}
    figure = hf.plot(made_up(train_loss=ramp()), metric=["loss", "train_loss"], theory=theories)
    figure.draw_without_rendering()
    drawn = [filter(is_drawn_as_theory, axes.get_lines()) for axes in figure.axes]
    assert [[line.get_xydata().tolist() for line in each] for each in drawn] == [
        [[[2, 5], [20, 4]], [[3, 2], [9, 1]]],
        [[[3, 4], [9, 3]]],
    ]
    texts = [text.get_text() for text in figure.axes[0].get_legend().get_texts()]
    assert texts[1:3] == ["theory, $x^$", "_ridge theory"]
    assert names(hf.plot(made_up(), theory=([2, 3], [1, 1])).axes[0]) == ["test", "theory"]


def test_a_variant_of_the_ode_engine_is_theory():
    rows = [{"engine": engine} for engine in ("ode", "ode", "full", "full")]
    result = with_settings(made_up(["a", "b"], {"variant": ["limit", "sgd"]}), replicas=rows)
    drawn = hf.plot(result).axes[0].get_lines()
    assert [line.get_label() for line in drawn[:3]] == ["sgd, a", "sgd, b", "theory, limit"]
    assert [line.get_ydata()[0] for line in drawn if is_drawn_as_theory(line)] == [0.75, 1.5]


def test_order_parameters_are_averaged_over_matching_units():
    rng = np.random.default_rng(0)
    R = rng.normal(size=(4, 4, 2))
    orders = [np.arange(4), *(rng.permutation(4) for _ in range(3))]
    shuffled = np.array([R[:, order] for order in orders])
    result = made_up(R=shuffled, Q=shuffled @ shuffled.swapaxes(2, 3))
    of_R, of_Q = hf.plot(result, metric=["R", "Q"]).axes
    drawn = np.array([line.get_ydata() for line in of_R.get_lines()])
    np.testing.assert_allclose(drawn, R[1:].T.reshape(8, 3))
    np.testing.assert_allclose(of_Q.get_lines()[4].get_ydata(), (R[1:, 0] * R[1:, 1]).sum(axis=1))
    assert len(of_Q.get_lines()) == 10
    assert [text.get_text() for text in of_R.get_legend().get_texts()[:2]] == ["R[:, 0]", "R[:, 1]"]


def test_cumulant_use_is_drawn_with_its_margin():
    axes = hf.plot(made_up(cumulant_use=ramp(4), margin=ramp()), metric="cumulant_use").axes[0]
    assert names(axes) == ["mean", "variance", "skewness", "kurtosis", "measured margin"]
    assert [line.get_ydata()[0] for line in axes.get_lines()] == [28, 29, 30, 31, 7]


def test_floors():
    loss, error = hf.plot(made_up(), metric=["loss", "error"], bayes=BEST).axes
    assert lines(loss)["Bayes loss"].get_xydata().tolist() == [[2, 0.01], [200, 0.01]]
    assert list(lines(error)["Bayes error"].get_ydata()) == [0.02, 0.02]
    assert loss.get_ylim()[0] < 0.01
    drawn = lines(hf.plot(made_up(["a", "b"]), bayes={"b": BEST}).axes[0])
    assert drawn["Bayes loss on b"].get_color() == drawn["b"].get_color()


def test_phases_with_their_own_losses_and_tests():
    first = {"steps": 10, "loss": "hinge"}
    second = {"first_step": 10, "first_row": 20, "steps": 100}
    result = with_settings(made_up(["early", "late"]), phases=[first, second], **second)
    result.loss["early"][:, STEPS > 10] = result.loss["late"][:, STEPS <= 10] = np.nan
    axes = hf.plot(result, bayes=BEST).axes[0]
    drawn = lines(axes)
    assert axes.get_ylabel() == "test loss (hinge, then squared)"
    assert list(drawn["next phase"].get_xdata()) == [20, 20]
    assert list(drawn["Bayes loss"].get_xdata()) == [20, 200]
    assert (drawn["early"].get_marker(), drawn["late"].get_marker()) == ("None", "o")


def test_a_loss_that_goes_below_zero_stays_in_view():
    result = with_settings(made_up(), loss="correlation")
    axes = hf.plot(replace(result, loss={"test": result.loss["test"] - 0.5})).axes[0]
    assert (axes.get_ylabel(), axes.get_yscale()) == ("test loss (correlation)", "linear")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bayes": 0.3}, "what hermfast.theory.bayes returns"),
        ({"bayes": {"tset": BEST}}, "did you mean 'test'"),
        ({"bayes": replace(BEST, loss_name="hinge")}, "for the loss 'hinge'"),
        ({"bayes": BEST, "metric": "norm"}, "metric has neither"),
        ({"theory": [1, 2]}, "must be a Result"),
        ({"theory": {"mine": ([1, 2], [3])}}, "both have shape"),
        ({"theory": made_up(), "metric": "norm"}, "theory has no 'norm'"),
        ({"theory": with_settings(made_up(), loss="hinge")}, "theory's loss is hinge"),
    ],
)
def test_a_bad_request_draws_nothing(options, message):
    axes = Figure().subplots()
    with pytest.raises((ValueError, TypeError), match=message):
        hf.plot(made_up(norm=ramp()), ax=axes, **options)
    assert not axes.has_data()
