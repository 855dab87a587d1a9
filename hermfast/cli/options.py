"""Options that several commands take."""

import importlib
import sys
import traceback
from pathlib import Path
from typing import Annotated

from typer import Option


def _import_all(modules: list[str] | None) -> list[str] | None:
    for module in modules or []:
        _import(module)
    return modules


def _import(module: str) -> None:
    """By name, so that workers, which inherit ``sys.path``, can find the same module."""
    is_file = module.endswith(".py")
    path = Path(module).absolute()
    if is_file and not path.is_file():
        raise ValueError(f"--import {module}: there is no such file")
    name = path.stem if is_file else module
    folder = str(path.parent if is_file else Path.cwd())
    if folder not in sys.path:
        sys.path.append(folder)  # last, or a user's signal.py would hide Python's
    importlib.invalidate_caches()
    try:
        imported = importlib.import_module(name)
    except (Exception, SystemExit) as error:
        raise ValueError(f"--import {module}: {_why_not_imported(name, error)}") from error
    local = path if is_file else Path(f"{module}.py")
    origin = getattr(imported, "__file__", None)
    if local.is_file() and not (origin and local.samefile(origin)):
        raise ValueError(f"--import {module}: another module is called {name}; rename your file")


def _why_not_imported(name: str, error: BaseException) -> str:
    if isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}."):
        return "no such module is installed or in this folder; give its name, or its .py file"
    frames = traceback.extract_tb(error.__traceback__)
    lines = [f" at {f.filename}, line {f.lineno}" for f in frames if f.name == "<module>"]
    return f"it raised {type(error).__name__}{lines[0] if lines else ''}: {error}"


Imports = Annotated[
    list[str] | None,
    Option(
        "--import",
        metavar="MODULE",
        callback=_import_all,
        help="First import this module or .py file, for the classes it registers. Repeatable.",
    ),
]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace earlier output.")]


def refuse_to_replace(path: Path | None, overwrite: bool) -> None:
    if path is not None and path.exists() and not overwrite:
        raise ValueError(f"{path} exists; choose another name, or add --overwrite")
