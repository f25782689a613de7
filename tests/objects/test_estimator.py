import pickle

import cv2
import numpy as np
import onnxruntime
import pytest
from sklearn.decomposition import PCA
from sklearn.model_selection import PredefinedSplit, cross_val_score

from ninesight import Rig
from ninesight.objects.capture import Capture
from ninesight.objects.estimator import ObjectClassifier
from ninesight.objects.ica import learn_basis
from ninesight.objects.images import prepare_images
from ninesight.objects.model import UNKNOWN, ObjectModel
from ninesight.takes import read_image
from tests.objects.conftest import render_object, render_objects, render_speckled_views


@pytest.fixture(scope="module")
def classifier(training_set):
    return ObjectClassifier().fit(*training_set)


def test_the_papers_scores_are_cosines_after_whitened_pca(training_set):
    (images, labels), test_images = training_set, render_objects([3, 47])[0]
    pca = PCA(len(images) - 1, whiten=True, svd_solver="full").fit(images.reshape(len(images), -1))
    a, b = (pca.transform(group.reshape(len(group), -1)) for group in (test_images, images))
    cosines = a @ b.T / np.outer(np.linalg.norm(a, axis=1), np.linalg.norm(b, axis=1))
    scores = ObjectClassifier("paper").fit(images, labels).class_scores(test_images)
    np.testing.assert_allclose(scores, cosines.reshape(len(test_images), 4, -1).max(axis=2), atol=2e-3)


def test_ica_recovers_mixed_images():
    rng = np.random.default_rng(0)
    sources = rng.normal(size=(3, 73 * 73))
    basis = learn_basis((rng.uniform(-1, 1, (500, 3)) @ sources).reshape(-1, 73, 73, 1).astype(np.float32))
    assert len(basis.independent) == 3
    assert abs(np.corrcoef(sources, basis.independent)[:3, 3:]).max(axis=1).min() > 0.98


def test_half_occluded_images_keep_their_label(classifier):
    images, labels = render_objects([4, 26, 55, 73])
    for index, image in enumerate(images):
        np.rot90(image, index)[:36] = 16 * index
    assert predict_labels(classifier, images).tolist() == [*map(str, labels)]


def predict_labels(classifier, images):
    return np.array([prediction.label for prediction in ObjectModel(classifier.onnx_).classify_images(images)])


def test_blanks_noise_and_untrained_objects_are_unknown_by_default(classifier):
    noise = np.random.default_rng(0).integers(0, 256, (73, 73), np.uint8)
    assert set(predict_labels(classifier, [0 * noise, 0 * noise + 128, noise])) == {UNKNOWN}
    assert np.mean(predict_labels(classifier, render_objects([5, 45], range(4, 14))[0]) == UNKNOWN) >= 0.8
    images, labels = render_objects([5, 45, 75])
    assert predict_labels(classifier, images).tolist() == [*map(str, labels)]


@pytest.mark.parametrize(("shift_px", "scale"), [(7, 1), (-4, 0.85), (0, 1.15)])
def test_shifted_and_scaled_objects_keep_their_label(classifier, shift_px, scale):
    images, labels = render_objects([15, 55])
    matrix = cv2.getRotationMatrix2D((36, 36), 0, scale) + np.array([0, 0, shift_px])
    displaced = [cv2.warpAffine(image, matrix, (73, 73)) for image in images]
    assert predict_labels(classifier, displaced).tolist() == [*map(str, labels)]


@pytest.mark.parametrize("factor", [4, 16, 64, 257])
def test_scores_do_not_depend_on_the_bits_in_a_16_bit_container(classifier, factor):
    images = render_objects([15])[0]
    scores = classifier.class_scores(images.astype(np.uint16) * factor)
    np.testing.assert_allclose(scores, classifier.class_scores(images), atol=0.02)


def test_thermal_counts_with_a_large_offset_are_classified():
    (images, labels), (test_images, expected) = (render_objects(angles, range(3)) for angles in ([0, 20], [9]))
    classifier = ObjectClassifier().fit(29000 + 3 * images.astype(np.uint16), labels)
    assert predict_labels(classifier, 29000 + 3 * test_images.astype(np.uint16)).tolist() == [*map(str, expected)]


