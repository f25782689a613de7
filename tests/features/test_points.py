import numpy as np
import pytest

from ninesight.features.points import flip_points_vertically, mirror_points, reverse_points_in_time
from ninesight.features.vlad import VladEncoder
from ninesight.features.volumes import VOLUME_SHAPE
from tests.features.blobs import extract_blob_points, trace_circle, trace_wave


@pytest.mark.parametrize(
    ("transform", "transformed_trajectory"),
    [
        (mirror_points, lambda progress: np.multiply(trace_circle(progress), (-1, 1))),
        (flip_points_vertically, lambda progress: np.multiply(trace_circle(progress), (1, -1))),
        (reverse_points_in_time, lambda progress: trace_circle(1 - progress)),
    ],
)
def test_transforming_points_approximates_transforming_the_video(transform, transformed_trajectory):
    points, wave_points = extract_blob_points(trace_circle), extract_blob_points(trace_wave)
    encoder = VladEncoder([points, wave_points, mirror_points(wave_points)])
    expected = encoder(extract_blob_points(transformed_trajectory))
    assert encoder(transform(points)) @ expected > encoder(points) @ expected + 0.2
    np.testing.assert_array_equal(transform(transform(points)), points)


def test_motion_outside_the_mask_gives_no_points():
    motion_mask = np.zeros(VOLUME_SHAPE, np.uint8)
    motion_mask[..., :56] = 255
    assert len(extract_blob_points(trace_wave))
    assert not len(extract_blob_points(trace_wave, motion_mask))
