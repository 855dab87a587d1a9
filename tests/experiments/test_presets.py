import csv

import numpy as np
import pytest

from hermfast.cli import main
from hermfast.experiments import kinds
from hermfast.experiments.experiment import table_of
from hermfast.experiments.settings import toml_files
from tests.experiments.small import NEED_TORCH, SMALL

_BLOW_UP = ["lr=1e30", "measure.first=50"]
DIVERGING = {
    "clones": [*SMALL["clones"], *_BLOW_UP],
    "cumulant-order": [*SMALL["cumulant-order"], *_BLOW_UP],
    "custom": [*SMALL["custom"], "learner.lr=1e30"],
    "hermite-synthetic": [*SMALL["mixed-cumulant-stairs"], "replicas=2", *_BLOW_UP],
    "localisation": [*SMALL["localisation"], *_BLOW_UP],
    "mixed-cumulant-stairs": [*SMALL["mixed-cumulant-stairs"], *_BLOW_UP],
    "teacher-staircase": [*SMALL["teacher-staircase"], *_BLOW_UP],
}


@pytest.fixture(autouse=True)
def _needs_fashion_mnist(request):
    if "clones" in request.node.name:
        request.getfixturevalue("t_shirts")


def test_no_preset_is_left_out():
    tested_elsewhere = {"hermite-synthetic", "hermite-fashion", "cumulant-ladder"}
    assert set(toml_files.presets()) == {*SMALL, *NEED_TORCH, *tested_elsewhere}


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.release] * (name == "depth")) for name in SMALL]
)
def test_a_preset_runs_and_is_drawn_again_from_its_file(name, tmp_path, capsys):
    changes = [word for change in (*SMALL[name], "replicas=3") for word in ("--set", change)]
    assert main(["run", name, "--out", str(tmp_path), *changes]) == 0, capsys.readouterr().err
    with (tmp_path / "curves.csv").open(encoding="utf-8") as file:
        assert {line["replica"] for line in csv.DictReader(file)} == {"0", "1", "2"}
    assert main(["plot", str(tmp_path)]) == main(["info", str(tmp_path)]) == 0
    assert (tmp_path / "result-figure.png").read_bytes() == (tmp_path / "figure.png").read_bytes()


@pytest.mark.parametrize("name", SMALL)
@pytest.mark.release
def test_a_replica_is_the_same_by_itself(name, preset):
    together = dict(table_of(preset(name, *SMALL[name], "replicas=3")[1]).groups("replica"))
    alone = table_of(preset(name, *SMALL[name], "replicas=1", "first_replica=2")[1])
    np.testing.assert_equal(alone.columns, together[2].columns)
    assert len(dict(alone.groups(*alone.keys))) == len(alone.columns["replica"])


def test_every_kind_that_trains_networks_has_a_diverging_case():
    settings = {
        name: kinds.recorded(toml_files.read(toml_files.locate(name), []))
        for name in toml_files.presets()
    }
    assert {preset.kind for preset in settings.values()} == set(kinds.KINDS)
    with_networks = {preset.kind for preset in settings.values() if hasattr(preset, "network")}
    assert {settings[name].kind for name in DIVERGING} == with_networks


@pytest.mark.parametrize("name", DIVERGING)
@pytest.mark.filterwarnings("default::hermfast.DivergenceWarning")
@pytest.mark.release
def test_a_run_that_diverges_at_once_still_writes_everything(name, tmp_path):
    changes = [word for change in DIVERGING[name] for word in ("--set", change)]
    assert main(["run", name, "--out", str(tmp_path), *changes]) == 1
    assert (tmp_path / "figure.pdf").exists()
