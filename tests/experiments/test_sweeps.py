import csv
import os
from pathlib import Path

import numpy as np
import pytest
from filelock import FileLock

import hermfast as hf
from hermfast.cli import main
from hermfast.experiments.runs.context import Context
from hermfast.experiments.settings import toml_files
from hermfast.experiments.sweeps import work
from tests.experiments.small import SMALL

TOML = """
steps = 200
lr = 0.1
replicas = 2
network.width = 8
measure = { test_size = 20, points = 3 }
data = { dim = 3, skewness = 0.5, kurtosis = 2.0 }
"""
GRID = {"lr": [0.1, 0.02], "data.skewness": [0, 0.5, 1]}


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("small.toml").write_text(TOML)


def sweep(grid=GRID, out="out", experiment="small.toml", **options):
    return hf.sweep(experiment, grid, out=out, **{"workers": 1} | options)


def table(out="out"):
    return Path(out, "curves.csv").read_text("utf-8")


def test_a_cell_is_the_run_of_its_settings(preset):
    report, data = sweep(), hf.load_sweep("out")
    assert (repr(report), report.ok, report.ran) == ("12 cells: 12 done", True, 12)
    assert dict(data.sizes) == {"lr": 2, "data.skewness": 3, "replica": 2, "step": 4, "test": 2}
    _, alone = preset("small.toml", "lr=0.02", "data.skewness=1")
    found = data.loss.sel({"lr": 0.02, "data.skewness": 1, "test": "non-gaussian"})
    np.testing.assert_array_equal(found, alone.loss["non-gaussian"])
    lines = list(csv.DictReader(table().splitlines()))
    assert len(lines) == data.loss.size
    assert sorted(float(line["loss"]) for line in lines) == sorted(data.loss.values.flat)


def test_workers_order_shards_and_extension_change_nothing():
    sweep()
    sweep(out="two", workers=2)
    reports = [sweep(out="shards", shard=(i, 5)) for i in (3, 0, 4, 2, 1)]
    assert [report.complete for report in reports] == [False] * 4 + [True]
    assert sum(report.ran for report in reports) == 12
    assert sweep({"lr": [0.02]}, "grown", overrides={"replicas": 1}).ran == 1
    assert sweep({"lr": [0.02, 0.1], "data.skewness": np.array([1, 0.5, 0])}, "grown").ran == 11
    assert table("two") == table("shards") == table()
    assert hf.load_sweep("grown").equals(hf.load_sweep("out"))


def test_one_setting_three_times():
    for out in ("first", "second"):
        sweep({}, out, overrides={"replicas": 3})
    assert table("first") == table("second")
    assert len(np.unique(hf.load_sweep("first").loss[:, -1, 0])) == 3
    with pytest.raises(ValueError, match=r"one setting twice.*raise replicas"):
        sweep({"lr": [1, 1.0, 1]})


def test_failed_and_diverged_cells_are_recorded_and_the_rest_run(capsys):
    command = [
        "sweep",
        "small.toml",
        "--out",
        "out",
        "--grid",
        "lr=.1,1e9",
        "--grid",
        "data.kurtosis=2,-3",
        "--workers",
        "1",
    ]
    assert main(command) == 1
    printed = capsys.readouterr()
    assert "8 cells: 2 done, 2 diverged, 4 failed (8 run now)" in printed.out
    assert "failed: lr=0.1 data.kurtosis=-3 replica=0 data: " in printed.err
    data = hf.load_sweep("out")
    assert data.status[:, :, 0].values.tolist() == [["failed", "done"], ["failed", "diverged"]]
    assert np.isfinite(data.loss[:, :, :, -1]).sum() == 4
    assert table().count("failed") == 4
    assert main(command) == 1
    assert "(4 run now)" in capsys.readouterr().out
    figure = hf.plot_sweep("out", "loss", where={"test": "non-gaussian"}, heatmap=True)
    assert figure.axes[0].images[0].get_array().mask.tolist() == [[True, True], [False, True]]
    assert "2 diverged, 4 failed" in figure.get_suptitle()


def test_a_damaged_cell_is_run_again():
    sweep()
    before, cell = table(), next(Path("out/cells").iterdir())
    cell.write_bytes(cell.read_bytes()[:500])
    with pytest.raises(ValueError, match="damaged; run its sweep again"):
        hf.load_sweep("out")
    assert (sweep().ran, table()) == (1, before)


def test_other_settings_are_refused_by_name():
    sweep({"lr": [0.1]})
    with pytest.raises(ValueError, match=r"network\.width was 8, and is now 9"):
        sweep({"lr": [0.1]}, overrides={"network.width": 9})
    assert main(["run", "small.toml", "--out", "run"]) == 0
    with pytest.raises(ValueError, match="is no sweep's"):
        sweep(out="run")
    assert main(["run", "small.toml", "--out", "out", "--overwrite"]) == 2


def test_a_dry_run_lists_the_cells_and_writes_nothing(capsys):
    sweep({"steps": [200]})
    before = sorted(Path().rglob("*"))
    assert (
        main(["sweep", "small.toml", "--out", "out", "--grid", "steps=200,1e12", "--dry-run"]) == 0
    )
    lines = capsys.readouterr().out.splitlines()
    assert [line.split()[0] for line in lines[:4]] == ["done", "done", "pending", "pending"]
    assert lines[-1].startswith("Estimated time:")
    assert "day" in lines[-1]  # no processor takes 10¹² steps in less
    assert sorted(Path().rglob("*")) == before


def test_a_dry_run_says_which_settings_would_fail(capsys):
    command = "sweep small.toml --out out --set data={dim=2} --grid data.skewness=0,1 --dry-run"
    assert main(command.split()) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("would fail: data.skewness=1 ")
    assert line.endswith("data.kurtosis is 0 unless you set it")


