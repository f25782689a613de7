"""The board detections of every camera in every pose, which are the solver's only input from the images."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import cv2
import numpy as np
from numpy.typing import NDArray

from ninesight_calibration.board import Board
from ninesight_calibration.bundle import PoseDetections
from ninesight_calibration.camera import Size
from ninesight_calibration.detection import BoardDetection
from ninesight_calibration.errors import InputError
from ninesight_calibration.rig import DEPTH_CAMERA

FORMAT = 1
Crop = tuple[int, ...]  # x, y, width and height on the sensor

ZONES = (("top left", "top", "top right"), ("left", "middle", "right"), ("bottom left", "bottom", "bottom right"))


@dataclass(frozen=True)
class CalibrationObservations:
    board: Board
    names: Sequence[str]  # in any order, except that the depth sensor's colour camera is last
    sizes: Sequence[Size]
    poses: Sequence[PoseDetections] = ()
    crops: dict[str, Crop] = field(default_factory=dict)  # by camera name, as the nodes report them

    @property
    def array_camera_count(self) -> int:
        return len(self.names) - (DEPTH_CAMERA in self.names)

    def to_json(self) -> str:
        """Serialize for the progress file. It holds corners and no images."""
        poses = [[detection and _serialize_detection(detection) for detection in pose] for pose in self.poses]
        cameras = {"names": list(self.names), "sizes": list(self.sizes), "crops": self.crops}
        return json.dumps({"format": FORMAT, "board": str(self.board), **cameras, "poses": poses})

    @classmethod
    def from_json(cls, text: str) -> CalibrationObservations:
        record = json.loads(text)
        if record["format"] != FORMAT:
            raise ValueError(f"this release reads format {FORMAT}, not {record['format']}")
        poses = [[arrays and BoardDetection(*map(np.array, arrays)) for arrays in pose] for pose in record["poses"]]
        sizes = [tuple(size) for size in record["sizes"]]
        crops = {name: tuple(crop) for name, crop in record["crops"].items()}
        return cls(Board.parse_spec(record["board"]), record["names"], sizes, poses, crops)

    def drop_depth_camera(self) -> CalibrationObservations:
        count = self.array_camera_count
        poses = [pose[:count] for pose in self.poses]
        return replace(self, names=self.names[:count], sizes=self.sizes[:count], poses=poses)

    def count_detections(self, camera_index: int) -> int:
        return sum(bool(pose[camera_index]) for pose in self.poses)

    def compute_coverage_map(self, camera_index: int, map_size: Size = (24, 18)) -> NDArray[np.intp]:
        """Return (rows, columns): the number of poses in which the board covered each cell of a camera's image."""
        counts = np.zeros(map_size[::-1], np.intp)
        for detection in filter(None, (pose[camera_index] for pose in self.poses)):
            points = (detection.pixels + 0.5) * map_size / self.sizes[camera_index] - 0.5
            hull = cv2.convexHull(points.astype(np.float32))
            mask = np.zeros(map_size[::-1], np.uint8)
            cv2.fillConvexPoly(mask, np.rint(hull * 16).astype(np.int32), 1, shift=4)
            counts += mask
        return counts

    def compute_coverage_fraction(self, camera_index: int) -> float:
        return float((self.compute_coverage_map(camera_index) > 0).mean())

    def compute_zone_coverage(self, camera_index: int) -> NDArray[np.float64]:
        """Return (3, 3): the covered fraction of each of the ZONES of a camera's image."""
        return np.asarray((self.compute_coverage_map(camera_index) > 0).reshape(3, 6, 3, 8).mean(axis=(1, 3)))


def check_sizes(names: Sequence[str], sizes: Sequence[Size]) -> None:
    """Raise InputError unless all array cameras have the same resolution."""
    array_sizes = {name: size for name, size in zip(names, sizes, strict=True) if name != DEPTH_CAMERA}
    common_size = max(array_sizes.values(), key=list(array_sizes.values()).count)
    if mismatches := [f"{name} is {size[0]}x{size[1]}" for name, size in array_sizes.items() if size != common_size]:
        raise InputError(
            f"Mixed resolutions: {', '.join(mismatches)}, and the others are {common_size[0]}x{common_size[1]}. "
            "Set every camera to the same mode, and capture the images again."
        )


def _serialize_detection(detection: BoardDetection) -> list[list]:
    return [detection.ids.tolist(), detection.pixels.tolist(), np.nan_to_num(detection.brightness).tolist()]
