import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

from ninesight import InputError, detect_stips
from ninesight.stips.detect import StipStream
from ninesight.stips.points import concatenate_stips
from ninesight.stips.settings import DEFAULT_SETTINGS, StipSettings
from tests.stips.oracle import ReferenceScale
from tests.stips.stip2 import compute_stip2_points, match_points, measure_agreement

NO_THRESHOLD = StipSettings(threshold=0)


def make_noise_video(shape, blur=(1.5, 2.5, 2.5)):
    volume = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=shape), blur)
    return np.clip(128 + 50 * volume / volume.std(), 0, 255).astype(np.uint8)


@pytest.mark.parametrize(("sigma2", "tau2"), [(4, 2), (8, 4), (16, 4), (32, 2), (64, 2), (128, 4)])
def test_points_responses_and_descriptors_match_the_oracle(sigma2, tau2):
    zoom = 1 if sigma2 <= 8 else 2 if sigma2 <= 32 else 4
    video = make_noise_video((44, 47 * zoom, 61 * zoom), (1.5, 2.5 * zoom, 2.5 * zoom))
    stips, oracle = detect_stips(video, StipSettings(threshold=7e-10)), ReferenceScale(video, sigma2, tau2)
    stips = stips[(stips.points[:, 3] == sigma2) & (stips.points[:, 4] == tau2)]
    expected = oracle.find_peaks(7e-10)
    expected = expected[((expected[:, 1:] >= 5) & (expected[:, 1:] < np.array(video.shape[1:]) - 5)).all(axis=1)]
    distances = abs(stips.points[:, None, :3] - expected) / (1, zoom, zoom)
    matched = (distances <= 1).all(axis=-1)
    assert len(expected) >= 5
    assert matched.any(axis=0).mean() >= 0.9
    assert matched.any(axis=1).mean() >= 0.9
    expected_responses = ndimage.map_coordinates(oracle.response, (stips.points[:, :3] / (1, 2 * zoom, 2 * zoom)).T)
    np.testing.assert_allclose(stips.responses, expected_responses, rtol=0.15)
    compute_descriptor = oracle.build_descriptor_function()
    np.testing.assert_allclose(stips.descriptors, [compute_descriptor(*point[:3]) for point in stips.points], atol=0.02)


def test_default_points_agree_with_a_dense_computation_of_the_original_tool():
    video = make_noise_video((36, 70, 90), (2, 3, 3)) // 4  # at this contrast the threshold rejects some maxima
    assert measure_agreement(match_points(detect_stips(video).points, compute_stip2_points(video))) >= 0.7


def test_subsampling_in_time_preserves_points_and_descriptors():
    video, settings = make_noise_video((61, 70, 90)), replace(DEFAULT_SETTINGS, levels=1, tau2=(4.0,))
    actual, expected = detect_stips(video, settings), detect_stips(video, replace(settings, min_subsampled_tau2=9))
    matched = (abs(actual.points[:, None] - expected.points) <= 1).all(axis=-1)
    actual_indices, expected_indices = np.nonzero(matched)
    assert measure_agreement(matched) >= 0.8
    assert (actual.points[actual_indices, 0] == expected.points[expected_indices, 0]).mean() >= 0.8
    assert abs(actual.descriptors[actual_indices] - expected.descriptors[expected_indices]).mean() < 0.03


@pytest.mark.parametrize("settings", [DEFAULT_SETTINGS, StipSettings(0, 2, (1.0, 9.0), 0.5, (18.0, 9.0))])
@pytest.mark.parametrize("frame_count", [15, 32, 49])
def test_results_do_not_depend_on_how_frames_are_batched(settings, frame_count):
    video = make_noise_video((frame_count, 51, 65))
    expected, stream = detect_stips(video, settings), StipStream(video.shape[1:], settings)
    one_by_one = [*map(stream.update, video), stream.finish()]
    buffer = np.empty_like(video[0])  # a source may reuse its buffer for every frame
    in_batches = StipStream(video.shape[1:], settings).follow(np.positive(frame, out=buffer) for frame in video)
    assert len(expected)
    for parts in one_by_one, in_batches:
        actual = concatenate_stips(parts)
        actual_order, expected_order = np.lexsort(actual.points.T), np.lexsort(expected.points.T)
        np.testing.assert_array_equal(actual.points[actual_order], expected.points[expected_order])
        np.testing.assert_array_equal(actual.descriptors[actual_order], expected.descriptors[expected_order])