def test_info_gives_the_final_means(capsys):
    sweep({"lr": [0.01, 0.1]})
    assert main(["info", "out"]) == 0
    first_table = capsys.readouterr().out.split("\n\n")[0]
    printed = [float(line.split()[-1]) for line in first_table.splitlines()[1:]]
    final = hf.load_sweep("out").loss.isel(step=-1).mean("replica")
    assert printed == pytest.approx(final.values.ravel(), rel=0.005)


def test_a_model_is_not_a_setting():
    with pytest.raises(TypeError, match=r"got Gaussian; .* data\.file"):
        sweep({"data": [hf.Gaussian(dim=2)]})


@pytest.mark.parametrize("name", [name for name in SMALL if name != "clones"])
@pytest.mark.release
def test_any_experiment_can_be_swept_and_drawn(name):
    document = toml_files.read(toml_files.locate(name), SMALL[name])
    assert sweep({"seed": [0, 1]}, experiment=document, overrides={"replicas": 1}).ok
    assert hf.load_sweep("out").status.shape == (2, 1)
    assert main(["plot", "out"]) == 0


def test_curves_and_heat_maps_show_the_mean_over_replicas():
    sweep()
    mean = hf.load_sweep("out").error.mean("replica")
    lines = hf.plot_sweep("out", "error", where={"lr": 0.1}).axes[1].get_lines()
    np.testing.assert_allclose([line.get_ydata() for line in lines], mean[1, :, 1:, 1])
    np.testing.assert_allclose(
        hf.plot_sweep("out", "error", heatmap=True).axes[0].images[0].get_array(),
        mean[:, :, -1, 0].T,
    )
    assert main(["plot", "out", "--heatmap", "--where", "step=100"]) == main(["plot", "out"]) == 0
    assert {"loss-curves.png", "loss-heatmap.png"} < set(os.listdir("out"))


def test_grid_values_on_the_command_line():
    grid = toml_files.grid(
        ["a=1,2.5", "b=relu, tanh", "c=[0,1],[0,1,0.5]", "d={W=1},{W=1,a=2}", "e=.5,1e3"]
    )
    assert list(grid.values()) == [
        [1, 2.5],
        ["relu", "tanh"],
        [[0, 1], [0, 1, 0.5]],
        [{"W": 1}, {"W": 1, "a": 2}],
        [0.5, 1000],
    ]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--grid widht=1,2", "unknown key 'widht'"),
        ("--grid network.width=8,0", "(at network.width=0)"),
        ("--grid lr", "--grid takes key=value"),
        ("--grid lr=", "got none"),
        ("--grid lr=1 --grid lr=2", "twice"),
        ("--grid replicas=1,2", "cannot vary replicas"),
        ("--shard 2/2", "counts from 0"),
        ("--shard two", "I/N"),
        ("--workers 0", "workers must be at least 1"),
    ],
)
def test_bad_input(words, message, capsys):
    assert main(["sweep", "small.toml", "--out", "out", *words.split()]) == 2
    assert message in capsys.readouterr().err
    assert not Path("out").exists()


def test_a_swept_coefficient_does_not_multiply_the_panels():
    sweep({"data.coef.2": [0.1, 0.2]}, overrides={"data": {"dim": 2, "coef": [0, 1, 0]}})
    assert np.isfinite(hf.load_sweep("out").loss).all()


def test_input_files_count_by_their_contents(monkeypatch):
    def files(*names, **overrides):
        return sweep({"data.file": names}, overrides={"data": {}, "replicas": 1} | overrides)

    for name, mean in ("a.npz", 1), ("b.npz", 2), ("moved.npz", 1):
        hf.save(name, hf.Gaussian(dim=2, mean=mean))
    Path("moved.npz").write_bytes(Path("a.npz").read_bytes())
    files("a.npz", "b.npz")
    assert files("moved.npz", "b.npz", replicas=2).ran == 2
    assert hf.load_sweep("out").status.values.tolist() == [["done", "done"]] * 2

    def edit_midway(*arguments, run=work._outcomes):
        hf.save("b.npz", hf.Gaussian(dim=2, mean=3))
        return run(*arguments)

    monkeypatch.setattr(work, "_outcomes", edit_midway)
    assert (
        list(files("b.npz", replicas=4).problems.values())
        == ["b.npz has changed since the sweep began"] * 2
    )
    with pytest.raises(ValueError, match=r"b\.npz had other contents"):
        files("a.npz", "b.npz")


def test_a_mistake_that_failed_every_cell_can_be_corrected():
    assert not sweep({"seed": [0]}, overrides={"lr": "abc"}).ok
    assert sweep({"seed": [0]}).ok
    assert "failed" not in table()


def test_a_folder_in_use_and_a_failed_cells_checkpoint_are_left_alone():
    sweep({})
    with FileLock("out/locks/0-of-1"), pytest.raises(ValueError, match="in use"):
        sweep({})
    cell = next(Path("out/cells").iterdir())
    cell.unlink()
    kept = Context(checkpoints=Path("out/checkpoints", cell.stem)).checkpoint("networks").path
    kept.parent.mkdir(parents=True)
    kept.write_bytes(b"PK\x03\x04")
    assert "is damaged" in next(iter(sweep({}).problems.values()))
    assert kept.exists()


def test_where_takes_what_the_grid_takes():
    sweep({"lr": [{"W": 0.1}, {"W": 1.0, "a": 0.1}]})
    assert main(["plot", "out", "--where", "lr={W=1,a=0.1}"]) == 0
