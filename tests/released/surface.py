"""Every public name as a line of text. ``python -m tests.released.surface`` pins them anew."""

import dataclasses
import importlib
import inspect
import typing
from pathlib import Path

import typer

import hermfast as hf
from hermfast.cli import app
from hermfast.experiments import kinds
from hermfast.experiments.custom import catalogue, phases
from hermfast.experiments.custom.files import FileTable
from hermfast.experiments.settings import toml_files
from hermfast.experiments.settings.schema import Table
from hermfast.formulas.losses import LOSSES
from hermfast.io.registry import users_classes
from hermfast_kernels.scalar.activations import ACTIVATIONS
from tests.released.objects import objects

PINNED = Path(__file__).with_name("surface.txt")
MODULES = "cumulants", "embed", "fourier", "hermite", "measure", "schedules", "theory"
BUILT_BY_USERS = hf.Key, hf.Contrast, hf.SGD, hf.Adam  # unlike the other dataclasses


def signature(function):
    """Without annotations, which may change."""
    own = inspect.signature(getattr(function, "py_func", function))
    bare = [p.replace(annotation=p.empty) for p in own.parameters.values() if p.name != "self"]
    text = str(own.replace(parameters=bare, return_annotation=own.empty))
    return text.replace("<class 'numpy.", "").replace("'>", "")


def described(name, value, instances=()):
    if not inspect.isclass(value):
        yield name + (signature(value) if callable(value) else "")
    elif issubclass(value, BaseException):
        yield f"{name}: {value.__base__.__name__}"
    else:
        built_by_users = not dataclasses.is_dataclass(value) or value in BUILT_BY_USERS
        yield name + (signature(value) if built_by_users else "")
        yield from (f"{name}.{member}" for member in sorted(_members(value, instances)))


def _members(cls, instances):
    ours = [base for base in cls.__mro__ if base.__module__.startswith("hermfast")]
    names = {name for base in ours for name in (*vars(base), *inspect.get_annotations(base))}
    names |= {name for item in instances if type(item) is cls for name in vars(item)}
    for name in names:
        member = getattr(cls, name, None)
        if not name.startswith("_") and not name.endswith("_request"):  # scikit-learn adds these
            yield name + (
                signature(member) if inspect.isroutine(member) and callable(member) else ""
            )


def python_names():
    ica = hf.FastICA(random_state=0).fit(hf.Gaussian(dim=1).sample(99, rng=0))
    instances = [*objects().values(), ica, hf.Checkpoint("x"), hf.cumulants.Accumulator()]
    for prefix in ("hermfast", *(f"hermfast.{name}" for name in MODULES)):
        module = importlib.import_module(prefix)
        for name in module.__all__:
            yield from described(f"{prefix}.{name}", getattr(module, name), instances)


def flags():
    for name, command in typer.main.get_command(app).commands.items():
        for parameter in command.params:
            words = " ".join(parameter.opts + parameter.secondary_opts)
            default = "" if parameter.default is None else f" = {parameter.default!r}"
            yield f"hermfast {name} {words}{default}"


def keys(table, prefix):
    for name, field in table.model_fields.items():
        kinds_inside = field.annotation, *typing.get_args(field.annotation)
        inner = [kind for kind in kinds_inside if inspect.isclass(kind) and issubclass(kind, Table)]
        if inner:
            yield from keys(inner[0], f"{prefix}{name}.")
        else:
            yield prefix + name + ("" if field.is_required() else f" = {field.default!r}")


def surface():
    lines, tables = [*python_names(), *flags()], {}
    for preset, path in toml_files.presets().items():
        settings = kinds.parse(toml_files.read(path))
        tables[settings.kind] = type(settings)
        lines.append(f"preset {preset}")
    for names in (
        catalogue.WHOLE_NETWORKS,
        {"OverlapNet": hf.OverlapNet},
        catalogue.LEARNERS,
        catalogue.SCHEDULES,
        catalogue.OPTIMIZERS,
        catalogue.RATE_SCHEDULES,
        catalogue.MEASUREMENTS,
    ):
        lines += [f"custom: type {name}" for name in names]
    lines += [f"activation {name}" for name in ACTIVATIONS]
    lines += [f"loss {name}" for name in LOSSES]
    lines += [f"custom: phases.{name}" for name in phases.Changes.model_fields]
    ours = catalogue.sources().keys() - users_classes().keys()
    lines += [f"custom: type {name}" for name in sorted(ours)]
    lines += [f"custom: type task.{name}" for name in (*catalogue.METHODS, *catalogue.ATTRIBUTES)]
    lines += keys(FileTable, "custom: a file's ")
    return lines + [line for kind in sorted(tables) for line in keys(tables[kind], f"{kind}: ")]


if __name__ == "__main__":
    PINNED.write_text("".join(f"{line}\n" for line in surface()), "utf-8")
