"""An IndexNet's steps against PyTorch's autograd, in float64 and over odd shapes."""

import numpy as np
import pytest
from scipy.special import erf

import hermfast as hf
from tests.index_nets import attention, scored

torch = pytest.importorskip("torch")

from tests.deep.test_heads import OPTIMIZERS, check_steps  # noqa: E402

release = pytest.mark.release


def check(net, head, *arguments, **options):
    """``head`` is the network's, written again for one sample's tensors."""

    def outputs(net, p, x):
        h = x.reshape(len(x), net.tokens, net.dim) @ p["W"].T
        f = torch.vmap(lambda h: head(h, **{name: p[name] for name in p if name != "W"}))(h)
        return f if net.outputs is None else f.reshape(len(x), -1)

    return check_steps(net, *arguments, outputs=outputs, **options)


def attention_in_torch(h):
    return (h @ h.T).softmax(1)


def scored_in_torch(h, A, v, gain):
    return gain * torch.tanh(torch.relu(h @ A.T) @ v).sum()


@pytest.mark.parametrize("batch_size", [1, 3, 32, 75])
@pytest.mark.parametrize("dim", [1, 19, 83])
def test_attention_takes_the_steps_of_autograd(dim, batch_size):
    check(attention(dim), attention_in_torch, batch_size)


@pytest.mark.parametrize("batch_size", [1, 7, 32])
@pytest.mark.parametrize("frozen", [(), ("W", "v")])
def test_one_token_with_a_number_a_vector_and_a_matrix(batch_size, frozen):
    check(scored(37), scored_in_torch, batch_size, frozen=frozen)


def test_class_numbers_as_labels_and_the_gradient():
    parameters = {"a": [1, -2], "b": np.zeros(3)}
    net = hf.IndexNet(7, 2, "tanh(h) @ a + b", tokens=3, parameters=parameters, dtype=float, rng=0)
    task = hf.Labelled(hf.Gaussian(dim=21), net, vectors=False, noise=1)
    x, y = task.sample(300, rng=0, dtype=float)
    p = {name: torch.tensor(values, requires_grad=True) for name, values in net.parameters.items()}
    f = (torch.tensor(x).reshape(-1, 3, 7) @ p["W"].T).tanh() @ p["a"] + p["b"]
    torch.nn.functional.cross_entropy(f, torch.tensor(y).long()).backward()
    assert set(y) == {0, 1, 2}
    for name, gradient in net.gradient(x, y, loss="cross-entropy").items():
        np.testing.assert_allclose(gradient, p[name].grad, atol=1e-13, err_msg=name)


@release
@pytest.mark.parametrize("batch_size", [1, 6, 75])
@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_every_optimiser(optimizer, batch_size):
    check(attention(9), attention_in_torch, batch_size, optimizer)
    check(scored(9, tokens=2), scored_in_torch, batch_size, optimizer)


@release
@pytest.mark.parametrize(
    ("dim", "batch_size", "optimizer"),
    [(5, 6, "plain"), (21, 75, "plain"), (21, 3, "momentum"), (21, 1, "adam"), (21, 1, "clipped")],
)
def test_every_strategy_for_one_token(dim, batch_size, optimizer):
    check(scored(dim), scored_in_torch, batch_size, optimizer)
    bare = hf.IndexNet(dim, 2, "h[0, 0] * tanh(h[0, 1])", dtype=float, rng=0)
    check(bare, lambda h: h[0, 0] * h[0, 1].tanh(), batch_size, optimizer)


def two_layers(h):
    z = h[:, 0]
    u = (torch.eye(3) + torch.outer(z, z).softmax(1)) @ h[:, 1]
    return torch.outer(u, u).softmax(1)


def causal(h):
    return (h @ h.T).masked_fill(~torch.ones(3, 3).tril().bool(), -np.inf).softmax(1)


def guarded(h, T):
    roots = np.where(h > 0.1, np.sqrt(h), erf(h))
    return np.einsum("ijk,ij->k", T, roots) / h.max() ** 2 / 1000


def guarded_in_torch(h, T):
    roots = torch.where(h > 0.1, h.clamp(min=0.1).sqrt(), h.erf())
    return torch.einsum("ijk,ij->k", T, roots) / h.max() ** 2 / 1000


@release
@pytest.mark.parametrize(
    ("head", "in_torch", "width", "parameters"),
    [
        ("two-layer-attention", two_layers, 2, {}),
        ("causal-attention", causal, 2, {}),
        ("linear-attention", lambda h: h @ h.T, 3, {}),
        ("multi-head-attention", lambda h: h.softmax(0).mean(1), 19, {}),
        ("pooled-relu", lambda h: (h.sum(0) / 3**0.5).relu().sum(), 5, {}),
        (guarded, guarded_in_torch, 9, {"T": np.cos(np.arange(54.0)).reshape(3, 9, 2)}),
    ],
)
def test_other_heads(head, in_torch, width, parameters):
    for batch_size in (1, 75):
        net = hf.IndexNet(11, width, head, tokens=3, parameters=parameters, dtype=float, rng=0)
        check(net, in_torch, batch_size)
