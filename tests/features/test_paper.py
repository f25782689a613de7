import cv2
import numpy as np

from ninesight.features.paper import PaperFeatures
from ninesight.stips.detect import detect_stips


def render_bouncing_disc(fps, contrast=200):
    """Two seconds of images and their times. The disc reverses direction at one second."""
    times_s = np.arange(2 * fps + 1) / fps
    centres = [(round(16 * (20 + 30 * abs(time_s - 1))), 16 * 30) for time_s in times_s]
    images = [cv2.circle(np.zeros((60, 80), np.uint8), c, 16 * 5, contrast, -1, cv2.LINE_AA, 4) for c in centres]
    return images, times_s


def test_integral_is_the_mean_and_monocular_is_the_most_central_view():
    views = np.stack([np.full((24, 32), level, np.uint8) for level in (30, 0, 90)])
    shifts_px, valid_mask = np.array([(-2, 0), (np.nan, np.nan), (1, 0)]), np.full_like(views, 255)
    assert PaperFeatures(width_px=32).fuse_views(views, shifts_px, valid_mask)[12, [0, 16, 31]].tolist() == [30, 60, 90]
    image = PaperFeatures(modality="monocular", width_px=16).fuse_views(views, shifts_px, valid_mask)
    assert image.shape == (12, 16) and image[6, 8] == 90


def test_point_times_are_in_model_frames_at_any_input_rate():
    for fps in (15, 30, 60):
        stips = PaperFeatures(width_px=80).detect_points(*render_bouncing_disc(fps))
        assert stips.points[stips.responses.argmax(), 0] == 30


def test_low_contrast_motion_is_detected_without_a_threshold():
    images, times_s = render_bouncing_disc(30, contrast=6)
    assert len(PaperFeatures(width_px=80).detect_points(images, times_s)) > len(detect_stips(np.stack(images))) == 0
