"""Exports a bag of words as one graph of standard ONNX operators: vocabulary, normalisations and SVM.

ONNX's SVM operator uses single precision, and its probabilities can disagree with its label. This graph reproduces
libsvm's sums and votes in double precision, so its highest score is always for scikit-learn's label.
"""

from itertools import combinations

import numpy as np
from numpy.typing import ArrayLike
from onnx import TensorProto, numpy_helper

from ninesight.common.onnx_graph import Graph
from ninesight.features.paper import PaperFeatures
from ninesight.recognition.model import INPUT_NAME, OUTPUT_NAME, ModelMetadata
from ninesight.training.bag_of_words import BagOfWords

_MARGIN_SCALE = 2.0  # a margin of 1, that of a support vector, scores 0.88


def export_bag_of_words(classifier: BagOfWords, features: PaperFeatures) -> bytes:
    graph, labels = Graph(), classifier.svm.classes_.tolist()
    _add_scores(graph, _add_decisions(graph, classifier, _add_histogram(graph, classifier)), len(labels))
    metadata = ModelMetadata(format=1, labels=labels, features=features)
    return graph.export({INPUT_NAME: ("points", features.column_count)}, {OUTPUT_NAME: (1, len(labels))}, metadata)


def _add_float64(graph: Graph, value: ArrayLike) -> str:
    return graph("Constant", value=numpy_helper.from_array(np.asarray(value, np.float64)))


def _add_histogram(graph: Graph, classifier: BagOfWords) -> str:
    """Add the (1, words) normalised histogram."""
    descriptors = graph("Slice", INPUT_NAME, [classifier.columns.start], [classifier.columns.stop], [1])
    similarities = graph("Add", graph("MatMul", descriptors, classifier.words.T), classifier.word_offsets)
    one_hot = graph("Equal", graph("ArgMax", similarities, axis=1), np.arange(len(classifier.words)))
    counts = graph("ReduceSum", graph("Cast", one_hot, to=TensorProto.DOUBLE), [0])
    epsilon, scaler = _add_float64(graph, 1e-30), classifier.normalizer[1]
    fractions = graph("Div", counts, graph("Max", graph("ReduceSum", counts), epsilon))
    scaled = graph("Add", graph("Mul", fractions, _add_float64(graph, scaler.scale_)), _add_float64(graph, scaler.min_))
    return graph("Div", scaled, graph("Max", graph("Sqrt", graph("ReduceSumSquare", scaled)), epsilon))


def _add_decisions(graph: Graph, classifier: BagOfWords, histogram: str) -> str:
    """Add the (1, label pairs) decision values. A positive value favours the first label of its pair."""
    svm, label_count = classifier.svm, len(classifier.svm.classes_)
    vector_labels = np.repeat(np.arange(label_count), svm.n_support_)
    sign = -1 if label_count == 2 else 1  # scikit-learn negates libsvm's values for two classes
    weights = sign * np.transpose(
        [
            svm.dual_coef_[j - 1] * (vector_labels == i) + svm.dual_coef_[i] * (vector_labels == j)
            for i, j in combinations(range(label_count), 2)
        ]
    )
    if classifier.settings.kernel == "linear":
        sums = graph("MatMul", histogram, _add_float64(graph, svm.support_vectors_.T @ weights))
    else:
        differences = graph("Sub", _add_float64(graph, svm.support_vectors_[None]), histogram)
        squared_distances = graph("ReduceSumSquare", differences, [2], keepdims=0)
        kernel_values = graph("Exp", graph("Mul", squared_distances, _add_float64(graph, -classifier.gamma)))
        sums = graph("MatMul", kernel_values, _add_float64(graph, weights))
    return graph("Add", sums, _add_float64(graph, sign * svm.intercept_))


def _add_scores(graph: Graph, decisions: str, label_count: int) -> None:
    """A score increases with the label's smallest margin. Only the label with the most votes scores 0.5 or more."""
    pairs = list(combinations(range(label_count), 2))
    first_labels, second_labels = (np.eye(label_count)[list(side)] for side in zip(*pairs, strict=True))
    first_wins = graph("Cast", graph("Greater", decisions, _add_float64(graph, 0)), to=TensorProto.FLOAT)
    votes = graph("Add", graph("MatMul", first_wins, first_labels - second_labels), second_labels.sum(axis=0))
    is_best = graph("Equal", graph("ArgMax", votes, axis=1), np.arange(label_count))  # the first of a tie, as in libsvm
    pair_indices = np.array([[k for k, pair in enumerate(pairs) if label in pair] for label in range(label_count)])
    signs = np.take_along_axis((first_labels - second_labels).T, pair_indices, axis=1)
    decisions_by_label = graph("Gather", graph("Cast", decisions, to=TensorProto.FLOAT), pair_indices, axis=1)
    min_margins = graph("ReduceMin", graph("Mul", decisions_by_label, signs), [2], keepdims=0)
    scores = graph("Sigmoid", graph("Mul", min_margins, _MARGIN_SCALE))
    graph("Where", is_best, graph("Max", scores, 0.5), graph("Min", scores, 0.499), output=OUTPUT_NAME)
