"""A sweep claims no more than its cells show."""

import numpy as np
import pytest

import hermfast as hf
from hermfast.cli import main


def test_an_exponents_error_includes_the_spacing_of_the_measurements(tmp_path):
    def there_from_the_start(rng, d):
        model = hf.SpikedCumulant(d, 15, rng=0)
        options = {"contrast": "he4", "lr": 0, "init_overlap": 0.6, "rng": rng}
        return hf.spherical_sgd(model, steps=100, at=[100], **options)

    hf.sweep(there_from_the_start, {"d": [4, 16]}, out=tmp_path, replicas=2, workers=1)
    law = hf.sweep_exponent(tmp_path, level=0.5)
    assert law.exponent == pytest.approx(0, abs=1e-12)
    # Each time is anywhere in a range of ln 100, and they are ln 4 apart.
    assert law.se == pytest.approx(np.log(100) * np.sqrt(2 / 12) / np.log(4))


def test_a_shard_that_never_ran_is_counted(tmp_path, capsys):
    options = {"out": tmp_path, "replicas": 4, "workers": 1, "shard": (0, 4)}
    hf.sweep(lambda rng, x: {"y": x}, {"x": [1, 2]}, **options)
    assert main(["info", str(tmp_path)]) == 0
    assert "Of 8 cells, 6 missing" in capsys.readouterr().out


def test_a_measurement_is_not_repeated_for_each_test(tmp_path):
    def measured(rng, d):
        task = hf.Teacher(2, [[0, 1]], rng=0)
        options = {"tests": {"a": task, "b": task}, "test_size": 2, "rng": rng}
        net = hf.TwoLayerNet(2, 2, rng=0)
        return hf.train(net, task, steps=2, lr=0.1, callback=lambda *_: {"m": d**2}, **options)

    hf.sweep(measured, {"d": [2, 4]}, out=tmp_path, workers=1)
    assert len(hf.plot_sweep(tmp_path, "m").axes) == 1
    assert hf.sweep_exponent(tmp_path, "m").exponent == pytest.approx(2)
