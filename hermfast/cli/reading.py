"""The options with which commands read a user's file."""

import functools
import inspect
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from hermfast.io.readers.choices import NAMED_OPTION, ReadOptions
from hermfast.io.readers.fashion import fashion_mnist
from hermfast.io.readers.labelled import Samples, read_samples, rows_of_class, some_classes
from hermfast_kernels.types import Array

File = Annotated[
    Path,
    Argument(
        help="A table (text, ARFF, xlsx, Parquet), an array (IDX, .npy, .npz, CIFAR-10, MATLAB), "
        "or the word fashion-mnist."
    ),
]
Label = Annotated[str | None, Option(help="Keep one class, of fashion-mnist or of --labels.")]
Labels = Annotated[
    str | None, Option(help="A file with each row's class, or such a column's name or position.")
]

_READ_FLAGS = {
    "columns": Annotated[
        str | None, Option(help="Names, or positions from 0, with commas between.")
    ],
    "name": Annotated[str | None, Option(help="Which array of an .npz, MATLAB variable or sheet.")],
    "delimiter": Annotated[str | None, Option(help="Of a table: , ; | : tab or space.")],
    "decimal": Annotated[str | None, Option(help="A table's decimal mark.")],
    "header": Annotated[bool | None, Option(help="Whether a table has a header.")],
    "skip_rows": Annotated[int, Option(help="Lines to skip at the top of a table.")],
    "skip_footer": Annotated[
        int | None, Option(help="Lines to skip at its end; 0 if all are data.")
    ],
    "drop_missing": Annotated[
        bool, Option("--drop-missing", help="Leave out rows that lack a value, and count them.")
    ],
    "encoding": Annotated[str | None, Option(help="Of a table that is not in UTF-8 or UTF-16.")],
    "max_bytes": Annotated[int, Option(help="The largest file or array to read.")],
}
_DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}


def with_read_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the flags of ``read_array``, which it gets as its argument ``options``."""

    @functools.wraps(command)
    def with_options(**given: Any) -> None:
        flags = {name: given.pop(name) for name in _READ_FLAGS}
        command(**given, options=_read_options(**flags))

    own = list(inspect.signature(command).parameters.values())
    place = [parameter.name for parameter in own].index("options")
    own[place : place + 1] = [
        own[place].replace(name=name, annotation=kind, default=getattr(ReadOptions(), name))
        for name, kind in _READ_FLAGS.items()
    ]
    with_options.__signature__ = inspect.Signature(own)  # type: ignore[attr-defined]
    return with_options


def _read_options(columns: str | None, delimiter: str | None, **others: Any) -> ReadOptions:
    keys = None if columns is None else [column_key(word.strip()) for word in columns.split(",")]
    delimiter = delimiter and _DELIMITER_NAMES.get(delimiter, delimiter)
    return ReadOptions(columns=keys, delimiter=delimiter, **others)


def column_key(word: str) -> str | int:
    return int(word) if word.isdecimal() else word


@contextmanager
def advice_as_flags() -> Iterator[None]:
    """A refusal names each option as a command takes it: skip_rows=2 is --skip-rows 2."""

    def flag(option: re.Match[str]) -> str:
        name = option[1].replace("_", "-")
        if option[2] == "false":
            return f"--no-{name}"
        return f"--{name}" if option[2] in (None, "true") else f"--{name} {option[2]}"

    try:
        yield
    except ValueError as error:
        raise ValueError(NAMED_OPTION.sub(flag, str(error))) from None


@advice_as_flags()
def read_rows(
    file: Path, options: ReadOptions, label: str | None, labels: str | None
) -> tuple[Samples, Array | slice]:
    """All of the file's samples, and an index for those of the class ``label``."""
    if str(file) == "fashion-mnist" and not file.is_file():
        if options._replace(max_bytes=1) != ReadOptions(max_bytes=1) or labels:
            raise ValueError("fashion-mnist takes --label, but no option for reading a file")
        images, digits = fashion_mnist()
        samples = Samples(images, None, digits)
    elif (label is None) != (labels is None):
        raise ValueError("--label and --labels must be given together")
    elif labels is None:
        samples = read_samples(file, options)
    elif Path(labels).is_file():  # but a column of that name comes first
        options = options._replace(labels=labels, labels_may_be_absent=True)
        samples = read_samples(file, options, Path(labels))
    else:
        samples = read_samples(file, options._replace(labels=column_key(labels)))
    if label is None or samples.classes is None:
        return samples, slice(None)
    chosen = rows_of_class(samples.classes, label)
    if not chosen.any():
        raise ValueError(f"--label must be one of {some_classes(samples.classes)}, got {label}")
    return samples, chosen


def column_title(names: list[str] | None, column: int) -> str:
    """On one line, and with nothing that a terminal would act on. Empty if it has no name."""
    name = names[column] if names else ""
    return "".join(char if char.isprintable() else " " for char in name)
