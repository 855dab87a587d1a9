import warnings

import pytest

import hermfast as hf
from hermfast.cli import main


@pytest.fixture(scope="session")
def read(tmp_path_factory):
    """``read_array`` on these bytes or this text, under a name that gives nothing away."""
    path = tmp_path_factory.mktemp("files") / "data.bin"

    def read(content, **options):
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return hf.read_array(path, **options)

    return read


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Run a command line in an empty folder. Returns all that it prints, with its warnings."""
    monkeypatch.chdir(tmp_path)

    def run(line, status=0):
        with warnings.catch_warnings(action="always", category=UserWarning):
            code = main(line.split())
        printed = capsys.readouterr()
        assert code == status, printed.err
        return printed.out + printed.err

    return run
