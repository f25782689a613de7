"""Find repeated captures by content. They would leak into held-out scores, or give one image two labels."""

import logging
from dataclasses import replace

import cv2
import numpy as np
from numpy.typing import NDArray

from ninesight.objects.dataset import ObjectDataset
from ninesight.objects.images import Images, prepare_images

# Fractions of an image's range of levels. Re-encoding stays below both; a 5-degree turn of a plain cup does not.
_MAX_RMS_DIFFERENCE, _MAX_PEAK_DIFFERENCE = 0.005, 0.025
_THUMBNAIL_SIZE = (24, 24)
log = logging.getLogger(__name__)


def remove_duplicates(dataset: ObjectDataset) -> ObjectDataset:
    """Keep the first of equal captures within a class. Every duplicate, also across classes, is named in a warning."""
    images = prepare_images([capture.images[len(capture.images) // 2] for capture in dataset.captures], colour=True)
    omitted_indices = set()
    for index, original_index in _find_duplicates(images).items():
        duplicate, original = dataset.origins[index], dataset.origins[original_index]
        if duplicate.label == original.label:
            omitted_indices.add(index)
            log.warning("%s is a duplicate of %s, so it is omitted.", duplicate.name, original.name)
        else:
            log.warning("%s is a duplicate of %s, in another class. Remove one of them.", duplicate.name, original.name)
    indices = [index for index in range(len(images)) if index not in omitted_indices]
    captures, origins = [dataset.captures[index] for index in indices], [dataset.origins[index] for index in indices]
    return replace(dataset, captures=captures, origins=origins)


def _find_duplicates(images: Images) -> dict[int, int]:
    """Map the index of each duplicate to that of its first occurrence."""
    thumbnails: NDArray = np.array(
        [cv2.resize(image, _THUMBNAIL_SIZE, interpolation=cv2.INTER_AREA) for image in images]
    )
    thumbnails = thumbnails.reshape(len(images), -1).astype(float)
    squared_norms, spans = (thumbnails**2).sum(axis=1), np.ptp(thumbnails, axis=1)
    duplicate_indices: dict[int, int] = {}
    for start in range(0, len(images), 256):
        stop = start + 256
        distances = (
            squared_norms[start:stop, None] + squared_norms[:stop] - 2 * thumbnails[start:stop] @ thumbnails[:stop].T
        )
        is_near = distances <= thumbnails.shape[1] * (_MAX_RMS_DIFFERENCE * spans[start:stop, None]) ** 2 + 1e-3
        for index, other in (np.argwhere(is_near) + np.array([start, 0])).tolist():
            is_equal = abs(thumbnails[index] - thumbnails[other]).max() <= _MAX_PEAK_DIFFERENCE * spans[index]
            if other < index and other not in duplicate_indices and is_equal:
                duplicate_indices.setdefault(index, other)
    return duplicate_indices
