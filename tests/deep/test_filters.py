import sys

import numpy as np
import pytest

torch = pytest.importorskip("torch")
safetensors = pytest.importorskip("safetensors.torch")
from torch import nn  # noqa: E402

from hermfast.pytorch import filter_kurtosis, first_layer  # noqa: E402


def test_the_kurtosis_of_independent_pixels():
    """Along w it is Σ κ_i w_i⁴ for a unit vector and pixels of one variance."""
    generator = np.random.default_rng(0)
    shape = 40, 100, 100
    planes = [generator.uniform(-(3**0.5), 3**0.5, shape), generator.choice([-1.0, 1.0], shape)]
    filters = np.zeros((4, 2, 2, 3))
    filters[0, 0, 1, 2] = 5
    filters[1, 1, 0, 0] = 1
    filters[2, 1, :, 1] = 1, -1
    filters[3] = 1e-9
    found = filter_kurtosis(np.stack(planes, axis=1))(filters)
    np.testing.assert_allclose(found["kurtosis"], [-1.2, -2, -1, np.nan], atol=0.05)
    np.testing.assert_allclose(found["clone_kurtosis"], [0, 0, 0, np.nan], atol=0.12)
    assert found["median_kurtosis"] == found["kurtosis"][0]
    assert -0.9 < found["median_random_kurtosis"] < -0.1


def test_the_matched_control_keeps_only_the_power():
    """Two sources lie between the principal axes, so that changing a sign mixes them."""
    sources = np.random.default_rng(0).choice([-1.0, 1.0], (20_000, 2))
    mixing = np.diag([3, 1]) @ np.array(
        [[np.cos(np.pi / 8), -np.sin(np.pi / 8)], [np.sin(np.pi / 8), np.cos(np.pi / 8)]]
    )
    images = (sources @ mixing.T).reshape(-1, 1, 1, 2)
    unmixing = np.tile(np.linalg.inv(mixing)[0], (40, 1)).reshape(-1, 1, 1, 2)
    found = filter_kurtosis(images)(unmixing)
    np.testing.assert_allclose(found["kurtosis"], -2, atol=0.01)
    assert set(found["matched_kurtosis"].round(1)) == {-2, -1}


def test_the_first_layer_of_a_module_and_of_its_files(tmp_path):
    layers = {"stem": nn.Conv2d(3, 4, 5), "depthwise": nn.Conv2d(4, 4, 3, groups=4)}
    module = nn.ModuleDict(layers).bfloat16()
    torch.save(module.state_dict(), tmp_path / "net.pt")
    safetensors.save_file(module.state_dict(), tmp_path / "model.safetensors")
    for network in module, tmp_path, tmp_path / "net.pt", str(tmp_path / "model.safetensors"):
        assert first_layer(network).tolist() == module["stem"].weight.tolist()
        assert first_layer(network, "depthwise.weight").shape == (4, 1, 3, 3)


def test_files_that_cannot_be_used(tmp_path):
    torch.save(nn.Conv2d(3, 1, 1), tmp_path / "whole.pt")
    torch.save({name: torch.ones(2, 3, 1, 1) for name in "ab"}, tmp_path / "two.pt")
    torch.save(nn.Linear(2, 2).state_dict(), tmp_path / "dense.pt")
    (tmp_path / "cut.safetensors").write_bytes(b"123")
    for name, message in {
        "whole.pt": "holds more than tensors",
        "two.pt": "set layer",
        "dense.pt": "no convolution",
        "cut.safetensors": "safetensors file",
        "absent.safetensors": "no file of weights",
    }.items():
        with pytest.raises(ValueError, match=message):
            first_layer(str(tmp_path / name))


def test_a_model_that_cannot_be_had(tmp_path, monkeypatch):
    constants = pytest.importorskip("huggingface_hub.constants")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(OSError, match="network connection, or fetch"):
        first_layer("timm/resnet18.a1_in1k")
    with pytest.raises(ValueError, match="check the name"):
        first_layer("not a name")
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(ImportError, match="pip install huggingface_hub"):
        first_layer("timm/resnet18.a1_in1k")


@pytest.mark.parametrize(
    ("images", "message"),
    [
        (np.ones((5, 9, 9)), r"shape \(channels, height, width\)"),
        (np.ones((5, 9, 9, 3)), "3 channels, and images has 9"),
        (np.ones((5, 3, 2, 9)), "at least 3 × 3"),
        (np.full((5, 3, 9, 9), np.nan), "finite"),
    ],
)
def test_images_that_cannot_be_used(images, message):
    with pytest.raises(ValueError, match=message):
        filter_kurtosis(images)(nn.Conv2d(3, 2, 3))


def test_an_old_pytorch_reads_no_pickle(tmp_path, monkeypatch):
    torch.save(nn.Conv2d(3, 2, 1).state_dict(), tmp_path / "net.pt")
    monkeypatch.setattr(torch, "__version__", type(torch.__version__)("2.9.1"))
    with pytest.raises(ValueError, match=r"could run code.*upgrade to 2\.10"):
        first_layer(tmp_path / "net.pt")
