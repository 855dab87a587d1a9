"""Options that several commands take."""

from pathlib import Path
from typing import Annotated

from typer import Option

Overwrite = Annotated[bool, Option("--overwrite", help="Replace earlier output.")]


def refuse_to_replace(path: Path | None, overwrite: bool) -> None:
    if path is not None and path.exists() and not overwrite:
        raise ValueError(f"{path} exists; choose another name, or add --overwrite")
