import numpy as np

from tests.doc_examples import blocks

USE = """
import numpy as np

import hermfast as hf

rows = np.load("rows.npz")
data = hf.Dataset(rows["x"], rows["y"], shuffle=False)
net = hf.TwoLayerNet(3, 2, activation="silu", parametrization="committee", dtype=float)
net.W = rows["W"]
result = hf.train(net, data, steps=len(data), lr={"W": 0.05}, loss="huber", at=[len(data)], rng=0)
np.savez("trained.npz", W=net.W, loss=result.loss["train"])
"""


def huber_loss(W, x, y):
    h = x @ W.T
    miss = (h / (1 + np.exp(-h))).sum(axis=-1) - y
    return np.where(abs(miss.real) <= 1, miss**2, 2 * np.sign(miss.real) * miss - 1)


def gradient(W, x, y):
    """By complex steps, so that it shares no derivative with the page."""
    nudges = 1e-20j * np.eye(W.size).reshape(-1, *W.shape)
    return np.reshape([huber_loss(W + nudge, x, y).imag / 1e-20 for nudge in nudges], W.shape)


def test_the_documented_classes_are_all_that_a_loss_and_an_activation_need(
    python, own_kernels, tmp_path
):
    _, loss, activation, *_ = blocks("docs/architecture.md", "python")
    for name, code in {"losses": loss, "activations": activation}.items():
        with (own_kernels / f"scalar/{name}.py").open("a", encoding="utf-8") as file:
            file.write(code)
    rng = np.random.default_rng(0)
    x = rng.normal(size=(50, 3))
    y = 2 * x[:, 0]  # misses lie on both sides of 1
    W = rng.normal(size=(2, 3))
    np.savez(tmp_path / "rows.npz", x=x, y=y, W=W)
    python(USE)

    for row, label in zip(x, y, strict=True):
        W = W - 0.05 * gradient(W, row, label)
    with np.load(tmp_path / "trained.npz") as trained:
        np.testing.assert_allclose(trained["W"], W, rtol=1e-9)
        np.testing.assert_allclose(trained["loss"], huber_loss(W, x, y).mean(), rtol=1e-9)
