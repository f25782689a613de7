"""The published method: PCA, whitening, FastICA, and the training image with the largest cosine."""

import warnings
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from sklearn.decomposition import PCA, FastICA
from sklearn.exceptions import ConvergenceWarning

from ninesight.common.onnx_graph import Graph
from ninesight.objects.images import Images

COMPONENT_COUNT = 100


@dataclass(frozen=True)
class Basis:
    mean: NDArray[np.float32]  # (pixels,)
    principal: NDArray[np.float32]  # (components, pixels), by decreasing variance
    independent: NDArray[np.float32]  # (components, pixels): the mixing matrix, whose rows are the basis images
    unmixing: NDArray[np.float32]  # (components, pixels): from a centred image to its sources


def learn_basis(images: Images) -> Basis:
    """Fit PCA and ICA to two or more grey images that are not all identical."""
    vectors = images.reshape(len(images), -1)
    pca = PCA(min(COMPONENT_COUNT, len(vectors) - 1), svd_solver="arpack", random_state=0).fit(vectors)
    deviations = np.sqrt(pca.explained_variance_)
    is_significant = deviations > 1e-4 * deviations[0]  # duplicate images reduce the rank
    principal, deviations = pca.components_[is_significant], deviations[is_significant, None]
    whitened = (vectors - pca.mean_) @ (principal / deviations).T
    # `w <- E[z (w'z)^3] - 3w`, one component at a time. The result is a rotation whether or not it converges.
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        rotation = FastICA(algorithm="deflation", whiten=False, fun="cube", random_state=0).fit(whitened).components_
    return Basis(pca.mean_, principal, rotation @ (principal * deviations), rotation @ (principal / deviations))


def add_cosines(graph: Graph, images: str, training: Images) -> str:
    """Add nodes that compute each image's cosine with each training image."""
    basis = learn_basis(training)
    sources = (training.reshape(len(training), -1) - basis.mean) @ basis.unmixing.T
    sources /= np.linalg.norm(sources, axis=1, keepdims=True) + 1e-12
    queries = graph("MatMul", graph("Sub", graph("Flatten", images), basis.mean), basis.unmixing.T)
    return graph("MatMul", graph("LpNormalization", queries), sources.T)
