"""The kinds of experiment. Each has a module of its name, with a class ``Settings``."""

import importlib
import pkgutil
from typing import Any

from hermfast._checks import one_of
from hermfast.experiments.experiment import Experiment

KINDS = [module.name.replace("_", "-") for module in pkgutil.iter_modules(__path__)]


def parse(document: dict[str, Any]) -> Experiment:
    kind = one_of("kind", document.get("kind", "online-sgd"), KINDS)
    module = importlib.import_module(f"{__name__}.{kind.replace('-', '_')}")
    return module.Settings.parse(document | {"kind": kind})
