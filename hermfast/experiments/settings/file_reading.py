"""The keys with which an experiment reads a user's file."""

from typing import Self

from pydantic import model_validator

from hermfast.experiments.settings.schema import Count, Index, Table
from hermfast.io.readers.choices import MAX_BYTES, ReadOptions


class FileReading(Table):
    """``file``, and the options of ``read_array`` for it."""

    file: str | None = None
    columns: list[str | int] | None = None
    name: str | None = None
    delimiter: str | None = None
    decimal: str | None = None
    header: bool | None = None
    skip_rows: Index = 0
    skip_footer: Index | None = None
    drop_missing: bool = False
    encoding: str | None = None
    max_bytes: Count = MAX_BYTES

    def read_options(self) -> ReadOptions:
        return ReadOptions(**self.model_dump(include=FileReading.model_fields.keys() - {"file"}))

    @model_validator(mode="after")
    def _options_need_a_file(self) -> Self:
        if self.file is None and self.read_options() != ReadOptions():
            raise ValueError("the keys for reading a file need the key file")
        return self
