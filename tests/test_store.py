import dataclasses
import json
import os

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import hermfast as hf
from tests.reference.models import random_arguments
from tests.reference.network import Network

GENERAL = hf.HermiteModel(**random_arguments(np.random.default_rng(0), 2, 4, 3, 3))
SOURCES = [
    hf.Gaussian(dim=3),
    hf.Gaussian(mean=[1, 2], cov=[[2, 1], [1, 2]]),
    hf.HermiteModel([0, 1, 0.3], dim=3, b=0.5),
    GENERAL,
    GENERAL.gaussian_equivalent(),
    hf.Classification(hf.Gaussian(dim=3), GENERAL).gaussian_equivalent(),
    hf.Dataset(np.eye(4), [1, 2, 3, 4]),
    hf.Dataset(np.eye(4, dtype=np.float32), [1, 2, 3, 4], shuffle=False),
]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "saved"


def round_trip(path, obj):
    hf.save(path, obj)
    return hf.load(path)


@pytest.mark.parametrize("source", SOURCES, ids=repr)
def test_a_source_keeps_its_stream(path, source):
    loaded = round_trip(path, source)
    assert type(loaded) is type(source)
    np.testing.assert_equal(
        loaded.sample(9, rng=0, dtype=float), source.sample(9, rng=0, dtype=float)
    )


def test_networks(path, dtype):
    net = hf.TwoLayerNet(3, 5, activation="erf", parametrization="torch", dtype=dtype, rng=0)
    (loaded,) = round_trip(path, [net])
    assert repr(loaded) == repr(net)
    Network(net).assert_matches(loaded, 0)


def test_a_result_is_whole_even_after_divergence(path, task):
    nets = [hf.TwoLayerNet(6, 5, parametrization="torch", rng=seed) for seed in range(2)]
    tests = {"z/é": task, "z_é": task.gaussian_equivalent(), "header": task}
    with pytest.warns(hf.DivergenceWarning):
        result = hf.train(
            nets, task, steps=300, lr=[0.01, 9], tests=tests, test_size=9, rng=0,
            callback=lambda net, *_: {"W": net.W},
        )  # fmt: skip
    result = dataclasses.replace(result, labels={"rate": np.array(["slow", "fast"])})
    loaded = round_trip(path, {"result": result, "nets": nets})
    np.testing.assert_equal(vars(loaded["result"]), vars(result))
    assert list(loaded["result"].loss) == list(tests)
    assert np.isnan(loaded["nets"][1].c)


def test_the_file_is_plain_npz_with_a_json_header(path):
    net = hf.TwoLayerNet(3, 5, rng=0)
    hf.save(path, net)
    with np.load(path, allow_pickle=False) as file:
        header = json.loads(file["header"].item())
        np.testing.assert_array_equal(file["W"], net.W, strict=True)
    assert (header["version"], header["kind"]) == (1, "TwoLayerNet")
    assert header["libraries"]["numpy"] == np.__version__


def test_a_failed_save_keeps_the_earlier_file(path, monkeypatch):
    def full_disk(_):
        raise OSError("no space left")

    hf.save(path, hf.Key(1))
    with pytest.raises(TypeError, match="cannot save object at 1"):
        hf.save(path, [hf.Key(2), object()])
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="no space"):
        hf.save(path, hf.Key(2))
    assert (hf.load(path), list(path.parent.iterdir())) == (hf.Key(1), [path])


def test_a_subclass_is_not_saved_as_its_parent(path):
    class Mine(hf.Gaussian):
        pass

    with pytest.raises(TypeError, match="cannot save Mine"):
        hf.save(path, Mine(dim=2))


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": [1]}, "has no header"),
        ({"header": '{"format": "other"}'}, "another format"),
        ({"header": '{"format": "hermfast", "version": 2}'}, "format version 2"),
        (
            {"header": '{"format": "hermfast", "version": 1, "content": {"kind": "New"}}'},
            "holds a New",
        ),
        ({"header": np.array([{}], object)}, "damaged"),
    ],
)
def test_foreign_archives(tmp_path, arrays, message):
    np.savez(tmp_path / "other.npz", **arrays)
    with pytest.raises(ValueError, match=message):
        hf.load(tmp_path / "other.npz")


@given(st.floats(0, 0.999), st.integers(0, 255))
def test_damage_gives_an_error_or_the_right_object(tmp_path_factory, place, flip):
    path = tmp_path_factory.getbasetemp() / "damaged.npz"
    hf.save(path, GENERAL)
    content = bytearray(path.read_bytes())
    position = int(place * len(content))
    content[position] ^= flip
    path.write_bytes(content if flip else content[:position])
    try:
        outcome = hf.load(path).cov().tolist()
    except ValueError as error:
        outcome = str(error).split()[0]
    assert outcome in (str(path), GENERAL.cov().tolist())


def test_a_networks_parameters_are_saved_as_a_dict(tmp_path):
    net = hf.TwoLayerNet(3, 2, rng=0)
    hf.save(tmp_path / "weights.npz", net.parameters)
    np.testing.assert_equal(hf.load(tmp_path / "weights.npz"), dict(net.parameters))
