"""Detect a calibration board in one image."""

from dataclasses import dataclass, replace
from itertools import product

import cv2
import numpy as np
from numpy.typing import NDArray

from ninesight_calibration.board import DICTIONARIES, MAX_CORNERS_PER_SIDE, Board
from ninesight_calibration.corners import Points, fit_warp, measure_brightness, refine_corners

MIN_CORNERS = 6
SEED_BOARD = Board(3, 3, 1)  # the patch from which a chessboard of unknown size is grown
SEARCH_SIDE_PX = 512  # the chessboard search starts on a downscaled image, as it costs far more than the refinement

Ids = NDArray[np.intp]


@dataclass(frozen=True, eq=False)
class BoardDetection:
    """The board's corners in one camera's image."""

    ids: Ids
    pixels: Points
    brightness: Points  # NaN where saturated

    def select_corners(self, mask: NDArray[np.bool_]) -> BoardDetection:
        return BoardDetection(self.ids[mask], self.pixels[mask], self.brightness[mask])


def convert_to_grey8(image: NDArray) -> NDArray:
    """Convert a grey or RGB image of any bit depth to the 8-bit grey that the detectors require."""
    grey = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) if image.ndim == 3 else image
    return grey if grey.dtype == np.uint8 else cv2.convertScaleAbs(grey, alpha=250 / max(float(grey.max()), 1))


def detect_board(image: NDArray, board: Board) -> BoardDetection | None:
    """Return the board's valid corners, or None if there are too few. A chessboard must be entirely visible."""
    grey = convert_to_grey8(image)
    corners = _detect_charuco(grey, board) if board.dictionary else _detect_chessboard(grey, board)
    if corners is None or not _constrains_homography(board.corner_coordinates[corners[0]]):
        return None
    (ids, pixels), smoothed = corners, _smooth_image(grey)
    for _ in range(2):  # the second pass has a more accurate warp
        coordinates = board.corner_coordinates[ids]
        pixels, is_valid = refine_corners(smoothed, board, fit_warp(coordinates, pixels), coordinates, pixels)
        if not _constrains_homography(coordinates[is_valid]):
            return None
        ids, pixels = ids[is_valid], pixels[is_valid]
    if not board.dictionary and not _is_entire_chessboard(smoothed, board, ids, pixels):
        return None
    levels = measure_brightness(smoothed, board.corner_coordinates[ids], pixels)
    return BoardDetection(ids, pixels, levels if image.dtype == np.uint8 else levels * float(image.max()) / 250)


def is_mirrored(image: NDArray, board: Board) -> bool:
    """Whether `image` shows a mirrored ChArUco board. A mirrored chessboard is indistinguishable in one image."""
    if not board.dictionary or detect_board(cv2.flip(image, 1), board) is None:
        return False
    return detect_board(image, board) is None


