import copy
import dataclasses
import enum
import io
import pickle
import sys
from pathlib import Path

import cloudpickle
import numpy as np
import pytest

import hermfast as hf
from hermfast.cli import main
from hermfast.io import registry

MODULE = """
import hermfast as hf

@hf.register
class Constant(hf.Model):
    def __init__(self, value):
        self.dim = 1
        self.value = value

    def fill(self, x, key, start):
        x[:] = self.value
"""


@pytest.fixture(autouse=True)
def _own_registry(monkeypatch):
    monkeypatch.setattr(registry, "_users_classes", {})


def reloaded(obj):
    hf.save(file := io.BytesIO(), obj)
    return hf.load(io.BytesIO(file.getvalue()))


def assert_same_rows(first, second):
    assert type(first).__name__ == type(second).__name__
    np.testing.assert_equal(first.sample(9, rng=0), second.sample(9, rng=0))


def scaled_class():
    class Scaled(hf.Model):
        """It keeps none of its arguments under their own names."""

        def __init__(self, spreads, *, shift=0.5, bend=np.positive):
            self.dim = len(spreads)
            self.factors = np.asarray(spreads)
            self.offset = shift
            self.function = bend

        def fill(self, x, key, start):
            key.fill_normal(x, start)
            x[:] = self.function(x * self.factors) + self.offset

        def mean(self):
            return np.full(self.dim, self.offset)

        def cov(self):
            return np.diag(self.factors**2.0)

    return Scaled


@pytest.fixture
def scaled():
    return hf.register(scaled_class())


@dataclasses.dataclass(frozen=True)
class Frozen(hf.Model):
    dim: int
    ends: tuple = (1, 2)
    extra: list = dataclasses.field(default_factory=list)

    def fill(self, x, key, start):
        x[:] = sum(self.ends + (len(self.extra),))  # noqa: RUF005


class Bare(hf.Task):
    dim = 2

    def fill(self, x, y, key, start):
        key.fill_normal(x, start)
        y[:] = x[:, 0]


class Sum(hf.Model):
    def __init__(self, weight, /, *models, **offsets):
        self.dim = models[0].dim
        self.parts = weight, models, sum(offsets.values())

    def fill(self, x, key, start):
        weight, models, offset = self.parts
        x[:] = offset + weight * sum(m.sample(len(x), rng=key, start=start) for m in models)


class Wider(hf.Gaussian):
    def __init__(self, side):
        super().__init__(dim=side**2, cov=4)


class Spiked(hf.SpikedCumulant):
    pass


@pytest.mark.parametrize(
    ("cls", "build", "text"),
    [
        (Frozen, lambda: Frozen(2, (3, 4)), "Frozen(dim=2, ends=(3, 4), extra=[])"),
        (Bare, Bare, "Bare()"),
        (
            Sum,
            lambda: Sum(2, hf.Gaussian(dim=1), cls=3),
            "Sum(weight=2, models=(Gaussian(dim=1),), cls=3)",
        ),
        (Wider, lambda: Wider(2), "Wider(side=2)"),
        (
            Spiked,
            lambda: Spiked(3, 5, rng=1),
            "Spiked(dim=3, snr=5, latent='sign', spike=None, rng=1)",
        ),
    ],
)
def test_every_manner_of_class_is_saved_copied_and_shown(cls, build, text):
    assert hf.register(hf.register(cls)) is cls
    source = build()
    for same in (source, copy.copy(source), pickle.loads(pickle.dumps(source))):
        assert_same_rows(reloaded(same), source)
        assert repr(reloaded(same)) == text


def test_it_is_saved_within_other_objects(scaled):
    model = scaled(np.arange(1.0, 11))
    assert repr(model) == "Scaled(spreads=<array of shape (10,)>, shift=0.5)"
    task = hf.Classification(model.gaussian_equivalent(), model)
    spiked = hf.register(Spiked)(3, 5, rng=1).gaussian_equivalent()
    sources = [task, hf.Mixture([model, model], [0, 1]), hf.register(Sum)(2, model), spiked]
    for loaded, source in zip(reloaded(sources), sources, strict=True):
        assert_same_rows(loaded, source)


def test_the_record_is_of_the_arguments_as_they_were(scaled):
    spreads = np.array([1.0, 2.0])
    model = scaled(spreads)
    spreads[:] = 7
    assert_same_rows(reloaded(model), scaled([1.0, 2.0]))


def test_a_subclass_has_its_own_registration(scaled):
    class Child(scaled):
        def __init__(self, dim):
            super().__init__([3] * dim)

    early = Child(2)
    with pytest.raises(TypeError, match="cannot save Child: its class is not registered"):
        reloaded(early)
    hf.register(Child)
    with pytest.raises(TypeError, match="built before its class was registered"):
        reloaded(early)
    assert repr(reloaded(Child(2))) == "Child(dim=2)"


def test_a_class_replaces_one_of_its_name(scaled):
    old = scaled([1, 2])
    newer = hf.register(scaled_class())
    assert registry.nameable()["Scaled"] is newer
    assert type(reloaded(old)) is newer
    hf.register(type("Scaled", (Bare,), {}))
    with pytest.raises(ValueError, match="holds a Scaled, but the class of that name refuses"):
        reloaded(old)


@pytest.mark.parametrize("argument", [np.tanh, enum.IntEnum("Choice", "one").one])
def test_an_argument_that_cannot_be_saved_is_named(scaled, argument):
    with pytest.raises(TypeError, match=r"at 0\.bend: it is an argument of Scaled"):
        reloaded([scaled([1], bend=argument)])


