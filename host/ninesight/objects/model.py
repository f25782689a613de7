"""A trained object classifier: its metadata, and its predictions for images and for array captures."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field

from ninesight.common.onnx_file import open_model
from ninesight.objects.capture import Capture
from ninesight.objects.images import BATCH_SIZE, Images, LevelRange, prepare_images
from ninesight.objects.lens_grid import LensGrid

UNKNOWN = "unknown"
INPUT, SCORES, MATCHES, FOCUS = "images", "scores", "matches", "focus"  # tensor names
Method = Literal["default", "paper"]


class SampleOrigin(BaseModel, frozen=True):
    """A training image's label and angle, and the file that it came from."""

    label: str
    angle_deg: float | None = None
    name: str = ""


class InputGeometry(BaseModel, frozen=True):
    """The geometry of the training files. Sizes are width, height."""

    picture_px: tuple[int, int]  # of a single image or an elemental image
    integral_px: tuple[int, int] | None = None
    lenses: LensGrid | None = None


class RefocusPolicy(BaseModel, frozen=True):
    """When a capture is also refocused. The defaults apply to a model file that stores no policy."""

    min_score_ratio: float = 1.5  # a best score below this multiple of `min_score` is ambiguous
    max_runner_up_ratio: float = 0.8  # a second score above this fraction of the best is ambiguous
    weight: float = 0.25  # of the refocused image, which is decisive where the elemental images score low


class ObjectModelMetadata(BaseModel):
    """The JSON in a model file. docs/objects.md describes the graph's input and outputs."""

    kind: str = "objects"
    format: int = 1
    method: Method
    colour: bool
    labels: list[str] = Field(min_length=2)  # one for each score
    origins: list[SampleOrigin]  # one for each match
    min_score: float  # a lower score is predicted as UNKNOWN
    optics: InputGeometry
    levels: LevelRange | None = None  # without it, an input's bit depth is not adapted
    refocusing: RefocusPolicy = RefocusPolicy()


@dataclass(frozen=True)
class Prediction:
    label: str  # or UNKNOWN
    score: float  # from 0 to 1
    nearest: SampleOrigin  # the most similar training image of the best class


class ObjectModel:
    def __init__(self, content: bytes, name: str = "the model") -> None:
        self._session, self.metadata = open_model(content, ObjectModelMetadata, name)
        self._class_indices = np.array([self.metadata.labels.index(origin.label) for origin in self.metadata.origins])

    def prepare_input(self, images: Iterable[NDArray]) -> Images:
        return prepare_images(images, self.metadata.colour, self.metadata.levels)

    def compute_scores(self, images: Images) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """Return each image's score for each label, and its match with each training image."""
        batches = ({INPUT: images[start : start + BATCH_SIZE]} for start in range(0, len(images), BATCH_SIZE))
        scores, matches = zip(*(self._session.run([SCORES, MATCHES], batch) for batch in batches), strict=True)
        return np.concatenate(scores), np.concatenate(matches)

    def classify_images(self, images: Iterable[NDArray], min_score: float | None = None) -> list[Prediction]:
        """Return one prediction for each image."""
        scores, matches = self.compute_scores(self.prepare_input(images))
        pairs = zip(scores.max(axis=1).tolist(), self._find_nearest(matches, scores.argmax(axis=1)), strict=True)
        return [self._make_prediction(score, nearest, min_score) for score, nearest in pairs]

    def classify_capture(self, capture: Capture, min_score: float | None = None) -> Prediction:
        """Classify by the mean score of the elemental images. If that is ambiguous, the default method refocuses too.

        Refocusing recovers an object that is mostly occluded in every image, but blurs the differences between
        nearly identical classes.
        """
        scores, matches = self.compute_scores(self.prepare_input(capture.images))
        weights = np.full(len(scores), 1 / len(scores))
        second_score, best_score = np.sort(weights @ scores)[-2:]
        policy = self.metadata.refocusing
        is_weak = best_score < policy.min_score_ratio * self.metadata.min_score
        is_ambiguous = is_weak or second_score > policy.max_runner_up_ratio * best_score
        if self.metadata.method == "default" and len(scores) > 1 and is_ambiguous:
            refocused_scores, refocused_matches = self.compute_scores(self.refocus_capture(capture))
            scores, matches = np.vstack([scores, refocused_scores]), np.vstack([matches, refocused_matches])
            weights = np.append((1 - policy.weight) * weights, policy.weight)
        mean_scores = weights @ scores
        votes: dict[SampleOrigin, float] = defaultdict(float)
        for weight, nearest in zip(weights, self._find_nearest(matches, mean_scores.argmax()), strict=True):
            votes[nearest] += weight
        return self._make_prediction(float(mean_scores.max()), max(votes, key=votes.__getitem__), min_score)

    def refocus_capture(self, capture: Capture) -> Images:
        """Refocus on the plane where a trained outline is strongest. The sharpest plane might be the occluder's."""
        from ninesight.objects.refocusing import find_best_focus  # deferred: single images do not need Numba

        def score_planes(planes: list[NDArray]) -> NDArray:
            return self._session.run([FOCUS], {INPUT: self.prepare_input(planes)})[0]

        return self.prepare_input([find_best_focus(capture.downscale_views(), score_planes)])

    def _find_nearest(self, matches: NDArray, class_indices: NDArray | np.intp) -> list[SampleOrigin]:
        """Return for each row of `matches` the best matching training image within the given class."""
        is_member = self._class_indices == np.reshape(class_indices, (-1, 1))
        return [self.metadata.origins[index] for index in np.where(is_member, matches, -np.inf).argmax(axis=1)]

    def _make_prediction(self, score: float, nearest: SampleOrigin, min_score: float | None) -> Prediction:
        score = min(max(score, 0.0), 1.0)
        is_known = score >= (self.metadata.min_score if min_score is None else min_score)
        return Prediction(nearest.label if is_known else UNKNOWN, score, nearest)
