"""Text and NumPy functions become one expression, or an error that shows the place."""

import math
import re

import numpy as np
import pytest
from numpy.polynomial.hermite_e import hermeval
from scipy import special, stats

import hermfast as hf
from hermfast.formulas import checked_formula, evaluate
from hermfast.formulas.losses import checked_loss
from hermfast.formulas.pieces import pieces_of
from tests.reference.formulas import HUBER, as_function, random_formula

H = np.linspace(-3, 3, 41)


def activation(given):
    return hf.TwoLayerNet(2, 2, activation=given).activation


@pytest.mark.parametrize("seed", range(40))
def test_both_forms_give_the_values_that_numpy_does(seed):
    rng = np.random.default_rng(seed)
    written = random_formula(rng, ["f", "y"])
    function = as_function(written, ["f", "y"])
    f, y = rng.normal(size=(2, 50))
    for given in (written, function):
        text = checked_formula("loss", given, ["f", "y"])
        assert checked_formula("loss", text, ["f", "y"]) == text
        np.testing.assert_allclose(evaluate(text, f=f, y=y), function(f, y), 1e-11, 1e-13)


def in_place(h):
    squared = h.copy()
    squared *= h
    return squared + h


@pytest.mark.parametrize(
    ("function", "text"),
    [
        (lambda h: np.maximum(h, 0.1 * h), "max(h,.1*h)"),
        (np.tanh, " tanh( h )\n"),
        (special.erf, "erf(h)"),
        (lambda x, slope=0.2: np.where(x > 0, x, slope * x), "h if h > 0 else 0.2 * h"),
        (lambda h: np.clip(h, 0, 6), "clip(h, 0, 6)"),
        (lambda h: h.clip(min=0), "relu(h)"),
        (lambda h: h * ((h > 0) & (h < np.inf)).astype(float), "h * (h > 0 and h < 1e999)"),
        (lambda h: np.float32(2) ** h * np.array(3), "2 ** h * 3"),
        (lambda h: h / math.sqrt(2), "h / sqrt(2)"),
        (in_place, "u = h * h\nu + h"),
    ],
)
def test_a_function_and_its_text_are_the_same_activation(function, text):
    assert activation(function) == activation(text)


def test_brackets_survive_the_canonical_text():
    h = np.arange(1.0, 5)
    for written in [
        "(-2) ** h",
        "-2 ** h",
        "1 - (h - 3)",
        "2 / (3 * h)",
        "(h < 2) < 1",
        "(h**2)**h",
    ]:
        text = checked_formula("link", written, ["h"])
        np.testing.assert_allclose(evaluate(text, h=h), as_function(written, ["h"])(h))


def test_a_repeated_part_gets_no_spare_brackets():
    assert checked_loss(HUBER, None).name == HUBER


def test_a_chain_of_comparisons_means_all_of_them():
    np.testing.assert_array_equal(evaluate("-1 < h <= 2", h=H), (H > -1) & (H <= 2))


def test_a_recurrence_does_not_double_its_text_at_each_term():
    coef = 1 / special.factorial(np.arange(31))
    text = activation(lambda h: hermeval(h, coef))
    assert activation(text) == text
    np.testing.assert_allclose(evaluate(text, h=H), hermeval(H, coef), 1e-12)


def test_a_loss_takes_its_arguments_by_name_wherever_their_order_matters():
    for function in (lambda f, y: f - 2 * y, lambda y, f: f - 2 * y, lambda p, y: p - 2 * y):
        assert checked_loss(function, None).name == "f - 2 * y"
    assert checked_loss(lambda y_true, y_pred: abs(y_true - y_pred), None).name == "abs(f - y)"
    for function in (lambda y, t: y - t, lambda y_true, y_pred: np.maximum(y_true - y_pred, 0)):
        with pytest.raises(ValueError, match="arguments from f, y"):
            checked_loss(function, None)


@pytest.mark.parametrize(
    "function",
    [
        lambda f, y: np.sum((f - y) ** 2) / np.sum(np.ones_like(f)),
        lambda f, y: np.dot(0.5, f - y) ** 2,
        lambda f, y: np.sum(f > 0) * f + 1.0 * (f > 0) + (f > 1),
    ],
)
def test_a_function_of_several_outputs_means_what_it_does_in_numpy(function):
    f = np.array([-1, 0.5, 2, 3])
    found = checked_loss(function, 4).values(f[None], np.array([1.0]))
    np.testing.assert_allclose(found, np.sum(function(f, np.eye(4)[1])))


def test_a_schedule_switches_at_the_very_step():
    for step in range(100, 20_001, 100):
        assert evaluate(f"t / {step} >= 1", t=np.array([step - 1, step])).tolist() == [0, 1]


def test_deep_choices_take_no_time_that_doubles_with_each():
    parts = [f"u{i + 1} = where(h > {i}, u{i}, u{i})" for i in range(60)]
    assert activation("; ".join(["u0 = h > 0", *parts, "h * (u60 & (h < 1))"]))
    assert pieces_of(activation("abs(2 * " * 40 + "h" + " - 1)" * 40)).obstacle


