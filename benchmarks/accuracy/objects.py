"""The accuracy and speed of object recognition, beyond what `ninesight objects evaluate` prints.

    python -m benchmarks.accuracy.objects [DIRECTORY] [--only SECTION ...]

DIRECTORY/data/coil20 holds COIL-20, as objK/objK__STEP.png. The sections cars, microlens and speed need no data.
Predictions use each model's own min_score, and `unknown` counts as an error.
"""

import argparse
import time
from functools import cache
from pathlib import Path

import cv2
import numpy as np
from sklearn.decomposition import PCA
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from threadpoolctl import threadpool_limits

from benchmarks.accuracy.toy_cars import VIEWPOINTS, render_fleet
from ninesight.objects.capture import Capture
from ninesight.objects.estimator import ObjectClassifier
from ninesight.objects.evaluation import generate_splits, occlude_capture, simulate_car_dataset
from ninesight.objects.images import prepare_images
from ninesight.objects.model import UNKNOWN, ObjectModel
from ninesight.simulate.microlens import POSES, add_leaf_occluder, render_integral_image
from ninesight.takes import read_image

METHODS = ("paper", "default")
FIRST_HELD_OUT_OBJECT = 15  # objects from this index on chose no parameter
HELD_OUT_FLEETS = (100, 101, 102)  # parameters were chosen on fleets 0 to 2
STEPS, LABELS = np.arange(1440) % 72, np.arange(1440) // 72  # of COIL-20's images, 5 degrees apart


@cache
def load_coil(directory):
    paths = [
        directory / "data" / "coil20" / f"obj{k}" / f"obj{k}__{step}.png" for k in range(1, 21) for step in range(72)
    ]
    return np.rint(prepare_images(map(read_image, paths), False)[..., 0]).astype(np.uint8)


def train_model(images, labels, method):
    return ObjectModel(ObjectClassifier(method).fit(images, labels).onnx_)


@cache
def train_coil_model(directory, stride, method):
    return train_model(load_coil(directory)[STEPS % stride == 0], LABELS[STEPS % stride == 0], method)


def predict_labels(model, images):
    return np.array([prediction.label for prediction in model.classify_images(images)])


def predict_with_pca(training_images, labels, images):
    """Plain PCA to 100 dimensions, and the Euclidean nearest neighbour."""
    pipeline = make_pipeline(PCA(min(100, len(labels) - 1), random_state=0), KNeighborsClassifier(1))
    return pipeline.fit(training_images.reshape(len(labels), -1), labels).predict(images.reshape(len(images), -1))


def occlude_image(kind, image, rng):
    """Occlude half of `image`."""
    if kind == "Leaves":
        return occlude_capture(Capture([image]), int(rng.integers(16))).images[0]
    side, rows = rng.integers(4), np.indices(image.shape)[0]
    if kind == "One side":
        mask = rows < 36.5
    elif kind == "Bars":
        mask = (rows / rng.uniform(6, 20) + rng.random()) % 1 < 0.5
    else:
        field = cv2.GaussianBlur(rng.normal(size=image.shape), (0, 0), 5 if kind == "Blobs" else 0.7)
        mask = field > np.median(field)
    return np.where(np.rot90(mask, side), np.uint8(rng.integers(256)), image)


def displace_image(image, max_shift_px, max_scale_change, rng):
    matrix = cv2.getRotationMatrix2D((36, 36), 0, 1 + rng.uniform(-1, 1) * max_scale_change)
    matrix[:, 2] += rng.uniform(-1, 1, 2) * max_shift_px
    return cv2.warpAffine(image, matrix, (73, 73))


def print_header(*headings):
    print(f"\n| {' | '.join(headings)} |\n" + "| --- " * len(headings) + "|")


def print_row(*cells):
    print(f"| {' | '.join(cell if isinstance(cell, str) else f'{cell:.1%}' for cell in cells)} |", flush=True)


