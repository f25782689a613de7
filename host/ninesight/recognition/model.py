"""A trained gesture model: its ONNX graph, and the parameters with which its features are computed."""

import hashlib
from typing import Annotated

import numpy as np
from pydantic import BaseModel, Field

from ninesight.common.onnx_file import open_model
from ninesight.features.flow_features import FlowFeatures
from ninesight.features.paper import PaperFeatures
from ninesight.features.trajectories import WINDOW_SHAPE, ArmWindows
from ninesight.features.volume_features import VolumeFeatures
from ninesight.focus.arrays import Float32Array
from ninesight_calibration.errors import InputError

NONE_LABEL = "none"
INPUT_NAME, OUTPUT_NAME = "points", "scores"
# The further tensors of a model that tracks arms.
WINDOWS_INPUT, SIDES_INPUT, MARGINS_OUTPUT = "windows", "sides", "margins"


class ModelMetadata(BaseModel, validate_by_name=True, serialize_by_alias=True):
    """The metadata in a model file. docs/gestures.md describes it, and the graph's input and output."""

    kind: str = "gestures"
    format: int = 2  # the newest; a rest-to-rest model is written as 1
    labels: list[str] = Field(min_length=1)  # one for each score
    features: VolumeFeatures | PaperFeatures | FlowFeatures = Field(discriminator="method")
    # A smaller movement raises no event.
    min_extent_cells: int = Field(default=0, validation_alias="least_cells", serialization_alias="least_cells")
    # The spotter searches windows of these lengths. Without any, the model classifies movements from rest to rest.
    window_durations_s: list[Annotated[float, Field(ge=0.3, le=10)]] = Field(
        default=[], exclude_if=lambda value: not value
    )


class GestureModel:
    def __init__(self, content: bytes, name: str = "the model") -> None:
        self._session, metadata = open_model(content, ModelMetadata, name)
        self.labels, self.features = metadata.labels, metadata.features
        self.min_extent_cells = metadata.min_extent_cells
        self.window_durations_s = metadata.window_durations_s
        self.digest = hashlib.sha256(content).hexdigest()
        self._check_graph(name)

    @property
    def needs_rests(self) -> bool:
        """Whether it classifies movements from rest to rest, as every model of format 1 does."""
        return not self.window_durations_s and not isinstance(self.features, FlowFeatures)

    def compute_margins(self, windows: ArmWindows) -> Float32Array:
        """(windows, gestures): how far each trajectory score lies above the gesture's threshold."""
        return self._run_graph(MARGINS_OUTPUT, np.empty((0, self.features.column_count), np.float32), windows)

    def compute_scores(self, points: Float32Array, windows: ArmWindows | None = None) -> dict[str, float]:
        """Each label's score, from 0 to 1, for one movement: its STIPs and, if its arm was tracked, its windows."""
        scores = self._run_graph(OUTPUT_NAME, points, windows)
        return dict(zip(self.labels, scores.ravel().tolist(), strict=True))

    def predict_gesture(self, points: Float32Array, windows: ArmWindows | None = None) -> tuple[str, float]:
        """The highest-scoring label other than `none`, and its score."""
        scores = self.compute_scores(points, windows)
        return max((item for item in scores.items() if item[0] != NONE_LABEL), key=lambda item: item[1])

    def _run_graph(self, output_name: str, points: Float32Array, windows: ArmWindows | None) -> Float32Array:
        inputs = {INPUT_NAME: points}
        if windows and self.window_durations_s:
            inputs |= {WINDOWS_INPUT: windows.samples, SIDES_INPUT: windows.sides.astype(np.float32)}
        return self._session.run([output_name], inputs)[0]

    def _check_graph(self, name: str) -> None:
        """Run the graph once, so that a mismatch with the metadata is reported at load and not at the first gesture."""
        try:
            windows = ArmWindows(np.ones((1, *WINDOW_SHAPE), np.float32), np.zeros(1, np.int64))
            scores = self.compute_scores(np.ones((2, self.features.column_count), np.float32), windows)
            if self.window_durations_s and self.compute_margins(windows).shape != (1, len(self.labels) - 1):
                raise ValueError("invalid shape of the margins")
            has_duplicates = len(scores) < len(self.labels)
            if has_duplicates or scores.keys() == {NONE_LABEL} or not np.isfinite([*scores.values()]).all():
                raise ValueError(f"invalid scores: {scores}")
        except Exception as error:  # onnxruntime's errors have no closer base class
            raise InputError(
                f"{name}: the graph does not give one score for each of the labels {self.labels}. Train it again."
            ) from error
