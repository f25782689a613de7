import cv2
import numpy as np

from ninesight.features.depth_filter import PlaneCrop, compute_neighbourhood, fill_holes, select_hand_points
from ninesight.features.paper_settings import DepthFilterSettings
from ninesight_calibration.camera import Camera


def test_a_hole_gets_the_depth_of_pixels_with_a_similar_grey_level():
    expected, guide = np.full((30, 60), 3000, np.uint16), np.full((30, 60), 200, np.uint8)
    expected[:, :20], guide[:, :20] = 1500, 60
    depth_map = expected.copy()
    depth_map[:, 18:45] = 0
    assert (fill_holes(depth_map, guide) == expected).all()
    assert not fill_holes(0 * depth_map, guide).any()


def test_holes_in_a_real_depth_map_are_filled_and_erased_depths_are_recovered(real_data):
    guide = cv2.imread(str(real_data / "kinect-rgbd/0000000000.jpg"), cv2.IMREAD_GRAYSCALE)
    depth_map = cv2.imread(str(real_data / "kinect-rgbd/0000000000_depth.png"), cv2.IMREAD_UNCHANGED)
    erased = (np.indices(depth_map.shape) // 12 % 4 == 0).all(axis=0) & (depth_map > 0)
    filled = fill_holes(depth_map * ~erased, guide)
    assert filled.all() and (filled == depth_map)[~erased & (depth_map > 0)].all()
    assert np.mean(abs(filled.astype(int) - depth_map)[erased] <= 100) > 0.97


def test_the_papers_filter_requires_fifteen_neighbours_in_the_frame_at_the_hands_depth():
    def make_cluster(t, y, x, count):
        return [(t, y + index // 4, x + index % 4) for index in range(count)]

    depth_map = np.full((100, 100), 2090, np.uint16)
    depth_map[50:] = 2110
    clusters = *make_cluster(0, 10, 10, 16), *make_cluster(1, 10, 10, 15), *make_cluster(0, 70, 10, 16)
    points = np.array([*clusters, (0, 10, 24)], float)
    keep_mask = select_hand_points(points, lambda _: depth_map, 20_000, 2000, DepthFilterSettings(15, 20))
    assert keep_mask.tolist() == [True] * 16 + [False] * 32
    assert not len(select_hand_points(points[:0], lambda _: depth_map, 20_000, 2000, DepthFilterSettings()))


def test_defaults_equal_the_papers_at_high_density_and_are_relaxed_at_low_density():
    assert compute_neighbourhood(DepthFilterSettings(), 0.05) == (15, 20)
    assert compute_neighbourhood(DepthFilterSettings(), 4e-4) == (2, (2 / 4e-4) ** 0.5)
    assert compute_neighbourhood(DepthFilterSettings(7, 33), 4e-4) == (7, 33)


def test_a_crop_maps_the_hand_to_its_position_in_the_array_view():
    array = Camera(name="array", resolution=(160, 120), focal_px=(200, 200), centre_px=(79.5, 59.5))
    sensor = Camera(
        name="depth", resolution=(640, 480), focal_px=(525, 525), centre_px=(320, 240), position_mm=(0, 150, 0)
    )
    hand_mm, image = np.array([200.0, -100, 2000]), np.zeros((480, 640), np.uint8)
    cv2.circle(image, np.rint(sensor.project_points(hand_mm)).astype(int).tolist(), 12, 255, -1)
    crop = PlaneCrop(sensor, array, 2000)
    for cropped in (crop.crop_image(image) > 127, crop.crop_depth_map(image.astype(np.uint16))):
        assert np.allclose(np.argwhere(cropped).mean(axis=0)[::-1], array.project_points(hand_mm), atol=0.7)