def marked(error):
    return re.search("See `(.*)`, character", str(error.value))[1]


@pytest.mark.parametrize(
    ("text", "place", "advice"),
    [
        ("max(x, 0)", "x", "is in h"),
        ("1 + tahn(h)", "tahn(h)", "'tanh'"),
        ("1 + np.tanh(h)", "np.tanh(h)", "tanh alone"),
        ("1 + h^2 ", "1 + h^2", r"\*\*"),
        ("2 (h + 1)", "2 (h + 1)", "product"),
        ("h * (1 + h", "(", "never closed"),
        ("h − 1", "−", "invalid character"),
        ("σ = h; σ + q", "q", "unknown name"),
        ("max(h)", "max(h)", "2 argument"),
        ("h * tanh", "tanh", r"tanh\(h\)"),
        ("h > 0 & h < 1", "0 & h", "brackets"),
        ("h + 1 / 0", "1 / 0", "finite"),
        ("h * sum(h)", "sum(h)", "only a loss"),
        ("lambda h: h", "lambda h: h", "leave out"),
        ("h = 2 * h; h", "h = 2 * h", "name h is taken"),
        ("h; h", "h", "new_name"),
        ("h > 0 and h or 0", "h > 0 and h", "take comparisons"),
        ("ln(h)", "ln(h)", "write log"),
        ("y = 2 * h", "y = 2 * h", "end in an expression"),
        ("h + 2j", "2j", "only numbers"),
        ("h[0]", "h[0]", "only numbers"),
    ],
)
def test_bad_text_shows_the_place_and_what_to_write(text, place, advice):
    with pytest.raises(ValueError, match=f"^activation: .*{advice}") as error:
        activation(text)
    assert marked(error) == place


@pytest.mark.parametrize(
    "text",
    [
        "open({path!r}, 'w')",
        "h + open({path!r}, 'w').write('x')",
        "open({path!r}, 'w'); h",
        "u = __import__('os').mkdir({path!r}); h",
        "[open({path!r}, 'w') for _ in 'x']",
    ],
)
def test_text_is_never_run(text, tmp_path):
    with pytest.raises(ValueError, match="activation"):
        activation(text.format(path=str(tmp_path / "made")))
    assert not list(tmp_path.iterdir())


def masked(h):
    h[h < 0] = 0
    return h


@pytest.mark.parametrize(
    ("function", "place", "advice"),
    [
        (lambda h: 1 + math.tanh(h), "math.tanh(h)", "np.tanh"),
        (lambda h: 1 + max(h, 0), "max(h, 0)", "np.maximum"),
        (lambda h: h if h > 0 else 0, "h > 0", "np.where"),
        (lambda h: 1 + np.arctan(h), "np.arctan(h)", "no function 'arctan'"),
        (lambda h: 1 + h * np.ones(3), "h * np.ones(3)", "single numbers"),
        (lambda h: 1 + h.relu(), "h.relu", "NumPy's operations"),
        (lambda h: h * ((h > 0) + (h > 1)), "(h > 0) + (h > 1)", "adds two comparisons as or"),
        (lambda h: 1 + stats.norm.cdf(h), "stats.norm.cdf(h)", "NumPy's functions"),
        (masked, "h[h < 0]", "np.where"),
    ],
)
def test_a_bad_function_shows_the_place_and_what_to_write(function, place, advice):
    with pytest.raises(ValueError, match=f"^activation: .*{advice}.*test_reading.py") as error:
        activation(function)
    assert place in marked(error)


def endless(h):
    while True:
        h = h + 1


@pytest.mark.parametrize(
    "given",
    ["h" + " + h" * 201, "h" + "+h" * 4000, "-" * 9000 + "h", "h + 1" + "0" * 10**6, endless],
    ids=range(5),
)
def test_a_formula_past_the_limits_is_refused(given):
    with pytest.raises(ValueError, match="limit of 200 operations or 10,000 characters"):
        activation(given)


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ("leaky-relu", "unknown activation.*'relu'.*formula in h"),
        ("", "empty"),
        ("3", "depend on h"),
        ("h * 9 ** 9 ** 9", "finite"),
        ("sin(h) / h", "no finite value at h = 0"),
        ("sqrt(h)", "no finite value at h = -"),
        ("sqrt(h * (h > 0))", "no finite slope"),
        (lambda h: h * np.random.default_rng().normal(), "another formula at each call"),
        (lambda h: None, "NoneType"),
    ],
)
def test_what_cannot_be_an_activation(given, cause):
    with pytest.raises(ValueError, match=cause):
        activation(given)


@pytest.mark.parametrize("loss", ["y ** 2", "f * y < 0", "sign(f)"])
def test_a_loss_that_would_train_nothing_is_refused(loss):
    with pytest.raises(ValueError, match="no slope in the output f"):
        checked_loss(loss, None)
