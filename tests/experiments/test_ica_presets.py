import numpy as np
import pytest

import hermfast as hf
from hermfast.experiments.experiment import table_of


@pytest.mark.slow
@pytest.mark.release
def test_recovery_times_grow_as_the_cube_and_when_smoothed_as_the_square(preset):
    """Without the preset's two largest cases, which would take most of its time."""
    dims = "methods.0.dims=[16,32,64,128,256]", "methods.1.dims=[32,64,128,256,512,1024,2048]"
    settings, result = preset("smoothed-sgd", "trace.steps=10", "replicas=21", *dims)
    times = dict(table_of(result).groups("method"))
    for method, (exponent, tolerance, largest) in zip(
        settings.methods, [(3, 0.2, 256), (2, 0.15, 2048), (3, 0.3, 128)], strict=True
    ):
        law = hf.recovery_exponent(method.dims, times[method.name].columns["time"].reshape(-1, 21))
        assert max(method.dims) == largest
        assert law.exponent == pytest.approx(exponent, abs=tolerance)
        assert law.se < tolerance


def test_the_perceptrons_final_overlaps(preset):
    """Pinned values: medians over the replicas in curves.csv, from ``hermfast run
    correlated-latents``, of the last |overlap| with u and v, and of the time to reach 0.2 along v.

    They guard against change. ``tests/learners`` checks the steps against a plain reference.
    """
    _, result = preset("correlated-latents")
    expected = [(0.969, 0.004, np.inf), (0.899, 0.373, 5.5), (0.930, 0.283, 6.6)]
    for (_, lines), (u, v, time) in zip(table_of(result).groups("latents"), expected, strict=True):
        steps, *overlaps = (
            np.abs(lines.columns[c]).reshape(21, -1) for c in ("step", "overlap.u", "overlap.v")
        )
        assert np.median(overlaps, axis=1)[:, -1] == pytest.approx([u, v], abs=0.01)
        first = np.where(overlaps[1] >= 0.2, steps, np.inf).min(axis=1)
        assert np.median(first) / (1024 * np.log(1024)) == pytest.approx(time, rel=0.25)


def test_pca_rescues_ica_only_if_the_spike_is_in_its_subspace(preset):
    inside, outside = (
        preset(
            "reduce-and-conquer",
            "cases=[{dim=128, samples_per_dim=50}]",
            "replicas=9",
            f"alignment={a}",
        )[1]["table"]
        for a in (1, 0)
    )
    assert np.median(inside["reduced"]) == pytest.approx(0.946, abs=0.02)
    assert np.median(inside["full"]) < 0.02
    assert outside["reduced"].max() < 0.1


def test_ica_on_few_patches_overfits_unless_they_are_reduced(preset):
    table = preset("image-ica", "side=12", "components=12", "samples=20000")[1]["table"]
    (_, _, whole, reduced), (pca, ica, _, _) = (
        table["kurtosis"] / table["test_kurtosis"],
        table["test_kurtosis"],
    )
    assert whole > 5 * reduced
    assert ica > 1.2 * pca
