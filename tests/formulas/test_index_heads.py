"""The head of an IndexNet: reading it, keeping it, and refusing it."""

import math
import pickle
import subprocess
import sys

import numpy as np
import pytest
from scipy import special

import hermfast as hf
from hermfast.formulas.arrays import entry_names
from hermfast.formulas.calculus import simplified, values_of
from hermfast.formulas.heads import NAMED_HEADS
from tests.index_nets import attention, scored

H = np.random.default_rng(0).normal(size=(3, 2))
M = np.arange(6.0).reshape(2, 3)


def values(head, h=H):
    """By NumPy, from the text that the network keeps, so that nothing is compiled."""
    net = hf.IndexNet(1, 2, head, tokens=3)
    root = simplified(net._head._expression)
    entries = dict(zip(entry_names("h", h.shape), h.flat, strict=True))
    if net.outputs is None:
        return values_of(root, entries)
    return np.array([values_of(each, entries) for each in root.operands])


def check_values(head, expected):
    flat = np.ravel(expected) if np.ndim(expected) else expected
    np.testing.assert_allclose(values(head), np.array(flat, float), atol=1e-14, strict=True)


def softmax(scores):
    weights = np.exp(scores - scores.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)


def in_place(h):
    own = h.copy()
    corner = own[0, 0]
    corner += 1
    own[1] *= corner
    out = np.zeros_like(h)
    out[0, 1] = own.sum()
    return out + own


@pytest.mark.parametrize(
    "function",
    [
        lambda h: softmax(h @ h.T),
        lambda h: np.einsum("ti,ij,sk->tk", h, M, h) + np.einsum("ti,ti", h, h),
        lambda h: np.outer(h[0], h[:, 1]) + np.add.outer(h[1], h[:, 0]),
        lambda h: np.where(h > 0, np.maximum(h, 0.3), special.erf(h)),
        lambda h: np.concatenate([h[0], np.ones(2), np.stack([h[0, 0], h[1, 1]])]).max(),
        lambda h: np.hstack([h[0, 0], np.exp(np.array([h[0, 1], h[2, 1]]))]),
        lambda h: np.tril(np.eye(3) + h @ M) * h[0, 0],
        lambda h: h.mean() + h.std() + np.linalg.norm(h, axis=1) + np.trace(M @ h),
        lambda h: (h > 0).sum(axis=0) + np.all(h > 0, axis=0) * np.cumsum(h, axis=0),
        lambda h: [np.prod(h.clip(-0.5, 0.5)), 1],
        lambda h: h[0, :1],
        np.tanh,
        in_place,
    ],
)
def test_a_function_gives_what_numpy_gives(function):
    check_values(function, function(H))


Z = H[:, 0]
U = (np.eye(3) + softmax(np.outer(Z, Z))) @ H[:, 1]
TEXTS = {
    "attention": softmax(H @ H.T),
    "causal-attention": softmax(H @ H.T + np.triu(np.full((3, 3), -np.inf), 1)),
    "linear-attention": H @ H.T,
    "multi-head-attention": (softmax(Z) + softmax(H[:, 1])) / 2,
    "two-layer-attention": softmax(np.outer(U, U)),
    "pooled-relu": np.maximum(H.sum(0) / 3**0.5, 0).sum(),
    "z = h[:, 0]; sum(tanh(z)) / sqrt(width)": np.tanh(Z).sum() / 2**0.5,
    "(eye(2) + [[1, 2], [3, 4]]) @ h[::-1].T": [[2, 2], [3, 5]] @ H[::-1].T,
    "max(h, 0) - max(h, axis=1, keepdims=True)": np.maximum(H, 0) - H.max(1)[:, None],
    "softmax(h, axis=0)[tokens - 1, ..., None] * mean(h)": softmax(H.T)[:, 2] * H.mean(),
    "(h > 0) + (0 < h < 0.5) + prod(h)": 1.0 * (H > 0) + (H > 0) * (H < 0.5) + H.prod(),
}


@pytest.mark.parametrize("text", NAMED_HEADS | TEXTS)
def test_text_gives_what_it_says(text):
    check_values(text, TEXTS[text])


def test_softmax_does_not_overflow():
    np.testing.assert_allclose(values("attention", 100 * H), softmax(1e4 * H @ H.T).ravel())


def test_a_registered_name_stands_for_its_function():
    @hf.register
    def first_token_squared(h):
        return h[0] ** 2

    assert hf.IndexNet(4, 2, "first_token_squared").formula == "[h[0, 0] ** 2, h[0, 1] ** 2]"


def into_numbers(h):
    total = np.zeros(2)
    total += h[0]
    return total


