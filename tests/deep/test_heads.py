"""The heads' steps against PyTorch's autograd, in float64 and over odd shapes."""

import numpy as np
import pytest

import hermfast as hf

torch = pytest.importorskip("torch")

ACTIVATIONS = {"relu": torch.relu, "softplus": torch.nn.functional.softplus}
LOSSES = {
    "squared": lambda f, y: (f - y) ** 2,
    "masked": lambda f, y: y.chunk(2, 1)[1] * (f - y.chunk(2, 1)[0]) ** 2,
    "cross-entropy": lambda f, y: -y * f.log_softmax(1),
    "log(cosh(f - y)) + mean(f) ** 2 * y ** 2": lambda f, y: (
        (f - y).cosh().log() + f.mean(1, keepdim=True) ** 2 * y**2
    ),
}
FORMULA = list(LOSSES)[-1]
OPTIMIZERS = {
    "plain": (hf.SGD(), torch.optim.SGD, {}),
    "momentum": (
        hf.SGD(0.6, weight_decay=0.1), torch.optim.SGD, {"momentum": 0.6, "weight_decay": 0.1}
    ),
    "adam": (hf.Adam(), torch.optim.Adam, {}),
    "clipped": (hf.SGD(clip=0.5), torch.optim.SGD, {}),
    "spherical": (hf.SGD(spherical=True), torch.optim.SGD, {}),
    "rule": (hf.Rule("g / (sqrt(v) + 1e-8)", v="0.99 * v + 0.01 * g**2"), torch.optim.RMSprop, {}),
}  # fmt: skip
release = pytest.mark.release


def outputs(net, p, x):
    activation = ACTIVATIONS[net.activation]
    hidden = activation(x @ p["W"].T + p["b"])
    if isinstance(net, hf.Autoencoder):
        return p["skip"] * x + net.scale * hidden @ p.get("V", p["W"]) + p["c"]
    layer = 2
    while f"W{layer}" in p:
        hidden = activation(hidden @ p[f"W{layer}"].T + p[f"b{layer}"])
        layer += 1
    return net.scale * hidden @ p["a"].t() + p["c"]


def check_steps(net, batch_size, optimizer="plain", loss="squared", frozen=(), outputs=outputs):
    draws = np.random.default_rng(0)
    steps = 70 if batch_size == 1 else 5
    x = draws.normal(size=(steps * batch_size, getattr(net, "tokens", 1) * net.dim))
    columns = () if net.outputs is None else ((1 + (loss == "masked")) * net.outputs,)
    y = draws.uniform(size=(len(x), *columns))
    for values in net.parameters.values():
        values += 0.05 * draws.normal(size=values.shape)
    names = [name for name in net.parameters if name not in frozen]
    rates = {name: 3e-4 * (1 + k / 4) for k, name in enumerate(names)}
    p = {name: torch.tensor(values, requires_grad=True) for name, values in net.parameters.items()}
    x_t, y_t = torch.tensor(x), torch.tensor(y)

    def mean_loss(rows):
        f = outputs(net, p, x_t[rows])
        return LOSSES[loss](f, y_t[rows]).sum() / len(f)

    ours, theirs, options = OPTIMIZERS[optimizer]
    reference = theirs([{"params": [p[name]], "lr": rates[name]} for name in names], **options)
    lengths = p["W"].detach().norm(dim=1, keepdim=True)
    for rows in torch.arange(len(x)).reshape(steps, batch_size):
        reference.zero_grad()
        mean_loss(rows).backward()
        if optimizer == "clipped":
            torch.nn.utils.clip_grad_norm_([p[name] for name in names], 0.5)
        reference.step()
        if optimizer == "spherical":
            p["W"].data *= lengths / p["W"].data.norm(dim=1, keepdim=True)
    task = hf.Dataset(x, y, shuffle=False)
    result = hf.train(
        net, task, steps=steps, lr=rates, batch_size=batch_size, loss=loss, optimizer=ours
    )
    for name, values in net.parameters.items():
        np.testing.assert_allclose(values, p[name].detach(), atol=1e-11, rtol=0, err_msg=name)
    np.testing.assert_allclose(net.predict(x), outputs(net, p, x_t).detach(), atol=1e-9)
    whole = mean_loss(slice(None))
    assert result.loss["train"][0, -1] == pytest.approx(whole.item(), rel=1e-9)
    return x, y, dict(zip(p, torch.autograd.grad(whole, list(p.values())), strict=True))


def mlp(dim, widths, activation="relu", **options):
    options |= {"activation": activation, "parametrization": "torch"}
    return hf.MLP(dim, widths, dtype=float, rng=0, **options)


def autoencoder(dim, width, activation="relu", **options):
    options |= {"activation": activation, "skip": 0.3, "scale": 0.7}
    return hf.Autoencoder(dim, width, dtype=float, rng=0, **options)


@pytest.mark.parametrize("batch_size", [1, 3, 7, 32])
@pytest.mark.parametrize("widths", [(1, 1, 1), (5, 67, 3), (70, 17, 83)])
def test_an_mlp_takes_the_steps_of_autograd(widths, batch_size):
    check_steps(mlp(19, widths), batch_size)


@pytest.mark.parametrize("batch_size", [1, 3, 7, 32])
@pytest.mark.parametrize(("dim", "width"), [(17, 1), (83, 5), (21, 70)])
@pytest.mark.parametrize("tied", [False, True])
def test_an_autoencoder_takes_the_steps_of_autograd(dim, width, tied, batch_size):
    check_steps(autoencoder(dim, width, tied=tied), batch_size)


@pytest.mark.parametrize("frozen", [("W",), ("b", "skip")])
def test_a_tied_autoencoder_with_frozen_parameters_and_long_batches(frozen):
    check_steps(autoencoder(35, 9, tied=True), 75, frozen=frozen)


@pytest.mark.parametrize(
    "make",
    [
        pytest.param(lambda: mlp(5, (37, 18), "softplus", outputs=3), id="mlp"),
        pytest.param(lambda: autoencoder(35, 19), id="untied", marks=release),
        pytest.param(lambda: autoencoder(35, 19, tied=True), id="tied", marks=release),
    ],
)
def test_long_batches_with_momentum_and_the_gradient(make):
    net = make()
    x, y, expected = check_steps(net, 75, "momentum")
    for name, gradient in net.gradient(x, y).items():
        np.testing.assert_allclose(gradient, expected[name], atol=1e-9, err_msg=name)


def test_the_masked_loss_with_clipping():
    check_steps(autoencoder(23, 6, "softplus", tied=True), 2, "clipped", "masked")


@release
@pytest.mark.parametrize("batch_size", [1, 6])
@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize("kind", ["mlp", "untied", "tied"])
def test_every_optimiser(kind, optimizer, batch_size):
    net = mlp(9, (20, 35), "softplus") if kind == "mlp" else autoencoder(9, 20, tied=kind == "tied")
    check_steps(net, batch_size, optimizer)


@pytest.mark.parametrize("loss", [pytest.param("cross-entropy", marks=release), FORMULA])
def test_a_two_layer_network_on_vectors(loss):
    net = hf.TwoLayerNet(19, 13, outputs=5, parametrization="torch", dtype=float, rng=0)
    check_steps(net, 3, loss=loss)
