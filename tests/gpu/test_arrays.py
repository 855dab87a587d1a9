"""Moving between devices, libraries and files."""

from types import SimpleNamespace

import numpy as np
import pytest

import hermfast as hf
from hermfast.cli import main
from tests.doc_examples import blocks
from tests.reference.network import Network


class Foreign:
    """Another library's GPU array, which offers nothing but DLPack."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


@pytest.mark.parametrize("wrap", [lambda array: array, Foreign])
def test_out_is_filled_in_place(xp, task, wrap):
    x, y = xp.empty((4, 6), np.float32), xp.empty(4, np.float32)
    returned = task.sample(4, rng=0, out=(wrap(x), wrap(y)))
    assert all(isinstance(array, xp.ndarray) for array in returned)
    np.testing.assert_allclose(x.get(), task.sample(4, rng=0)[0], atol=1e-5)


def test_a_read_only_out_is_refused(xp):
    out = Foreign(xp.zeros((1, 2), np.float32))
    out.__cuda_array_interface__ = {"data": (1, True)}  # as JAX's arrays say
    with pytest.raises(ValueError, match="out must be writable"):
        hf.Gaussian(dim=2).sample(1, out=out)


@pytest.mark.parametrize("wrap", [lambda array: array, Foreign])
def test_kernels_read_the_callers_own_memory(xp, wrap, monkeypatch):
    x, net = xp.asarray(np.ones((3, 2), np.float32)), hf.TwoLayerNet(2, 3, device="cuda", rng=0)
    expected = Network(net).predict(x.get())
    monkeypatch.setattr("hermfast_kernels.cuda.network.predict", lambda out, tile, *_: tile.fill(7))
    net.predict(wrap(x))
    assert (x.get() == 7).all()
    monkeypatch.undo()
    np.testing.assert_allclose(net.predict(wrap(x / 7)).get(), expected, atol=1e-6)


def test_a_call_waits_only_for_another_librarys_array(runtime, xp, task, monkeypatch):
    if not runtime.SIMULATED:
        pytest.skip("replaces the stream")
    waits, x, y = [], xp.zeros((1, 6), np.float32), xp.zeros(1, np.float32)
    stream = SimpleNamespace(synchronize=lambda: waits.append(1))
    monkeypatch.setattr(xp.cuda, "get_current_stream", lambda: stream)
    for wrap, expected in ((lambda array: array, 0), (Foreign, 3)):
        hf.hermite.evaluate(wrap(x), [1, 2])
        hf.TwoLayerNet(6, 1).predict(wrap(x))
        task.sample(1, out=(x, wrap(y)))
        assert len(waits) == expected


def test_sampling_a_bounded_series_never_waits_for_the_gpu(runtime, xp, task, monkeypatch):
    """A copy to the host would stall the queue, and cannot be captured in a graph."""
    if not runtime.SIMULATED:
        pytest.skip("replaces the arrays' methods")
    for method in ("get", "__float__", "__int__", "__bool__"):
        monkeypatch.setattr(xp.ndarray, method, lambda _: pytest.fail("copied to the host"))
    for source in (task, task.positive, hf.HermiteModel([0, 1, 2], F=np.ones((2, 3)))):
        source.sample(4, rng=0, device="cuda")


@pytest.mark.parametrize(
    "model",
    [
        hf.HermiteModel([0, 0, 0, 3e38], dim=4),
        hf.HermiteModel([0, 0, 1], F=np.full((2, 2), 1e20)),
        hf.HermiteModel([0, 1e30], W=np.full((2, 2), 1e20)),
    ],
)
def test_samples_that_overflow_are_refused(model):
    with pytest.raises(ValueError, match="float64"):
        model.sample(8, rng=0, device="cuda")


def test_strided_integer_and_host_inputs(xp, layout):
    x = np.arange(-6.0, 6).reshape(4, 3)
    net = hf.TwoLayerNet(3, 2, device="cuda", rng=0)
    net.b = layout(np.array([1.0, 2]))
    for given in (layout(x), xp.asarray(x.T.astype(int)).T):
        np.testing.assert_allclose(net.predict(given).get(), Network(net).predict(x), atol=1e-5)


def test_a_gpu_argument_selects_the_gpu_and_the_network_stays(xp, task, launches):
    net, (x, y) = hf.TwoLayerNet(6, 3, rng=0), task.sample(5, rng=0)
    reference = Network(net).fit(x, y, 0.1).fit(x, y, 0.1)
    net.partial_fit(xp.asarray(x), y, lr=0.1)
    hf.train(net, task, steps=5, lr=0.1, tests={}, at=[], rng=0, device="cuda")
    assert (net.device, launches.count("descend")) == ("cpu", 2)
    reference.assert_matches(net, 1e-6)
    assert isinstance(net.predict(xp.asarray(x)), xp.ndarray)


def test_moving_and_saving(xp, tmp_path):
    net = hf.TwoLayerNet(3, 4, parametrization="torch", rng=0)
    moved = net.to("cuda")
    assert (net.device, moved.device, moved.copy().device) == ("cpu", "cuda", "cuda")
    assert isinstance(moved.W, xp.ndarray)
    hf.save(tmp_path / "gpu.npz", {"net": moved, "data": hf.Dataset(moved.W, moved.a)})
    hf.save(tmp_path / "cpu.npz", [net])
    from_gpu, (from_cpu,) = (
        hf.load(tmp_path / "gpu.npz"),
        hf.load(tmp_path / "cpu.npz", device="cuda"),
    )
    assert (from_gpu["net"].device, from_cpu.device) == ("cpu", "cuda")
    np.testing.assert_array_equal(from_gpu["data"].x, net.W)
    born_there = hf.TwoLayerNet(3, 4, parametrization="torch", device="cuda", rng=0)
    for other in (from_gpu["net"], from_cpu, moved.to("cpu"), born_there):
        Network(net).assert_matches(other, 0)


def test_nothing_leaves_the_gpu_silently(xp):
    model, x = hf.Gaussian(dim=2), xp.asarray(np.ones((3, 2)))
    with pytest.raises(ValueError, match='device must be "cuda"'):
        model.sample(3, out=x, device="cpu")
    with pytest.raises(ValueError, match="out must be on the GPU"):
        model.sample(3, out=np.ones((3, 2)), device="cuda")
    with pytest.raises(ValueError, match="this Dataset is on the GPU"):
        hf.Dataset(x, [1, 1, 1]).sample(3)
    with pytest.raises(ValueError, match="x and y must be on one device"):
        hf.Classification(model, model).fill(x, np.ones(3), hf.Key(0), 0)


def test_requests_beyond_the_devices_memory_are_refused_with_the_sizes(task, launches):
    net = hf.TwoLayerNet(6, 1000, device="cuda", rng=0)
    for call, message in [
        (
            lambda: task.sample(10**12, device="cuda"),
            r"shape \(1000000000000, 6\) in float32 needs 22,351.74",
        ),
        (lambda: hf.TwoLayerNet(10**6, 10**6, device="cuda"), "width 1000000 and dim 1000000"),
        (lambda: hf.train(net, task, steps=1, lr=1, batch_size=10**11), "batch_size 100000000000"),
        (lambda: hf.train(net, task, steps=1, lr=1, test_size=10**11), "200000000000 test rows"),
    ]:
        with pytest.raises(
            MemoryError, match=rf"{message}.* GiB of GPU memory, and .* GiB are free"
        ):
            call()
    assert launches == []


def test_command_line(tmp_path, capsys, launches):
    (tmp_path / "a.toml").write_text(
        "steps = 3\nlr = 0.1\nnetwork.width = 2\nmeasure.test_size = 2\n"
        "data = {dim = 2, coef = [0, 1, 1]}"
    )
    assert main(["run", str(tmp_path / "a.toml"), "--device", "cuda", "--out", str(tmp_path)]) == 0
    assert "descend" in launches
    assert hf.load(tmp_path / "result.npz").settings["device"] == "cuda"
    launches.clear()
    assert (
        main(["sample", "--coef", "0,1", "--device", "cuda", "--out", str(tmp_path / "x.npy")]) == 0
    )
    np.testing.assert_allclose(
        np.load(tmp_path / "x.npy"), hf.Gaussian(dim=1).sample(10, rng=0), atol=1e-6
    )
    assert launches == ["sample"]
    assert main(["info"]) == 0
    assert "GiB free of" in capsys.readouterr().out


def test_work_is_queued_on_the_callers_stream(on_hardware, xp):
    model, out = hf.Gaussian(dim=8), xp.zeros((100, 8), np.float32)
    expected = model.sample(100, rng=0, device="cuda").get()  # compiles, and uploads its table
    stream = xp.cuda.Stream(non_blocking=True)
    with stream:  # a capture records only this stream's work, and runs none of it
        stream.begin_capture()
        model.sample(100, rng=0, out=out)
        graph = stream.end_capture()
    assert not out.get().any()
    graph.launch(stream)
    stream.synchronize()
    np.testing.assert_array_equal(out.get(), expected)


@pytest.mark.parametrize("library", ["torch", "jax"])
def test_real_pytorch_and_jax_arrays(on_hardware, xp, library):
    module, x = pytest.importorskip(library), np.arange(5, dtype=np.float32)
    if not (
        module.cuda.is_available() if library == "torch" else module.default_backend() == "gpu"
    ):
        pytest.skip(f"{library} has no GPU support here")
    given = module.tensor(x, device="cuda") if library == "torch" else module.device_put(x)
    np.testing.assert_array_equal(hf.hermite.evaluate(given, [0, 0, 1]).get(), x**2 - 1)


def test_the_documented_example(xp):
    names = {}
    exec(blocks("docs/gpu.md", "python")[0], names)
    np.testing.assert_allclose(
        names["f"].get(), names["on_cpu"].predict(names["x"].get()), atol=1e-6
    )
