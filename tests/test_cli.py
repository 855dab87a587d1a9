import json
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest
import scipy.stats

import hermfast as hf
from hermfast.cli import main
from hermfast.experiments import runner as network_runs

SMALL = """
steps = 2e2
lr = 0.1
replicas = 2
network.width = 8
measure = { test_size = 20, points = 4 }
data = { dim = 3, coef = [0.4, 0.5, 0.3] }
"""
WRITTEN = ["checkpoints", "curves.csv", "figure.pdf", "figure.png", "networks.npz", "result.npz"]


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Run a command line in an empty folder. Returns its stdout or, on failure, its stderr."""
    monkeypatch.chdir(tmp_path)
    Path("small.toml").write_text(SMALL)

    def run(line, status=0):
        code = main(line.split())
        printed = capsys.readouterr()
        assert code == status, printed.err
        return printed.err if status else printed.out

    return run


def test_run_writes_everything_and_never_overwrites_silently(cli):
    assert "results/small" in cli("run small.toml --set seed=3 --set network.activation=tanh")
    assert sorted(path.name for path in Path("results/small").iterdir()) == WRITTEN
    result, nets = hf.load("results/small/result.npz"), hf.load("results/small/networks.npz")
    assert (result.key, result.steps[-1]) == (hf.Key.from_rng(3), 200)
    assert [net.activation for net in nets] == ["tanh"] * 2
    assert len(Path("results/small/curves.csv").read_text().splitlines()) == 1 + 2 * 5 * 2

    assert "results/small-2" in cli("run small.toml")
    assert "add --overwrite" in cli("run small.toml --out results/small", 2)
    assert hf.load("results/small/result.npz").key == result.key
    cli("run small.toml --out results/small --overwrite")
    assert hf.load("results/small/result.npz").key == hf.Key.from_rng(0)


def test_a_folder_filled_during_the_run_is_left_alone(cli, monkeypatch):
    def slow_run(*arguments, run=network_runs.train, **options):
        Path("out/result.npz").write_text("theirs")
        return run(*arguments, **options)

    monkeypatch.setattr(network_runs, "train", slow_run)
    assert "out-2" in cli("run small.toml --out out")
    assert Path("out/result.npz").read_text() == "theirs"


def test_a_printed_preset_runs_like_the_preset(cli):
    assert "hermite-synthetic      The paper's Figure 1" in cli("list")
    text = cli("list hermite-synthetic")
    Path("mine.toml").write_text(text, encoding="utf-8-sig", newline="\r\n")
    small = "--set steps=50 --set replicas=1 --set measure.test_size=9 --set panels.1.coef.2=.1"
    own, preset = (
        cli(f"run {name} {small}").splitlines() for name in ("mine.toml", "hermite-synthetic")
    )
    assert own[:5] == preset[:5]
    assert own[2].startswith("(b) c2 = 0.1, c3 = 0 ")


def test_a_model_file_is_found_beside_its_toml(cli):
    Path("sub").mkdir()
    hf.save("sub/model.npz", hf.HermiteModel([0.4, 0.5, 0.3], dim=3))
    Path("sub/a.toml").write_text(SMALL.replace("coef = [0.4, 0.5, 0.3]", 'file = "model.npz"'))
    cli("run sub/a.toml")
    cli("run small.toml")
    np.testing.assert_equal(
        *(hf.load(f"results/{name}/result.npz").loss for name in ("a", "small"))
    )


@pytest.mark.filterwarnings("always::hermfast.DivergenceWarning")
def test_divergence_is_reported_and_the_run_is_kept(cli):
    printed = cli("run small.toml --set lr=10 --set network.parametrization=torch --out out", 1)
    assert printed.startswith("warning: replica")
    assert sorted(path.name for path in Path("out").iterdir()) == WRITTEN


def test_sample(cli, task):
    expected = hf.HermiteModel([0, 1, 0.2], dim=2).sample(4, rng=5, start=3)
    lines = cli("sample --coef 0,1,0.2 --dim 2 -n 4 --seed 5 --start 3").splitlines()
    assert lines[0] == "x0,x1"
    np.testing.assert_array_equal(np.loadtxt(lines[1:], np.float32, delimiter=","), expected)
    hf.save("task.npz", task)
    cli("sample task.npz -n 8e5 --out rows.npy")
    np.testing.assert_array_equal(np.load("rows.npy"), np.column_stack(task.sample(800_000, rng=0)))
    cli("sample task.npz --dtype float64 --out rows.csv")
    table = np.loadtxt("rows.csv", delimiter=",", skiprows=1)
    np.testing.assert_array_equal(table, np.column_stack(task.sample(10, rng=0, dtype=float)))
    assert "add --overwrite" in cli("sample task.npz --out rows.csv", 2)


def test_plot_and_info(cli, task):
    hf.save(
        "own.npz",
        hf.train(hf.TwoLayerNet(6, 4), task, steps=50, lr=0.1, test_size=9, rng=hf.Key(255)),
    )
    cli("plot own.npz")
    assert Path("own-loss.png").read_bytes().startswith(b"\x89PNG")
    assert "add --overwrite" in cli("plot own.npz", 2)
    cli("run small.toml --out out")
    cli("plot out --metric error --out error.svg")
    assert "test error" in Path("error.svg").read_text()
    assert "Key(0x00000000000000ff" in cli("info own.npz")
    assert np.__version__ in cli("info")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run hermite-synthetc", "did you mean 'hermite-synthetic'"),
        ("run small.toml --set stpes=3", "unknown key 'stpes'; did you mean 'steps'"),
        ("run small.toml --set width=3", "did you mean 'network.width'"),
        ("run small.toml --set network.lr=3", "did you mean 'lr'"),
        ("run small.toml --set network.widht=3", "did you mean 'width'"),
        ("run hermite-synthetic --set panels.0.coefs=3", "did you mean 'coef'"),
        ("run hermite-synthetic --set panels.4.dim=3", "index from 0 to 3"),
        ("run hermite-synthetic --set data.coef=[1,2]", "no effect"),
        ("run small.toml --set steps=many", "steps: input should be a valid integer, got 'many'"),
        ("run small.toml --set steps=-1", "steps: input should be greater"),
        ("run small.toml --set steps.x=1", "steps is one value"),
        ("run small.toml --set network=1", "network: input should be a table"),
        ("run small.toml --set lr=fast", "lr must be a real number, got 'fast'"),
        ("run small.toml --set lr=[1,2]", "lr must be a number or a table"),
        ("run small.toml --set data.b=[1,2]", "data: the arguments disagree"),
        ("run small.toml --set data.file=small.toml", "coef cannot be set too"),
        ("run small.toml --set steps", "key=value"),
        ("run small.toml --out small.toml", "must be a folder"),
        ("run small.toml --steps 3", "No such option"),
        ("run small.toml --device gpu", "device: input should be 'cpu' or 'cuda'"),
        ("run phase-swap --device cuda", 'device must be "cpu" for phase-swap'),
        ("fit small.toml --epochs 3", "--epochs has no effect with --method direct"),
        ("sample", "either a saved FILE"),
        ("sample --coef 1 --dtype ,", "dtype must be float32 or float64"),
        (
            "run small.toml --set data.skewness=1",
            "skewness and coef",
        ),
        ("run cumulant-ladder --set data.kurtosis=0", "panels.0: kurtosis 0 is out of reach"),
        ("run small.toml --set lr={}", "at least one of W"),
        ("sample --coef 1;2", "--coef must be numbers"),
        ("sample --coef 1 --out x.txt", "unknown --out format 'txt'"),
        ("sample --coef 1 --out no/x.npy", "does not exist"),
        ("sample --coef 1 --start 9000000000000000000", "start must be at most"),
        ("sample missing.npz", "missing.npz: No such file"),
        ("plot small.toml", "not a hermfast file"),
    ],
)
def test_bad_input_is_one_line_and_leaves_nothing(cli, line, message):
    printed = cli(line, 2)
    assert message in printed
    assert printed.count("\n") == 1
    assert [path.name for path in Path().rglob("*") if path.name != "results"] == ["small.toml"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"steps = = 3", "line 1"),
        (SMALL.encode("utf-16"), "not UTF-8"),
        (b"", "'steps' is missing"),
    ],
)
def test_bad_toml(cli, content, message):
    Path("bad.toml").write_bytes(content)
    assert message in cli("run bad.toml", 2)


def test_exit_status_of_a_real_process():
    done = subprocess.run([sys.executable, "-m", "hermfast", "run", "?"], capture_output=True)
    assert (done.returncode, done.stderr[:6]) == (2, b"error:")


def test_solve(cli):
    first, second = cli("solve --skewness 1 --kurtosis 2 --mean 3 --variance 4 --all").splitlines()
    assert hf.cumulants.exact(tomllib.loads(first)["coef"], 4) == pytest.approx([3, 4, 8, 32])
    assert (first.split("# ")[1], second.split("# ")[1]) == ("monotone", "not monotone")
    assert "no distribution" in cli("solve --skewness 2 --kurtosis 1", 2)
    assert "out of reach at degree 3" in cli("solve --kurtosis -1.2 --plot region.png", 2)
    assert Path("region.png").read_bytes().startswith(b"\x89PNG")
    assert len(tomllib.loads(cli("solve --kurtosis -1.2 --degree 5"))["coef"]) == 6


def test_cumulants_and_fit_of_a_table(cli):
    Path("lab.csv").write_text("Results\nwho;mass;load\nA;0;1,5\nB;0;2\nC;0;4\nD;0;3\nE;1;9\n")
    assert "row 3, column 1: 'A' is not a finite number" in cli("cumulants lab.csv", 2)
    header, mass, load = (
        line.split() for line in cli("cumulants lab.csv --columns mass,2").splitlines()
    )
    assert [dict(zip(header, mass, strict=True))[name] for name in ("k2", "k4", "kurtosis")] == [
        "0.2",
        "0.2",
        "5",
    ]
    assert load[:3] == ["load", "5", "3.9"]

    assert "relative error of the mean" in cli("fit lab.csv --columns mass,load")
    assert hf.load("lab-model.npz").mean() == pytest.approx([0.2, 3.9])
    assert json.loads(Path("lab-model.json").read_text())["columns"] == ["mass", "load"]
    assert "add --overwrite" in cli("fit lab.csv --columns mass,load", 2)
    cli("fit lab.csv --columns mass,load --method gan --epochs 2 --out gan.npz")
    for model in ("lab-model.npz", "gan.npz"):
        assert len(cli(f"sample {model} -n 3").splitlines()) == 4
        cli(f"run small.toml --set lr=0.001 --set data={{file='{model}'}}")


def test_one_class_of_a_table_in_natural_units(cli):
    x = np.random.default_rng(0).gamma(4, size=(400, 2)).round() * [1000, 1]
    table = np.column_stack([x[:, 0], np.arange(400) % 2, x[:, 1]])
    np.savetxt("p.csv", table, delimiter=",", header="income,sick,stay", comments="")
    printed = cli("fit p.csv --labels sick --label 1")
    assert "fit with --standardize" in printed
    assert (
        f"{scipy.stats.skew(x[1::2, 1], bias=False):.3g}" == re.search(r"stay +(\S+)", printed)[1]
    )
    np.testing.assert_allclose(hf.load("p-model.npz").mean(), x[1::2].mean(axis=0))
    assert "--standardize" not in cli("fit p.csv --columns income,stay --standardize --overwrite")
    np.testing.assert_allclose(hf.load("p-model.npz").cov(), np.corrcoef(x.T), atol=1e-9)
    assert json.loads(Path("p-model.json").read_text())["scale"] == pytest.approx(x.std(axis=0))
    assert "sick" in cli("fit p.csv --labels sik --label 1 --overwrite", 2)


def test_a_saved_clone_is_an_experiments_task(cli):
    x, y = hf.Teacher(3, [[0, 1]], rng=0).sample(200, rng=0)
    hf.save("clone.npz", hf.clone(x, np.sign(y), kind="hermite"))
    cli("run small.toml --set data={file='clone.npz'}")
    assert "not a clone" in cli(
        "run small.toml --set data={file='clone.npz'} --set measure.ladder=2", 2
    )


@pytest.mark.parametrize("shape", [(5, 6), (3, 4, 4), (64,)])
def test_fit_of_one_class_of_images(cli, shape):
    images = np.random.default_rng(0).integers(0, 256, (30, *shape), np.uint8)
    np.save("images.npy", images)
    np.save("classes.npy", np.arange(30) % 2)
    cli("fit images.npy --labels classes.npy --label 1")
    np.testing.assert_allclose(
        hf.load("images-model.npz").mean(), images[1::2].mean(axis=0).ravel()
    )
    assert Path("images-model.png").read_bytes().startswith(b"\x89PNG")
