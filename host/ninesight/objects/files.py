"""File operations of the object commands: datasets, models, batch classification and slicing."""

import logging
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from ninesight.objects.dataset import ObjectDataset
from ninesight.objects.images import BATCH_SIZE
from ninesight.objects.lens_grid import LensGrid, apply_flat_field, find_grid
from ninesight.objects.model import InputGeometry, ObjectModel, Prediction, SampleOrigin
from ninesight.objects.reader import CaptureReader, prefix_errors_with_path
from ninesight.takes import read_image
from ninesight.takes.layout import get_stream_name, parse_position
from ninesight.takes.media import drop_companion_files, identify_media, list_entries, warn_skipped
from ninesight.takes.output_directory import ImageOutputDirectory
from ninesight_calibration.errors import InputError

ProgressTracker = Callable[[Iterable[Any], str, int], Iterable[Any]]
_NUMBER_PATTERN = r"(?:(?<![^\W_])[-+])?\d+(?:\.\d+)?"  # a hyphen after a letter or digit is not a minus sign
_ELEMENTAL_NAME_PATTERN = r"r\d+c\d+"
log = logging.getLogger(__name__)


def read_dataset(
    directory: Path, reader: CaptureReader, angle_step_deg: float | None, track_progress: ProgressTracker
) -> ObjectDataset:
    """Read every image and take under `directory`, which has one subdirectory per class."""
    entries = _list_dataset(directory, reader)
    if len({label for label, _ in entries}) < 2:
        raise InputError(f"{directory}: expected two or more directories of images. Make one directory for each class.")
    geometry = _infer_geometry([path for _, path in entries], reader)
    reader = replace(reader, geometry=geometry)
    captures = [reader(path).downscale_views() for _, path in track_progress(entries, "Reading", len(entries))]
    origins = [
        SampleOrigin(
            label=label,
            angle_deg=parse_angle_deg(get_stream_name(path), angle_step_deg),
            name=path.relative_to(directory).as_posix(),
        )
        for label, path in entries
    ]
    return ObjectDataset(captures, origins, geometry)


def classify_files(
    paths: Iterable[Path], reader: CaptureReader, model: ObjectModel, min_score: float | None
) -> Iterator[tuple[Path, Prediction]]:
    """Yield predictions in order, batching consecutive single images. A bad file raises after those before it."""
    batch: list[tuple[Path, NDArray]] = []

    def flush_batch() -> Iterator[tuple[Path, Prediction]]:
        if batch:
            names, images = zip(*batch, strict=True)
            batch.clear()
            yield from zip(names, model.classify_images(images, min_score), strict=True)

    for path in paths:
        try:
            capture = reader(path).downscale_views()
            if model.metadata.colour and not capture.has_colour:
                raise InputError(
                    f"{path}: this is grey, and the model was trained on colour. Train it again with --grey."
                )
        except InputError:
            yield from flush_batch()
            raise
        if len(capture.images) > 1 or len(batch) == BATCH_SIZE:
            yield from flush_batch()
        if len(capture.images) > 1:
            yield path, model.classify_capture(capture, min_score)
        else:
            batch.append((path, capture.images[0]))
    yield from flush_batch()


def parse_angle_deg(name: str, step_deg: float | None = None) -> float | None:
    """Parse `car__15`, `car_angle15` or `car_15deg`. With `step_deg`, the last number counts steps."""
    if step_deg is not None:
        numbers = re.findall(_NUMBER_PATTERN, name)
        return float(numbers[-1]) * step_deg if numbers else None
    match = re.search(rf"(?:__|angle[ _=]?)({_NUMBER_PATTERN})|({_NUMBER_PATTERN})[ _]?(?:deg|°)", name, re.IGNORECASE)
    return float(match[1] or match[2]) if match else None


def load_model(path: Path) -> ObjectModel:
    try:
        return ObjectModel(path.read_bytes(), str(path))
    except OSError as error:
        raise InputError(
            f"{path}: {error.strerror}. Check the path, or make a model with `ninesight objects train`."
        ) from error


def slice_file(path: Path, flat: Path | None, dark: Path | None, output_path: Path | None) -> LensGrid:
    """Find the grid, on the flat field if there is one, and write the elemental images as a take."""
    if dark and not flat:
        raise InputError(f"{dark}: a dark frame goes with a flat field. Give --flat too.")
    image = read_image(path, colour=True)
    references = [read_image(file, colour=image.ndim == 3) for file in (flat, dark) if file]
    for file, reference in zip((flat, dark), references, strict=False):
        if (reference.shape, reference.dtype) != (image.shape, image.dtype):
            raise InputError(f"{file}: its size, colour or bit depth is not that of {path}. Use the same settings.")
    with prefix_errors_with_path(flat or path):
        lens_grid = find_grid(references[0] if references else image)
        image = apply_flat_field(image, *references) if references else image
    if output_path:
        output_directory = ImageOutputDirectory(output_path, _ELEMENTAL_NAME_PATTERN, path)
        for index, cell in enumerate(lens_grid.extract_elemental_images(image)):
            output_directory.write_image("r{}c{}".format(*divmod(index, lens_grid.cols)), cell)
    return lens_grid


def _infer_geometry(paths: list[Path], reader: CaptureReader) -> InputGeometry:
    """Use the majority of a sample of files, so that one textured object is not mistaken for an integral image."""
    sample = [(path, reader(path)) for path in paths[:: len(paths) // 7 + 1]]
    integral = sorted(((path, capture) for path, capture in sample if capture.lens_grid), key=lambda pair: pair[1].grid)
    if 2 * len(integral) <= len(sample):
        single_capture = next(capture for _, capture in sample if not capture.lens_grid)
        return InputGeometry(picture_px=single_capture.images[0].shape[1::-1])
    path, capture = integral[len(integral) // 2]
    sizes = (image.shape[1::-1] for image in (capture.images[0], read_image(path)))
    return InputGeometry(picture_px=next(sizes), integral_px=next(sizes), lenses=capture.lens_grid)


def _list_dataset(directory: Path, reader: CaptureReader) -> list[tuple[str, Path]]:
    """Return the label and path of every capture. Whatever is not read is named in a warning."""
    entries = list_entries(directory)
    warn_skipped(directory, (entry for entry in entries if not entry.is_dir()))
    captures = []
    for class_directory in filter(Path.is_dir, entries):
        if not (paths := list(_list_captures(class_directory, reader))):
            log.warning("%s: there is no image or take in it, so this class is not trained.", class_directory)
        captures += [(class_directory.name, path) for path in paths]
    return captures


def _list_captures(directory: Path, reader: CaptureReader) -> Iterator[Path]:
    skipped = []
    for entry in drop_companion_files(list_entries(directory)):
        if not entry.is_dir():
            if entry.suffix.lower() == ".mcap" or identify_media(entry):
                yield entry
            else:
                skipped.append(entry)
        elif reader.rig or reader.grid or _has_positioned_views(entry):
            yield entry
        else:
            yield from _list_captures(entry, reader)
    warn_skipped(directory, skipped)


def _has_positioned_views(directory: Path) -> bool:
    """Whether an entry is named by a grid position and nothing else, like r0c1 or col2_row0."""
    names = map(get_stream_name, list_entries(directory))
    return any(re.fullmatch(r"([a-z]+[ _=-]?\d+[ _,.-]*){2}", name, re.I) and parse_position(name) for name in names)
