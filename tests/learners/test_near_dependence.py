"""Whitening refuses columns that are dependent but for the rounding of a file."""

import numpy as np
import pytest

import hermfast as hf

STORAGES = {
    "float32": lambda x: x.astype(np.float32).astype(float),
    "six digits": lambda x: np.char.mod("%.6g", x).astype(float),
    "seven digits": lambda x: np.char.mod("%.7g", x).astype(float),
    "six decimals": lambda x: x.round(6),
}


def mixed():
    rng = np.random.default_rng(0)
    return rng.laplace(size=(2000, 6)) @ rng.normal(size=(6, 6))


def summing_to_zero():
    x = mixed()
    return x - x.mean(axis=1, keepdims=True)


@pytest.mark.parametrize("storage", STORAGES)
@pytest.mark.parametrize("offset", [0, 300])
def test_channels_that_sum_to_zero(storage, offset):
    x = STORAGES[storage](summing_to_zero() + offset)
    with pytest.raises(ValueError, match=r"0, 1, 2, 3, 4, 5 are nearly linearly.*n_components=5"):
        hf.FastICA(random_state=0).fit(x)
    assert np.abs(hf.FastICA(5, random_state=0).fit(x).components_).max() < 100
    assert len(hf.FastICA(6, random_state=0).fit(x).components_) == 6


def test_one_unit_refuses_them():
    x = STORAGES["six digits"](summing_to_zero())
    with pytest.raises(ValueError, match="nearly linearly dependent"):
        hf.one_unit_ica(x, steps=3, whiten=True, replicas=2, rng=0)


def test_units_and_offsets_are_no_dependence(recwarn):
    x = mixed() * [1e-9, 1e-3, 1, 1e4, 1e8, 1] + [0, 0, 0, 0, 0, 1e9]
    assert hf.FastICA(random_state=0).fit(x).rank_ == 6
    hf.one_unit_ica(x, steps=1, whiten=True, rng=0)
    assert not recwarn
