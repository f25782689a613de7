import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from ninesight.focus.warp import BandWarp, PlaneWarp
from ninesight_calibration.camera import Camera

TARGET = Camera(name="target", resolution=(203, 150), focal_px=(250, 250), centre_px=(101, 75))


@given(
    roll_rad=st.sampled_from([0, 0.01, -0.05, 0.3, 3.1]),
    size=st.sampled_from([(203, 150), (100, 74), (500, 370)]),
    channels=st.sampled_from([(), (3,), (4,)]),
    dtype=st.sampled_from([np.uint8, np.uint16]),
    seed=st.integers(0, 1000),
)
def test_each_pixel_is_sampled_at_its_projection(roll_rad, size, channels, dtype, seed):
    rng, max_value = np.random.default_rng(seed), np.iinfo(dtype).max
    pose = {"rotation_rad": (*rng.normal(0, 0.01, 2), roll_rad), "position_mm": tuple(rng.normal(0, 50, 3))}
    source = TARGET.scale_to_size(size).model_copy(update=pose | {"distortion": (-0.02, 0, 0, 0, 0)})
    image = rng.integers(0, max_value, size[::-1] + channels, dtype, endpoint=True)
    warp, source_px = (
        PlaneWarp(source, TARGET, 2000),
        source.project_points(2000 * TARGET.unproject_pixels(TARGET.make_pixel_grid())),
    )

    layers = np.moveaxis(np.atleast_3d(image).astype(float), 2, 0)
    expected = np.dstack(
        [ndimage.map_coordinates(each, source_px.T[::-1], order=1, mode="nearest").T for each in layers]
    )
    margin_px = np.minimum(source_px + 0.5, np.array(size) - 0.5 - source_px).min(axis=-1)
    assert np.mean((warp.valid_mask > 0) != (margin_px > 0)) < 0.001
    assert abs(np.atleast_3d(warp(image)) - expected)[margin_px > 0].max() < 0.04 * max_value


@given(
    roll_rad=st.sampled_from([0, 0.02, -0.05, 0.3]),
    channels=st.sampled_from([(), (3,)]),
    dtype=st.sampled_from([np.uint8, np.uint16]),
    seed=st.integers(0, 1000),
)
def test_sharing_taps_moves_no_sample_by_a_tenth_of_a_pixel(roll_rad, channels, dtype, seed):
    rng, max_value = np.random.default_rng(seed), np.iinfo(dtype).max
    pose = {"rotation_rad": (*rng.normal(0, 0.01, 2), roll_rad), "position_mm": (*rng.normal(0, 80, 2), 0)}
    source = TARGET.model_copy(update=pose)
    image = rng.integers(0, max_value, (150, 203, *channels), dtype, endpoint=True)
    exact, shared = (warp_type(source, TARGET, 2000) for warp_type in (PlaneWarp, BandWarp))
    errors = abs(shared(image) - exact(image).astype(int))[exact.valid_mask > 0]
    assert errors.max() < 0.1 * max_value and errors.mean() < 0.02 * max_value


def test_a_camera_that_faces_away_has_no_valid_pixels():
    warp = PlaneWarp(TARGET.model_copy(update={"rotation_rad": (0, 2.0, 0)}), TARGET, 2000)
    assert not warp.valid_mask.any()
    assert warp(np.zeros((150, 203), np.uint8)).shape == warp.valid_mask.shape
