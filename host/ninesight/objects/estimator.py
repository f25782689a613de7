"""The object classifier as a scikit-learn estimator."""

import math
from typing import Any, Self, get_args

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_array, check_consistent_length, check_is_fitted, column_or_1d

from ninesight.objects.model import Method, ObjectModel, SampleOrigin
from ninesight.objects.training import fit_model


class ObjectClassifier(ClassifierMixin, BaseEstimator):
    """`X` is (n, height, width) grey, (n, height, width, 3) RGB, or (n, side * side) flattened square images.

    Once it is fitted, `onnx_` is the content of a model file. `predict` always names a class; an image is unknown
    if its largest `class_scores` is below `min_score_`.
    """

    def __init__(self, method: Method = "default") -> None:
        self.method = method

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        if self.method not in get_args(Method):
            raise ValueError(f"method is 'default' or 'paper', not {self.method!r}")
        images, labels = _validate_images(X), column_or_1d(y)
        check_consistent_length(images, labels)
        self.classes_, order = np.unique(labels), np.argsort(labels, kind="stable")
        origins = [SampleOrigin(label=str(label)) for label in labels[order]]
        self.onnx_ = fit_model(images[order], origins, self.method, colour=images.ndim == 4)
        self._model: ObjectModel | None = ObjectModel(self.onnx_)
        self.min_score_ = self._model.metadata.min_score
        return self

    def decision_function(self, X: ArrayLike) -> NDArray[np.float32]:
        """(n, classes) scores; for two classes, by scikit-learn's convention, the second minus the first."""
        scores = self.class_scores(X)
        return scores[:, 1] - scores[:, 0] if len(self.classes_) == 2 else scores

    def class_scores(self, X: ArrayLike) -> NDArray[np.float32]:
        check_is_fitted(self)
        self._model = self._model or ObjectModel(self.onnx_)
        images = _validate_images(X)
        if self._model.metadata.colour and images.ndim == 3:
            raise ValueError("the estimator was fitted on colour images, and these are grey")
        return self._model.compute_scores(self._model.prepare_input(images))[0]

    def predict(self, X: ArrayLike) -> NDArray:
        class_indices = self.class_scores(X).argmax(axis=1)
        return self.classes_[class_indices]

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_model": None}  # a session cannot be pickled


def _validate_images(X: ArrayLike) -> NDArray:
    array = check_array(X, allow_nd=True)
    if array.ndim == 2 and (side := math.isqrt(array.shape[1])) ** 2 == array.shape[1]:
        return array.reshape(-1, side, side)
    if array.ndim < 3 or array.shape[3:] not in ((), (3,)):
        raise ValueError(f"X holds grey, RGB or flattened square images, and cannot have the shape {array.shape}")
    return array
