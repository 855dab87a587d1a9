import gzip
import hashlib
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest

import hermfast as hf
from hermfast.io.readers import fashion
from tests.data.test_binary_files import idx

IMAGES = np.repeat(np.array([0, 255, 51], np.uint8), 784).reshape(3, 28, 28)


@pytest.fixture
def server(tmp_path, monkeypatch):
    """A loopback copy of the data set's site, on a machine without Debian's package."""
    site = tmp_path / "site"
    site.mkdir()
    for name in fashion.CHECKSUMS:
        content = gzip.compress(idx(IMAGES if "images" in name else np.array([0, 1, 0], np.uint8)))
        (site / name).write_bytes(content)
        monkeypatch.setitem(fashion.CHECKSUMS, name, f"md5:{hashlib.md5(content).hexdigest()}")
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=site)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setattr(fashion, "URL", f"http://127.0.0.1:{server.server_port}/")
        monkeypatch.setattr(fashion, "DEBIAN_FOLDER", tmp_path / "absent")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield server
        server.shutdown()


def test_a_download_is_cached_and_offline_says_what_to_do(server):
    images, classes = hf.fashion_mnist(label=0)
    np.testing.assert_allclose(images, np.repeat([[-1], [-0.6]], 784, axis=1), atol=1e-6)
    server.shutdown()
    server.server_close()
    assert hf.fashion_mnist()[1].tolist() == [0, 1, 0] != classes.tolist()
    with pytest.raises(OSError, match="Install Debian's dataset-fashion-mnist, or fetch"):
        hf.fashion_mnist("test")


def test_a_wrong_download_is_refused_and_not_kept(server, tmp_path):
    (tmp_path / "site/train-images-idx3-ubyte.gz").write_text("<html>")
    with pytest.raises(OSError, match="checksum is wrong"):
        hf.fashion_mnist()
    assert not list(fashion.cache_folder().rglob("*.gz"))


def test_a_named_folder_is_the_only_place_searched(server, tmp_path):
    assert hf.fashion_mnist(folder=tmp_path / "site")[0].shape == (3, 784)
    with pytest.raises(ValueError, match="folder must hold train-images"):
        hf.fashion_mnist(folder=tmp_path)
    assert not fashion.cache_folder().exists()


def test_debians_files(t_shirts):
    assert (t_shirts.shape, t_shirts.dtype, t_shirts.min(), t_shirts.max()) == (
        (6000, 784),
        "f4",
        -1,
        1,
    )
