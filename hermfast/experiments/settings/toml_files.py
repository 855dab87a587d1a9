"""Finding and reading an experiment's TOML, and applying ``--set`` to it."""

import contextlib
import datetime
import re
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from hermfast._core.checks import suggestion
from hermfast._core.limits import MAX_NESTING
from hermfast.experiments.settings.inputs import with_paths

_PRESETS = Path(__file__).parents[2] / "gallery" / "presets"


def presets() -> dict[str, Path]:
    return {path.stem: path for path in sorted(_PRESETS.glob("*.toml"))}


def locate(name: str) -> Path:
    """The file of a preset, or the user's own."""
    if name in presets():
        return presets()[name]
    if Path(name).is_file():
        return Path(name)
    raise ValueError(f"{name!r} is neither a file nor a preset; {suggestion(name, presets())}")


def read(path: Path, overrides: Sequence[str] = ()) -> dict[str, Any]:
    """The file's tables, with each ``key=value`` applied."""
    try:
        document = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text; save it as UTF-8, as TOML requires") from None
    except tomllib.TOMLDecodeError as error:
        raise ValueError(f"{path} is not valid TOML: {error}") from None
    except RecursionError:
        raise _too_deep(str(path)) from None
    check_values(document)
    # A path written in a file is relative to that file, wherever the command is run.
    document = with_paths(document, lambda name: str(path.parent / Path(name).expanduser()))
    for override in overrides:
        assign(document, *pair("--set", override))
    return document


def pair(option: str, text: str) -> tuple[str, Any]:
    key, value = _split(option, text)
    return key, _parse_value(key, value)


def grid(options: Sequence[str]) -> dict[str, list[Any]]:
    """From ``key=v1,v2``, where values may be lists, tables or bare words."""
    axes: dict[str, list[Any]] = {}
    for key, text in (_split("--grid", option) for option in options):
        if key in axes:
            raise ValueError(f"--grid names {key} twice; list all its values once, with commas")
        values = _parse_value(key, f"[{text}]")
        if not isinstance(values, list):
            if "[" in text or "{" in text:
                raise ValueError(f"--grid {key} must list TOML values, got {text!r}")
            values = [_parse_value(key, word.strip()) for word in _words(text)]
        axes[key] = values
    return axes


def _words(text: str) -> list[str]:
    """Split at the commas outside brackets, which leaves a formula such as max(h, 0) whole."""
    words: list[str] = []
    for part in text.split(","):
        is_open = bool(words) and words[-1].count("(") > words[-1].count(")")
        words.append(f"{words.pop()},{part}" if is_open else part)
    return words


def _split(option: str, text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not equals or not key.strip():
        raise ValueError(f"{option} takes key=value, got {text!r}")
    return key.strip(), value.strip()


def look_up(node: Any, dotted: str) -> Any:
    """None for a key that is not set."""
    for key in dotted.split("."):
        if isinstance(node, list):
            node = dict(enumerate(node)).get(int(key))
        else:
            node = node.get(key) if isinstance(node, dict) else None
    return node


def check_values(node: Any, key: str = "", depth: int = 0) -> None:
    """Refuse what TOML can write but no setting is: a date, or lists nested without end."""
    if depth > MAX_NESTING:
        raise _too_deep(re.sub(r"(\.\d+)+$", "", key))
    if isinstance(node, datetime.date | datetime.time):
        raise ValueError(f"{key} cannot be a date or a time, got {node}; if it is text, quote it")
    if isinstance(node, Mapping | list | tuple):
        for name, child in node.items() if isinstance(node, Mapping) else enumerate(node):
            check_values(child, f"{key}.{name}" if key else str(name), depth + 1)


def _too_deep(place: str) -> ValueError:
    return ValueError(f"{place} nests lists or tables deeper than the limit of {MAX_NESTING}")


def _parse_value(key: str, text: str) -> Any:
    """A TOML value, or else the bare text, so that words need no quotes."""
    try:
        value = tomllib.loads(f"value = {text}")["value"]
    except RecursionError:
        raise _too_deep(key) from None
    except tomllib.TOMLDecodeError:
        with contextlib.suppress(ValueError):
            return float(text)  # such as .5, which TOML forbids
        return {"True": True, "False": False}.get(text, text)
    check_values(value, key)
    return value


def assign(document: dict[str, Any], dotted: str, value: Any) -> None:
    node: Any = document
    keys = dotted.split(".")
    if len(keys) > MAX_NESTING:
        raise _too_deep(keys[0])
    for depth, key in enumerate(keys):
        index: str | int = key
        problem = f"cannot set {'.'.join(keys)}: {'.'.join(keys[:depth])}"
        if isinstance(node, list):
            if not key.isdecimal() or int(key) >= len(node):
                raise ValueError(f"{problem} takes an index from 0 to {len(node) - 1}, got {key!r}")
            index = int(key)
        elif not isinstance(node, dict):
            raise ValueError(f"{problem} is one value, {node!r}, not a table")
        if depth == len(keys) - 1:
            node[index] = value
        else:
            node = node.setdefault(index, {}) if isinstance(node, dict) else node[index]
