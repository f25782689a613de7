import cv2
import numpy as np
import pytest

from ninesight import InputError
from ninesight.objects.lens_grid import apply_flat_field, find_grid
from ninesight.simulate.microlens import render_integral_image
from ninesight.takes import read_image
from tests.objects.conftest import render_object

CENTRE = 11.3 + 7.7j  # of one lens


def render_lenslets(pitch_px, rotation_deg, hexagonal=False, soft=False, size=(400, 300)):
    y, x = np.mgrid[: size[1], : size[0]]
    z = (x + 1j * y - CENTRE) * np.exp(-1j * np.radians(rotation_deg)) / pitch_px
    rise, shifts = (3**0.5, (0, 0.5)) if hexagonal else (1, (0,))
    radius = np.min(
        [np.hypot((z.real + s + 0.5) % 1 - 0.5, (z.imag + (s + 0.5) * rise) % rise - rise / 2) for s in shifts], axis=0
    )
    rng = np.random.default_rng(0)
    scene = cv2.resize(rng.uniform(60, 230, (9, 9)), size, interpolation=cv2.INTER_CUBIC)
    response = 1 - 1.2 * radius**2 if soft else ((0.47 - radius) * pitch_px + 0.5).clip(0, 1)
    return (scene * response + rng.normal(5, 3, scene.shape)).clip(0, 255).astype(np.uint8)


@pytest.mark.parametrize("soft", [False, True])
@pytest.mark.parametrize(("pitch_px", "rotation_deg"), [(7.3, 0.4), (20, 0), (23.7, -2), (41.25, 5)])
def test_pitch_offset_and_rotation_have_subpixel_accuracy(pitch_px, rotation_deg, soft):
    grid = find_grid(render_lenslets(pitch_px, rotation_deg, soft=soft))
    assert grid.pitch_px == pytest.approx((pitch_px, pitch_px), abs=0.05)
    assert grid.rotation_deg == pytest.approx(rotation_deg, abs=0.08)
    steps = (complex(*grid.offset_px) - CENTRE) * np.exp(-1j * np.radians(rotation_deg)) / pitch_px
    assert abs(steps - np.round(steps)) * pitch_px < 0.4


def test_elemental_images_are_centred_and_upright():
    image = render_lenslets(23.7, -2)
    cells = find_grid(image).extract_elemental_images(image).astype(float)
    shapes = cells / cells.mean(axis=(1, 2), keepdims=True)
    assert cells.shape[1:] == (24, 24)
    assert abs(shapes - shapes.mean(axis=0)[::-1, ::-1]).mean() < 0.1


@pytest.mark.parametrize("occluded_fraction", [0, 0.5])
def test_the_pitch_is_not_biased_by_scene_parallax(occluded_fraction):
    grid = find_grid(render_integral_image(2, 9, occluded_fraction)[20:-7, 8:-9])
    assert grid.pitch_px == pytest.approx((73, 73), abs=0.1)
    assert grid.offset_px == pytest.approx((101, 89), abs=0.3)
    assert (grid.rows, grid.cols) == (4, 4)


def test_a_mosaic_with_no_borders_is_sliced_exactly():
    scene = np.pad(render_object(0, 0, 100), 3, constant_values=40)
    views = np.stack([scene[8 + 2 * row :, 8 + 2 * col :][:73, :73] for row, col in np.ndindex(5, 6)])
    mosaic = views.reshape(5, 6, 73, 73).swapaxes(1, 2).reshape(365, 438)
    np.testing.assert_array_equal(find_grid(mosaic).extract_elemental_images(mosaic), views)


@pytest.mark.parametrize("pitch_px", [9, 18, 50])
def test_a_hexagonal_grid_is_named(pitch_px):
    with pytest.raises(InputError, match="hexagonal"):
        find_grid(render_lenslets(pitch_px, 1, hexagonal=True))


@pytest.mark.parametrize("kind", ["noise", "blank", "tiny", "stripes", "slanted", "object"])
def test_an_image_without_a_lens_grid_is_rejected(kind):
    (y, x), noise = np.mgrid[:300, :300], np.random.default_rng(0).uniform(0, 9, (300, 300))
    image = {
        "noise": noise,
        "blank": 0 * noise,
        "tiny": noise[:1, :5],
        "stripes": 100 * (x % 20 < 10) + noise,
        "slanted": 100 * ((x + 0.05 * y) % 20 < 10) + noise,
        "object": render_object(1, 0, 300),
    }[kind]
    with pytest.raises(InputError, match="no square lens grid"):
        find_grid(image)


def test_a_flat_field_removes_the_lenses_shading():
    response = np.linspace(0.3, 1, 100).reshape(10, 10)
    image, flat = (np.rint(level * response + 100).astype(np.uint16) for level in (2000, 30000))
    assert np.ptp(apply_flat_field(image, flat, np.full((10, 10), 100, np.uint16))) <= 4


@pytest.mark.parametrize("name", ["Lightfield", "Radiometry"])
def test_the_pitch_of_a_real_microscope_matches_its_data_sheet(real_data, name):
    grid = find_grid(read_image(real_data / "lenslet-microscope" / f"{name}_GUVExperim1.tif"))
    assert grid.pitch_px == pytest.approx((15.385, 15.385), abs=0.05)
