import json
import os
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest
from filelock import FileLock

import hermfast as hf
from hermfast.cli import main
from hermfast.experiments.runs import folders
from hermfast.experiments.runs.context import CHECKPOINT_NAMES
from tests.experiments.small import SMALL

RUN = """
steps = 3000
lr = 0.1
replicas = 2
network.width = 32
measure = { test_size = 200, points = 12 }
data = { dim = 16, coef = [0.4, 0.5, 0.3] }
"""

# Forked, so that the moments fall in the run and not in Python's start-up.
KILLER = """
import json, os, random, signal, time
from pathlib import Path
import hermfast as hf
from hermfast.cli import main

command = ["run", "run.toml", "--set", "steps=1e7", "--threads", "1"]
main(["run", "run.toml", "--out", "warm"])
began = time.monotonic()
main([*command, "--out", "unbroken"])
span, steps = (time.monotonic() - began) / 12, []
random.seed(0)
for attempt in range(20):
    if not (child := os.fork()):
        signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            main([*command, "--checkpoint-every", "0.02"])
        finally:
            os._exit(0)
    time.sleep(random.uniform(0, span))
    os.kill(child, [signal.SIGKILL, signal.SIGTERM, signal.SIGKILL, signal.SIGINT][attempt % 4])
    os.waitpid(child, 0)
    kept = Path("results/run/checkpoints").glob("[0-9a-f]" * 16 + ".npz")
    steps += [hf.load(path)["state"]["step"] for path in kept]
assert main([*command, "--out", "results/run"]) == 0
print(json.dumps(steps))
"""


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("run.toml").write_text(RUN)


def assert_same_networks(first, second):
    pairs = zip(*(hf.load(f"{folder}/networks.npz") for folder in (first, second)), strict=True)
    for one, other in pairs:
        np.testing.assert_equal([one.W, one.b, one.a], [other.W, other.b, other.a])


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.slow
@pytest.mark.release
def test_a_run_killed_at_twenty_random_moments_ends_the_same(python):
    steps = json.loads(python(KILLER).splitlines()[-1])
    assert steps == sorted(steps)
    assert len({step for step in steps if 0 < step < 10**7}) >= 5
    np.testing.assert_equal(
        *(asdict(hf.load(f"{f}/result.npz")) for f in ("results/run", "unbroken"))
    )
    assert_same_networks("results/run", "unbroken")
    assert not list(Path("results/run").rglob("*.part"))


def test_a_finished_run_takes_more_steps_but_no_other_change(capsys):
    assert (
        main(["run", "run.toml", "--out", "kept"])
        == main(["run", "run.toml", "--out", "kept"])
        == 0
    )
    earlier = hf.load("kept/result.npz")
    for out in ("kept", "unbroken"):
        assert main(["run", "run.toml", "--out", out, "--set", "steps=7001"]) == 0
    assert_same_networks("kept", "unbroken")
    np.testing.assert_array_equal(
        hf.load("kept/result.npz").loss["non-gaussian"][:, :13], earlier.loss["non-gaussian"]
    )
    for change, message in (
        ("lr=0.2", "lr was 0.1, and is now 0.2"),
        ("steps=10", "steps was 7001, and is now 10"),
    ):
        assert main(["run", "run.toml", "--out", "kept", "--set", change]) == 2
        assert message in capsys.readouterr().err
    assert hf.load("kept/result.npz").steps[-1] == 7001
    assert main(["run", "run.toml"]) == main(["run", "run.toml"]) == 0
    assert sorted(os.listdir("results")) == ["run", "run-2"]


@pytest.mark.parametrize(
    "name", ["smoothed-sgd", "reduce-and-conquer", "matrix-tensor", "fastica-threshold"]
)
@pytest.mark.release
def test_an_experiment_of_many_pieces_does_not_redo_them(name, monkeypatch, capsys):
    command = [
        "run",
        name,
        *(word for change in (*SMALL[name], "replicas=2") for word in ("--set", change)),
    ]
    assert main([*command, "--out", "unbroken"]) == 0
    with monkeypatch.context() as patch:
        patch.setattr(
            folders.RunFolder, "write", lambda *_: (_ for _ in ()).throw(KeyboardInterrupt)
        )
        assert main(command) == 130
    assert "resume" in capsys.readouterr().err
    monkeypatch.setattr(hf.Model, "sample", None)
    monkeypatch.setattr("hermfast.learners.loop.recording.Measurements.measure", None)
    assert main(command) == 0
    assert (
        Path(f"results/{name}/curves.csv").read_bytes() == Path("unbroken/curves.csv").read_bytes()
    )


def test_a_folder_in_use_or_with_an_edited_input_is_refused(capsys):
    command = ["run", "run.toml", "--out", "kept", "--set", "data={file='model.npz'}"]
    hf.save("model.npz", hf.Gaussian(mean=[1, 1]))
    assert main(command) == 0
    with FileLock("kept/checkpoints/lock"):
        assert main([*command, "--overwrite"]) == 2
    assert "in use" in capsys.readouterr().err
    hf.save("model.npz", hf.Gaussian(mean=[1, 2]))
    assert main(command) == 2
    assert "data.file was" in capsys.readouterr().err


def test_overwrite_spares_the_users_files_and_replaces_a_damaged_checkpoint(capsys):
    command, own = ["run", "run.toml", "--out", "mine"], Path("mine/checkpoints/my_model.npz")
    own.parent.mkdir(parents=True)
    own.write_text("precious")
    assert main(command) == 0
    note = hf.load("mine/checkpoints/experiment.npz")
    hf.save("mine/checkpoints/experiment.npz", note | {"finished": False})
    next(own.parent.glob(CHECKPOINT_NAMES)).write_bytes(b"PK\x03\x04")
    assert main(command) == 2
    assert "is damaged" in capsys.readouterr().err
    assert main([*command, "--overwrite"]) == 0
    assert own.read_text() == "precious"
