"""The flow recogniser's features: soft histograms of the directions in which a movement's cells move.

Position, size, speed and duration are normalised by the movement's own moments. The histograms of the cells describe
several limbs, and need no coherent hand. Those of the cells' mean path are less noisy, and keep the order of strokes.
"""

from typing import TYPE_CHECKING, ClassVar, Literal

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter1d

from ninesight.focus.arrays import Float32Array
from ninesight.focus.parameters import Parameters
from ninesight.tracking.flow import FlowCells, FlowParameters
from ninesight.tracking.parameters import AnalysisParameters

if TYPE_CHECKING:  # the daemon would need 16 MB for the onnx package
    from ninesight.common.onnx_graph import Graph

_DIRECTIONS = np.exp(2j * np.pi * np.arange(8) / 8)
_DIRECTION_CONCENTRATION = 4.0  # of the von Mises kernel
_BIN_SIGMA = 0.6  # as a fraction of the bins' spacing
_PATH_RATE_HZ, _PATH_SIGMA_S = 30, 0.04
_MAX_PATH_LENGTH = 300
_LAGS = (0.08, 0.06), (0.25, 0.1), (0.55, 0.2)  # mean and sigma, as fractions of the movement's duration
_TRIM_FRACTION = 0.02  # of the motion, which lies before progress 0 and after progress 1
_NOISE_FLOOR_FRACTION = 0.3  # of the strongest weights; parallax and compression give many weak cells
_EPSILON = 1e-12


class FlowFeatures(Parameters, frozen=True):
    """Every parameter that shapes the model's input. The model file stores this object."""

    column_count: ClassVar[int] = len(_DIRECTIONS) * (5 * 9 + 8 + 3 * 7 + 3 * 4 + len(_LAGS) * len(_DIRECTIONS))

    method: Literal["flow"] = "flow"
    flow: FlowParameters = FlowParameters()
    analysis: AnalysisParameters = AnalysisParameters()  # only for the displayed view


class DescriptorEncoder:
    """The counterpart of VladEncoder: the mean of the input's rows, each a descriptor of the same movement."""

    input_shape = ("points", FlowFeatures.column_count)

    def __call__(self, descriptors: Float32Array) -> Float32Array:
        return descriptors.mean(axis=0)

    def add_to_graph(self, graph: Graph, input_name: str) -> str:
        return graph("ReduceMean", input_name, [0])


def describe_cells(cells: FlowCells) -> Float32Array:
    """A (1, column_count) unit vector: the square roots of five histograms, with equal weights."""
    cells = cells.copy()
    noise_floor = _NOISE_FLOOR_FRACTION * np.quantile(cells["weight"], 0.98)
    cells["weight"] = np.maximum(cells["weight"] - noise_floor, 0.05 * cells["weight"])
    times_s, frame_indices = np.unique(cells["time_s"], return_inverse=True)
    intervals_s = np.diff(times_s, prepend=2 * times_s[0] - times_s[1] if len(times_s) > 1 else times_s[0] - 1)
    # The image path stays right when the hand travels with a turning camera.
    path, image_path = (
        _compute_mean_path(cells, velocities, frame_indices, intervals_s)
        for velocities in (cells["velocity"], cells["velocity"] + cells["background_velocity"])
    )
    histograms = (
        *_compute_cell_histograms(cells, frame_indices, times_s, intervals_s),
        _compute_speed_histogram(path, 7),
        _compute_speed_histogram(image_path, 4),
        _compute_pair_histogram(path),
    )
    vector = np.concatenate([each.ravel() / (each.sum() + _EPSILON) for each in histograms]) / len(histograms)
    return np.sqrt(vector[None], dtype=np.float32)


def _compute_cell_histograms(
    cells: FlowCells, frame_indices: NDArray, times_s: NDArray, intervals_s: NDArray
) -> tuple[NDArray, NDArray]:
    """Direction by progress by position, and direction by finer progress."""
    weights = cells["weight"].astype(float) ** 2
    weights *= np.minimum(_normalize_speeds(cells["velocity"], weights), 1)
    # Compressed, so that a frame counts little more for a larger or more contrasting hand.
    masses = np.bincount(frame_indices, weights)
    weights *= (intervals_s / np.sqrt(masses + 0.3 * masses.mean()))[frame_indices]
    progress = _normalize_times(times_s, np.bincount(frame_indices, weights))
    offsets = cells["position"] - np.average(cells["position"], weights=weights)
    offsets /= np.sqrt(np.average(abs(offsets) ** 2, weights=weights)) + _EPSILON
    regions = _bin_softly(offsets.real, -1, 1, 3)[:, :, None] * _bin_softly(offsets.imag, -1, 1, 3)[:, None]
    joint = (_bin_directions(cells["velocity"]) * weights[:, None])[:, :, None] * regions.reshape(-1, 1, 9)
    by_frame = np.add.reduceat(joint, np.searchsorted(frame_indices, np.arange(len(times_s))))
    return (
        np.tensordot(_bin_softly(progress, 0, 1, 5).T, by_frame, 1),
        _bin_softly(progress, 0, 1, 8).T @ by_frame.sum(axis=2),
    )


