"""Detects a camera whose view is inconsistent with the other views, and diagnoses the cause.

A low inlier rate only makes a camera suspect, because a slat or a branch may be in front of it. It is reported when a
rotation, a zoom or a swap restores its registration, or when it shows none of the other cameras' patches.
"""

from collections import deque
from collections.abc import Generator, Iterator, Sequence

import cv2
import numpy as np
from numpy.typing import NDArray

from ninesight.focus.arrays import Float32Array
from ninesight.monitoring.patch_matching import OptionalViews, PatchMatcher, PatchMatches

type Diagnosis = Generator[None, None, str]  # yields between steps; returns the fault, or "" for none

_MIN_CAMERAS = 4  # fewer cannot outvote one
_PATCHES_PER_ROUND = 40
_FAILING_RATE, _PASSING_RATE = 0.33, 0.6  # a camera's inlier rate over the median rate
_MIN_FAILED_ROUNDS, _MAX_FAILED_ROUNDS = 2, 64  # before a diagnosis starts; the limit doubles after each diagnosis
_RESTORED_SIMILARITY, _BLOCKED_SIMILARITY = 0.5, 0.2  # a view's similarity to the templates over the median
_TEMPLATE_SIDE_PX, _TEMPLATE_COUNT = 9, 30  # templates are searched for in the whole of a suspect's view
_ZOOMS = 1.12 ** np.array([0, 0, 1, -1, 2, -2, 3, -3, 4, -4, 5, -5, 6, -6, 7, 8])
_BLOCKED_TEXT = "is blocked, or has been turned away"


class AlignmentMonitor:
    def __init__(self, matcher: PatchMatcher, names: Sequence[str]) -> None:
        self.faults: dict[int, str] = {}
        self.tolerance_px = 0.0  # a smaller misalignment is not reported
        self._matcher, self._names = matcher, names
        self._tested_counts, self._inlier_counts, self._failed_rounds = np.zeros((3, len(names)), int)
        self._failed_round_limits = np.full(len(names), _MIN_FAILED_ROUNDS)
        self._diagnoses: deque[tuple[int, Diagnosis]] = deque()

    def add_matches(self, matches: PatchMatches, views: OptionalViews) -> None:
        """Accumulate inlier counts. When a round is complete, clear faults and start diagnoses."""
        self._tested_counts += matches.tested_mask.sum(axis=0)
        self._inlier_counts += matches.inlier_mask.sum(axis=0)
        evaluated = self._tested_counts >= _PATCHES_PER_ROUND / 3
        if evaluated.sum() < _MIN_CAMERAS or np.median(self._tested_counts[evaluated]) < _PATCHES_PER_ROUND:
            return
        rates = self._inlier_counts / np.maximum(self._tested_counts, 1)
        rates /= max(np.median(rates[evaluated]), 1e-9)
        self._tested_counts[:] = self._inlier_counts[:] = 0
        failing, passing = evaluated & (rates < _FAILING_RATE), evaluated & (rates > _PASSING_RATE)
        self._failed_rounds = (self._failed_rounds + failing) * ~passing
        for camera in np.flatnonzero(passing).tolist():
            if self.faults.pop(camera, None):
                self._failed_round_limits[camera] = _MIN_FAILED_ROUNDS
        present = np.array([view is not None for view in views])
        for camera in np.flatnonzero(failing & present & (self._failed_rounds >= self._failed_round_limits)).tolist():
            self._failed_rounds[camera] = 0
            self._failed_round_limits[camera] = min(2 * self._failed_round_limits[camera], _MAX_FAILED_ROUNDS)
            if self.faults.get(camera, _BLOCKED_TEXT).startswith(_BLOCKED_TEXT):
                anchors, suspects = np.flatnonzero(present & ~failing).tolist(), np.flatnonzero(~passing).tolist()
                copies = [view if view is None else view.copy() for view in views]
                self._diagnoses.append((camera, self._diagnose_camera(camera, copies, anchors[:8], suspects)))

    def advance_diagnosis(self) -> None:
        """Run one step of the oldest diagnosis. Running all its steps at once would stall the stream."""
        if self._diagnoses:
            camera, diagnosis = self._diagnoses[0]
            try:
                next(diagnosis)
            except StopIteration as result:
                self._diagnoses.popleft()
                self.faults |= {camera: result.value} if result.value else {}

    def _diagnose_camera(self, camera: int, views: OptionalViews, anchors: list[int], suspects: list[int]) -> Diagnosis:
        matcher, remedy = self._matcher, f"run ninesight calibrate --only {self._names[camera]}"
        stack, anchor_matches = matcher.stack_views(views), []
        for anchor in anchors:
            anchor_matches.append((anchor, matcher.match_patches(stack, anchor, 80)))
            yield
        templates = _TemplateSet(stack, anchor_matches)
        if len(templates) < _TEMPLATE_COUNT / 2:
            return ""
        baseline = np.median([templates.compute_similarity(stack[anchor], anchor) for anchor in anchors])
        uncorrected = templates.compute_similarity(stack[camera], camera)
        min_similarity = max(_RESTORED_SIMILARITY * baseline, 1.3 * uncorrected)
        for other in suspects:
            swapped = matcher.stack_views([views[camera] if index == other else None for index in range(len(views))])
            if templates.compute_similarity(swapped[other], other) > min_similarity:
                return f"shows the view of {self._names[other]}, so they are swapped; swap them back, or calibrate both"
        zooms, best_transform = _ZOOMS if uncorrected < _RESTORED_SIMILARITY * baseline else _ZOOMS[:2], None
        for transform in templates.estimate_transforms(stack[camera], camera, zooms):
            yield
            if transform is None:
                continue
            if (similarity := templates.compute_similarity(stack[camera], camera, transform)) > min_similarity:
                best_transform, min_similarity = transform, similarity
                if similarity > 0.8 * baseline:
                    break
        if best_transform is not None:
            return self._describe_transform(best_transform, remedy)
        is_blocked = uncorrected < _BLOCKED_SIMILARITY * baseline
        return f"{_BLOCKED_TEXT}; clear its view, or aim it and {remedy}" if is_blocked else ""

    def _describe_transform(self, transform: NDArray, remedy: str) -> str:
        ideal_camera, zoom = self._matcher.ideal_camera, float(np.hypot(*transform[:, 0]))
        if abs(np.log(zoom)) > 0.03:
            return f"has been re-cropped, and shows things {zoom:.2f} times as large; restore its mode, or {remedy}"
        centre_px = np.array(ideal_camera.centre_px)
        tilt_rad = np.linalg.norm(transform @ (*centre_px, 1) - centre_px) / ideal_camera.focal_px[0]
        angle_deg = np.degrees(np.hypot(tilt_rad, np.arctan2(transform[1, 0], transform[0, 0])))
        if np.radians(angle_deg) * ideal_camera.focal_px[0] < self.tolerance_px:
            return ""
        return f"is misaligned by about {angle_deg:.1f} degrees; tighten it, and {remedy}"


