"""An output directory for generated images, whose file names can collide with those of a recording."""

import re
from pathlib import Path

from numpy.typing import NDArray

from ninesight.takes.images import encode_png
from ninesight.takes.media import list_images
from ninesight_calibration.errors import InputError
from ninesight_calibration.files import check_writable, create_directories, create_file

MANIFEST_NAME = ".ninesight-pictures"  # one line per image: file name and size in bytes


class ImageOutputDirectory:
    """Replaces the images of an earlier run. Raises InputError if other images have names that match `stem_pattern`."""

    def __init__(self, directory: Path, stem_pattern: str, source: Path) -> None:
        self._directory, self._manifest = directory, directory / MANIFEST_NAME
        check_writable(self._manifest)
        images = list_images(directory) if directory.exists() else []
        manifest_lines = (
            {*self._manifest.read_text(encoding="utf-8").splitlines()} if self._manifest.exists() else set()
        )
        # Inside the source take, a new image of any name would be read as a camera or a frame.
        is_in_source = source.resolve() in (directory.resolve(), directory.resolve().parent)
        self._stale_images = [
            path for path in images if is_in_source or re.fullmatch(stem_pattern, path.stem, re.IGNORECASE)
        ]
        if foreign_names := [
            path.name for path in self._stale_images if f"{path.name} {path.stat().st_size}" not in manifest_lines
        ]:
            raise InputError(f"{directory}: this command did not write {foreign_names[0]}. Choose another --out.")
        if source.resolve() in map(Path.resolve, [directory, *self._stale_images]):
            raise InputError(f"{directory}: this would change {source}, which is being read. Choose another --out.")

    def write_image(self, stem: str, image: NDArray) -> None:
        create_directories(self._directory)
        if self._stale_images:  # deferred, so that a run that fails before its first image deletes nothing
            while self._stale_images:
                self._stale_images.pop().unlink()
            self._manifest.unlink()
        content, path = encode_png(image), self._directory / f"{stem}.png"
        with self._manifest.open("a", encoding="utf-8") as manifest:
            manifest.write(f"{path.name} {len(content)}\n")
        temporary_path = self._directory / ".image"
        temporary_path.unlink(missing_ok=True)
        with create_file(temporary_path, private=True) as file:
            file.write(content)
        temporary_path.replace(path)
