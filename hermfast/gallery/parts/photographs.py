"""The photographs that an experiment uses: the user's, or scikit-image's."""

from collections.abc import Sequence
from pathlib import Path

from hermfast.experiments.settings.schema import Table
from hermfast.io.readers.images import IMAGE_SUFFIXES, grey, read_image, rgb
from hermfast_kernels.types import Array


class Photographs(Table):
    files: list[str] | None = None
    folder: str | None = None

    def load(self, samples: Sequence[str], *, colour: bool = False) -> list[Array]:
        """As ``read_image`` gives them. ``samples`` names scikit-image's, for a default."""
        if self.files is None and self.folder is None:
            return [_sample(name, colour) for name in samples]
        paths = list(map(Path, self.files or []))
        if self.folder is not None:
            listed = sorted(Path(self.folder).iterdir())
            paths += [p for p in listed if p.suffix.lower() in IMAGE_SUFFIXES and p.name[0] != "."]
        if not paths:
            raise ValueError(
                f"images names no file; a folder must hold {', '.join(IMAGE_SUFFIXES)}"
            )
        return [read_image(path, colour=colour) for path in paths]


def _sample(name: str, colour: bool) -> Array:
    try:
        from skimage import data
    except ImportError:
        raise ValueError(
            "the default photographs come with scikit-image; run pip install scikit-image, "
            "or use your own with --set images.folder=FOLDER"
        ) from None
    pixels = getattr(data, name)()
    return (rgb(pixels) if colour else grey(pixels)) / 255
