import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ninesight_edge.resize import downscale_depth, downscale_image

SIDE_LENGTHS = st.integers(1, 70)


def compute_area_means(image, size):
    upsampled = image.astype(float).repeat(size[1], axis=0)
    row_means = upsampled.reshape(size[1], -1, *image.shape[1:]).mean(axis=1).repeat(size[0], axis=1)
    return row_means.reshape(size[1], size[0], -1, *image.shape[2:]).mean(axis=2)


@given(
    SIDE_LENGTHS,
    SIDE_LENGTHS,
    SIDE_LENGTHS,
    SIDE_LENGTHS,
    st.sampled_from([(), (3,)]),
    st.sampled_from([np.uint8, np.uint16]),
)
def test_each_pixel_is_the_mean_of_its_area(height, width, new_height, new_width, channels, dtype):
    image = np.random.default_rng(0).integers(0, np.iinfo(dtype).max, (height, width, *channels), dtype, True)
    downscaled = downscale_image(image, (new_width, new_height))
    assert downscaled.dtype == dtype
    assert np.abs(downscaled - compute_area_means(image, (new_width, new_height))).max() < 0.52


@pytest.mark.parametrize("shape", [(768, 1024), (240, 320), (1080, 1440, 3), (243, 325)])
def test_agrees_with_opencv_on_a_view_with_padded_rows(shape):
    image = np.random.default_rng(1).integers(0, 256, shape, np.uint8)
    padded = np.concatenate([image, image], axis=1)[:, : shape[1]]
    expected = cv2.resize(image, (160, 120), interpolation=cv2.INTER_AREA)
    assert np.abs(downscale_image(padded, (160, 120)).astype(int) - expected).max() <= 1


def test_halving_matches_the_general_case():
    grey = np.random.default_rng(2).integers(0, 256, (24, 32), np.uint8)
    assert np.array_equal(downscale_image(grey, (16, 12)), downscale_image(grey[..., None], (16, 12))[..., 0])


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_maximum_level_does_not_overflow(dtype):
    white = np.iinfo(dtype).max
    assert (downscale_image(np.full((1001, 1333), white, dtype), (160, 120)) == white).all()


def test_image_of_requested_size_is_not_copied():
    image = np.zeros((12, 16), np.uint16)
    assert downscale_image(image, (16, 12)) is image
    assert downscale_depth(image, (16, 12)) is image


def test_depth_is_sampled_at_centres_and_never_blended():
    depth_mm = np.random.default_rng(3).choice(np.array([0, 900, 2100], np.uint16), (48, 63))
    assert np.array_equal(downscale_depth(depth_mm, (21, 16)), depth_mm[1::3, 1::3])
    assert set(np.unique(downscale_depth(depth_mm, (20, 15)))) == {0, 900, 2100}
