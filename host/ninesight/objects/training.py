"""Train an object model, and serialize it as ONNX."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ninesight.common.onnx_graph import Graph
from ninesight.objects.fusion import MIN_SCORE, add_default_method
from ninesight.objects.ica import add_cosines
from ninesight.objects.images import SIDE_PX, LevelRange, prepare_images
from ninesight.objects.model import (
    FOCUS,
    INPUT,
    MATCHES,
    SCORES,
    InputGeometry,
    Method,
    ObjectModelMetadata,
    RefocusPolicy,
    SampleOrigin,
)
from ninesight.objects.parts import add_class_maxima, add_focus
from ninesight_calibration.errors import InputError

_MAX_TEMPLATE_COUNT = 4000  # approximate; each costs 10 kB, and time
_REFOCUS_POLICY = RefocusPolicy(min_score_ratio=3, max_runner_up_ratio=0.64, weight=0.4)


def fit_model(
    sources: Sequence[NDArray] | NDArray,
    origins: Sequence[SampleOrigin],
    method: Method,
    colour: bool,
    geometry: InputGeometry | None = None,
) -> bytes:
    """`sources` are images of any size. Labels keep the order of their first occurrence in `origins`."""
    images = prepare_images(sources, colour and method == "default")
    labels = list(dict.fromkeys(origin.label for origin in origins))
    if len(labels) < 2:
        raise InputError("there must be at least two classes to distinguish. Add another.")
    if (images == images[0]).all():
        raise InputError("the training images are all identical. Check the files.")
    if (images == images[..., :1]).all():  # grey that was saved as RGB
        images = images[..., :1].copy()
    class_indices = np.array([labels.index(origin.label) for origin in origins])
    graph, outputs, levels = Graph(), dict[str, list[int | str]](), None
    if method == "paper":
        matches, min_score = add_cosines(graph, INPUT, images), 0.0
        scores = add_class_maxima(graph, matches, class_indices)
    else:
        levels = LevelRange.from_images(images, is_16_bit=sources[0].dtype == np.uint16)
        indices = _subsample_classes(class_indices, max(_MAX_TEMPLATE_COUNT // len(labels), 8))
        images, class_indices, origins = images[indices], class_indices[indices], [origins[index] for index in indices]
        scores, matches = add_default_method(graph, INPUT, images, class_indices, _group_by_capture(origins))
        outputs[graph("Identity", add_focus(graph, INPUT, images), output=FOCUS)] = ["images"]
        min_score = MIN_SCORE
    outputs = {
        graph("Identity", scores, output=SCORES): ["images", len(labels)],
        graph("Identity", matches, output=MATCHES): ["images", len(images)],
        **outputs,
    }
    metadata = ObjectModelMetadata(
        method=method,
        colour=images.shape[3] == 3,
        labels=labels,
        origins=list(origins),
        min_score=min_score,
        optics=geometry or InputGeometry(picture_px=(SIDE_PX, SIDE_PX)),
        levels=levels,
        refocusing=_REFOCUS_POLICY,
    )
    return graph.export({INPUT: ["images", *images.shape[1:]]}, outputs, metadata)


def _subsample_classes(class_indices: NDArray, max_count: int) -> NDArray:
    """Return the indices of up to `max_count` evenly spaced images of each class."""
    members = [np.flatnonzero(class_indices == class_index) for class_index in range(class_indices.max() + 1)]
    return np.concatenate(
        [indices[np.linspace(0, len(indices) - 1, min(max_count, len(indices)), dtype=int)] for indices in members]
    )


def _group_by_capture(origins: Sequence[SampleOrigin]) -> NDArray[np.intp]:
    """Return a group index for each image, equal for the elemental images of one file or one angle."""
    groups: dict[SampleOrigin | int, int] = {}
    keys = [origin if origin.name or origin.angle_deg is not None else index for index, origin in enumerate(origins)]
    return np.array([groups.setdefault(key, len(groups)) for key in keys])
