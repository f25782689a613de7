"""Checks that the scene fits the working distance: reports movement outside it, and occluders inside it."""

from collections import deque

import numpy as np
from numpy.typing import NDArray

from ninesight.focus.arrays import BoolArray
from ninesight.monitoring.patch_matching import PatchMatches
from ninesight_calibration.camera import Size

_RECENT_COUNT, _HISTORY_COUNT = 5, 15  # checks, which are about two seconds apart
_DEPTH_RATIO = 1.12  # covers the uncertainty of a depth and the thickness of a surface
_MIN_PATCHES = 2
_GRID_SIZE = (8, 6)


class SceneRangeMonitor:
    def __init__(self, working_distance_mm: tuple[float, float], size: Size) -> None:
        self._near_mm, self._far_mm = working_distance_mm
        self._size = size
        self._patch_history: deque[tuple[NDArray, NDArray]] = deque(maxlen=2 * _HISTORY_COUNT)  # depths, grid cells
        self._motion_history: deque[NDArray] = deque(maxlen=2 * _HISTORY_COUNT)
        self._out_of_range_history: deque[dict[str, float]] = deque(maxlen=_RECENT_COUNT)  # depth by side
        self._notes: dict[str, str] = {}

    @property
    def notes(self) -> list[str]:
        return list(self._notes.values())

    def add_matches(self, matches: PatchMatches) -> None:
        self._patch_history.append((matches.depths_mm, matches.corners_px * _GRID_SIZE // self._size))
        if len(self._patch_history) < _HISTORY_COUNT:
            return
        depth_mm = self._find_occluder_depth_mm(min_cell_fraction=0.12 if "occluder" in self._notes else 0.25)
        template = "there is an occluder at {:.1f} m, inside the working distance; start working_distance_mm behind it"
        self._update_note("occluder", depth_mm, template)

    def add_motion_depths(self, depths_mm: NDArray) -> None:
        # Foliage is expected on both sides of the working distance, so only motion at a new depth counts.
        self._motion_history.append(depths_mm)
        if len(self._motion_history) <= 2 * _RECENT_COUNT:
            return
        older_motion = list(self._motion_history)[:-_RECENT_COUNT]
        frequency = np.mean([_match_depths(depths_mm, older).any(axis=1) for older in older_motion], axis=0)
        is_recurring = frequency > np.where(depths_mm < self._near_mm, 0.25, 0.7)
        surfaces_mm = np.concatenate([[], *(depths for depths, _ in list(self._patch_history)[:-_RECENT_COUNT])])
        is_static_surface = _match_depths(depths_mm, surfaces_mm).sum(axis=1) > 0.01 * len(surfaces_mm)
        near, far = depths_mm < self._near_mm / _DEPTH_RATIO, depths_mm > self._far_mm * _DEPTH_RATIO
        masks = {"nearer than": near & ~is_recurring & ~is_static_surface, "beyond": far & ~is_recurring}
        # A person in range also uncovers the background, which must not count as motion out of range.
        min_count = max(_MIN_PATCHES, 2 * int((~near & ~far & ~is_recurring).sum()))
        self._out_of_range_history.append(
            {side: np.median(depths_mm[mask]) for side, mask in masks.items() if mask.sum() >= min_count}
        )
        for side in masks:
            recent_mm = [check[side] for check in self._out_of_range_history if side in check]
            depth_mm = float(np.median(recent_mm)) if len(recent_mm) >= (1 if side in self._notes else 3) else None
            remedy = "if it is the user, widen working_distance_mm"
            template = f"there is movement at {{:.1f}} m, {side} the working distance; {remedy}"
            self._update_note(side, depth_mm and min(depth_mm, 99_000), template)

    def _update_note(self, kind: str, depth_mm: float | None, template: str) -> None:
        """Set or clear a note. It keeps its first text, so that it is logged once."""
        if depth_mm is None:
            self._notes.pop(kind, None)
        else:
            self._notes.setdefault(kind, template.format(depth_mm / 1000))

    def _find_occluder_depth_mm(self, min_cell_fraction: float) -> float | None:
        """The depth of a surface in range that persists across the view, unlike a person, and is not the background."""
        history = list(self._patch_history)[-_HISTORY_COUNT:]
        depths_mm, cells = (np.concatenate(part) for part in zip(*history, strict=True))
        in_range = (depths_mm > self._near_mm * 1.05) & (depths_mm < self._far_mm)
        if in_range.sum() < _HISTORY_COUNT * _MIN_PATCHES:
            return None
        depth_mm = float(np.percentile(depths_mm[in_range], 25))
        on_surface = np.abs(np.log(depths_mm / depth_mm)) < np.log(_DEPTH_RATIO)
        periods = np.repeat(np.arange(_HISTORY_COUNT) * 3 // _HISTORY_COUNT, [len(depths) for depths, _ in history])
        occupied = np.zeros((3, *_GRID_SIZE), bool)
        occupied[periods[on_surface], *cells[on_surface].T] = True
        persistent = occupied[0] & occupied[1] & occupied[2]
        is_foreground = (depths_mm > depth_mm * _DEPTH_RATIO**2).sum() > 0.03 * on_surface.sum()
        is_foreground |= depth_mm < self._near_mm + (self._far_mm - self._near_mm) / 3
        spans_view = persistent.mean() > min_cell_fraction and persistent.any(axis=1).mean() > 0.7
        return depth_mm if is_foreground and spans_view else None


def _match_depths(depths_mm: NDArray, other_depths_mm: NDArray) -> BoolArray:
    """(depths, other depths): whether the two are within _DEPTH_RATIO."""
    return (other_depths_mm > depths_mm[:, None] / _DEPTH_RATIO) & (other_depths_mm < depths_mm[:, None] * _DEPTH_RATIO)
