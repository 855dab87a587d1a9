import pytest

import hermfast as hf


@pytest.fixture(scope="session")
def read(tmp_path_factory):
    """``read_array`` on these bytes or this text, under a name that gives nothing away."""
    path = tmp_path_factory.mktemp("files") / "data.bin"

    def read(content, **options):
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return hf.read_array(path, **options)

    return read
