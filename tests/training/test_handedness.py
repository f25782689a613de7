import numpy as np
import pytest

from ninesight.features.points import X, flip_points_vertically, mirror_points, reverse_points_in_time
from ninesight.features.vlad import VladEncoder
from ninesight.training.handedness import select_hand_transforms
from tests.features.blobs import extract_blob_points, trace_circle, trace_wave


@pytest.fixture(scope="module")
def circle_points():
    return extract_blob_points(trace_circle)


@pytest.fixture(scope="module")
def wave_points():
    return extract_blob_points(trace_wave)


def test_only_gestures_without_a_direction_are_mirrored(circle_points, wave_points):
    examples = {"spin cw": [circle_points], "hello": [wave_points], "point left": [flip_points_vertically(wave_points)]}
    transforms = select_hand_transforms(examples, VladEncoder([points for (points,) in examples.values()]))
    assert transforms["hello"] is mirror_points
    assert "point left" not in transforms
    transformed = transforms["spin cw"](circle_points)
    np.testing.assert_array_equal(transformed, mirror_points(reverse_points_in_time(circle_points)))
    assert transformed[:, X].mean() < 0 < circle_points[:, X].mean()


def test_gestures_that_differ_only_by_hand_are_not_mirrored(wave_points):
    examples = {"yes": [wave_points], "no": [mirror_points(wave_points)]}
    assert select_hand_transforms(examples, VladEncoder([*examples["yes"], *examples["no"]])) == {}


def test_a_circle_is_directed_if_its_reverse_is_another_label(circle_points, wave_points):
    examples = {"louder": [circle_points], "hello": [wave_points]}
    encoder = VladEncoder([circle_points, wave_points, mirror_points(wave_points)])
    assert select_hand_transforms(examples, encoder)["louder"] is mirror_points
    reversed_points = extract_blob_points(lambda progress: trace_circle(1 - progress))
    transforms = select_hand_transforms(examples | {"softer": [reversed_points]}, encoder)
    assert mirror_points not in (transforms["louder"], transforms["softer"])
