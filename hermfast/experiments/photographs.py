"""The photographs that an experiment uses: the user's, or scikit-image's."""

from collections.abc import Sequence
from pathlib import Path

from hermfast.data.images import IMAGE_SUFFIXES, grey, read_image
from hermfast.experiments.schema import Table
from hermfast_kernels.types import Array


class Photographs(Table):
    files: list[str] | None = None
    folder: str | None = None

    def load(self, samples: Sequence[str]) -> list[Array]:
        """Grey images. ``samples`` names those of scikit-image to use by default."""
        if self.files is None and self.folder is None:
            return list(map(_sample, samples))
        paths = list(map(Path, self.files or []))
        if self.folder is not None:
            listed = sorted(Path(self.folder).iterdir())
            paths += [p for p in listed if p.suffix.lower() in IMAGE_SUFFIXES and p.name[0] != "."]
        if not paths:
            raise ValueError(
                f"images names no file; a folder must hold {', '.join(IMAGE_SUFFIXES)}"
            )
        return list(map(read_image, paths))


def _sample(name: str) -> Array:
    try:
        from skimage import data
    except ImportError:
        raise ValueError(
            "the default photographs come with scikit-image; run pip install scikit-image, "
            "or use your own with --set images.folder=FOLDER"
        ) from None
    return grey(getattr(data, name)()) / 255