def measure_viewpoints(directory):
    print_header("Views", "Test images", "Plain PCA", "Paper", "Default", "PCA, held out", "Default, held out")
    coil, rng = load_coil(directory), np.random.default_rng(3)
    changes = {"Unchanged": (0, 0), "Shifted up to 7 px": (7, 0), "Scaled up to 20%": (0, 0.2), "Both": (7, 0.2)}
    for stride in 9, 12:
        is_training = STEPS % stride == 0
        truth = LABELS[~is_training]
        for name, limits in changes.items():
            images = np.array([displace_image(image, *limits, rng) for image in coil[~is_training]])
            outcomes = [predict_with_pca(coil[is_training], LABELS[is_training], images) == truth]
            for method in METHODS:
                outcomes.append(
                    predict_labels(train_coil_model(directory, stride, method), images) == truth.astype(str)
                )
            held_out = np.mean(outcomes, axis=1, where=truth >= FIRST_HELD_OUT_OBJECT)
            print_row(f"{5 * stride} degrees apart", name, *np.mean(outcomes, axis=1), *held_out[[0, 2]])


def measure_cars(_):
    print_header("Training views", "Plain PCA", "Paper", "Default", "Default, worst fleet", "Other cars unknown")
    indices, elevations_deg = np.arange(len(VIEWPOINTS)), np.array(VIEWPOINTS)[:, 0]
    is_tested_elevation = np.isin(elevations_deg, (23, 68))
    splits = {
        "Every second of 41": (indices % 2 == 1, indices % 2 == 0),
        "16, at other elevations": (
            (elevations_deg == 2) & (indices % 2 == 0) | (elevations_deg == 48),
            is_tested_elevation,
        ),
    }
    fleets = [render_fleet(seed, 13) for seed in HELD_OUT_FLEETS]
    for name, masks in splits.items():
        rows = []
        for fleet in fleets:
            (training, labels), (images, truth) = (
                (fleet[:10, mask].reshape(-1, 73, 73), np.arange(10).repeat(mask.sum()).astype(str)) for mask in masks
            )
            models = [train_model(training, labels, method) for method in METHODS]
            predictions = [
                predict_with_pca(training, labels, images),
                *(predict_labels(model, images) for model in models),
            ]
            rejected = predict_labels(models[1], fleet[10:, masks[1]].reshape(-1, 73, 73)) == UNKNOWN
            rows.append([*np.mean(predictions == truth, axis=1), rejected.mean()])
        means = np.mean(rows, axis=0)
        print_row(name, *means[:3], np.min(rows, axis=0)[2], means[3])


def measure_occlusion(directory):
    print_header("Occluder", "Paper", "Default", "Paper, held out", "Default, held out")
    rng, truth = np.random.default_rng(1), LABELS[STEPS % 3 != 0]
    models = [train_coil_model(directory, 3, method) for method in METHODS]
    for kind in "None", "Leaves", "One side", "Blobs", "Bars", "Speckle":
        images = load_coil(directory)[STEPS % 3 != 0]
        images = images if kind == "None" else [occlude_image(kind, image, rng) for image in images]
        outcomes = [predict_labels(model, images) == truth.astype(str) for model in models]
        print_row(kind, *np.mean(outcomes, axis=1), *np.mean(outcomes, axis=1, where=truth >= FIRST_HELD_OUT_OBJECT))


def measure_rejection(directory):
    print_header("Views", "min_score", "Untrained unknown", "Trained correct", "Trained behind leaves, correct")
    coil, is_trained, rng = load_coil(directory), LABELS < FIRST_HELD_OUT_OBJECT, np.random.default_rng(2)
    for stride in 3, 9:
        is_training, is_test = is_trained & (STEPS % stride == 0), is_trained & (STEPS % stride != 0)
        model, truth = train_model(coil[is_training], LABELS[is_training], "default"), LABELS[is_test].astype(str)
        occluded = [occlude_image("Leaves", image, rng) for image in coil[is_test]]
        predictions = [model.classify_images(images, 0) for images in (coil[~is_trained], coil[is_test], occluded)]
        for min_score in model.metadata.min_score * np.array([0.5, 1, 2]):
            untrained, clean, behind_leaves = (
                np.array([prediction.label if prediction.score >= min_score else UNKNOWN for prediction in group])
                for group in predictions
            )
            rates = np.mean(untrained == UNKNOWN), np.mean(clean == truth), np.mean(behind_leaves == truth)
            print_row(f"{5 * stride} degrees apart", f"{min_score:.2f}", *rates)


