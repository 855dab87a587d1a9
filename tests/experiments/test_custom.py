"""``kind = "custom"``: a file gives the numbers of the same experiment written in Python."""

import tomllib
from pathlib import Path

import numpy as np
import pytest

import hermfast as hf
from hermfast.cli import main
from hermfast.experiments import kinds
from hermfast.experiments.runs.context import Context
from hermfast.experiments.settings import toml_files
from tests.doc_examples import blocks

FIRST, VARIANTS, PHASES, FEATURES, _ = blocks("docs/experiments.md", "toml")
SPHERE = """
kind = "custom"
replicas = 9
let = { d = 16 }
task = { type = "SpikedCumulant", dim = "= d", snr = 15 }

[learner]
type = "spherical_sgd"
contrast = "he4"
engine = "overlap"
steps = "= 10 * d**3"
lr = "= 0.2 / d**2"
stop_at = 0.7
"""
TEN_CLASSES = """
kind = "custom"
task = { type = "fashion_mnist", split = "train" }
tests.test = { type = "fashion_mnist", split = "test" }
network = { width = 128, outputs = 10, parametrization = "torch" }
figure.metric = "error"

[learner]
type = "train"
loss = "cross-entropy"
optimizer = { type = "Adam" }
schedule = { type = "cosine", warmup = 20 }
lr = 0.002
batch_size = 64
steps = 5000
"""
TINY = ["learner.steps=40", "learner.test_size=9", "replicas=2"]
KEY = hf.Key.from_rng(0)


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def parsed(text, *changes):
    Path("mine.toml").write_text(text)
    return kinds.parse(toml_files.read(Path("mine.toml"), changes))


def outcome(text, *changes):
    return parsed(text, *changes).run(Context())


def command(text, *changes, out="out"):
    Path("mine.toml").write_text(text)
    words = [word for change in changes for word in ("--set", change)]
    return main(["run", "mine.toml", "--out", out, *words])


def assert_same(found, expected):
    for field in ("steps", "replica", "loss", "error", "overlap", "weights", "stopped_at"):
        np.testing.assert_equal(getattr(found, field), getattr(expected, field), err_msg=field)
    np.testing.assert_equal(found.measured, expected.measured)


def test_the_first_example_is_its_program(capsys):
    names = {}
    exec(blocks("docs/experiments.md", "python")[0], names)
    assert command(FIRST) == 0
    assert_same(hf.load("out/result.npz"), names["result"])
    np.testing.assert_array_equal(hf.load("out/networks.npz")[3].W, names["nets"][3].W)
    assert "gaussian above real from step" in capsys.readouterr().out


def test_sgd_on_the_sphere_follows_a_changed_dimension():
    options = {"contrast": "he4", "engine": "overlap", "stop_at": 0.7, "replicas": 9, "rng": 3}
    model = hf.SpikedCumulant(8, 15, rng=3)
    expected = hf.spherical_sgd(model, steps=5120, lr=0.2 / 64, **options)
    assert_same(outcome(SPHERE, "let.d=8", "seed=3").result, expected)
    assert np.isfinite(expected.recovery_time()).any()


def test_the_other_learners():
    ica = "learner={type='one_unit_ica', n='= 9 * d', steps=3}"
    expected = hf.one_unit_ica(hf.SpikedCumulant(16, 15, rng=0), n=144, steps=3, replicas=9, rng=0)
    assert_same(outcome(SPHERE, ica).result, expected)
    descent = "learner={type='spherical_descent', steps=3, lr=0.1}"
    task = "task={type='MatrixTensor', dim='= d', matrix_noise=0.5, tensor_noise=1}"
    model = hf.MatrixTensor(16, matrix_noise=0.5, tensor_noise=1, rng=0)
    assert command(SPHERE, descent, task) == 0
    expected = hf.spherical_descent(model, steps=3, lr=0.1, replicas=9, rng=0)
    assert_same(hf.load("out/result.npz"), expected)