@pytest.mark.parametrize(
    ("head", "parameters", "cause"),
    [
        ("h @ a", {"a": [1, 2, 3]}, r"@.*\(3, 2\) and \(3,\)"),
        ("h + a", {"a": [1, 2, 3]}, r"\(3, 2\).*\(3,\)"),
        (lambda h, a: np.dot(h, a), {"a": [1, 2, 3]}, r"\(3, 2\).*\(3,\)"),
        (lambda h, a: a * h, {}, "missing.*'a'"),
        (lambda h: h, {"a": 1}, "unexpected.*'a'"),
        ("a * h", {}, "unknown name 'a'"),
        ("h[3]", {}, "out of bounds"),
        ("h[h]", {}, "whole number"),
        ("[h, 1]", {}, "one shape"),
        ("h[:0]", {}, "at least one"),
        ("sum(h, 0)", {}, "axis="),
        ("h.sum()", {}, r"sum\(h\)"),
        ("open('x')", {}, "no function 'open'"),
        ("atention", {}, "did you mean 'attention'"),
        ("a", {"a": 1}, "depend on h"),
        (special.softmax, {}, "SciPy's softmax"),
        (lambda h: math.tanh(h[0, 0]), {}, "math"),
        (into_numbers, {}, r"a = a \+ b"),
        (lambda h: (h > 0) @ (M > 1), {}, "two comparisons"),
        (lambda h: h * np.random.default_rng().normal(), {}, "each call"),
        ("h * eye(10**6)", {}, "limit"),
        ("sum(h) * a", {"a": np.ones(10**4)}, "limit"),
        ("sum(tanh(outer(a, a) * h[0, 0]))", {"a": np.ones(25)}, "limit"),
        (lambda h: sum(h * k for k in range(10**9)), {}, "limit"),
        ("h * a", {"a": np.nan}, "finite"),
        *(("h", {name: 1}, repr(name)) for name in ("h", "W", "Q", "dim", "formula", "a b", "_1")),
    ],
)
def test_a_head_that_does_not_fit_is_refused(head, parameters, cause):
    with pytest.raises(ValueError, match=cause):
        hf.IndexNet(4, 2, head, tokens=3, parameters=parameters)


@pytest.mark.parametrize(
    ("net", "task", "cause"),
    [
        (attention(4), hf.Dataset(np.ones((2, 12)), np.ones((2, 3))), r"\(rows, 3\).*\(rows, 9\)"),
        (attention(4), hf.Dataset(np.ones((2, 4)), np.ones((2, 9))), r"\(1, 4\).*\(3, 4\)"),
        (hf.IndexNet(4, 1, "sum(sign(h))"), hf.Teacher(4, [[0, 1]]), "no slope in h"),
    ],
)
def test_what_it_cannot_learn_is_refused(net, task, cause):
    with pytest.raises(ValueError, match=cause):
        hf.train(net, task, steps=1, lr=0.1)


def test_an_embedded_trainer_takes_whole_rows():
    net = attention(4)
    trainer = hf.embed.trainer(net, lr=0.1)
    assert trainer.dim == 12
    assert hf.embed.read_weights(trainer, net) is net


def test_a_teachers_label_does_not_depend_on_the_tile():
    teacher = attention(37)
    task = hf.Labelled(hf.Tokens([hf.Gaussian(dim=37)] * 3), teacher)
    x, y = task.sample(70, rng=0, dtype=float)
    fields = x.reshape(70, 3, 37) @ teacher.W.T
    np.testing.assert_allclose(y, softmax(fields @ fields.mT).reshape(70, 9), atol=1e-14)
    for start, rows in [(0, 1), (5, 2), (31, 33)]:
        _, part = task.sample(rows, rng=0, start=start, dtype=float)
        np.testing.assert_array_equal(part, y[start : start + rows])


def test_a_function_is_saved_and_pickled_as_its_formula(tmp_path):
    net = scored(6)
    x = np.sin(np.arange(24.0)).reshape(4, 6)
    expected = net.predict(x)
    hf.save(tmp_path / "net.npz", hf.Labelled(hf.Gaussian(dim=6), net))
    (tmp_path / "rest").write_bytes(pickle.dumps((net, x, expected)))
    program = (
        "import pickle, sys, hermfast as hf\n"
        "net, x, expected = pickle.loads(open(sys.argv[2], 'rb').read())\n"
        "assert (net.predict(x) == expected).all()\n"
        "assert (hf.load(sys.argv[1]).teacher.predict(x) == expected).all()"
    )
    command = [sys.executable, "-c", program, tmp_path / "net.npz", tmp_path / "rest"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "compiling" not in done.stderr


def test_a_checkpoint_knows_a_function_by_its_formula(tmp_path):
    options = {"task": hf.Teacher(6, [[0, 1]], rng=0), "lr": 0.01, "test_size": 9, "rng": 0}
    whole, resumed, changed = scored(6), scored(6), scored(6)
    hf.train(whole, steps=70, at=[70], **options)
    options |= {"checkpoint": tmp_path / "run"}
    hf.train(scored(6), steps=45, at=[0], **options)
    changed.formula += " * 2"
    with pytest.raises(ValueError, match="formula was") as refusal:
        hf.train(changed, steps=70, at=[0, 70], **options)
    assert len(str(refusal.value)) < len(changed.formula) + len(str(tmp_path))
    hf.train(resumed, steps=70, at=[0, 70], **options)
    np.testing.assert_equal(dict(resumed.parameters), dict(whole.parameters))


def test_long_formulas_have_short_labels_that_differ():
    nets = [hf.IndexNet(3, 2, lambda h, c=c: softmax(h @ h.T) + c, tokens=3) for c in (2, 3)]
    reduced = hf.OverlapNet.of(hf.IndexNet, 3, 2, nets[0].formula, tokens=3)
    labels = [net._head.label(2)["formula"] for net in nets]
    assert labels[0] != labels[1]
    assert max(map(len, [*labels, repr(nets[0]), repr(reduced)])) < 200 < len(nets[0].formula)