def test_mirror_images_are_separate_classes():
    images, test_images = (render_objects(angles, [0])[0] for angles in ([0, 10, 20], [5, 15]))
    classifier = ObjectClassifier().fit(np.concatenate([images, images[..., ::-1]]), [0, 0, 0, 1, 1, 1])
    assert classifier.predict(np.concatenate([test_images, test_images[..., ::-1]])).tolist() == [0, 0, 1, 1]


def test_colour_separates_classes_of_equal_luma():
    tints = np.array([(1, 0.4, 0.4), (0.4, 0.7056, 0.4)])  # equally bright
    train, test = (
        (tints[:, None, None, None] * render_objects(angles, [0])[0][..., None]).reshape(-1, 73, 73, 3)
        for angles in ([0, 20, 40], [8, 31])
    )
    classifier = ObjectClassifier().fit(train, ["red"] * 3 + ["green"] * 3)
    assert classifier.predict(test).tolist() == ["red", "red", "green", "green"]


@pytest.mark.parametrize("geometry", ["cameras", "microlenses", "rig"])
def test_refocusing_recovers_an_object_occluded_in_every_view(classifier, geometry):
    model, sign = ObjectModel(classifier.onnx_), 1 if geometry == "microlenses" else -1
    rig = Rig(
        rows=5,
        cols=5,
        pitch_mm=(30, 30),
        focal_length_mm=4,
        sensor_mm=(4, 4),
        resolution=(73, 73),
        working_distance_mm=(700, 2000),
    )
    clear = render_object(2, 30)
    views = render_speckled_views(clear, (5, 5), 0.65, 2 * sign, 7 * sign)
    views[3] = None
    capture = Capture(views, (5, 5), rig if geometry == "rig" else None)
    candidates = model.refocus_capture(capture)[0, ..., 0], views[12].astype(float)
    refocused, single = (abs(image - clear)[15:-15, 15:-15].mean() for image in candidates)
    assert refocused < 0.4 * single
    assert model.classify_capture(capture).label == "2"


def test_the_estimator_supports_cross_validation_and_pickling(training_set, classifier):
    images, labels = training_set
    folds = PredefinedSplit(np.arange(len(labels)) % 2)
    assert cross_val_score(ObjectClassifier(), images.reshape(len(images), -1), labels, cv=folds).min() > 0.9
    assert pickle.loads(pickle.dumps(classifier)).score(*render_objects([15, 65])) == 1


def test_grey_that_was_saved_as_rgb_gives_the_same_model():
    images, labels = render_objects([0], range(2))
    assert (
        ObjectClassifier().fit(np.stack([images] * 3, axis=3), labels).onnx_
        == ObjectClassifier().fit(images, labels).onnx_
    )


def test_the_file_runs_in_plain_onnxruntime(classifier):
    images, labels = render_objects([15])
    session = onnxruntime.InferenceSession(classifier.onnx_)
    [scores] = session.run(["scores"], {"images": images[..., None].astype("f4")})
    assert scores.argmax(axis=1).tolist() == labels.tolist()


@pytest.mark.parametrize("method", ["default", "paper"])
def test_training_accepts_one_image_per_class_duplicates_and_twelve_bits(method):
    images = render_objects([0], range(2))[0][[0, 1, 1]].astype(np.uint16) * 16
    assert ObjectClassifier(method).fit(images, [0, 1, 1]).predict(images).tolist() == [0, 1, 1]


def test_accuracy_on_real_photographs_trained_on_every_ninth_angle(real_data):
    files = [real_data / "coil20" / f"obj{k}" / f"obj{k}__{step}.png" for k in range(1, 21) for step in range(72)]
    images, labels = prepare_images(map(read_image, files), False)[..., 0], np.arange(1440) // 72
    train = np.arange(1440) % 9 == 0
    paper, default = (
        ObjectClassifier(method).fit(images[train], labels[train]).score(images[~train], labels[~train])
        for method in ("paper", "default")
    )
    assert paper == pytest.approx(0.894, abs=0.01)
    assert default >= 0.98