def test_variants_initial_weights_and_measurements():
    assert command(VARIANTS, *TINY) == 0
    result = hf.load("out/result.npz")
    task = hf.Classification(hf.NLGP(100, 5, 3), hf.NLGP(100, 1, 3))
    for name, data, rate in (
        ("nlgp", task, 0.004),
        ("control", task.gaussian_equivalent(), 0.004),
        ("faster", task, 0.01),
    ):
        nets = [hf.TwoLayerNet(100, 8, activation="erf", rng=KEY.for_replica(r)) for r in range(2)]
        for net in nets:
            net.W, net.b, net.a = 0.07 * net.W.astype(float), [0.7, -0.7] * 4, 1
        options = {"tests": {"test": task}, "test_size": 9, "callback": hf.measure.ipr, "rng": 0}
        expected = hf.train(nets, data, steps=40, lr={"W": rate, "b": 0.004}, **options)
        assert_same(result.select(variant=name), expected)


def test_variants_on_the_sphere():
    variants = "variants={plain={}, smooth={learner.smoothing=2}, small={task.dim=4}}"
    assert command(SPHERE, variants, "learner.engine=full", "learner.steps=50") == 0
    result = hf.load("out/result.npz")
    alone = outcome(SPHERE, "learner.smoothing=2", "learner.engine=full", "learner.steps=50")
    assert_same(result.select(variant="smooth"), alone.result)
    assert np.isnan(result.select(variant="small").weights[:, 4:]).all()


def test_named_sources_saved_objects_and_tables():
    rows = np.random.default_rng(0).normal(size=(40, 3))
    trees = np.where(rows[:, 0] > 0, "pine", "oak")
    lines = [",".join([tree, *map(str, row)]) for tree, row in zip(trees, rows, strict=True)]
    Path("=t.csv").write_text("\n".join(["=kind,a,b,c", *lines]))
    hf.save("net.npz", net := hf.TwoLayerNet(3, 4, rng=9))
    text = """
    kind = "custom"
    task = { type = "clone", kind = "gaussian", x.type = "x", y = { file = "=t.csv", label_column = "=kind" } }
    sources.x = { file = "=t.csv", label_column = "=kind" }
    network.file = "net.npz"
    learner = { type = "train", steps = 20, lr = 0.1, at = { type = "log_steps", points = 2 } }
    tests."=real" = { type = "Dataset", x.type = "x", y = { file = "=t.csv", label_column = 0 } }
    """  # noqa: E501
    task = hf.clone(rows, trees, kind="gaussian")
    tests = {"=real": hf.Dataset(rows, trees)}
    expected = hf.train(net, task, steps=20, lr=0.1, tests=tests, at=[0, 1, 20], rng=0)
    assert_same(outcome(text).result, expected)


def test_a_warm_start_along_a_planted_direction_and_named_measurements():
    found = outcome(
        FIRST,
        *TINY,
        "task.positive={type='SpikedCumulant', dim='= d', snr=5}",
        "init.W={times=0, plus={type='task.positive.spike'}}",
        "measurements=[{type='measure.overlaps'}, {type='measure.kurtosis', name='all', n=99}]",
    ).result
    np.testing.assert_allclose(found.measured["overlaps"][:, 0], 1, rtol=1e-6)
    assert "all.mean_kurtosis" in found.measured


def test_more_steps_by_a_name_on_which_nothing_else_depends(capsys):
    tied = ["let.n=50", "learner.steps='= n'", "learner.test_size=9"]
    assert command(FIRST, *tied) == command(FIRST, *tied, "let.n=90", "figure.metric=error") == 0
    longer = hf.load("out/result.npz")
    assert {50, 90} < set(longer.steps)
    unbroken = outcome(FIRST, *tied, "let.n=90").result
    np.testing.assert_array_equal(longer.loss["real"][:, -1], unbroken.loss["real"][:, -1])
    assert command(FIRST, *tied, "let.n=99", "let.d=9") == 2
    assert "let.d was 8, and is now 9" in capsys.readouterr().err
    assert "let.n" not in parsed(FIRST, *tied, "learner.lr='= 1 / n'").length_keys()


