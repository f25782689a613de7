"""Random augmentations of a segment: positives that keep its label, and negatives that are no gesture."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ninesight.features.volumes import VOLUME_SHAPE, Augmentation

_PROGRESS = np.linspace(0, 1, VOLUME_SHAPE[0])


def sample_jitter(rng: np.random.Generator) -> Augmentation:
    """A small random time warp and affine transform."""
    time_basis = np.array([1 - _PROGRESS, _PROGRESS, np.sin(np.pi * _PROGRESS), np.sin(2 * np.pi * _PROGRESS)])
    matrix = np.eye(2) * np.exp(rng.normal(0, 0.08)) + rng.normal(0, 0.06, (2, 2))
    offsets_px = np.tile(rng.normal(0, 4, 2), (len(_PROGRESS), 1))
    return Augmentation(_PROGRESS + rng.normal(0, (0.04, 0.04, 0.05, 0.025)) @ time_basis, matrix, offsets_px)


def sample_low_frame_rate(rng: np.random.Generator) -> Augmentation:
    """About 10 fps, which also models a fast hand."""
    return replace(sample_jitter(rng), frame_interval_s=rng.uniform(0.08, 0.14))


def sample_walking(rng: np.random.Generator) -> Augmentation:
    """The whole person translates across the view, with a vertical oscillation."""
    x_offsets_px = (_PROGRESS - 0.5) * rng.choice([-1, 1]) * rng.uniform(20, 120)
    return replace(sample_jitter(rng), offsets_px=np.c_[x_offsets_px, 2 * np.sin(_PROGRESS * rng.uniform(10, 40))])


def sample_body_sway(rng: np.random.Generator) -> Augmentation:
    """The whole person oscillates along a random direction."""
    displacement_px = np.sin(np.pi * _PROGRESS * rng.integers(1, 8)) ** 2 * rng.uniform(4, 25)
    return replace(sample_jitter(rng), offsets_px=np.outer(displacement_px, rng.normal(0, 1, 2)))


def sample_aborted_gesture(rng: np.random.Generator) -> Augmentation:
    """The hand leaves its rest position and returns."""
    progress = (1 - abs(2 * _PROGRESS - 1)) * rng.uniform(0.08, 0.18)
    return replace(sample_jitter(rng), progress=progress if rng.random() < 0.5 else 1 - progress)


@dataclass(frozen=True)
class AugmentationSpec:
    sample_augmentation: Callable[[np.random.Generator], Augmentation]
    is_occluded: bool = False  # a synthetic occlusion is added
    is_mirrorable: bool = False  # it is also converted to the other hand


POSITIVE_SPECS = (
    AugmentationSpec(sample_jitter, is_mirrorable=True),
    AugmentationSpec(sample_jitter),
    AugmentationSpec(sample_jitter),
    AugmentationSpec(sample_jitter, is_occluded=True, is_mirrorable=True),
    AugmentationSpec(sample_low_frame_rate, is_occluded=True),
)
ARM_SPECS = (  # further positives, from the tracked arm's segment
    AugmentationSpec(sample_jitter, is_mirrorable=True),
    AugmentationSpec(sample_jitter, is_occluded=True),
)
NEGATIVE_SPECS = tuple(map(AugmentationSpec, (sample_walking, sample_body_sway, sample_aborted_gesture)))
