"""The camera array, as `rig.toml` describes it. docs/formats.md lists the keys."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np
import tomli_w
from numpy.typing import NDArray
from pydantic import Field, NonNegativeFloat, PositiveFloat, model_validator

from ninesight_calibration.camera import Camera, SidePx
from ninesight_calibration.files import atomic_write
from ninesight_calibration.toml_file import TomlTable, read_toml

FORMAT = 1
MAX_CAMERAS = 255  # overlap counts are stored as uint8
DEPTH_CAMERA = "depth"
DEFAULT_WORKING_DISTANCE_MM = (1350.0, 3200.0)
Count = Annotated[int, Field(gt=0)]


class CalibrationQuality(TomlTable):
    """The accuracy of a calibration, stored as `[measured]`. Each `_95` is the half width of a 95% interval."""

    board: str
    poses: Count
    rms_px: NonNegativeFloat
    pitch_mm_95: tuple[NonNegativeFloat, NonNegativeFloat]
    focal_length_mm_95: NonNegativeFloat
    sensor_mm_95: tuple[NonNegativeFloat, NonNegativeFloat]
    sensor_pixels: bool = False  # calibrated without EXIF orientation, so takes must be read without it too
    weak: tuple[str, ...] = ()  # each fault and its remedy; none in a good calibration


class Rig(TomlTable):
    """Data-sheet values (the short form), and each camera as calibration measured it (the long form)."""

    format: int = FORMAT
    rows: Count
    cols: Count
    pitch_mm: tuple[NonNegativeFloat, NonNegativeFloat]
    focal_length_mm: PositiveFloat
    sensor_mm: tuple[PositiveFloat, PositiveFloat]
    resolution: tuple[SidePx, SidePx]
    working_distance_mm: tuple[PositiveFloat, PositiveFloat]
    measured: CalibrationQuality | None = None
    camera: tuple[Camera, ...] = ()  # row by row
    depth: Camera | None = None  # without it, depth is registered to the reference view

    @classmethod
    def load(cls, path: str | Path) -> Self:
        return read_toml(Path(path), cls)

    def save(self, path: str | Path) -> None:
        table = {key: value for key, value in self.model_dump(exclude_none=True).items() if value != ()}
        with atomic_write(Path(path)) as temporary_path:
            temporary_path.write_text(tomli_w.dumps(table), encoding="utf-8")

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        """Return a validated copy, without the cached properties of this instance."""
        return self.model_validate({name: getattr(self, name) for name in type(self).model_fields} | {**(update or {})})

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        count, names = self.rows * self.cols, [camera.name for camera in self.camera]
        if count > MAX_CAMERAS:
            raise ValueError(f"{self.rows}x{self.cols} exceeds the limit of {MAX_CAMERAS} cameras")
        if self.working_distance_mm[0] >= self.working_distance_mm[1]:
            raise ValueError("working_distance_mm must give the nearer distance first")
        if self.working_distance_mm[0] <= self.focal_length_mm:
            raise ValueError("working_distance_mm lies within the focal length; give millimetres, like [1350, 3200]")
        if names and len(names) != count:
            raise ValueError(f"a {self.rows}x{self.cols} rig needs {count} [[camera]] tables, not {len(names)}")
        if len({*names, DEPTH_CAMERA}) <= len(names):
            raise ValueError(f"each [[camera]] needs its own name, and '{DEPTH_CAMERA}' is the depth sensor's")
        if not names and any(n > 1 and not mm for n, mm in zip((self.cols, self.rows), self.pitch_mm, strict=True)):
            raise ValueError("pitch_mm must be above 0 along an axis that has several cameras")
        return self

    @cached_property
    def ideal(self) -> Camera:
        """The data sheet's pinhole, upright at the rig's origin."""
        (width, height), (width_mm, height_mm) = self.resolution, self.sensor_mm
        return Camera(
            name="ideal",
            resolution=self.resolution,
            focal_px=(width * self.focal_length_mm / width_mm, height * self.focal_length_mm / height_mm),
            centre_px=((width - 1) / 2, (height - 1) / 2),
        )

    @cached_property
    def grid_names(self) -> tuple[str, ...]:
        """`r0c0` onward, row by row."""
        return tuple(f"r{row}c{col}" for row in range(self.rows) for col in range(self.cols))

    @cached_property
    def cameras(self) -> tuple[Camera, ...]:
        """Row by row: as calibrated, or else the ideal pinhole on an exact grid."""
        if self.camera:
            return self.camera
        offsets = [(col - self.cols // 2, row - self.rows // 2) for row in range(self.rows) for col in range(self.cols)]
        return tuple(
            self.ideal.model_copy(update={"name": name, "position_mm": (x * self.pitch_mm[0], y * self.pitch_mm[1], 0)})
            for name, (x, y) in zip(self.grid_names, offsets, strict=True)
        )

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(camera.name for camera in self.cameras)

    @property
    def reference(self) -> int:
        """The index of the centre camera."""
        return self.rows // 2 * self.cols + self.cols // 2

    @property
    def depth_camera(self) -> Camera:
        """The camera to whose image depth maps are registered."""
        return self.depth or self.cameras[self.reference]

    @property
    def middle_distance_mm(self) -> float:
        return sum(self.working_distance_mm) / 2

    def compute_magnification(self, at_mm: float | None = None) -> float:
        """Return object size over image size at `at_mm`, by default the middle of the working distance."""
        return (at_mm or self.middle_distance_mm) / self.focal_length_mm

    @property
    def offsets_mm(self) -> NDArray[np.float64]:
        """(cameras, 2) x and y of each lens."""
        return np.array([camera.position_mm[:2] for camera in self.cameras], float)
