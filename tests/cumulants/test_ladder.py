import numpy as np
import pytest

import hermfast as hf
from hermfast import ladder
from hermfast.experiments import kinds
from hermfast.experiments.runs.context import Context
from hermfast.experiments.settings import toml_files
from hermfast.plotting import curves
from tests.reference import cumulants

W = np.array([[1.0, 2], [0, -1], [0.5, 0.5]])
MODELS = [
    hf.HermiteModel([0.4, 0.5, 0.3, 0.3], dim=2),
    hf.HermiteModel([[0, 1, 0.1, 0.05], [1, -2, 0.1, 0]], F=np.diag([0.8, -1.1]), b=0.2, W=W),
    hf.HermiteModel([0, 1, 0.1, 0.05], F=[[0.6, 0.8, 0], [-1.6, 1.2, 0]]),
]


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("order", range(1, 7))
def test_a_rung_keeps_the_first_cumulants_and_the_latents(model, order):
    rung, direction = model.equivalent(order=order), np.linspace(1, 2, model.dim)
    np.testing.assert_allclose(
        rung.cumulants(order, direction), model.cumulants(order, direction), 1e-9
    )
    x, y = (source.sample(20_000, rng=0) @ direction for source in (model, rung))
    assert order < 2 or np.corrcoef(x, y)[0, 1] > 0.3
    assert 8 in rung.remaining


def test_the_lowest_rungs_are_gaussian():
    model = MODELS[0]
    expected = [[0, 1, 0, 0], [0.4, 1, 0, 0], [0.4, 0.97, 0, 0]]
    np.testing.assert_allclose(
        [model.equivalent(k).cumulants(4, [1, 0]) for k in range(3)], expected
    )
    np.testing.assert_allclose(
        model.equivalent(2).sample(9, rng=0), model.gaussian_equivalent().sample(9, rng=0), 1e-6
    )
    np.testing.assert_array_equal(MODELS[1].equivalent(1).cov(), np.eye(3))
    white, wide = hf.Gaussian(dim=2), hf.Gaussian(mean=[1, 1], cov=4)
    assert all(white.equivalent(order) is white for order in range(5))
    assert [wide.equivalent(k).cumulants(2, [1, 0]).tolist() for k in range(3)] == [
        [0, 1],
        [1, 1],
        [1, 4],
    ]


@pytest.mark.parametrize(("skewness", "least"), [(0.5, 0), (1, 0.424908), (2, 5.151630)])
def test_the_next_cumulant_is_as_small_as_the_degree_allows(skewness, least):
    rung = hf.HermiteModel.from_moments(skewness=skewness, kurtosis=9, dim=2).equivalent(3)
    assert list(rung.remaining) == [4, 5, 6, 7, 8]
    assert rung.remaining[4] == pytest.approx([least] * 2, abs=1e-6)
    assert rung.remaining[8][0] == pytest.approx(cumulants.of_series(rung.coef, 8)[7])


def test_a_higher_degree_removes_more():
    model = hf.HermiteModel.from_moments(skewness=1, kurtosis=9, dim=1)
    assert model.equivalent(3, degree=5).remaining[4] == pytest.approx(0, abs=1e-9)
    with pytest.raises(hf.cumulants.OutOfReachError):
        hf.HermiteModel.from_moments(skewness=4, kurtosis=40, dim=1).equivalent(3, degree=2)


def test_dependent_units_stop_at_the_gaussian_equivalent():
    model = hf.HermiteModel([0, 1, 0.2], F=[[1, 0], [0.6, 0.8]])
    np.testing.assert_allclose(model.equivalent(2).cov(), model.cov())
    with pytest.raises(ValueError, match="units are independent"):
        model.equivalent(3)


def test_a_rung_can_be_saved(tmp_path):
    rung = MODELS[1].equivalent(3)
    hf.save(tmp_path / "rung.npz", rung)
    loaded = hf.load(tmp_path / "rung.npz")
    np.testing.assert_equal(
        (loaded.remaining, loaded.sample(5, rng=0)), (rung.remaining, rung.sample(5, rng=0))
    )


@pytest.mark.slow
@pytest.mark.release
def test_the_preset_orders_the_cumulants_and_the_control_learns_no_kurtosis():
    changes = ["steps=1e6", "replicas=1", "measure.test_size=4000"]
    document = toml_files.read(toml_files.locate("cumulant-ladder"), changes)
    result = kinds.parse(document).run(Context()).result
    shifted, standard = result.values("panel")

    def onsets(panel, data):
        return dict(ladder.onsets(result.select(panel=panel, trained_on=data)))

    assert (np.diff(list(onsets(shifted, "non-gaussian").values())) > 0).all()
    assert np.isnan(onsets(shifted, "gaussian-equivalent")["kurtosis"])
    assert np.isfinite(list(onsets(standard, "non-gaussian").values())).tolist() == [0, 0, 1, 1]
    assert np.isnan(list(onsets(standard, "gaussian-equivalent").values())).all()
    assert [len(axes.get_lines()) for axes in curves.plot(result).axes[::3]] == [6 + 4, 6]
    assert kinds.parse(document).summary(result).splitlines()[4].count("never") == 4
