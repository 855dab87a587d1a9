"""Thousands of steps in float64, against autograd and torch.optim."""

import numpy as np
import pytest

import hermfast as hf
from hermfast.formulas.activations import activation_kind, checked_activation, values_and_slopes
from hermfast.formulas.losses import checked_loss
from tests.reference import formulas

torch = pytest.importorskip("torch")
F = torch.nn.functional

ACTIVATIONS = {
    "relu": torch.relu,
    "erf": torch.erf,
    "tanh": torch.tanh,
    "linear": lambda h: h,
    "square": torch.square,
    "sigmoid": torch.sigmoid,
    "softplus": F.softplus,
    "gelu": F.gelu,
    "scaled-erf": lambda h: torch.erf(h / 2**0.5),
    (0.2, 0.5, -0.3, 0.1): lambda h: 0.2 + 0.5 * h - 0.3 * (h**2 - 1) + 0.1 * (h**3 - 3 * h),
}
LOSSES = {
    "squared": F.mse_loss,
    "logistic": F.soft_margin_loss,
    "hinge": lambda f, y: torch.relu(1 - y * f).mean(),
    "correlation": lambda f, y: (1 - y * f).mean(),
    "cross-entropy": lambda f, y: F.cross_entropy(f, y.long()),
}
SIGNS = hf.Classification(hf.Gaussian(dim=8), hf.HermiteModel([0.4, 0.5, 0.3], dim=8))
CLASSES = hf.Mixture([hf.Gaussian(mean=row) for row in np.eye(4, 8)], range(4))
STEPS = 1500


class SignSgd(torch.optim.SGD):
    def step(self):
        for parameter in self.param_groups[0]["params"]:
            parameter.grad.sign_()
        super().step()


RULES = {
    hf.Rule("g / (sqrt(v) + 1e-8)", v="0.99 * v + 0.01 * g**2"): torch.optim.RMSprop,
    hf.Rule("g / (sqrt(v) + 1e-10)", v="v + g**2"): torch.optim.Adagrad,
    hf.Rule("sign(g)"): SignSgd,
}


def theirs(optimizer, parameters, lr):
    if optimizer in RULES:
        return RULES[optimizer](parameters, lr)
    settings = vars(optimizer).copy()
    if isinstance(optimizer, hf.Adam):
        kind = torch.optim.AdamW if settings.pop("decoupled") else torch.optim.Adam
    else:
        kind = torch.optim.SGD
        del settings["spherical"], settings["clip"], settings["rescale"]
    return kind(parameters, lr, **settings)


