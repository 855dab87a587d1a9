import numpy as np
import pytest

import hermfast as hf
from hermfast.models.base import is_built_in
from tests.released.objects import objects, our_objects


class Doubling:
    def fill(self, x, *rest):
        super().fill(x, *rest)
        x *= 2


class Doubled(Doubling, hf.Gaussian):
    pass


def recast(source, *mixins):
    """The same source, as an instance of a subclass."""
    instance = object.__new__(type("Subclass", (*mixins, type(source)), {}))
    vars(instance).update(vars(source))
    return instance


def test_a_subclass_counts_as_built_in_unless_it_overrides_fill():
    sources = [item for item in our_objects().values() if isinstance(item, hf.Model | hf.Task)]
    for source in [*sources, objects()["Padded"]]:
        assert is_built_in(recast(source))
        assert not is_built_in(recast(source, Doubling))


def test_other_rows_have_no_density_and_no_reduction():
    spiked = recast(hf.SpikedCumulant(4, 3, rng=0), Doubling)
    with pytest.raises(NotImplementedError, match="define logpdf"):
        spiked.logpdf(np.eye(4))
    with pytest.raises(NotImplementedError, match="no exact cumulants"):
        spiked.cumulants(4, np.ones(4))
    with pytest.raises(TypeError, match="white noise"):
        hf.theory.population_loss(spiked, "he4", 0.5)


@pytest.mark.parametrize(
    "use",
    [
        lambda model: model.mean(),
        lambda model: hf.fit_quality(model, np.eye(2)),
        lambda model: model.gaussian_equivalent(),
        lambda model: model.equivalent(1),
        lambda model: model.cumulants(2, [1, 0]),
        lambda model: hf.Mixture([model, model], [0, 0]).gaussian_equivalent(),
    ],
)
def test_moments_inherited_by_other_rows_are_refused(use):
    with pytest.raises(NotImplementedError, match=r"Doubled overrides fill.*of Gaussian"):
        use(Doubled(dim=2))


def test_each_moment_is_used_once_it_is_defined_again():
    class WithCov(Doubled):
        def cov(self):
            return 4 * super().cov()

    class WithBoth(WithCov):
        def mean(self):
            return 2 * super().mean()

    class DoubledAgain(WithBoth):
        def fill(self, x, key, start):
            super().fill(x, key, start)
            x *= 2

    equivalent = WithBoth(mean=[1, 3]).gaussian_equivalent()
    np.testing.assert_array_equal(equivalent.mean(), [2, 6])
    np.testing.assert_array_equal(equivalent.cov(), 4 * np.eye(2))
    for unfinished in (WithCov, DoubledAgain):
        with pytest.raises(NotImplementedError, match="define mean"):
            unfinished(mean=[1, 3]).gaussian_equivalent()


def test_moments_from_a_base_without_rows_are_used():
    class Centred(hf.Model):
        dim = 2

        def mean(self):
            return np.zeros(2)

    class Normals(Centred):
        def fill(self, x, key, start):
            key.fill_normal(x, start)

    np.testing.assert_array_equal(Normals().equivalent(1).mean(), [0, 0])


def test_a_task_with_other_rows_has_not_its_parents_equivalent(task):
    with pytest.raises(NotImplementedError, match="define gaussian_equivalent"):
        recast(task, Doubling).gaussian_equivalent()


def test_a_repr_is_short_and_draws_nothing():
    wide = hf.SpikedCumulant(10**12, 5, rng=0).gaussian_equivalent()
    assert f"(source=SpikedCumulant(dim={10**12}, snr=5, latent='sign'))" in repr(wide)
    data = hf.Dataset(np.zeros((9, 2)), np.ones(9))
    assert repr(data) == "Dataset(x=<array of shape (9, 2)>, y=<array of shape (9,)>, shuffle=True)"