def _compute_mean_path(cells: FlowCells, velocities: NDArray, frame_indices: NDArray, intervals_s: NDArray) -> NDArray:
    """Displacements at a uniform rate: each frame's mean of `velocities`, shrunk where the evidence is weak."""
    evidence = cells["weight"].astype(float) ** 3
    weights = evidence * np.sqrt(abs(cells["velocity"]) + _EPSILON)  # favours the fingertip over the forearm
    means = np.zeros(len(intervals_s), complex)
    np.add.at(means, frame_indices, weights * velocities)
    masses = np.bincount(frame_indices, evidence)
    displacements = means / np.bincount(frame_indices, weights) * masses / (masses + 0.03) * intervals_s
    times_s = np.r_[0, np.cumsum(intervals_s)]
    uniform_s = np.linspace(0, times_s[-1], min(round(times_s[-1] * _PATH_RATE_HZ) + 2, _MAX_PATH_LENGTH))
    path = np.diff(np.interp(uniform_s, times_s, np.r_[0, np.cumsum(displacements)]))
    return gaussian_filter1d(path, _PATH_SIGMA_S * _PATH_RATE_HZ)


def _compute_speed_histogram(path: NDArray, progress_bin_count: int) -> NDArray:
    """Direction by speed by progress. Speed separates a stroke from the hand's way into and out of the view."""
    directions, speeds, progress = _analyze_path(path)
    speed_bins, progress_bins = (
        _bin_softly(np.log(speeds), -1.2, 0.4, 3),
        _bin_softly(progress, 0, 1, progress_bin_count),
    )
    return np.einsum("td,ts,tp->dsp", directions, speed_bins, progress_bins)


def _compute_pair_histogram(path: NDArray) -> NDArray:
    """How often each direction follows each other after each lag, wherever in the movement that occurs."""
    directions, _, progress = _analyze_path(path)
    lags = progress - progress[:, None]
    kernels = np.array([np.exp(-0.5 * ((lags - mean) / sigma) ** 2) * (lags > 0) for mean, sigma in _LAGS])
    return directions.T @ kernels @ directions


def _analyze_path(path: NDArray) -> tuple[NDArray, NDArray, NDArray]:
    """Each sample's weighted direction bins, relative speed and progress."""
    speeds = _normalize_speeds(path, np.ones(len(path)))
    progress = _normalize_times(np.arange(len(path)), np.minimum(speeds, 1) ** 2)
    return _bin_directions(path) * np.minimum(speeds, 0.6)[:, None], speeds, progress


def _normalize_speeds(velocities: NDArray, weights: NDArray) -> NDArray:
    """Relative to the speed-weighted mean speed, which pauses do not lower."""
    speeds = abs(velocities).astype(float) + _EPSILON
    return speeds / np.average(speeds, weights=weights * speeds)


def _normalize_times(times: NDArray, masses: NDArray) -> NDArray:
    start, end = np.interp([_TRIM_FRACTION, 1 - _TRIM_FRACTION], np.cumsum(masses) / masses.sum(), times)
    return (times - start) / (end - start + _EPSILON)


def _bin_directions(velocities: NDArray) -> NDArray:
    cosines = np.outer(velocities / (abs(velocities) + _EPSILON), _DIRECTIONS.conj()).real
    return _normalize_rows(np.exp(_DIRECTION_CONCENTRATION * cosines))


def _bin_softly(values: NDArray, first: float, last: float, bin_count: int) -> NDArray:
    indices = (values.clip(first, last) - first) / (last - first) * (bin_count - 1)
    return _normalize_rows(np.exp(-0.5 * ((indices[:, None] - np.arange(bin_count)) / _BIN_SIGMA) ** 2))


def _normalize_rows(matrix: NDArray) -> NDArray:
    return matrix / matrix.sum(axis=1, keepdims=True)
