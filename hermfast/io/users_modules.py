"""Telling the user's own modules from installed libraries."""

import importlib.util
import re
import site
import sys
import sysconfig
from contextlib import suppress
from functools import cache
from pathlib import Path

_OUR_PACKAGES = ("hermfast", "hermfast_kernels")
_INSTALLED = (sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages())


def package_of(module: str | None) -> str:
    return str(module).partition(".")[0]


def is_ours(module: str | None) -> bool:
    return package_of(module) in _OUR_PACKAGES


def is_users(module: str | None) -> bool:
    """Whether the module of this name is a script, a notebook, or anything else not installed."""
    package = package_of(module)
    if is_ours(package) or package in sys.builtin_module_names:
        return False
    place = "" if package == "__main__" else _place_of(package)
    return not (place == "frozen" or place.startswith(_INSTALLED) or _has_record(package, place))


@cache
def _has_record(package: str, place: str) -> bool:
    """Whether pip put it there, as it does with the libraries that clusters add to PYTHONPATH."""
    path = Path(place).parent if place.endswith("__init__.py") else Path(place)
    records = path.parent.glob("*.dist-info/RECORD") if place else ()
    listed = re.compile(rf"^{re.escape(package)}[/.]".encode(), re.MULTILINE)
    return any(listed.search(record.read_bytes()) for record in records)


def _place_of(package: str) -> str:
    """Found without importing it. Empty if it is in no file."""
    with suppress(ValueError):  # a module that was made in memory
        if spec := importlib.util.find_spec(package):
            return spec.origin or next(iter(spec.submodule_search_locations or []), "")
    return ""
