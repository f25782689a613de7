"""Separates one camera's dense optical flow into the camera's motion and the cells that move independently of it.

Lengths are fractions of the image's geometric mean side, with the origin at its centre, so that they depend on
neither its resolution nor its aspect ratio.
"""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray
from pydantic import Field, PositiveFloat

from ninesight.focus.arrays import Float32Array, UInt8Array, get_image_size
from ninesight.focus.parameters import Parameters
from ninesight.focus.rectify import resize_image
from ninesight_calibration.camera import Size

# Vectors are complex numbers, x + iy. `weight`, from 0 to 1, is the evidence that the cell moves independently.
CELL_DTYPE = np.dtype(
    [("time_s", "f8"), ("position", "c8"), ("velocity", "c8"), ("background_velocity", "c8"), ("weight", "f4")]
)
type FlowCells = NDArray[np.void]  # of CELL_DTYPE, in time order; `velocity` is relative to the background
_CELL_PX = 6
_MIN_SIDE_CELLS = 6  # DIS needs an image of several patches
_MIN_WEIGHT = 0.08
_REFIT_COUNT = 3
_AFFINE_RIDGE = np.diag([0.01, 0.1, 0.1])


class FlowParameters(Parameters, frozen=True):
    side_px: int = Field(default=132, ge=48, le=1024)  # the geometric mean side at which flow is computed
    min_interval_s: PositiveFloat = 0.022  # closer frames are skipped
    inlier_px: PositiveFloat = 0.45  # the scale of the camera fit's robust loss
    min_gradient: PositiveFloat = 0.7  # grey levels per pixel at which a cell has half a vote in the camera fit
    # The part of a vote that a textureless cell gives to a still camera. It keeps a hand before a blank wall from
    # being taken for the background.
    blank_vote: PositiveFloat = 0.15
    noise_level: PositiveFloat = 3.0  # grey levels of photometric error that are no evidence of motion
    aliasing_px: PositiveFloat = 0.3  # the same, as a displacement along the gradient


@dataclass(frozen=True)
class FlowFrame:
    time_s: float
    cells: FlowCells  # at least one, so that a still frame keeps its place in time
    grid_cell_count: int
    residual: float  # the mean photometric error, in grey levels, that the flow leaves


class FlowEstimator:
    """Takes the frames of one stream, in time order."""

    def __init__(self, parameters: FlowParameters) -> None:
        self._parameters = parameters
        self._dis = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_FAST)
        self._dis.setFinestScale(0)  # a finger is about 5 px wide
        self._dis.setVariationalRefinementIterations(0)
        self._previous: tuple[float, UInt8Array] | None = None
        self._grid: _CellGrid | None = None

    def add_image(self, time_s: float, image: UInt8Array) -> FlowFrame | None:
        """The motion since the previous image. None for the first image, and for one that is skipped."""
        if self._previous and 0 <= time_s - self._previous[0] < self._parameters.min_interval_s:
            return None
        grid = self._grid = self._grid or _CellGrid(get_image_size(image), self._parameters)
        image = np.ascontiguousarray(resize_image(image, grid.image_size))
        previous, self._previous = self._previous, (time_s, image)
        if previous is None or time_s < previous[0]:
            return None
        flow_px = self._dis.calc(image, previous[1], None)  # type: ignore[call-overload]
        cell_flow_px, tensors = grid.pool_cells(flow_px), grid.compute_structure_tensors(image)
        affine = grid.fit_camera_motion(cell_flow_px, tensors)
        flow_error, camera_error, still_error = (
            grid.compute_warp_errors(image, previous[1], each) for each in (flow_px, grid.render_flow(affine), 0)
        )
        # The still hypothesis keeps the background from appearing to move when the camera fit follows a large hand.
        static_error = np.minimum(camera_error, still_error)
        noise = self._parameters.noise_level + self._parameters.aliasing_px * np.sqrt(tensors[0] + tensors[2])
        weights = ((static_error - flow_error) / (static_error + flow_error + noise)).clip(1e-3)
        weights = grid.suppress_isolated_cells(weights)
        grid.update_foreground(weights)

        cells = np.zeros(len(weights), CELL_DTYPE)
        to_velocity = -np.array([1, 1j]) / grid.side_px / (time_s - previous[0])  # the flow points backwards in time
        cells["time_s"], cells["position"], cells["weight"] = time_s, grid.basis[:, 1:] @ [1, 1j], weights
        cells["background_velocity"] = grid.basis @ affine @ to_velocity
        cells["velocity"] = cell_flow_px @ to_velocity - cells["background_velocity"]
        is_kept = weights > _MIN_WEIGHT
        is_kept[weights.argmax()] = True
        return FlowFrame(time_s, cells[is_kept], len(cells), float(flow_error.mean()))


