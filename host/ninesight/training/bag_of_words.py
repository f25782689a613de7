"""The paper's classifier: a k-means vocabulary, one histogram per video, three normalisations and an SVM."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from sklearn import config_context
from sklearn.cluster import MiniBatchKMeans
from sklearn.metrics.pairwise import pairwise_kernels
from sklearn.model_selection import GroupKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, Normalizer
from sklearn.svm import SVC

from ninesight.features.paper import Descriptors
from ninesight.stips.descriptors import CELL_COUNT, DESCRIPTOR_LENGTH, HOG_BINS
from ninesight.training.paper_settings import BagOfWordsSettings

_HOG_LENGTH = CELL_COUNT * HOG_BINS
_COLUMNS = {
    "hog": slice(0, _HOG_LENGTH),
    "hof": slice(_HOG_LENGTH, DESCRIPTOR_LENGTH),
    "both": slice(0, DESCRIPTOR_LENGTH),
}
_SVM_COSTS = np.logspace(-4, 4, 9)
_SAMPLE_COUNT = 20_000  # descriptors for fitting the vocabulary
_MAX_FOLD_COUNT = 3


class BagOfWords:
    """Requires videos of at least two labels, with at least `settings.words` descriptors in total."""

    def __init__(
        self,
        videos: Sequence[Descriptors],
        labels: Sequence[str],
        subjects: Sequence[str],
        settings: BagOfWordsSettings,
        seed: int,
    ) -> None:
        self.settings, self.columns = settings, _COLUMNS[settings.descriptor]
        self.words = _fit_vocabulary([video[:, self.columns] for video in videos], settings.words, seed)
        self.word_offsets = -(self.words**2).sum(axis=1) / 2  # the nearest word maximises dot product plus offset
        self.normalizer = make_pipeline(Normalizer("l1"), MinMaxScaler(), Normalizer("l2"))
        vectors = self.normalizer.fit_transform(self.compute_histograms(videos))
        self.gamma = 1 / (vectors.shape[1] * vectors.var() or 1)  # scikit-learn's "scale"
        gram = pairwise_kernels(vectors, metric=settings.kernel, filter_params=True, gamma=self.gamma)
        cost = _select_svm_cost(gram, np.unique(labels, return_inverse=True)[1], subjects)
        self.svm = SVC(C=cost, kernel=settings.kernel, gamma=self.gamma).fit(vectors, labels)

    def compute_histograms(self, videos: Sequence[Descriptors]) -> NDArray[np.float64]:
        histograms = np.empty((len(videos), len(self.words)))
        for video, histogram in zip(videos, histograms, strict=True):
            similarities = video[:, self.columns] @ self.words.T
            similarities += self.word_offsets
            histogram[:] = np.bincount(similarities.argmax(axis=1), minlength=len(histogram))
        return histograms

    def predict_labels(self, videos: Sequence[Descriptors]) -> list[str]:
        return list(self.svm.predict(self.normalizer.transform(self.compute_histograms(videos))).tolist())


def _fit_vocabulary(videos: Sequence[Descriptors], word_count: int, seed: int) -> Descriptors:
    rng = np.random.default_rng(seed)
    fraction = max(_SAMPLE_COUNT, 10 * word_count) / sum(map(len, videos))
    sample = np.vstack([video[rng.permutation(len(video))[: int(np.ceil(fraction * len(video)))]] for video in videos])
    k_means = MiniBatchKMeans(
        word_count,
        init="random",
        n_init=1,
        max_iter=int(np.clip(2000 // word_count, 2, 5)),  # a pass is cheaper for a small vocabulary
        batch_size=4096,
        init_size=min(3 * word_count, len(sample)),
        compute_labels=False,
        reassignment_ratio=0,
        random_state=seed,
    )
    return k_means.fit(sample).cluster_centers_


def _select_svm_cost(gram: NDArray[np.float64], classes: NDArray[np.int64], subjects: Sequence[str]) -> float:
    """Select C by cross-validation over subjects, or over repetitions if there is one subject. Ties take the median."""
    groups = np.unique(subjects, return_inverse=True)[1]
    if not groups.any():
        groups = np.array([(classes[:index] == label).sum() for index, label in enumerate(classes)])
    correct_counts = np.zeros(len(_SVM_COSTS))
    splits = GroupKFold(min(_MAX_FOLD_COUNT, groups.max() + 1)).split(classes, groups=groups) if groups.any() else ()
    with config_context(assume_finite=True, skip_parameter_validation=True):
        for train, test in splits:
            if len(set(classes[train])) > 1:
                train_gram, test_gram = gram[np.ix_(train, train)], gram[np.ix_(test, train)]
                svms = (SVC(C=cost, kernel="precomputed").fit(train_gram, classes[train]) for cost in _SVM_COSTS)
                correct_counts += [(svm.predict(test_gram) == classes[test]).sum() for svm in svms]
    best_costs = _SVM_COSTS[correct_counts == correct_counts.max()]
    return float(best_costs[len(best_costs) // 2])
