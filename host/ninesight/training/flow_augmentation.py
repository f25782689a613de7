"""Random variations of a movement's flow cells: positives that keep its label, and negatives that are no gesture."""

import numpy as np
from numpy.typing import NDArray

from ninesight.tracking.flow import FlowCells

_ROTATION_SIGMA, _STRETCH_SIGMA = 0.13, 0.13
_CROP_SIGMA = 0.06  # of the duration, at each end
_MIRROR_PROBABILITY = 0.2
_TRANSIT_PROBABILITY = 0.25  # at each end
_DRIFT_SIGMA = 0.1  # of the typical speed: the error of the camera's estimated motion
_GAIN_SIGMA = 0.3


def sample_positive(cells: FlowCells, rng: np.random.Generator) -> FlowCells:
    """The same gesture with other timing and proportions, perhaps by the other hand or entering the view."""
    cells = _crop_cells(cells, *np.clip(rng.normal((0, 1), _CROP_SIGMA), (0, 0.8), (0.2, 1)))
    phases, speed = _compute_phases(cells), _compute_typical_speed(cells)
    if rng.random() < _MIRROR_PROBABILITY:
        _mirror_each_frame(cells)
    amplitudes = rng.normal(0, (0.05, 0.03)).clip(-0.08, 0.08)  # bounded, so that time stays increasing
    cells["time_s"] += np.ptp(cells["time_s"]) * np.sin(np.pi * np.outer(phases, (1, 2))) @ amplitudes
    cells["velocity"] *= np.exp(_GAIN_SIGMA * _sample_smooth_noise(phases, rng).real)
    cells["velocity"] += _DRIFT_SIGMA * speed * _sample_smooth_noise(phases, rng)
    rotation, stretch = np.exp(1j * rng.normal(0, _ROTATION_SIGMA)), complex(*rng.normal(0, _STRETCH_SIGMA, 2))
    for name in ("position", "velocity", "background_velocity"):
        cells[name] = rotation * cells[name] + stretch * cells[name].conj()
    entry, departure = (_sample_transit(cells, sign, rng) for sign in (-1, 1))
    return np.concatenate([entry, cells, departure])


def sample_negative(cells: FlowCells, rng: np.random.Generator) -> FlowCells:
    """The same limbs on a random course. It may resemble a gesture by chance, which the caller must check."""
    cells = _crop_cells(cells, *np.sort(rng.uniform(0, 1, 2))) if rng.random() < 0.3 else cells.copy()
    noise = _sample_smooth_noise(_compute_phases(cells), rng, int(rng.integers(1, 9)))
    if rng.random() < 0.5:
        cells["velocity"] *= noise / abs(noise)
    else:
        cells["velocity"] = _compute_typical_speed(cells) * noise
    return cells


def _compute_phases(cells: FlowCells) -> NDArray:
    return (cells["time_s"] - cells["time_s"][0]) / max(np.ptp(cells["time_s"]), 1e-9)


def _compute_typical_speed(cells: FlowCells) -> float:
    return float(np.average(abs(cells["velocity"]), weights=cells["weight"] ** 3))


def _crop_cells(cells: FlowCells, start_phase: float, end_phase: float) -> FlowCells:
    """A copy with at least one frame."""
    phases = _compute_phases(cells)
    is_inside = (start_phase <= phases) & (phases <= end_phase)
    return cells[is_inside] if is_inside.any() else cells.copy()


def _sample_smooth_noise(phases: NDArray, rng: np.random.Generator, knot_count: int = 7) -> NDArray:
    return np.interp(phases, np.linspace(0, 1, knot_count), rng.normal(size=(knot_count, 2)) @ [1, 1j])


def _mirror_each_frame(cells: FlowCells) -> None:
    """Reflect the hand about its own centre, which keeps the stroke's direction."""
    indices, weights = np.unique(cells["time_s"], return_inverse=True)[1], cells["weight"] ** 2
    centres = np.bincount(indices, weights * cells["position"].real) / np.bincount(indices, weights)
    cells["position"] = 2 * centres[indices] - cells["position"].conj()


def _sample_transit(cells: FlowCells, sign: int, rng: np.random.Generator) -> FlowCells:
    """The hand rising into the view before `cells` (`sign` -1) or sinking out of it afterwards (1). Often empty."""
    if rng.random() > _TRANSIT_PROBABILITY:
        return cells[:0]
    cumulative = np.cumsum(cells["weight"].astype(float) ** 3)
    time_s = cells["time_s"][np.searchsorted(cumulative, (0.5 + 0.4 * sign) * cumulative[-1])]
    hand, frame_count = cells[cells["time_s"] == time_s], rng.integers(5, 16)
    steps = np.repeat(np.arange(1, frame_count + 1), len(hand))
    velocity = sign * 1j * np.exp(1j * rng.normal(0, 0.6)) * _compute_typical_speed(cells) * rng.uniform(0.4, 1.5)
    transit = np.tile(hand, frame_count)
    transit["time_s"] = cells["time_s"][-1 if sign > 0 else 0] + sign * steps / 30
    transit["position"] += sign * velocity * steps / 60
    transit["velocity"] = velocity * np.sin(np.pi * steps / (frame_count + 1)) ** 2
    return transit[::sign]
