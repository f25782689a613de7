"""One camera's frames stored as one image file each."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from numpy.typing import NDArray

from ninesight.takes.images import read_image
from ninesight.takes.media import list_images
from ninesight.takes.take import check_frame_count
from ninesight_calibration.errors import InputError
from ninesight_edge.frame_names import sort_frame_names


class ImageSequence:
    def __init__(self, path: Path, apply_exif: bool) -> None:
        """`path` is a directory of images, or a single image."""
        self.path, self._apply_exif = path, apply_exif
        files = list_images(path) if path.is_dir() else [path]
        check_frame_count(len(files), path)
        if len({file.stem for file in files}) < len(files):
            raise InputError(f"{path}: it contains the same frames in two formats, such as PNG and JPEG. Keep one.")
        self.files = [files[index] for index in sort_frame_names([file.stem for file in files])]

    def __len__(self) -> int:
        return len(self.files)

    def read_images(self, indices: Iterable[int], colour: bool) -> Iterator[NDArray]:
        return (read_image(self.files[index], colour, apply_exif=self._apply_exif) for index in indices)
