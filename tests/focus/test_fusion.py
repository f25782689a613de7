import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from ninesight.focus.fusion import fuse_masked_mean, fuse_mean, fuse_median, fuse_weighted_mean


def shift_views(views, shifts_px):
    """Each view shifted by its (dx, dy); NaN where it has no pixel."""
    offsets = [(dy, dx, 0)[: views.ndim - 1] for dx, dy in shifts_px]
    inside = [
        ndimage.shift(np.ones(view.shape), offset, order=1) > 0 for view, offset in zip(views, offsets, strict=True)
    ]
    values = [ndimage.shift(view.astype(float), offset, order=1) for view, offset in zip(views, offsets, strict=True)]
    return np.where(inside, values, np.nan)


@pytest.mark.parametrize(("fuse_views", "reduce_rays"), [(fuse_mean, np.nanmean), (fuse_median, np.nanmedian)])
@given(
    count=st.integers(1, 26),
    shape=st.sampled_from([(9, 70), (31, 17), (12, 20, 3), (1, 1)]),
    dtype=st.sampled_from([np.uint8, np.uint16]),
    seed=st.integers(0, 1000),
)
def test_fusion_follows_the_equation_with_its_overlap_count(fuse_views, reduce_rays, count, shape, dtype, seed):
    rng, max_value = np.random.default_rng(seed), np.iinfo(dtype).max
    views = rng.integers(0, max_value, (count, *shape), dtype, endpoint=True)
    shifts_px = rng.integers(-160, 160, (count, 2)) / 16
    with warnings.catch_warnings(action="ignore"):  # pixels that no view covers
        expected = np.nan_to_num(reduce_rays(shift_views(views, shifts_px), axis=0))
    np.testing.assert_allclose(fuse_views(views, shifts_px), expected, atol=1.01)


@pytest.mark.parametrize("count", [9, 16, 17, 32, 33, 255])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_the_maximum_value_does_not_overflow(count, dtype):
    views = np.full((count, 6, 40), np.iinfo(dtype).max, dtype)
    shifts_px = np.linspace(0, 1.3, 2 * count).reshape(-1, 2) * np.arange(count)[:, None].clip(0, 1)
    for fused in fuse_mean(views, shifts_px), fuse_weighted_mean(views, shifts_px, np.full(views.shape, 255, np.uint8)):
        assert (fused == views[0]).all()


@pytest.mark.parametrize("count", [1, 4, 9, 255])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_masked_rays_are_excluded(count, dtype):
    rng = np.random.default_rng(count)
    views = rng.integers(0, np.iinfo(dtype).max, (count, 60, 90), dtype, endpoint=True)
    valid_mask = 255 * rng.integers(0, 2, views.shape, np.uint8)
    rays = np.ma.masked_array(views.astype(float), valid_mask == 0)
    np.testing.assert_allclose(fuse_masked_mean(views, valid_mask), rays.mean(axis=0).filled(0), atol=0.51)
    median = fuse_median(views, np.zeros((count, 2)), valid_mask)
    np.testing.assert_allclose(median, np.ma.median(rays, axis=0).filled(0), atol=0.51)


def test_weights_are_shifted_with_their_rays():
    views, weights = np.full((2, 4, 12), 100, np.uint8), np.full((2, 4, 12), 255, np.uint8)
    views[1, :, 3], weights[1, :, 3], views[1, :, 7] = 0, 0, 200
    fused = fuse_weighted_mean(views, np.array([[0, 0], [2, 0]]), weights)
    assert fused[0].tolist() == [100] * 9 + [150, 100, 100]
