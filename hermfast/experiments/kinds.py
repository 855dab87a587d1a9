"""The kinds of experiment. Each has a module of its name, with a class ``Settings``."""

import importlib
import pkgutil
from typing import Any

from hermfast._core.checks import one_of
from hermfast.experiments import recipes
from hermfast.experiments.experiment import Experiment

_MODULES = {
    module.name.replace("_", "-"): f"{recipes.__name__}.{module.name}"
    for module in pkgutil.iter_modules(recipes.__path__)
    if not module.ispkg
}
KINDS = list(_MODULES)


def parse(document: dict[str, Any]) -> Experiment:
    kind = one_of("kind", document.get("kind", "online-sgd"), KINDS)
    module = importlib.import_module(_MODULES[kind])
    return module.Settings.parse(document | {"kind": kind})
