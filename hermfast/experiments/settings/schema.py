"""Strict tables of settings, whose errors are one line that names the key."""

import reprlib
import typing
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from hermfast._core.checks import suggestion
from hermfast._core.limits import MAX_POINTS, MAX_REPLICAS, MAX_STEPS
from hermfast.io.descriptions import Description

_BRIEF = reprlib.Repr()
_BRIEF.maxdict = _BRIEF.maxlist = 10
_BRIEF.maxstring = 80


@contextmanager
def at_key(key: str) -> Iterator[None]:
    """Put a place in the file, if there is one, before the message of any refusal."""
    try:
        yield
    except (TypeError, ValueError) as error:
        raise ValueError(f"{key}: {error}" if key else str(error)) from None


def _whole(value: Any) -> Any:
    return int(value) if isinstance(value, float) and value.is_integer() else value


Count = Annotated[int, BeforeValidator(_whole), Field(ge=1, le=MAX_STEPS)]  # 1e6 is accepted
Replicas = Annotated[int, BeforeValidator(_whole), Field(ge=1, le=MAX_REPLICAS)]
Points = Annotated[int, BeforeValidator(_whole), Field(ge=1, le=MAX_POINTS)]
Index = Annotated[int, BeforeValidator(_whole), Field(ge=0)]
Positive = Annotated[float, Field(gt=0)]
Share = Annotated[float, Field(gt=0, lt=1)]


def distinct(key: str, items: Sequence[Any]) -> Sequence[Any]:
    """Refuse an empty list or a repeat, since each item names lines of a table."""
    if not items or len(set(items)) < len(items):
        raise ValueError(f"{key} must list one or more different entries")
    return items


def _listed(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


Counts = Annotated[list[Count], BeforeValidator(_listed), AfterValidator(partial(distinct, "it"))]


class Table(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, allow_inf_nan=False)

    @classmethod
    def parse(cls, document: dict[str, Any]) -> Self:
        try:
            return cls.model_validate(document)
        except ValidationError as error:
            # A misspelt key also makes the right one missing, and is the better thing to report.
            problem = min(error.errors(), key=lambda item: item["type"] != "extra_forbidden")
        key = ".".join(map(str, problem["loc"]))
        if problem["type"] == "extra_forbidden":
            raise ValueError(f"unknown key {key!r}; {cls._nearest(problem['loc'])}")
        if problem["type"] == "missing":
            raise ValueError(f"the key {key!r} is missing")
        needed = problem["msg"].removeprefix("Value error, ")
        if problem["type"] in ("model_type", "dict_type"):
            needed = "input should be a table"
        given = _BRIEF.repr(problem["input"])
        raise ValueError(f"{key}: {needed[0].lower()}{needed[1:]}, got {given}")

    def described(self) -> Description:
        """Its settings with today's defaults beside them, as ``mismatch`` takes them."""
        fields = type(self).model_fields
        settings = {name: _described(getattr(self, name)) for name in fields}
        defaults = {
            name: _described(field.default)
            for name, field in fields.items()
            if not field.is_required()
        }
        return Description({k: v for k, v in settings.items() if v is not None}, defaults)

    @classmethod
    def _nearest(cls, location: tuple[int | str, ...]) -> str:
        """Suggest the same key in another table, or else a similar one in this table."""
        *parents, word = [part for part in location if isinstance(part, str)]
        keys = list(cls._keys())
        for key in keys:
            if key[-1] == word:
                return f"did you mean {'.'.join(key)!r}?"
        return suggestion(word, [key[-1] for key in keys if list(key[:-1]) == parents])

    @classmethod
    def _keys(cls) -> Iterator[tuple[str, ...]]:
        for name, field in cls.model_fields.items():
            yield (name,)
            for kind in (field.annotation, *typing.get_args(field.annotation)):
                if isinstance(kind, type) and issubclass(kind, Table):
                    yield from ((name, *key) for key in kind._keys())


def _described(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_described, value))
    return value.described() if isinstance(value, Table) else value