@pytest.mark.parametrize(
    ("activation", "loss", "optimizer", "batch_size"),
    [
        *[(activation, "squared", hf.SGD(), 1) for activation in ACTIVATIONS],
        *[("relu", loss, hf.SGD(), 4) for loss in ("logistic", "hinge", "correlation")],
        ("relu", "cross-entropy", hf.SGD(), 1),
        ("relu", "cross-entropy", hf.Adam(), 64),
        ("relu", "squared", hf.SGD(weight_decay=0.1), 1),
        ("relu", "squared", hf.SGD(0.9, weight_decay=0.01), 1),
        ("relu", "squared", hf.SGD(0.9, nesterov=True), 5),
        ("relu", "squared", hf.SGD(0.9, nesterov=True, weight_decay=0.01), 50),
        ("relu", "squared", hf.SGD(clip=3), 1),
        ("relu", "squared", hf.SGD(clip=0.7), 50),
        ("relu", "squared", hf.SGD(0.9, weight_decay=0.01, clip=2), 3),
        ("relu", "squared", hf.Adam(weight_decay=0.01), 1),
        ("relu", "squared", hf.Adam(weight_decay=0.1, decoupled=True), 32),
        *[("tanh", "squared", rule, batch) for rule, batch in zip(RULES, (8, 1, 1), strict=True)],
    ],
    ids=str,
)
def test_the_same_steps(activation, loss, optimizer, batch_size):
    task, outputs = (CLASSES, 4) if loss == "cross-entropy" else (SIGNS, None)
    form = {"activation": activation, "outputs": outputs, "parametrization": "torch"}
    net = hf.TwoLayerNet(8, 20, dtype=float, rng=0, **form)
    parameters = [torch.tensor(getattr(net, n), dtype=float, requires_grad=True) for n in "Wbac"]
    W, b, a, c = parameters
    lr = 0.002
    stepper = theirs(optimizer, parameters, lr)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(stepper, STEPS)
    rows = map(torch.tensor, task.sample(STEPS * batch_size, rng=0, dtype=float))
    for x, y in zip(*(values.split(batch_size) for values in rows), strict=True):
        stepper.zero_grad()
        LOSSES[loss](ACTIVATIONS[activation](x @ W.T + b) @ a.t() + c, y).backward()
        if clip := getattr(optimizer, "clip", None):
            torch.nn.utils.clip_grad_norm_(parameters, clip)
        stepper.step()
        scheduler.step()
    options = {"loss": loss, "optimizer": optimizer, "schedule": hf.schedules.cosine(STEPS)}
    hf.train(net, task, steps=STEPS, lr=lr, batch_size=batch_size, tests={}, rng=0, **options)
    for name, expected in zip("Wbac", parameters, strict=True):
        np.testing.assert_allclose(getattr(net, name), expected.detach(), rtol=0, atol=1e-9)


def _on_tensors(function):
    return lambda *operands: function(*(torch.as_tensor(each, dtype=float) for each in operands))


TORCH = {name: _on_tensors(getattr(torch, name, F.softplus)) for name in formulas.NUMPY}
TORCH |= {"where": torch.where, "softplus": lambda x: -F.logsigmoid(-x)}


def autograd(text, **variables):
    """The formula's values, and their slopes in the first variable."""
    tensors = [torch.tensor(values, requires_grad=True) for values in variables.values()]
    values = formulas.as_function(text, variables, TORCH)(*tensors) + 0 * tensors[0]
    return values.detach().numpy(), torch.autograd.grad(values.sum(), tensors[0])[0].numpy()


@pytest.mark.parametrize("seed", range(100))
def test_the_slope_of_a_random_activation(seed):
    rng = np.random.default_rng(seed)
    written = formulas.random_formula(rng, ["h"], depth=4)
    h = 2 * rng.normal(size=20)
    expected = autograd(written, h=h)
    text = checked_activation(written)
    if seed < 6:  # the others run the same generated code, but do not wait for the compiler
        found = values_and_slopes(text, h)
    else:
        with np.errstate(all="ignore"):
            found = np.transpose([activation_kind(text).activate(field) for field in h])
    np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-11)


@pytest.mark.parametrize("seed", range(40))
def test_the_slope_of_a_random_loss_with_sums(seed):
    rng = np.random.default_rng(seed)
    parts = [formulas.random_formula(rng, ["f", "y"], depth=2) for _ in range(3)]
    written = "sum({} * f) * mean({} + sum(f)) + sum(({}) * sum(y * f))".format(
        *map("({})".format, parts)
    )
    f = rng.normal(size=4)
    label = rng.integers(4, size=1).astype(float)
    tensor = torch.tensor(f, requires_grad=True)
    function = formulas.as_function(written, "fy", TORCH | {"sum": torch.sum, "mean": torch.mean})
    expected = function(tensor, torch.tensor(label == np.arange(4), dtype=float))
    loss = checked_loss(written, 4)
    np.testing.assert_allclose(loss.values(f[None], label), expected.item(), rtol=1e-10)
    with np.errstate(all="ignore"):
        loss.kind.to_negative_gradients(f, 4, label[0])
    np.testing.assert_allclose(-f, torch.autograd.grad(expected, tensor)[0], rtol=1e-9, atol=1e-11)
