from itertools import count

import cv2
import numpy as np
import pytest

from ninesight.common.frames import FrameSet
from ninesight.monitoring.calibration import CalibrationMonitor
from ninesight.monitoring.camera_filter import CameraFilter
from ninesight.monitoring.image_quality import detect_image_defect
from ninesight.simulate import Scene, Simulation, simulated_rig
from tests.daemon.harness import DARK_IMAGE
from tests.loopback import PERIOD_NS, TEXTURE, make_small_rig


def add_noise(image):
    return (image + np.random.default_rng(0).normal(0, 2, image.shape)).clip(0, 255).astype(np.uint8)


SCENE = cv2.resize(TEXTURE, (160, 120)).astype(float)
VIGNETTE = 1 - 0.3 * (np.linspace(-1, 1, 160) ** 2 + np.linspace(-1, 1, 120)[:, None] ** 2) / 2


@pytest.mark.parametrize(
    ("image", "expected"),
    [
        (SCENE, None),
        (SCENE / 10, None),
        (SCENE * 2, None),
        (SCENE / 50, "dark"),
        (np.full_like(SCENE, 16), "dark"),
        (SCENE * 9, "saturated"),
        (120 * VIGNETTE, "covered"),
    ],
)
def test_a_defect_is_distinguished_from_a_poor_image(image, expected):
    assert detect_image_defect(add_noise(image)) == expected


def test_a_dark_camera_is_named_and_excluded_until_it_recovers(monkeypatch):
    monkeypatch.setattr(CalibrationMonitor, "process_frame_set", lambda *_: None)  # these views have no parallax
    camera_filter, times_ns = CameraFilter(make_small_rig(), (160, 120), min_cameras=2), count(0, PERIOD_NS)

    def filter_for_one_second(views):
        return [camera_filter.filter_views(FrameSet(next(times_ns), views)) for _ in range(30)][-1]

    filtered_views = filter_for_one_second([DARK_IMAGE, TEXTURE, TEXTURE]).views
    assert [view is None for view in filtered_views] == [True, False, False]
    assert list(camera_filter.faults) == ["r0c0"]
    assert filter_for_one_second([DARK_IMAGE, None, TEXTURE]) is None
    assert all(view is not None for view in filter_for_one_second([TEXTURE] * 3).views)
    assert not camera_filter.faults


def test_a_misaligned_camera_is_named_and_excluded():
    rig = simulated_rig(kinect=False)
    views = list(Simulation(Scene(occluder="plant", cover=0.3), rig)[0].views)
    views[2] = np.roll(views[2], (4, 5), axis=(0, 1))
    camera_filter = CameraFilter(rig, (160, 120))
    for second in range(60):
        frame_set = camera_filter.filter_views(FrameSet(second * 10**9, views))
        if camera_filter.faults:
            break
    assert list(camera_filter.faults) == ["r0c2"]
    assert [view is None for view in frame_set.views] == [index == 2 for index in range(9)]
