import numpy as np
import pytest
from sklearn.metrics import pairwise_distances_argmin

from ninesight.features.paper import PaperFeatures
from ninesight.recognition.model import GestureModel
from ninesight.recognition.model_file import load_model
from ninesight.training.bag_of_words import BagOfWords
from ninesight.training.paper_export import export_bag_of_words
from ninesight.training.paper_settings import BagOfWordsSettings
from tests.trained_model import FIXTURES

FEATURES = PaperFeatures(width_px=160)
CENTROIDS = np.random.default_rng(0).random((8, 162), np.float32)


def sample_descriptors(rng, dominant_index=None):
    """Descriptors around the centroids, with the highest probability for `dominant_index`."""
    is_dominant = np.arange(8) == dominant_index
    probabilities = rng.dirichlet(np.ones(8)) if dominant_index is None else (0.3 + 2 * is_dominant) / 4.4
    count = rng.integers(20, 60)
    return CENTROIDS[rng.choice(8, count, p=probabilities)] + rng.normal(0, 0.1, (count, 162)).astype(np.float32)


def fit_classifier(class_count, settings, takes_per_class=6, subject_count=3):
    rng, takes = np.random.default_rng(1), [(k, n) for k in range(class_count) for n in range(takes_per_class)]
    videos, labels = [sample_descriptors(rng, k) for k, _ in takes], [f"g{k}" for k, _ in takes]
    return BagOfWords(videos, labels, [f"s{n % subject_count}" for _, n in takes], settings, seed=0)


@pytest.mark.parametrize(("class_count", "descriptor"), [(2, "hog"), (3, "hof"), (7, "both")])
@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_the_exported_model_predicts_scikit_learns_labels(class_count, descriptor, kernel):
    classifier, rng = fit_classifier(class_count, BagOfWordsSettings(16, descriptor, kernel)), np.random.default_rng(2)
    model = GestureModel(export_bag_of_words(classifier, FEATURES))
    videos = [sample_descriptors(rng) for _ in range(200)]
    words = [pairwise_distances_argmin(video[:, classifier.columns], classifier.words) for video in videos]
    histograms = [np.bincount(each, minlength=16) for each in words]
    expected = classifier.svm.predict(classifier.normalizer.transform(histograms)).tolist()
    predictions = [model.predict_gesture(video) for video in videos]
    assert [label for label, _ in predictions] == expected == classifier.predict_labels(videos)
    assert len({*expected}) == class_count and all(0.5 <= score <= 1 for _, score in predictions)


@pytest.mark.parametrize(("takes_per_class", "subject_count"), [(6, 3), (4, 1), (1, 1)])
def test_few_takes_and_one_subject_are_sufficient(takes_per_class, subject_count):
    classifier, rng = (
        fit_classifier(3, BagOfWordsSettings(12), takes_per_class, subject_count),
        np.random.default_rng(3),
    )
    assert classifier.predict_labels([sample_descriptors(rng, k) for k in range(3)]) == ["g0", "g1", "g2"]


def test_a_video_without_points_has_finite_scores():
    model = GestureModel(export_bag_of_words(fit_classifier(3, BagOfWordsSettings(12)), FEATURES))
    assert np.isfinite([*model.compute_scores(np.empty((0, 162), np.float32)).values()]).all()


def test_a_stored_model_of_format_1_classifies_descriptors():
    model = load_model(FIXTURES / "paper-1.onnx")
    assert model.features == FEATURES
    assert [model.predict_gesture(sample_descriptors(np.random.default_rng(4), k))[0] for k in range(2)] == ["g0", "g1"]
