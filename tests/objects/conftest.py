import cv2
import numpy as np
import pytest


def render_object(class_index, angle_deg, side=73):
    """A patterned disc on black, rotated in the image plane. Each class has its own pattern."""
    pattern = cv2.resize(
        np.random.default_rng(class_index).uniform(30, 240, (7, 7)), (side, side), interpolation=cv2.INTER_CUBIC
    )
    centre = (side - 1) / 2
    mask = np.hypot(*np.mgrid[:side, :side] - centre) < 0.45 * side
    rotated = cv2.warpAffine(pattern * mask, cv2.getRotationMatrix2D((centre, centre), angle_deg, 1), (side, side))
    return rotated.clip(0, 255).astype(np.uint8)


def render_objects(angles, class_indices=range(4)):
    pairs = [(class_index, angle) for class_index in class_indices for angle in angles]
    return np.stack([render_object(*pair) for pair in pairs]), np.array([class_index for class_index, _ in pairs])


def render_speckled_views(image, grid, occluded_fraction, object_px=2, occluder_px=7):
    """An array's views of an image, behind a nearer speckle."""
    rng = np.random.default_rng(0)
    field = cv2.GaussianBlur(rng.normal(size=image.shape), (0, 0), 1.2)
    is_occluded, speckle = (
        field < np.quantile(field, occluded_fraction),
        cv2.blur(rng.integers(30, 220, image.shape, np.uint8), (2, 2)),
    )
    steps = [np.array((row - grid[0] // 2, col - grid[1] // 2)) for row in range(grid[0]) for col in range(grid[1])]
    return [
        np.where(
            *(np.roll(layer, occluder_px * step, (0, 1)) for layer in (is_occluded, speckle)),
            np.roll(image, object_px * step, (0, 1)),
        )
        for step in steps
    ]


@pytest.fixture(scope="session")
def training_set():
    return render_objects(range(0, 90, 10))