def test_a_source_that_would_load_as_another_is_refused(scaled):
    with pytest.raises(ValueError, match="Give it a seed"):
        reloaded(hf.register(Spiked)(3, 5))
    model = scaled([1])
    model.note = "changes no row"
    assert_same_rows(reloaded(model), model)
    model.offset = 9
    with pytest.raises(ValueError, match="has another offset"):
        reloaded(model)


def test_what_cannot_be_registered():
    with pytest.raises(TypeError, match=r"subclass of hermfast\.Model or Task"):
        hf.register(dict)
    with pytest.raises(ValueError, match="Gaussian is the name of one of hermfast's"):
        hf.register(type("Gaussian", (Bare,), {}))
    assert not registry.users_classes()

    @dataclasses.dataclass
    @hf.register
    class Late(Bare):
        size: int = 1

    with pytest.raises(TypeError, match="above @dataclass"):
        Late()


def test_a_class_arrives_in_another_process_by_value(scaled, python, tmp_path):
    (tmp_path / "sent").write_bytes(cloudpickle.dumps((scaled, scaled([1, 2]))))
    python(
        "import pathlib, pickle, hermfast as hf\n"
        "cls, model = pickle.loads(pathlib.Path('sent').read_bytes())\n"
        "hf.save('back.npz', [model, hf.register(cls)([3], shift=1)])"
    )
    sent, built = hf.load(tmp_path / "back.npz")
    assert_same_rows(sent, scaled([1, 2]))
    assert_same_rows(built, scaled([3], shift=1))


def late_task_class():
    class Late(hf.Task):
        """Its first rows do not depend on ``noise``."""

        dim = 2

        def __init__(self, noise, link=None):
            self.strength = noise

        def fill(self, x, y, key, start):
            key.fill_normal(x, start)
            y[:] = x[:, 0] + self.strength * x[:, 1] * (start + np.arange(len(x)) > 20)

    return Late


def train(tasks, steps, **options):
    nets = [hf.TwoLayerNet(2, 2, rng=0) for _ in tasks]
    return hf.train(nets, tasks, steps=steps, lr=0.01, at=[steps], test_size=5, rng=0, **options)


def test_arguments_are_part_of_a_checkpoints_identity(tmp_path):
    late = hf.register(late_task_class())
    path = tmp_path / "run.npz"
    train([hf.Repeated(late(1, link=lambda h: h), times=1)], 40, checkpoint=path)
    with pytest.raises(ValueError, match=r"task\.task\.noise was 1, and is now 2"):
        train([hf.Repeated(late(2, link=lambda h: h), times=1)], 80, checkpoint=path)
    longer = train([hf.Repeated(late(1, link=lambda h: h), times=1)], 80, checkpoint=path)
    assert longer.steps.tolist() == [40, 80]


def test_a_checkpoint_from_before_registering_goes_on(tmp_path):
    late = late_task_class()
    train([late(1), late(2)], 40, checkpoint=tmp_path / "run.npz")
    hf.register(late)
    longer = train([late(1), late(2)], 80, checkpoint=tmp_path / "run.npz")
    assert longer.steps.tolist() == [40, 80]


def test_arguments_label_the_rows_of_a_call():
    late = hf.register(late_task_class())
    assert train([late(1), late(2)], 1).labels["task"].tolist() == ["noise=1", "noise=2"]
    hf.register(Spiked)

    def spiked_task(snr, seed):
        return hf.Classification(hf.Gaussian(dim=2), Spiked(2, snr, rng=seed))

    assert "task" not in train([spiked_task(1, 0), spiked_task(1, 1)], 1).labels
    labels = train([spiked_task(1, 0), spiked_task(2, 1)], 1).labels
    assert labels["task"].tolist() == ["positive.snr=1", "positive.snr=2"]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry not in ("", ".")])
    yield
    sys.modules.pop("my_sources", None)


@pytest.mark.parametrize(
    ("file", "named"), [("my_sources.py", "my_sources"), ("lib/my_sources.py", "lib/my_sources.py")]
)
def test_a_file_opens_only_once_the_user_imports_its_class(folder, capsys, file, named):
    Path("lib").mkdir()
    Path(file).write_text(MODULE)
    exec(MODULE, names := {"__name__": "my_sources"})
    hf.save("model.npz", names["Constant"](7))
    registry._users_classes.clear()
    assert main(["sample", "model.npz"]) == 2
    error = capsys.readouterr().err
    assert "holds a Constant, which is not registered" in error
    assert "--import my_sources" in error
    assert "my_sources" not in sys.modules
    assert main(["sample", "model.npz", "-n", "1", "--import", named]) == 0
    assert main(["info", "model.npz", "--import", named, "--import", "math"]) == 0
    assert capsys.readouterr().out == "x0\n7\nConstant(value=7)\n"


@pytest.mark.parametrize(
    ("named", "message"),
    [
        ("absent_module", "no such module"),
        ("absent.py", "no such file"),
        ("my_sources", "my_sources.py, line 2: division by zero"),
        ("json.py", "another module is called json"),
    ],
)
def test_an_import_that_fails_is_one_line(folder, capsys, named, message):
    Path("my_sources.py").write_text("\n1 / 0")
    Path("json.py").touch()
    assert main(["info", "--import", named]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