@pytest.mark.parametrize(("steps", "expected"), [("0.07 * t", 700), ("0.57 * t", 5700)])
def test_a_rounding_error_leaves_a_whole_number_whole(steps, expected):
    assert parsed(FIRST, "let.t=1e4", f"learner.steps='= {steps}'").length() == expected
    with pytest.raises(ValueError, match="whole number"):
        parsed(FIRST, "let.t=1e4", f"learner.steps='= {steps} + 1e-9'")


def test_a_sweeps_cell_is_the_run_of_its_settings():
    document = tomllib.loads(FIRST)
    small = {"learner.steps": "= 5 * d", "learner.test_size": 9, "replicas": 2}
    assert hf.sweep(document, {"let.d": [2, 4]}, out="out", overrides=small, workers=1).ok
    cell = hf.load_sweep("out").loss.sel({"let.d": 4, "step": 20, "test": "real"})
    alone = outcome(FIRST, *TINY, "learner.steps=20", "let.d=4").result
    np.testing.assert_array_equal(cell, alone.loss["real"][:, -1])


def test_a_shortened_trial_is_still_a_valid_file():
    changes = "let.n=1e9", "learner.steps='= n'", "learner.at=[0, '= n / 2', 5e8]"
    trial = kinds.parse(parsed(FIRST, *changes, "learner.test_size=9").shortened(7).document())
    assert trial.run(Context()).result.steps.tolist() == [0, 7]


MISTAKES = {
    "task.type=Clasification": "task.type: unknown 'Clasification'; did you mean 'Classification'",
    "task.positive.skewnes=1": "'task.positive.skewnes'; did you mean 'skewness'",
    "task.negative={type='NLGP', shape=8, xi=1}": "'task.negative.gain' is missing",
    "task.positive.kurtosis=-5": "task.positive: no distribution",
    "task.negative={type='task.positive'}": "task.negative.type .* itself",
    "network.widht=3": "'network.widht'; did you mean 'width'",
    "network.dim=3": "network: .* 8 from the task, 3 from the network",
    "network.activation=rlu": "network: unknown activation 'rlu'; did you mean 'relu'",
    "learner.type=trian": "learner.type: unknown 'trian'; did you mean 'train'",
    "learner.batchsize=2": "'learner.batchsize'; did you mean 'batch_size'",
    "learner.replicas=2": "replicas .* top of the file",
    "learner.checkpoint=x.npz": "checkpoint .* flags",
    "learner.weight_decay=0.1": "weight_decay .* optimizer",
    "learner.lr=[1, 2, 3, 4]": "learner.lr cannot be a list",
    "learner.steps='= d / 3'": "learner.steps must be a whole number",
    "tests.real.type=task.equivalnt": "did you mean 'equivalent'",
    "tests.real=task": "tests.real must be a table",
    "tets.a=1": "unknown key 'tets'; did you mean 'tests'",
    "init.w=1": "'init.w'; did you mean 'W'",
    "init.b=[1, 2]": r"init.b: it must be a number or have shape \(32,\)",
    "measurements=[{type='measure.ipt'}]": "measurements.0.type: .* mean 'measure.ipr'",
    "measurements=[{type='measure.ipr'}, {type='measure.ipr'}]": "give one of them a name",
    "variants.control={}": r"add an empty table \[variants.base\]",
    "variants={a={}, b={learner.steps=1}}": "differ in learner.steps",
    "variants={a={}, b={netwrk.width=1}}": "variants.b: .*'netwrk'; did you mean 'network'",
    "variants={a={}, b={network.widt=1}}": "in variants.b: unknown key 'network.widt'",
    "sources.spare={type='Gaussian', dim=2}": "sources.spare is used nowhere",
    "let.dd=3": "let.dd is used by no expression; did you mean 'd'",
    "let.d='= d + 1'": "circular .* d needs d",
    "let.d=big": "let.d must be a number",
    "learner.lr='= 1 / D'": r"learner.lr: 'D' is not a name in \[let\]; did you mean 'd'",
    "learner.lr='= 1 / (d - 8)'": "learner.lr: .* division by zero",
    "learner.lr='= d ^ 2'": r"a power is written \*\*",
    "learner.lr='= 9 ** 9 ** 9 ** 9'": "learner.lr: .* has no value",
    "learner.lr='= 1e308 * 10'": "learner.lr: .* must be finite",
    "tests.train_on={type='task'}": "train_on is not a test",
    "learner.seed=1": "seed, at the top of the file",
    "learner.lr='1 / d'": 'start with =: "= 1 / d"',
    "measurements.type=ipr": r"write \[\[measurements\]\]",
    "d=4": "did you mean 'let.d'",
    "figure.metric=los": "figure.metric 'los'; did you mean 'loss'",
    # None of these may run.
    "task={type='save', path='made', obj=1}": "task.type: unknown 'save'",
    "task={type='os.mkdir', path='made'}": "task.type: unknown 'os.mkdir'",
    "tests.real.type=task.__class__": "task has no '__class__'",
    "task.positive={type='fit_gan', x=[[0], [1]], checkpoint='made'}": "unknown key",
    'learner.lr=\'= open("made", "w")\'': "must be arithmetic",
    "learner.lr='= d.__class__'": "must be arithmetic",
}