def measure_arrays(directory):
    """Each photograph as a flat card, in front of 5x6 lenses and behind their leaves."""
    print_header("Occluded", "Paper", "Default, without refocusing", "Default")
    coil, models = load_coil(directory), [train_coil_model(directory, 3, method) for method in METHODS]
    shifts = [np.float32([[1, 0, 2 * (col - 3)], [0, 1, 2 * (row - 2)]]) for row, col in np.ndindex(5, 6)]
    for occluded_fraction in 0.5, 0.7:
        outcomes = []
        for index in range(1, 1440, 24):
            views = np.stack([cv2.warpAffine(coil[index], shift, (73, 73)) for shift in shifts])
            capture = Capture(list(add_leaf_occluder(views, (5, 6), occluded_fraction, index).astype(np.uint8)), (5, 6))
            paper, default = (model.classify_capture(capture).label for model in models)
            scores = models[1].compute_scores(prepare_images(capture.images, False))[0].mean(axis=0)
            unfocused = str(scores.argmax()) if scores.max() >= models[1].metadata.min_score else UNKNOWN
            outcomes.append([label == str(LABELS[index]) for label in (paper, unfocused, default)])
        print_row(f"{occluded_fraction:.0%}", *np.mean(outcomes, axis=0))


def measure_microlens(_):
    """Train on the paper's 78 simulated captures, and test on new ones, with each car placed again."""
    print_header("Method", "Occluded", "Correct car", "Correct car and angle")
    dataset = simulate_car_dataset()
    lens_grid = dataset.captures[0].lens_grid
    captures = {
        fraction: [Capture.from_integral(render_integral_image(*pose, fraction, 1), lens_grid) for pose in POSES]
        for fraction in (0, 0.5)
    }
    for method in METHODS:
        model = ObjectModel(dataset.train_model(method))
        for fraction, group in captures.items():
            pairs = list(zip(map(model.classify_capture, group), dataset.origins, strict=True))
            outcomes = np.array([(result.label == truth.label, result.nearest == truth) for result, truth in pairs])
            print_row(method, f"{fraction:.0%}", outcomes[:, 0].mean(), outcomes.all(axis=1).mean())


def measure_speed(_):
    print_header("Method", "Train on 780", "Classify 1,560, each")
    dataset = simulate_car_dataset()
    indices = next(split for split in generate_splits(dataset) if split.is_reference_size).training_indices
    is_training = np.array([image_index in indices[index] for index in indices for image_index in range(30)])
    vectors = np.array([capture.images for capture in dataset.captures]).reshape(len(is_training), -1)
    labels = np.repeat([origin.label for origin in dataset.origins], 30)
    for method in METHODS:
        start_s = time.process_time()
        classifier = ObjectClassifier(method).fit(vectors[is_training], labels[is_training])
        trained_s = time.process_time()
        classifier.predict(vectors[~is_training])
        print_row(method, f"{trained_s - start_s:.2f} s", f"{(time.process_time() - trained_s) / 1.56:.3f} ms")


SECTIONS = {
    "viewpoints": measure_viewpoints,
    "cars": measure_cars,
    "occlusion": measure_occlusion,
    "rejection": measure_rejection,
    "arrays": measure_arrays,
    "microlens": measure_microlens,
    "speed": measure_speed,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("directory", nargs="?", type=Path, default=Path("../shared"))
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=list(SECTIONS))
    arguments = parser.parse_args()
    threadpool_limits(1)
    cv2.setNumThreads(1)
    for section in arguments.only:
        SECTIONS[section](arguments.directory)
