"""The networks' overlap engine draws the same samples on both devices, so their runs agree."""

from dataclasses import asdict

import numpy as np
import pytest

import hermfast as hf
from hermfast.cli import main

TEACHER = hf.Teacher(30, [[0, 1], [0, 0, 0.5]], noise=0.1, rng=0)
CLUSTERS = hf.Mixture(
    [hf.Gaussian(mean=np.eye(12)[k], cov=1 + k / 2) for k in range(3)], labels=[0, 1, 2]
)
HEAVY = hf.Labelled(hf.StudentT(30, 3), hf.MultiIndex(TEACHER.basis, "tanh"), noise="laplace")
SPIKED = hf.Classification(hf.Gaussian(dim=5), hf.SpikedCumulant(5, 3, rng=0))


def run(device, task, widths=(2, 2), outputs=None, **options):
    form = {"outputs": outputs, "activation": "erf", "parametrization": "torch", "dtype": "float64"}
    nets = [hf.TwoLayerNet(task.dim, k, device=device, rng=r, **form) for r, k in enumerate(widths)]
    options = {"lr": 0.05, "test_size": 3, "at": [3, options["steps"]], "rng": 0} | options
    measure = hf.measure.order_parameters(task)
    return hf.train(nets, task, engine="overlap", callback=measure, **options), nets


@pytest.mark.parametrize(
    ("task", "options"),
    [
        (TEACHER, {"steps": 19, "widths": (4, 4, 4), "lr": [0.05, 0.02, {"a": 0.1}]}),
        (TEACHER, {"steps": 9, "batch_size": 2, "optimizer": hf.SGD(0.5, spherical=True)}),
        (CLUSTERS, {"steps": 6, "batch_size": 5, "outputs": 3, "loss": "cross-entropy"}),
        (SPIKED, {"steps": 10, "schedule": hf.schedules.cosine(10)}),
        (HEAVY, {"steps": 6}),
    ],
    ids=["teacher", "momentum", "long batches", "few dimensions", "heavy tails"],
)
def test_a_run_equals_the_cpus(task, options, launches):
    (cpu, cpu_nets), (gpu, gpu_nets) = (run(device, task, **options) for device in ("cpu", "cuda"))
    assert gpu.settings["device"] == "cuda"
    assert {"descend_overlaps", "forward"} <= set(launches)
    np.testing.assert_allclose(gpu.loss["test"], cpu.loss["test"], atol=1e-10)
    for name, values in cpu.measured.items():
        np.testing.assert_allclose(gpu.measured[name], values, atol=1e-10)
    np.testing.assert_allclose(gpu_nets[0].W.get(), cpu_nets[0].W, atol=1e-9)
    assert np.nanmax(np.abs(np.diff(cpu.measured["Q"][0], axis=0))) > 1e-3


def test_a_billion_dimensions():
    task = hf.Padded(hf.Teacher(1, [[0, 1]], rng=0), 10**9)
    options = {"steps": 10, "lr": 1e-9, "test_size": 2, "at": [10], "engine": "overlap", "rng": 0}
    nets = [hf.OverlapNet(10**9, 2, activation="erf", rng=0) for _ in range(2)]
    cpu, gpu = (
        hf.train(net, task, device=device, callback=hf.measure.order_parameters(task), **options)
        for net, device in zip(nets, ("cpu", "cuda"), strict=True)
    )
    for name in "RQ":
        np.testing.assert_allclose(gpu.measured[name], cpu.measured[name], rtol=1e-12)


def test_a_checkpoint_keeps_the_velocity_the_start_and_a_divergence(tmp_path):
    options = {"optimizer": hf.SGD(0.5), "lr": [0.05, 1e100], "tests": {}}
    path = tmp_path / "run.npz"
    with pytest.warns(hf.DivergenceWarning, match="replica 1"):
        (cpu, _), (whole, whole_nets), _, (resumed, resumed_nets) = [
            run("cpu", TEACHER, steps=12, at=[9, 12], **options),
            run("cuda", TEACHER, steps=12, at=[9, 12], **options),
            run("cuda", TEACHER, steps=9, at=[9], checkpoint=path, **options),
            run("cuda", TEACHER, steps=12, at=[12], checkpoint=path, **options),
        ]
    np.testing.assert_array_equal(resumed_nets[0].W.get(), whole_nets[0].W.get())
    assert whole.diverged_at.tolist() == cpu.diverged_at.tolist()
    np.testing.assert_equal(asdict(resumed), asdict(whole))


def test_the_ode_is_refused_by_name():
    net = hf.TwoLayerNet(30, 2, device="cuda", rng=0)
    with pytest.raises(ValueError, match='engine="ode" does not run on device="cuda"'):
        hf.train(net, TEACHER, steps=3, lr=0.1, engine="ode")


def test_a_files_overlap_net_trains_on_the_files_device(tmp_path, launches):
    path = tmp_path / "small.toml"
    path.write_text(
        'kind = "custom"\n'
        'task = {type = "Teacher", dim = 4, links = [[0, 1]]}\n'
        'network = {type = "OverlapNet", width = 2}\n'
        'learner = {type = "train", engine = "overlap", steps = 2, lr = 0.01, test_size = 2}\n'
    )
    assert main(["run", str(path), "--device", "cuda", "--out", str(tmp_path / "out")]) == 0
    assert "descend_overlaps" in launches
