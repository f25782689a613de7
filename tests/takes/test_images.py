import numpy as np
import pytest
from PIL import Image, ImageOps

from ninesight import InputError
from ninesight.takes import read_image

RAMP = np.add.outer(np.arange(48), 3 * np.arange(64)).astype(np.uint8)


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_is_applied(tmp_path, suffix, orientation):
    stored = Image.fromarray(RAMP)
    stored.getexif()[274] = orientation
    stored.save(path := tmp_path / f"a{suffix}", exif=stored.getexif())
    np.testing.assert_allclose(read_image(path), np.array(ImageOps.exif_transpose(stored), int), atol=2)


def test_white_is_zero_16_bit_tiff_is_inverted(tmp_path):
    Image.fromarray(RAMP * np.uint16(257)).save(tmp_path / "a.tif", tiffinfo={262: 0})
    assert (read_image(tmp_path / "a.tif") == 65535 - RAMP * np.uint16(257)).all()


def test_tiff_stack_is_rejected_and_thumbnail_is_ignored(tmp_path):
    image = Image.fromarray(RAMP)
    image.save(tmp_path / "stack.tif", save_all=True, append_images=[image])
    with pytest.raises(InputError, match="several frames"):
        read_image(tmp_path / "stack.tif")
    image.save(tmp_path / "photo.tif", save_all=True, append_images=[image.reduce(4)])
    assert (read_image(tmp_path / "photo.tif") == RAMP).all()


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif", ".webp"])
@pytest.mark.parametrize("orientation", [2, 3, 5, 6, 8])
def test_sensor_pixels_ignore_exif_orientation(tmp_path, suffix, orientation):
    stored = Image.fromarray(RAMP)
    stored.getexif()[274] = orientation
    stored.save(path := tmp_path / f"a{suffix}", exif=stored.getexif(), lossless=True)
    np.testing.assert_allclose(read_image(path, apply_exif=False), RAMP.astype(int), atol=2)


@pytest.mark.parametrize(
    ("suffix", "mode"), [(".png", "RGBA"), (".png", "LA"), (".tif", "RGBA"), (".tif", "LA"), (".webp", "RGBA")]
)
def test_alpha_is_composited_over_the_background(tmp_path, suffix, mode):
    image = Image.new("L", (3, 2), 200).convert(mode)
    image.putalpha(Image.fromarray(np.array([[0, 51, 255]] * 2, np.uint8)))
    image.save(path := tmp_path / f"a{suffix}", lossless=True, exact=True)
    assert read_image(path)[0].tolist() == [0, 40, 200]
    assert read_image(path, background=1)[0].tolist() == [255, 244, 200]


@pytest.mark.parametrize(("suffix", "mode"), [(".png", "L"), (".png", "P"), (".gif", "P")])
def test_colour_key_is_transparent(tmp_path, suffix, mode):
    image = Image.fromarray(np.array([[90, 200]] * 2, np.uint8)).convert(mode)
    image.save(path := tmp_path / f"a{suffix}", transparency=90)
    assert read_image(path)[0].tolist() == [0, 200]