@pytest.mark.parametrize("change", MISTAKES)
def test_a_mistake_names_its_key(change):
    with pytest.raises(ValueError, match=MISTAKES[change]):
        outcome(FIRST, change)
    assert [path.name for path in Path().iterdir()] == ["mine.toml"]


def test_tables_that_would_have_no_effect_are_refused():
    with pytest.raises(ValueError, match=r"\[network\] has no effect with spherical_sgd"):
        parsed(SPHERE, "network.width=3")
    with pytest.raises(ValueError, match='needs kind = "custom"'):
        parsed(SPHERE.replace('kind = "custom"', ""))


def test_the_worked_example_of_adding_an_experiment():
    assert command(blocks("docs/architecture.md", "toml")[0]) == 0
    result = hf.load("out/result.npz")
    assert result.values("variant") == ["fresh", "twice"]
    assert np.abs(result.overlap[:, -1]).min() > 0.8
    assert Path("out/figure.png").exists()


def test_the_overlap_engine_refuses_a_measurement_of_the_weights():
    with pytest.raises(ValueError, match="need the weights"):
        outcome(SPHERE, "measurements=[{type='ipr'}]")


def test_a_key_that_was_left_at_its_default_can_be_swept_later():
    small = {"learner.steps": 9, "learner.test_size": 9, "replicas": 1}
    options = {"out": "out", "overrides": small, "workers": 1}
    hf.sweep(tomllib.loads(FIRST), {"let.d": [2]}, **options)
    grid = {"let.d": [2], "learner.batch_size": [1, 2], "task.positive.mean": [0]}
    assert hf.sweep(tomllib.loads(FIRST), grid, **options).ran == 1
    assert hf.load_sweep("out")["learner.batch_size"].values.tolist() == [1, 2]


VECTORS = """
kind = "custom"
replicas = 1
network = { width = 5, outputs = 2, parametrization = "torch", dtype = "float64" }
learner = { type = "train", steps = 9, lr = 0.02 }

[task]
type = "Dataset"
x = { file = "rows.csv", columns = ["a", "b", "c"] }
y = { file = "rows.csv", columns = ["p", "q"] }
"""


@pytest.mark.release
def test_labels_from_several_columns_are_vectors(capsys):
    rows = np.sin(np.arange(60.0) ** 2).reshape(12, 5)
    np.savetxt("rows.csv", rows, delimiter=",", header="a,b,c,p,q", comments="")
    assert command(VECTORS) == 0
    printed = capsys.readouterr().out
    assert "loss on" in printed
    assert "error on" not in printed
    net = hf.TwoLayerNet(3, 5, outputs=2, parametrization="torch", dtype=float, rng=KEY)
    expected = hf.train(net, hf.Dataset(rows[:, :3], rows[:, 3:]), steps=9, lr=0.02, rng=KEY)
    np.testing.assert_array_equal(hf.load("out/result.npz").loss["test"], expected.loss["train"])