def describe_visible_board(image: NDArray, board: Board) -> str | None:
    """Describe the board that `image` shows, for an error message when `board` was not detected."""
    grey = convert_to_grey8(image)
    dictionaries = [name for name in DICTIONARIES if name.endswith(("_1000", "ORIGINAL", "36H11"))]
    for dictionary in filter(None, [board.dictionary, *dictionaries]):
        outlines, marker_ids = _detect_markers(grey, replace(board, dictionary=dictionary))
        if len(marker_ids) < 5:
            continue
        for cols, rows in product(range(3, 30), (7, 8)):  # only the parity of the row count changes the layout
            rows += 2 * (min(int(marker_ids.max()), 300) // (cols + 1))
            if matches := _match_marker_layout(Board(cols, rows, 4, 3, dictionary), outlines, marker_ids):
                row_count = int(matches[0][..., 1].max()) + 2
                return f"a ChArUco board of {cols + 1}x{row_count} squares with {dictionary} markers"
    return _describe_chessboard(_smooth_image(grey))


def _describe_chessboard(image: NDArray[np.float32]) -> str | None:
    """Grow a grid from a saddle point and its neighbours. OpenCV's detectors cannot, as they require the size."""
    blurred = cv2.GaussianBlur(image, (0, 0), 2)
    xx, xy, yy = (cv2.Sobel(blurred, -1, 2 - dy, dy) for dy in range(3))
    response = xy * xy - xx * yy
    peaks = np.argwhere((response == cv2.dilate(response, np.ones((9, 9)))) & (response > 0.25 * response.max()))
    peaks = peaks[np.argsort(-response[*peaks.T]), ::-1].astype(float)
    if len(peaks) <= 12:
        return None
    coordinates = SEED_BOARD.corner_coordinates
    for peak in peaks[:60]:
        first_axis, *offsets = peaks[np.argsort(np.linalg.norm(peaks - peak, axis=1))[1:5]] - peak
        transverse = [
            step for step in offsets if abs(step @ first_axis) < 0.7 * np.hypot(*step) * np.hypot(*first_axis)
        ]
        if not transverse:
            continue
        seed_px = peak + (coordinates - 1) @ [first_axis, transverse[0]]
        pixels, is_valid = refine_corners(image, SEED_BOARD, fit_warp(coordinates, seed_px), coordinates, seed_px)
        if is_valid.all() and np.prod(size := _measure_chessboard_size(image, coordinates, pixels)) > 12:
            return f"a chessboard of {max(size)}x{min(size)} inner corners"
    return None


def _smooth_image(grey: NDArray[np.uint8]) -> NDArray:
    return cv2.GaussianBlur(grey.astype(np.float32), (0, 0), 0.8)


def _constrains_homography(coordinates: Points) -> bool:
    """Whether the corners determine a homography, even with any one of them removed."""
    if len(coordinates) < MIN_CORNERS:
        return False
    x, y = coordinates.T
    return all(np.unique(line, return_counts=True)[1].max() <= len(coordinates) - 3 for line in (x, y, x + y, x - y))


def _detect_chessboard(grey: NDArray[np.uint8], board: Board) -> tuple[Ids, Points] | None:
    size = (board.cols, board.rows)
    octave_count = max(0, int(np.log2(max(grey.shape) / SEARCH_SIDE_PX)))
    for scale in 0.5 ** np.arange(octave_count, -1, -1)[:3]:
        downscaled = cv2.resize(grey, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        is_found, corners = cv2.findChessboardCorners(
            downscaled, size, None, cv2.CALIB_CB_ADAPTIVE_THRESH | cv2.CALIB_CB_FAST_CHECK
        )
        if not is_found or not _is_regular_grid(board, corners):
            is_found, corners = cv2.findChessboardCornersSB(downscaled, size)
        if is_found and _is_regular_grid(board, corners):
            grid = (corners.reshape(board.rows, board.cols, 2).astype(float) + 0.5) / scale - 0.5
            is_left_handed = np.linalg.det([grid[0, -1] - grid[0, 0], grid[-1, 0] - grid[0, 0]]) < 0
            return np.arange(board.rows * board.cols), (grid[:, ::-1] if is_left_handed else grid).reshape(-1, 2)
    return None


def _is_regular_grid(board: Board, corners: NDArray) -> bool:
    """Whether the corners lie on a smooth grid. OpenCV sometimes skips a row or includes background points."""
    pixels, coordinates = corners.reshape(-1, 2).astype(float), board.corner_coordinates
    square_px = np.median(np.linalg.norm(np.diff(pixels, axis=0), axis=1))
    errors_px = np.linalg.norm(fit_warp(coordinates, pixels)(coordinates) - pixels, axis=1)
    return bool(np.percentile(errors_px, 90) < 0.15 * square_px)


def _is_entire_chessboard(image: NDArray[np.float32], board: Board, ids: Ids, pixels: Points) -> bool:
    """A subgrid of a larger chessboard is rejected, because each view would number it differently."""
    if len(ids) <= 0.6 * board.rows * board.cols:
        return False
    return _measure_chessboard_size(image, board.corner_coordinates[ids], pixels) == (board.cols, board.rows)


def _measure_chessboard_size(image: NDArray[np.float32], coordinates: Points, pixels: Points) -> tuple[int, int]:
    """Return the columns and rows of inner corners, by extending the given corners outward one line at a time."""
    open_sides = [(axis, direction) for axis in (0, 1) for direction in (-1, 1)]
    while open_sides and np.ptp(coordinates) < MAX_CORNERS_PER_SIDE:
        axis, direction = side = open_sides.pop(0)
        next_coordinate = direction * (direction * coordinates[:, axis]).max() + direction
        line = np.insert(np.unique(coordinates[:, 1 - axis])[:, None], axis, next_coordinate, axis=1)
        warp = fit_warp(coordinates, pixels)
        line_px, is_valid = refine_corners(image, SEED_BOARD, warp, line, warp(line))
        if is_valid.mean() > 0.6:
            coordinates, pixels = np.vstack([coordinates, line[is_valid]]), np.vstack([pixels, line_px[is_valid]])
            open_sides.append(side)
    cols, rows = np.ptp(coordinates, axis=0) + 1
    return int(cols), int(rows)


def _detect_markers(grey: NDArray[np.uint8], board: Board) -> tuple[Points, Ids]:
    """Return the (n, 4, 2) outlines and the ids of the markers. The board may be printed inverted."""
    detector = cv2.aruco.ArucoDetector(board.marker_dictionary)
    markers: tuple[Points, Ids] = np.empty((0, 4, 2)), np.empty(0, np.intp)
    for image in (grey, 255 - grey):
        outlines, marker_ids, _ = detector.detectMarkers(image)
        if len(outlines) > len(markers[1]):
            markers = np.reshape(outlines, (-1, 4, 2)).astype(float), marker_ids.ravel().astype(np.intp)
        if len(markers[1]) > 3:
            break
    return markers


def _match_marker_layout(board: Board, outlines: Points, marker_ids: Ids) -> tuple[Points, Points] | None:
    """Return the inlier markers' outlines in board coordinates and in pixels, for the current or the legacy layout."""
    if len(marker_ids) < 3:
        return None
    min_count, matches = 0.7 * len(marker_ids), None
    square_px = np.median(np.linalg.norm(outlines[:, 0] - outlines[:, 1], axis=1)) * board.square_mm / board.marker_mm
    for legacy in (False, True)[: 1 + board.rows % 2]:
        board_outlines = board.compute_marker_outlines(legacy)
        is_on_board = marker_ids < len(board_outlines)
        if is_on_board.sum() < min_count:
            continue
        coordinates, pixels = board_outlines[marker_ids[is_on_board]], outlines[is_on_board]
        mask = cv2.findHomography(coordinates.reshape(-1, 2), pixels.reshape(-1, 2), cv2.RANSAC, 0.4 * square_px)[1]
        is_inlier = mask.reshape(-1, 4).all(axis=1)
        if is_inlier.sum() >= min_count:
            min_count, matches = int(is_inlier.sum()) + 1, (coordinates[is_inlier], pixels[is_inlier])
    return matches


def _detect_charuco(grey: NDArray[np.uint8], board: Board) -> tuple[Ids, Points] | None:
    matches = _match_marker_layout(board, *_detect_markers(grey, board))
    if matches is None:
        return None
    coordinates, pixels = matches
    marker_distances = np.abs(board.corner_coordinates[:, None] - coordinates.mean(axis=1)).max(axis=2).min(axis=1)
    ids = np.flatnonzero(marker_distances < 0.6)  # the corners adjacent to a detected marker
    return ids, fit_warp(coordinates.reshape(-1, 2), pixels.reshape(-1, 2))(board.corner_coordinates[ids])