class _TemplateSet:
    """Patches of the anchor cameras, sorted by inlier count, with their expected position in every view."""

    def __init__(self, stack: Float32Array, anchor_matches: Sequence[tuple[int, PatchMatches]]) -> None:
        inlier_counts = np.concatenate([matches.inlier_mask.sum(axis=1) for _, matches in anchor_matches])
        order = np.argsort(-inlier_counts, kind="stable")
        patches = [_extract_patches(stack[anchor], matches.corners_px) for anchor, matches in anchor_matches]
        self._templates = np.concatenate(patches)[order]
        self._expected_px = np.concatenate([matches.expected_px for _, matches in anchor_matches])[order]
        self._tested_mask = np.concatenate([matches.tested_mask for _, matches in anchor_matches])[order]

    def __len__(self) -> int:
        return len(self._templates)

    def compute_similarity(self, view: NDArray, camera: int, transform: NDArray | None = None) -> float:
        """How well `view` matches the templates at the positions for `camera`, mapped through a 2x3 `transform`."""
        tested = self._tested_mask[:, camera]
        patches = _extract_patches(view, self._expected_px[tested, camera], transform)
        scores = (patches * self._templates[tested]).sum(axis=(1, 2))
        scores = scores[np.isfinite(scores)]
        return float((np.maximum(scores, 0) ** 4).sum() / max(len(scores), _TEMPLATE_COUNT / 2))

    def estimate_transforms(self, view: NDArray, camera: int, zooms: NDArray) -> Iterator[NDArray | None]:
        """For each zoom, the RANSAC similarity transform from expected to matched positions; None if implausible."""
        view, expected_px = np.nan_to_num(view, nan=128), self._expected_px[:_TEMPLATE_COUNT, camera]
        for attempt, zoom in enumerate(zooms):
            penalty_per_px = np.float32(0.003 if attempt else 0.03)  # prefers the nearest match of a periodic pattern
            image, peaks = cv2.resize(view, None, fx=1 / zoom, fy=1 / zoom, interpolation=cv2.INTER_AREA), []
            priors_px = expected_px + (np.array(image.shape[::-1]) - view.shape[::-1] - _TEMPLATE_SIDE_PX) / 2
            for template, (x, y) in zip(self._templates, priors_px, strict=False):
                scores = cv2.matchTemplate(image, template, cv2.TM_CCOEFF_NORMED)
                scores -= penalty_per_px * np.abs(np.arange(scores.shape[1]) - x)
                scores -= penalty_per_px * np.abs(np.arange(scores.shape[0]) - y)[:, None]
                peaks.append(cv2.minMaxLoc(scores)[3])
            matched_px = (np.array(peaks) + _TEMPLATE_SIDE_PX / 2) * zoom - 0.5
            transform = cv2.estimateAffinePartial2D(expected_px.copy(), matched_px, ransacReprojThreshold=1.5)[0]
            yield transform if transform is not None and 0.85 < np.hypot(*transform[:, 0]) / zoom < 1.15 else None


def _extract_patches(view: NDArray, centres_px: NDArray, transform: NDArray | None = None) -> NDArray:
    """(n, side, side) patches with zero mean and unit norm; NaN for one that is not inside the view."""
    side = _TEMPLATE_SIDE_PX
    if not len(centres_px):
        return np.empty((0, side, side), np.float32)
    pixels = (centres_px[:, None] + np.mgrid[:side, :side][::-1].reshape(2, -1).T - side // 2).astype(np.float32)
    pixels = pixels if transform is None else cv2.transform(pixels, transform)
    patches: NDArray = cv2.remap(view, pixels[..., 0], pixels[..., 1], cv2.INTER_LINEAR, borderValue=np.nan)
    patches -= patches.mean(axis=1, keepdims=True)
    return (patches / (np.linalg.norm(patches, axis=1, keepdims=True) + 1e-3)).reshape(-1, side, side)
