import numpy as np
import pytest

from ninesight_edge.pixels import convert_to_uint8

RAMP = np.tile(np.arange(256, dtype=np.uint16).repeat(2), (8, 1))


@pytest.mark.parametrize(("offset", "gain"), [(0, 257), (0, 16), (0, 1), (0, 37), (3, 64), (5760, 1.5), (29315, 0.5)])
def test_grey_levels_do_not_depend_on_offset_or_gain(offset, gain):
    converted = convert_to_uint8((offset + RAMP * gain).astype(np.uint16))
    assert abs(converted.astype(int) - RAMP).max() <= 2


def test_hot_pixels_and_black_borders_do_not_widen_the_range():
    counts = 5760 + RAMP
    counts[4, 100], counts[:2] = 16000, 0
    assert abs(convert_to_uint8(counts)[6].astype(int) - RAMP[6]).max() <= 1


def test_noise_in_a_uniform_scene_is_not_stretched_to_full_contrast():
    counts = np.random.default_rng(0).integers(8000, 8004, (32, 32)).astype(np.uint16)
    assert np.ptp(convert_to_uint8(counts)) <= 12
