"""Online SGD in eager PyTorch, with samples drawn in bulk."""

import torch

from bench.workload import LR, WIDTH, series


def _loss(weights, inputs, labels):
    W, b, a = weights
    return torch.nn.functional.mse_loss(torch.addmm(b, inputs, W).relu_() @ a / WIDTH, labels)


def fit_with_optimizer(weights, x, y):
    """The loop that researchers write."""
    optimizer = torch.optim.SGD([w.requires_grad_() for w in weights], lr=LR, fused=True)
    for inputs, labels in zip(x, y, strict=True):
        optimizer.zero_grad()
        _loss(weights, inputs, labels).backward()
        optimizer.step()
    return [w.detach() for w in weights]


def fit_autograd(weights, x, y):
    """The same without the cost of an optimizer object."""
    weights = [w.requires_grad_() for w in weights]
    for inputs, labels in zip(x, y, strict=True):
        gradients = torch.autograd.grad(_loss(weights, inputs, labels), weights)
        with torch.no_grad():
            torch._foreach_add_(weights, gradients, alpha=-LR)
    return [w.detach() for w in weights]


@torch.inference_mode()
def fit_by_hand(weights, x, y):
    """No autograd: gradients by hand, and updates in place."""
    W, b, a = weights
    rate = 2 * LR / WIDTH / y.shape[1]
    ones = torch.ones(y.shape[1])
    for inputs, labels in zip(x, y, strict=True):
        active = torch.addmm(b, inputs, W).relu_()
        residual = torch.addmv(labels, active, a, alpha=-1 / WIDTH)
        delta = active.sign().mul_(a).mul_(residual[:, None])
        a.addmv_(active.T, residual, alpha=rate)
        b.addmv_(delta.T, ones, alpha=rate)
        W.addmm_(inputs.T, delta, alpha=rate)
    return weights


def from_net(net):
    return [torch.tensor(values.copy()) for values in (net.W.T, net.b, net.a)]


def runner(net, steps, batch, fit):
    def run():
        y = torch.randint(2, (steps, batch)) * 2.0 - 1
        x = torch.randn(steps, batch, net.dim)
        x[y > 0] = series(x[y > 0])
        fit(from_net(net), x, y)

    return run