@pytest.mark.parametrize("sigma2", [4, 8])
def test_subsampling_by_two_preserves_the_response(sigma2):
    video = make_noise_video((20, 64, 64))
    full, even = (
        ReferenceScale(video, sigma2, 2, stride=1).response[:, ::2, ::2],
        ReferenceScale(video, sigma2, 2).response,
    )
    assert abs(full - even)[:, 6:-6, 6:-6].max() < 0.03 * full.max()


@pytest.mark.parametrize(("step", "flow_bin"), [((0, 1), 0), ((1, 0), 1), ((0, -1), 2), ((-2, 0), 3)])
def test_translation_votes_for_the_matching_flow_bin(step, flow_bin):
    texture = make_noise_video((1, 96, 96), (0, 2, 2))[0]
    video = np.stack([np.roll(texture, np.multiply(step, t), (0, 1)) for t in range(30)])
    video[15:] = video[15:] * 0.8  # steady motion has no corner in time
    stips = detect_stips(video, StipSettings(threshold=0, levels=1))
    fractions = stips.descriptors[:, 72:].reshape(-1, 18, 5)[:, 8:10].mean(axis=(0, 1))
    assert fractions.argmax() == flow_bin
    assert fractions[flow_bin] > 0.8


@pytest.mark.parametrize("edge_bin", range(4))
def test_static_edges_vote_for_the_matching_gradient_bin_and_the_static_flow_bin(edge_bin):
    y, x = np.mgrid[:80, :80]
    angle = edge_bin * np.pi / 4
    video = np.tile(128 + 60 * np.sin(0.4 * (x * np.cos(angle) + y * np.sin(angle))), (24, 1, 1))
    video[11:13, 37:43, 37:43] += 60  # a flash, which creates a point
    stips = detect_stips(video.astype(np.uint8), StipSettings(threshold=1e-12, levels=1))
    assert stips.descriptors[:, :72].reshape(-1, 4).mean(axis=0)[edge_bin] > 0.85
    assert stips.descriptors[:, 72:].reshape(-1, 5).mean(axis=0)[4] > 0.8


def test_a_direction_reversal_is_located_in_space_and_time():
    video = np.zeros((40, 64, 96), np.uint8)
    for t in range(40):
        video[t, 28:37, 50 - abs(t - 20) : 59 - abs(t - 20)] = 255
    stips = detect_stips(video)
    t, y, x = stips.points[stips.responses.argmax(), :3]
    assert (t, round(y)) == (20, 32)
    assert abs(x - 54) <= 4


def test_each_cell_sums_to_one_even_outside_the_image():
    descriptors = detect_stips(make_noise_video((20, 40, 40)), NO_THRESHOLD).descriptors
    np.testing.assert_allclose(descriptors[:, :72].reshape(-1, 4).sum(axis=1), 1, rtol=1e-5)
    np.testing.assert_allclose(descriptors[:, 72:].reshape(-1, 5).sum(axis=1), 1, rtol=1e-5)


def test_a_periodic_stream_gives_periodic_results_in_constant_memory():
    video, stream, periods, memory = make_noise_video((20, 48, 48)), StipStream((48, 48)), [], []
    arrays = [tracemalloc.DomainFilter(True, np.lib.tracemalloc_domain)]
    tracemalloc.start()
    for _ in range(12):
        periods = [*periods[:3], np.vstack([stream.update(frame).descriptors for frame in video])]
        memory.append(sum(trace.size for trace in tracemalloc.take_snapshot().filter_traces(arrays).traces))
    tracemalloc.stop()
    assert len(periods[2])
    np.testing.assert_array_equal(periods[2], periods[3])
    assert memory[-1] == memory[4]


@pytest.mark.parametrize("shape", [(0, 20, 20), (1, 20, 20), (2, 1, 1), (30, 3, 200)])
def test_a_video_too_small_for_a_point_has_none(shape):
    stips = detect_stips(np.random.default_rng(0).integers(0, 256, shape, np.uint8), NO_THRESHOLD)
    assert (stips.points.shape, stips.descriptors.shape) == ((0, 5), (0, 162))


def test_a_static_video_has_no_points():
    assert not len(detect_stips(np.repeat(make_noise_video((1, 60, 60)), 20, axis=0), NO_THRESHOLD))


@pytest.mark.parametrize("video", [np.zeros((9, 20, 20)), np.zeros((9, 20, 20, 3), np.uint8)])
def test_other_dtypes_and_shapes_are_rejected(video):
    with pytest.raises(InputError, match="uint8 video"):
        detect_stips(video)
