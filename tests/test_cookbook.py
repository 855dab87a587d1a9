"""Each set-up of the cookbook does what the page says."""

import re

import numpy as np
import pytest
from scipy.special import erf, ndtr

import hermfast as hf
from tests.doc_examples import all_blocks
from tests.doc_examples import run_examples as run_examples

PROGRAMS = [block for block in all_blocks("docs/cookbook.md") if block.language == "python"]
CHECKS = {}


def after(figure):
    """Call the function with the names of the program that writes this figure."""
    return lambda check: CHECKS.setdefault(f"{figure}.png", check)


def figures_of(program):
    return re.findall(r'"([\w-]+\.png)"', program.text)


@pytest.mark.parametrize("program", PROGRAMS, ids=lambda program: "+".join(figures_of(program)))
@pytest.mark.release
def test_a_program_runs_by_itself(program, tmp_path, run_examples):
    names = run_examples([program])
    for figure in figures_of(program):
        assert (tmp_path / figure).exists()
        if figure in CHECKS:
            CHECKS[figure](names)


def test_every_check_has_a_program():
    assert set(CHECKS) <= {figure for program in PROGRAMS for figure in figures_of(program)}


@after("teacher")
def a_noisy_teacher(names):
    result = names["result"]
    loss = result.loss["without noise"].mean(axis=0)
    plateau = loss[(result.steps > 3000) & (result.steps < 15_000)]
    floor = 0.2 * 0.1**2 * 2 / (np.pi * np.sqrt(3))
    assert 20 * floor < plateau.min() < plateau.max() < 2 * plateau.min()
    assert loss[-1] == pytest.approx(floor, rel=0.25)  # the next order in η adds about a tenth
    assert result.overlap[:, -1].min() > 0.99


@after("diffusion")
def samples_from_denoisers(names):
    found = {name: names["kurtosis"](values) for name, values in names["along_v"].items()}
    assert found["data"] == pytest.approx(-2 * (15 / 16) ** 2, abs=0.02)
    assert found["samples"] < -1.3
    assert abs(found["Gaussian control"]) < 0.15


@after("manifold")
def the_hidden_manifold(names):
    exact, gaussian, truncated = (result.loss["test"][0] for result in names["results"].values())
    np.testing.assert_allclose(gaussian, exact, rtol=0.15)
    assert truncated[-1] < exact[-1] / 2
    assert names["models"]["degree 3"].cov()[0, 0] == pytest.approx(0.75, abs=0.01)


@after("xor")
def the_xor_mixture(names):
    wrong_side = ndtr(-3 / np.sqrt(2))
    assert 2 * wrong_side * (1 - wrong_side) == pytest.approx(0.033, abs=5e-4)
    assert names["result"].error["test"][:, -1].max() < 0.05
    assert names["features_error"] > 0.2


@after("phase-retrieval")
def phase_retrieval(names):
    overlaps = np.abs(names["result"].overlap[:, :, 0])
    assert overlaps[:, 0].max() < 0.15 < 0.99 < overlaps[:, -1].min()
    assert np.linalg.norm(names["nets"][0].W) == pytest.approx(1, abs=1e-5)


@after("giant-step")
def a_giant_step(names):
    losses = names["losses"]
    assert min(losses["as drawn"]) > 0.5  # the variance of He₂ / 2
    assert max(losses["after one step"]) < 0.15


@after("reuse")
def reusing_a_batch(names):
    results = names["results"]
    fresh, reused = (np.abs(result.overlap[:, :, 0]).mean(axis=0) for result in results.values())
    assert reused[1] == fresh[1]
    assert 3 * fresh.mean() < reused[2:].mean()


@after("attention")
def attention_to_position_or_to_meaning(names):
    meaning, position = names["overlaps"].reshape(10, 5, 2).T
    low, high = names["shares"] < 0.3, names["shares"] > 0.5
    assert position[:, low].max() < 0.1 < 0.95 < meaning[:, low].min()
    assert meaning[:, high].max() < 0.2 < 0.7 < position[:, high].min()


@after("two-teachers")
def one_teacher_after_another(names):
    result = names["result"]
    assert np.nanmin(result.loss["first"]) < 0.001
    assert result.loss["second"][0, -1] < 0.001
    forgotten = result.measured["first"][0, result.steps > 20_000]
    assert forgotten[0] < 0.001 < 0.1 < forgotten[-1]


@after("clipping")
def clipping_under_heavy_tailed_noise(names):
    curves = [np.median(result.loss["test"], axis=0) for result in names["results"].values()]
    heavy_plain, heavy_clipped, plain, clipped = (curve[-4:].mean() for curve in curves)
    assert heavy_clipped < heavy_plain / 10
    assert clipped == pytest.approx(plain, rel=0.25)
    assert curves[3].sum() > curves[2].sum()


@after("ten-classes")
def ten_classes(names):
    result = names["result"]
    assert result.samples[-1] == 5000 * 64
    assert result.error["test"][0, -1] < 0.16


@pytest.mark.parametrize(("trains_v", "kappa"), [(True, 0), (False, 0.3)])
def test_the_committee_papers_conventions(trains_v, kappa):
    d, eta = 20, 0.7
    form = {"activation": "scaled-erf", "parametrization": "committee"}
    task = hf.Labelled(hf.Gaussian(dim=d), hf.TwoLayerNet(d, 2, **form, rng=1), noise=0.1)
    net = hf.TwoLayerNet(d, 3, **form, rng=2)
    w = np.sqrt(d) * net.W.astype(float)
    v = np.ones(3)
    for x, y in zip(*task.sample(500, rng=0), strict=True):
        fields = w @ x / np.sqrt(d)
        g = erf(fields / np.sqrt(2))
        slopes = np.sqrt(2 / np.pi) * np.exp(-(fields**2) / 2)
        miss = v @ g - y
        w = w - kappa / d * w - eta / np.sqrt(d) * miss * np.outer(v * slopes, x)
        if trains_v:
            v = v - eta / d * miss * g
    lr = dict.fromkeys("Wa" if trains_v else "W", eta / (2 * d))
    decay = hf.SGD(weight_decay=2 * kappa / eta)
    hf.train(net, task, steps=500, lr=lr, optimizer=decay, tests={}, rng=0)
    np.testing.assert_allclose(net.W, w / np.sqrt(d), atol=1e-5)
    np.testing.assert_allclose(net.a, v, atol=1e-5)
