"""A file's samples with their classes, from one of its columns or from another file."""

import re
import unicodedata
from collections import Counter
from itertools import dropwhile
from pathlib import Path

import numpy as np

from hermfast.io.files import PathLike
from hermfast.io.readers.cells import MISSING_WORDS, is_word, refuse_unreadable, value_of
from hermfast.io.readers.choices import NAMED_OPTION, ReadOptions, Samples
from hermfast.io.readers.files import complete_rows, read_contents
from hermfast_kernels.types import Array

_LISTED_CLASSES = 20


def read_samples(path: PathLike, options: ReadOptions, label_file: Path | None = None) -> Samples:
    """Classes come from the column ``options.labels`` if there is one, or else ``label_file``.

    A row that is dropped for a missing value or label is dropped from both.
    """
    try:
        return complete_rows(_samples(path, options, label_file), path, options.drop_missing)
    except ValueError as error:  # experiment files spell truth as TOML does
        advice = re.sub("(?<==)(True|False)", lambda word: word[0].lower(), str(error))
        raise ValueError(advice) from None


def _samples(path: PathLike, options: ReadOptions, label_file: Path | None) -> Samples:
    values, names, labels = read_contents(path, options)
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
    classes = None if labels is None else _classes(labels)
    refuse_unreadable(names or (), path)
    if classes is not None and classes.dtype == object:
        refuse_unreadable(classes, label_file or path)
    return Samples(values, names, classes)


def _classes(labels: Array) -> Array:
    """Numbers if all labels are, with NaN for a missing one; or else text, with ""."""
    if labels.dtype.kind in "biuf":
        return labels
    spellings, places = np.unique(
        labels.astype(str if labels.dtype.kind == "S" else object), return_inverse=True
    )
    words = [unicodedata.normalize("NFC", word.strip()) for word in spellings]
    numbers = np.array(list(map(value_of, words)))
    # Codes such as 1.1 and 1.10, or 7 and 007, stay two classes. 1, +1 and 1.0 are one.
    nonzero = {word: value for word, value in zip(words, numbers, strict=True) if abs(value) > 0}
    codes = {re.sub(r"^\+|[.,]0*$", "", word) for word in nonzero}
    if any(map(is_word, words)) or len(codes) > len(set(nonzero.values())):
        return np.array(["" if word in MISSING_WORDS else word for word in words], object)[places]
    return numbers[places]


def rows_of_class(classes: Array, label: str | float) -> Array:
    """A mask, in which the label 1 and the label "1" are the same."""
    if classes.dtype != object:
        if isinstance(label, str):
            label = int(label) if label.isdecimal() else value_of(label)
        return classes == label
    word = unicodedata.normalize("NFC", label) if isinstance(label, str) else f"{label:.15g}"
    alike = sorted(other for other in set(classes) if _folded(other) == _folded(word))
    if len(alike) > 1 and len(word) > 1:  # "a" and "A" can well be two letters
        raise ValueError(
            f"the labels {alike[0]!r} and {alike[1]!r} could be one class or two; spell them "
            "alike, or let them differ by more than case"
        )
    return classes == word


def _folded(word: str) -> str:
    return unicodedata.normalize("NFKC", word).casefold().rstrip(".")


def some_classes(classes: Array) -> list[str | float]:
    """For a message."""
    return np.unique(classes)[:_LISTED_CLASSES].tolist()


def _listed(path: Path, name: str | None, count: int, like: ReadOptions) -> Array:
    """``count`` labels. That number tells a header from a first label, which nothing else can."""
    options = ReadOptions(
        name=name, encoding=like.encoding, max_bytes=like.max_bytes, drop_missing=True, words=True
    )
    try:
        contents = read_contents(path, options)
    except ValueError as error:
        if {key for key, _ in NAMED_OPTION.findall(str(error))} <= {"encoding", "max_bytes"}:
            raise
        cause = str(error).rpartition("; ")[0]  # the other options are for the samples' file
        raise ValueError(f"{cause}; save the labels alone, one on each line") from None
    labels = contents.values.reshape(-1)
    if contents.names == [""] and len(labels) > 1:  # text, which may have a name on top
        first, rest = labels[0], labels[1:]
        if not any(map(is_word, labels[len(labels) // 2 :])):  # numbers may have titles too
            labels = np.array(list(dropwhile(is_word, labels)), object)
            is_name = labels[0] == "0" and like.header  # as pandas calls a column with no name
        else:
            is_name = not first or first not in rest or (first == "0" and like.header)
            if is_name and first and len(labels) == count and min(Counter(rest).values()) > 2:
                raise ValueError(
                    f"{path}: {first!r} could be the first label, or a name over one label too "
                    "few; if it is a label, put a name above it"
                )
        if is_name and len(labels) == count + 1:
            labels = labels[1:]
    if len(labels) != count:
        may_be_name = len(labels) == count + 1 and labels[0] == "0"
        advice = "; if the first, 0, is a name, set header=True" if may_be_name else ""
        raise ValueError(
            f"{path} must hold {count} labels, one for each row, but has {len(labels)}{advice}"
        )
    return labels