class _CellGrid:
    def __init__(self, source_size: Size, parameters: FlowParameters) -> None:
        scale = parameters.side_px / np.sqrt(np.prod(source_size)) / _CELL_PX
        columns, rows = (max(round(side * scale), _MIN_SIDE_CELLS) for side in source_size)
        self._parameters, self._size = parameters, (columns, rows)
        self.image_size, self.side_px = (columns * _CELL_PX, rows * _CELL_PX), _CELL_PX * (columns * rows) ** 0.5
        self._pixels = np.dstack(np.meshgrid(*map(np.arange, self.image_size))).astype(np.float32)
        positions = (self._pixels - self._pixels.mean(axis=(0, 1))) / self.side_px
        self._pixel_basis = np.dstack([np.ones_like(positions[..., 0]), positions])
        self.basis = self.pool_cells(self._pixel_basis)  # (cells, 3): 1, x, y
        x, y = (self.basis / abs(self.basis).max(axis=0))[:, 1:].T
        self._background_prior = 0.25 + 0.75 * np.maximum(x**2, -y)  # an arm comes from below, towards the centre
        self._seed_regions = np.array([x < -0.5, x > 0.5, y < -0.5, (x < 0) & (y < 0), (x > 0) & (y < 0), x <= 1])
        self._foreground = np.zeros(len(x))  # how much each cell has recently moved independently

    def pool_cells(self, image: NDArray) -> NDArray:
        """(cells, channels): the mean of each cell."""
        return cv2.resize(image, self._size, interpolation=cv2.INTER_AREA).reshape(np.prod(self._size), -1)

    def compute_structure_tensors(self, image: UInt8Array) -> NDArray:
        """(3, cells): the mean gradient products xx, xy and yy."""
        x, y = (cv2.Sobel(image, cv2.CV_32F, dx, 1 - dx, scale=1 / 8) for dx in (1, 0))
        return self.pool_cells(cv2.merge([x * x, x * y, y * y])).T

    def render_flow(self, affine: NDArray) -> Float32Array:
        return self._pixel_basis @ affine.astype(np.float32)

    def compute_warp_errors(self, image: UInt8Array, previous: UInt8Array, flow_px: NDArray | int) -> NDArray:
        """Each cell's mean absolute difference after the warp, less a change of exposure."""
        x_px, y_px = cv2.split(self._pixels + flow_px)
        warped = cv2.remap(previous, x_px, y_px, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
        difference = np.subtract(image, warped, dtype=np.float32)
        return self.pool_cells(abs(difference - np.median(difference[::4, ::4])))[:, 0]

    def suppress_isolated_cells(self, weights: NDArray) -> NDArray:
        """Limit each weight by its neighbourhood's mean, since noise and compression affect single cells."""
        return np.minimum(weights, 2 * cv2.blur(weights.reshape(self._size[::-1]), (3, 3)).ravel())

    def update_foreground(self, weights: NDArray) -> None:
        self._foreground += 0.2 * (np.minimum(3 * weights, 1) - self._foreground)

    def fit_camera_motion(self, flow_px: NDArray, tensors: NDArray) -> NDArray:
        """The (3, 2) affine flow with the most support, of robust fits that start from several regions' medians."""
        parameters, (xx, xy, yy) = self._parameters, tensors
        trace = xx + yy + 1e-6
        texture = trace / (trace + parameters.min_gradient**2)
        votes = self._background_prior * texture * (1 - 0.8 * self._foreground)
        affines = np.zeros((1 + len(self._seed_regions), 3, 2))  # the first stays a still camera
        for axis, order in enumerate(np.argsort(flow_px, axis=0).T):
            cumulative = np.cumsum((votes * self._seed_regions)[:, order], axis=1)
            affines[1:, 0, axis] = flow_px[order[(cumulative < cumulative[:, -1:] / 2).sum(axis=1)], axis]
        for _ in range(_REFIT_COUNT):
            x, y = (flow_px - self.basis @ affines).transpose(2, 0, 1)
            # Flow along an edge is unreliable, so that part of the residual counts less.
            squared_px = 0.25 * (x**2 + y**2) + (xx * x**2 + 2 * xy * x * y + yy * y**2) / trace
            weights = votes / (1 + squared_px / parameters.inlier_px**2) ** 2
            weighted_basis = weights[1:, None] * self.basis.T
            affines[1:] = np.linalg.solve(weighted_basis @ self.basis + _AFFINE_RIDGE, weighted_basis @ flow_px)
        blank_votes = parameters.blank_vote * self._background_prior @ (1 - texture)
        support = weights.sum(axis=1) + blank_votes / (1 + (affines[:, 0] ** 2).sum(axis=1) / parameters.inlier_px**2)
        return affines[support.argmax()]
