import numpy as np
import pytest
from PIL import Image

import hermfast as hf
from hermfast.gallery.parts.photographs import Photographs
from hermfast.io.readers.images import read_image
from hermfast.models.inputs.patches import patches

PIXELS = np.arange(0, 240, 20, dtype=np.uint8).reshape(3, 4)


@pytest.mark.parametrize(
    ("mode", "suffix"),
    [("L", "png"), ("RGB", "bmp"), ("RGBA", "png"), ("P", "png"), ("CMYK", "tif"), ("LA", "png")],
)
def test_every_mode_gives_the_same_grey(mode, suffix, tmp_path):
    Image.fromarray(PIXELS).convert(mode).save(tmp_path / f"a.{suffix}")
    np.testing.assert_allclose(read_image(tmp_path / f"a.{suffix}"), PIXELS / 255)


def test_sixteen_bits_are_not_clipped(tmp_path):
    Image.fromarray(PIXELS.astype(np.uint16) * 257).save(tmp_path / "a.png")
    np.testing.assert_allclose(read_image(tmp_path / "a.png"), PIXELS / 255)


def test_a_photograph_is_turned_upright(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(PIXELS).save(tmp_path / "a.png", exif=exif)
    np.testing.assert_allclose(read_image(tmp_path / "a.png"), np.rot90(PIXELS, -1) / 255)


def test_a_folder_skips_other_files_and_names_a_broken_one(tmp_path):
    Image.fromarray(PIXELS).save(tmp_path / "a.PNG")
    for other in ("notes.txt", "._a.PNG"):
        (tmp_path / other).write_text("not a picture")
    assert len(Photographs(folder=str(tmp_path)).load([])) == 1
    for content in (b"<html>", (tmp_path / "a.PNG").read_bytes()[:50]):
        (tmp_path / "b.png").write_bytes(content)
        with pytest.raises(ValueError, match=r"b\.png cannot be read as an image"):
            Photographs(folder=str(tmp_path)).load([])


def test_patches_cover_every_place_of_every_image():
    rows = patches([PIXELS, PIXELS + 1], (2, 2), 400, hf.Key(0))
    assert len(np.unique(rows, axis=0)) == 2 * 6
    np.testing.assert_array_equal(rows - rows[:, :1], [[0, 20, 80, 100]] * 400)
    with pytest.raises(ValueError, match="at least 4 × 4"):
        patches([PIXELS], (4, 4), 1, hf.Key(0))
