"""A file's samples with their classes, from one of its columns or from another file."""

import unicodedata
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hermfast.io.files import PathLike
from hermfast.io.readers.cells import NUMBER, classes_of, value_of
from hermfast.io.readers.choices import ReadOptions
from hermfast.io.readers.files import dropped_rows, missing_rows, missing_value, read_contents
from hermfast_kernels.types import Array

_LISTED_CLASSES = 20


class Samples(NamedTuple):
    values: Array  # along the first axis, in their own shape
    names: list[str] | None
    classes: Array | None  # (rows,): numbers, or text


def read_samples(path: PathLike, options: ReadOptions, label_file: Path | None = None) -> Samples:
    """Classes come from the column ``options.labels`` if there is one, or else ``label_file``.

    A row that is dropped for a missing value or label is dropped from both.
    """
    values, names, labels, ambiguities = read_contents(path, options)
    if values.ndim == 0 or values.size == 0:
        raise ValueError(f"{path} must hold rows of numbers, got shape {values.shape}")
    if labels is None and label_file is not None:
        itself = label_file == Path(path)
        labels = _listed(label_file, "labels" if itself else None, len(values), options)
    elif labels is None and options.labels is not None:
        try:
            labels = _listed(Path(path), str(options.labels), len(values), options)
        except ValueError as error:
            problem = f"the labels {options.labels!r} are neither a file nor an array of {error}"
            raise ValueError(problem) from None
    classes = None if labels is None else classes_of(labels)

    missing = missing_rows(values)
    if missing.any() and not options.drop_missing:
        raise ValueError(f"{path}: {missing_value(missing, 'a value')}")
    if classes is not None:
        missing |= classes == "" if classes.dtype == object else missing_rows(classes)
    if missing.any() and not options.drop_missing:
        raise ValueError(f"{path}: {missing_value(missing, 'the label')}")
    for ambiguity in ambiguities:
        warnings.warn(f"{path}: {ambiguity}", stacklevel=2)
    if not missing.any():
        return Samples(values, names, classes)
    warnings.warn(dropped_rows(path, missing), stacklevel=2)
    return Samples(values[~missing], names, None if classes is None else classes[~missing])


def rows_of_class(classes: Array, label: str | float) -> Array:
    """A mask, in which the label 1 and the label "1" are the same."""
    if classes.dtype == object:
        word = label if isinstance(label, str) else f"{label:g}"
        _warn_of_other_spellings(set(classes), word)
        return classes == word
    if not isinstance(label, str):
        return classes == label
    return classes == (value_of(label) if NUMBER.fullmatch(label) else np.nan)


def _warn_of_other_spellings(classes: set[str], word: str) -> None:
    def folded(text: str) -> str:
        return unicodedata.normalize("NFKC", text).casefold().rstrip(".")

    alike = sorted(other for other in classes - {word} if folded(other) == folded(word))
    if alike and word in classes and len(word) > 1:  # "a" and "A" can well be two letters
        warnings.warn(
            f"the class {word!r} leaves out the rows labelled {alike[0]!r}; if they are one class, "
            "spell them alike",
            stacklevel=3,
        )


def some_classes(classes: Array) -> list[str | float]:
    """For a message."""
    return np.unique(classes)[:_LISTED_CLASSES].tolist()


def _listed(path: Path, name: str | None, count: int, like: ReadOptions) -> Array:
    """``count`` labels. That number tells a header from a first label, which nothing else can."""
    options = ReadOptions(
        name=name, encoding=like.encoding, max_bytes=like.max_bytes, drop_missing=True, words=True
    )
    contents = read_contents(path, options)
    labels = contents.values.reshape(-1)
    may_have_header = contents.names == [""] and len(labels) > 1
    is_text = labels.dtype == object
    if may_have_header:
        stands_alone = is_text and (not labels[0] or labels[0] not in labels[1:])
        # pandas calls a column with no name 0.
        default_name = labels[0] in (0, "0") and bool(like.header)
        if len(labels) == count + 1 and (stands_alone or default_name):
            return labels[1:]
        if len(labels) == count and stands_alone and labels[0] and _all_recur(labels[1:]):
            warnings.warn(
                f"{path}: {labels[0]!r} was read as the first label, but if it names the column, "
                "a label is lacking; if it does not, put a name above it",
                stacklevel=3,
            )
    if len(labels) != count:
        shape = contents.values.shape
        raise ValueError(f"{path} must hold {count} labels, one for each row, got shape {shape}")
    return labels


def _all_recur(labels: Array) -> bool:
    return bool(np.unique(labels, return_counts=True)[1].min() > 2)
