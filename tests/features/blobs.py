"""The points of a Gaussian blob that follows a trajectory."""

import numpy as np

from ninesight.features.points import extract_points
from ninesight.features.volumes import VOLUME_SHAPE, NormalizedVolume


def extract_blob_points(trajectory, motion_mask=None):
    """`trajectory(progress)` is the blob's (x, y), in pixels from the centre."""
    y, x = np.ogrid[: VOLUME_SHAPE[1], : VOLUME_SHAPE[2]]
    offsets_px = map(trajectory, np.linspace(0, 1, VOLUME_SHAPE[0]))
    video = np.stack([60 + 150 * np.exp(-((x - 55.5 - dx) ** 2 + (y - 51.5 - dy) ** 2) / 40) for dx, dy in offsets_px])
    motion_mask = np.full(VOLUME_SHAPE, 255, np.uint8) if motion_mask is None else motion_mask
    return extract_points(NormalizedVolume(video.astype(np.uint8), motion_mask))


def trace_circle(progress):
    return 18 + 18 * np.cos(4 * np.pi * progress), 18 * np.sin(4 * np.pi * progress) - 10


def trace_wave(progress):
    return 28 + 10 * np.sin(7 * np.pi * progress), -20
