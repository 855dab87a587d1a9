from itertools import combinations
from math import factorial, prod

import numpy as np
import pytest

import hermfast as hf
from tests.reference import stream


def tuples(dim, order):
    return np.array(sorted(combinations(range(dim), order), key=lambda indices: indices[::-1]))


@pytest.mark.parametrize("order", [3, 4])
def test_entries_force_and_steps_follow_the_equations(order):
    dim, key, noises = 21, hf.Key(3), {2: 0.5, order: 2.0}
    model = hf.MatrixTensor(dim, order=order, matrix_noise=0.5, tensor_noise=2, rng=key)
    start, end = (hf.spherical_descent(model, steps=n, lr=0.1, rng=0).weights[0] for n in (0, 1))
    x, force = np.sqrt(dim) * model.spike, np.zeros(dim)
    for p, noise in noises.items():
        places, scale = tuples(dim, p), np.sqrt(factorial(p - 1) / dim ** (p - 1))
        entries = (
            scale * x[places].prod(axis=1)
            + np.sqrt(noise) * stream.normals(key, len(places), 1, 0, 8 + p)[:, 0]
        )
        np.testing.assert_allclose(model.entries(p), entries, atol=1e-5)
        for indices, entry in zip(places, entries, strict=True):
            for i in indices:
                others = prod(np.sqrt(dim) * start[j] for j in indices if j != i)
                force[i] += scale * entry * others / noise / np.sqrt(dim)
    np.testing.assert_allclose(model.force(start), force, atol=1e-5)
    moved = start + 0.1 * (force - (force @ start) * start)
    np.testing.assert_allclose(end, moved / np.linalg.norm(moved), atol=1e-6)


@pytest.mark.parametrize(("order", "dim"), [(3, 300), (4, 120)])
def test_the_mean_force(order, dim):
    model = hf.MatrixTensor(dim, order=order, matrix_noise=0.01, tensor_noise=0.002, rng=0)
    w = hf.spherical_descent(model, steps=0, lr=0, init_overlap=0.8, rng=0).weights[0]
    # Leaving out repeated indices costs a share of about 3 C(order, 2) / dim.
    assert model.force(w) @ model.spike == pytest.approx(
        80 + 0.8 ** (order - 1) / 0.002, rel=5 * order**2 / 2 / dim / 2
    )


def message_passing(model, start, steps):
    """With a Gaussian prior. Returns the squared overlap at each step."""
    p, a, b = model.order, 1 / model.matrix_noise, 1 / model.tensor_noise
    estimate, before, variance, path = start, 0 * start, 1.0, []
    for _ in range(steps):
        q = estimate @ estimate
        memory = variance * (a + (p - 1) * b * (estimate @ before) ** (p - 2))
        variance = 1 / (1 + a * q + b * q ** (p - 1))
        estimate, before = variance * (model.force(estimate) - memory * before), estimate
        path.append((estimate @ model.spike) ** 2 / (estimate @ estimate))
    return path


@pytest.mark.parametrize(
    "noises",
    [{"matrix_noise": 0.7, "tensor_noise": 0.5}, {"matrix_noise": 0.4, "tensor_noise": 3.0}],
)
def test_state_evolution_predicts_message_passing(noises):
    paths = []
    for seed in range(8):
        model = hf.MatrixTensor(400, **noises, rng=seed)
        w = hf.spherical_descent(model, steps=0, lr=0, init_overlap=0.3**0.5, rng=seed).weights[0]
        paths.append(message_passing(model, 0.3**0.5 * w, 6))
    np.testing.assert_allclose(
        np.mean(paths, axis=0),
        hf.theory.state_evolution(**noises, steps=6, init_squared_overlap=0.3)[1:],
        atol=0.04,
    )


def test_state_evolution_leaves_zero_only_with_a_clear_matrix():
    finals = [
        hf.theory.state_evolution(matrix_noise=noise, tensor_noise=0.5)[-1]
        for noise in (None, 1.05, 0.95)
    ]
    assert max(finals[:2]) < 1e-20 < 0.5 < finals[2]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"dim": 1174}, "at most 1173 at order 3"),
        ({"dim": 285, "order": 4}, "at most 284 at order 4"),
        ({"order": 5}, "order must be at most 4"),
        ({"tensor_noise": None}, "nothing is observed"),
        ({"tensor_noise": 0}, "tensor_noise must be at least"),
    ],
)
def test_bad_input(changes, message):
    with pytest.raises(ValueError, match=message):
        hf.MatrixTensor(**{"dim": 9, "matrix_noise": None, "tensor_noise": 1} | changes)
