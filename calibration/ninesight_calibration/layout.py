"""Assign cameras to grid cells, and define the rig frame from that assignment."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.transform import Rotation

from ninesight_calibration.bundle import FloatArray, SceneParameters
from ninesight_calibration.errors import InputError

Grid = tuple[int, int]  # rows, columns

MAX_GRID_ERROR = 0.3  # as a fraction of the pitch
MAX_AXIS_ANGLE_RAD = np.radians(25)


@dataclass(frozen=True)
class Layout:
    grid: Grid
    order: NDArray[np.intp]  # camera indices, in row-major order of the grid

    @property
    def grid_offsets(self) -> FloatArray:
        """(cameras, 2) the column and row of each cell, relative to the centre of the grid."""
        cells = np.mgrid[: self.grid[0], : self.grid[1]][::-1].reshape(2, -1).T
        return np.asarray(cells - cells.mean(axis=0))

    def transform_to_rig_frame(self, scene: SceneParameters) -> SceneParameters:
        """The rig frame is upright, with its origin at the reference lens, x along the rows and the lenses at z = 0."""
        reference_index = self.order[self.grid[0] // 2 * self.grid[1] + self.grid[1] // 2]
        scene = _rotate_upright(scene, len(self.order))
        measured_mm = scene.positions_mm[self.order] - scene.positions_mm[self.order].mean(axis=0)
        ideal_mm = np.pad(self.grid_offsets * self.fit_pitch_mm(scene), ((0, 0), (0, 1)))
        # A single row or camera leaves rotations unconstrained, so the cameras' own axes get a small weight.
        weights = np.append(np.ones(len(ideal_mm)), np.full(3, 1e-5 * (ideal_mm**2).sum() + 1e-9))
        targets, sources = np.vstack([ideal_mm, np.eye(3)]), np.vstack([measured_mm, np.eye(3)])
        rotation = Rotation.align_vectors(targets, sources, weights)[0]
        return scene.transform_frame(rotation.as_matrix(), scene.positions_mm[reference_index])

    def fit_pitch_mm(self, scene: SceneParameters) -> FloatArray:
        """Return the least-squares spacing of the columns and of the rows; 0 for an axis with one camera."""
        offsets = self.grid_offsets
        slopes_mm = offsets.T @ scene.positions_mm[self.order] / np.maximum((offsets**2).sum(axis=0), 1e-9)[:, None]
        return np.asarray(np.linalg.norm(slopes_mm, axis=1))

    def find_misplaced_cameras(self, scene: SceneParameters) -> list[int]:
        """Return the indices of the cameras beyond MAX_GRID_ERROR from a regular grid, or MAX_AXIS_ANGLE_RAD from z."""
        upright_scene, rig_scene = _rotate_upright(scene, len(self.order)), self.transform_to_rig_frame(scene)
        pitch_mm = self.fit_pitch_mm(rig_scene)
        offsets_mm = rig_scene.positions_mm[self.order] - np.pad(self.grid_offsets * pitch_mm, ((0, 0), (0, 1)))
        errors_mm = np.linalg.norm(offsets_mm - np.median(offsets_mm, axis=0), axis=1)
        spacing_mm = min(pitch_mm[np.array(self.grid[::-1]) > 1], default=np.inf)
        grid_rotation = Rotation.from_matrix(upright_scene.rig_from_board[0] @ rig_scene.rig_from_board[0].T)
        is_grid_rotated = grid_rotation.magnitude() > MAX_AXIS_ANGLE_RAD
        is_diverging = rig_scene.camera_from_rig[self.order, 2, 2] < np.cos(MAX_AXIS_ANGLE_RAD)
        return self.order[(errors_mm > MAX_GRID_ERROR * spacing_mm) | is_diverging | is_grid_rotated].tolist()


def find_layout(scene: SceneParameters, grid: Grid) -> Layout:
    """Assign the array cameras to `grid` by position, as seen from behind the rig, regardless of their names."""
    count = grid[0] * grid[1]
    layout = _sort_cameras(scene, grid)
    if layout.find_misplaced_cameras(scene):
        for rows, cols in ((rows, count // rows) for rows in range(1, count + 1) if count % rows == 0):
            if not _sort_cameras(scene, (rows, cols)).find_misplaced_cameras(scene):
                raise InputError(
                    f"The cameras form a {rows}x{cols} grid, not {grid[0]}x{grid[1]}. "
                    f"Give --grid {rows}x{cols} (rows, then columns)."
                )
    return layout


def _sort_cameras(scene: SceneParameters, grid: Grid) -> Layout:
    x, y, _ = _rotate_upright(scene, grid[0] * grid[1]).positions_mm[: grid[0] * grid[1]].T
    return Layout(grid, np.concatenate([row[np.argsort(x[row])] for row in np.argsort(y).reshape(grid)]))


def _rotate_upright(scene: SceneParameters, array_camera_count: int) -> SceneParameters:
    """Return the scene in the mean frame of the cameras that have the majority's orientation."""
    x_axes = scene.camera_from_rig[:, 0]
    is_aligned = x_axes @ x_axes.T > 0.5
    votes = np.where(np.arange(len(x_axes)) < array_camera_count, 1, 1.5)  # an upright depth sensor breaks a tie
    rotations = Rotation.from_matrix(scene.camera_from_rig[is_aligned[np.argmax(is_aligned @ votes)]])
    return scene.transform_frame(rotations.mean().as_matrix(), np.zeros(3))
