import cv2
import numpy as np
import pytest

from ninesight.tracking.flow import FlowEstimator, FlowParameters
from ninesight.tracking.flow_segmentation import FlowSegmenter

WALL, HAND = (cv2.resize(each, (300, 300)) for each in np.random.default_rng(0).integers(0, 255, (2, 50, 50), np.uint8))
SIDE_PX, FPS = 132, 15


def measure_flow(hand_xs_px, pan_px=0, wall=WALL):
    """A 40 px square at each of `hand_xs_px` in the image, while the wall moves left by `pan_px` a frame."""
    estimator, frames = FlowEstimator(FlowParameters()), []
    for index, x_px in enumerate(hand_xs_px):
        image = wall[:SIDE_PX, index * pan_px :][:, :SIDE_PX].copy()
        image[70:110, x_px : x_px + 40] = HAND[:40, :40]
        frames.append(estimator.add_image(index / FPS, image))
    return frames[1:]


@pytest.mark.parametrize(("pan_px", "wall"), [(0, WALL), (3, WALL), (0, np.full_like(WALL, 128))])
def test_velocity_is_relative_to_the_background(pan_px, wall):
    cells = measure_flow([40, 42, 44], pan_px, wall)[-1].cells
    velocity_px, background_px = (
        np.average(cells[name], weights=cells["weight"] ** 3) * SIDE_PX / FPS
        for name in ("velocity", "background_velocity")
    )
    assert velocity_px == pytest.approx(2 + pan_px, abs=0.5)
    assert background_px == pytest.approx(-pan_px, abs=0.2)


@pytest.mark.parametrize(
    ("hand_xs_px", "expected_spans"),
    [
        ([10] * 12, []),
        ([*range(10, 40, 3), *[37] * 12, *range(40, 70, 3)], [(1, 9), (22, 31)]),  # a pause
        ([*range(50, 80, 3), *range(0, 30, 3)], [(1, 9), (11, 19)]),  # a cut, as when a video repeats
    ],
)
def test_movements_end_at_a_pause_or_a_cut(hand_xs_px, expected_spans):
    segmenter = FlowSegmenter()
    segments = filter(None, [*map(segmenter.add_frame, measure_flow(hand_xs_px)), segmenter.end_segment()])
    assert [(round(each.start_s * FPS), round(each.end_s * FPS)) for each in segments] == expected_spans
