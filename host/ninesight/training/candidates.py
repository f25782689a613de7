"""Extracts examples for each recogniser that suits the takes, and selects one by its held-out accuracy."""

from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean

from ninesight.common.single_camera import build_single_camera_rig
from ninesight.features.flow_features import FlowFeatures
from ninesight.features.volume_features import VolumeFeatures
from ninesight.recognition.model import NONE_LABEL
from ninesight.takes import Annotation, open_take
from ninesight.takes.sidecar_rig import load_take_rig
from ninesight.training.example import Example
from ninesight.training.extraction import build_default_features, extract_examples, is_marked_event
from ninesight.training.feature_cache import ProgressReporter, map_annotations
from ninesight.training.fitting import fit_model
from ninesight.training.flow_extraction import drop_ambiguous_negatives, extract_flow_examples
from ninesight.training.prototypes import list_untracked_labels
from ninesight.training.summary import FalseEventEstimate, HeldOutResult, RecognizerKind
from ninesight_calibration.rig import Rig

NOMINAL_RIG = build_single_camera_rig((640, 480))  # sets the features' scale for takes without a rig
# Tracking rejects everyday motion best, and flow tolerates a moving camera. A preference counts as 1 / sqrt(takes) of
# held-out accuracy, which is at least two standard errors, so that chance does not overrule it.
_PREFERENCES = {RecognizerKind.TRACKED: 1, RecognizerKind.FLOW: 0, RecognizerKind.REST_TO_REST: -1}
_MIN_TRACKED_FRACTION = 0.8  # of the gesture takes


@dataclass(frozen=True)
class Candidate:
    features: VolumeFeatures | FlowFeatures
    example_lists: list[list[Example]]  # for each annotation

    def select_examples(self, indices: Iterable[int]) -> list[Example]:
        examples = [example for index in indices for example in self.example_lists[index]]
        return drop_ambiguous_negatives(examples) if isinstance(self.features, FlowFeatures) else examples

    def list_empty_takes(self, annotations: Sequence[Annotation], indices: Iterable[int]) -> list[Annotation]:
        """The gesture takes among `indices` in which this recogniser detects no movement."""
        gestures = [k for k in indices if annotations[k].label != NONE_LABEL and not is_marked_event(annotations[k])]
        return [annotations[index] for index in gestures if not self.example_lists[index]]


@dataclass(frozen=True)
class FittedModel:
    candidate: Candidate
    kind: RecognizerKind
    content: bytes
    held_out: HeldOutResult | None
    false_events: FalseEventEstimate | None
    untracked_labels: list[str]


def extract_candidates(
    annotations: Sequence[Annotation],
    augmented_indices: Container[int],
    rig: Rig | None,
    fps: float | None,
    progress: ProgressReporter,
) -> list[Candidate]:
    """The STIP recognisers' examples and, if the takes are of one camera without depth, the flow recogniser's."""
    rigs = [rig or NOMINAL_RIG if is_marked_event(each) else load_take_rig(each.path, rig) for each in annotations]
    take_indices = [index for index, annotation in enumerate(annotations) if not is_marked_event(annotation)]

    def extract_candidate(
        function: Callable[..., list[Example]], features: VolumeFeatures | FlowFeatures, indices: Sequence[int]
    ) -> Candidate:
        jobs = [(annotations[index], rigs[index], fps, features, index in augmented_indices) for index in indices]
        description = "Measuring optical flow" if isinstance(features, FlowFeatures) else "Reading takes"
        examples = dict(zip(indices, map_annotations(function, jobs, progress, description), strict=True))
        return Candidate(features, [examples.get(index, []) for index in range(len(annotations))])

    array_rig = next((each for each in rigs if len(each.cameras) > 1), None)
    features = build_default_features(rig or array_rig or NOMINAL_RIG)
    candidates = [extract_candidate(extract_examples, features, range(len(annotations)))]
    takes = (open_take(annotations[index].path, rigs[index], fps, quiet=True) for index in take_indices)
    # A marked event holds STIPs alone, so a gesture that has nothing else rules out the flow recogniser.
    marked_only_labels = {each.label for each in annotations} - {annotations[index].label for index in take_indices}
    if not array_rig and marked_only_labels <= {NONE_LABEL} and not any(take.has_depth for take in takes):
        candidates.append(extract_candidate(extract_flow_examples, FlowFeatures(), take_indices))
    return candidates


def fit_best_model(candidates: Sequence[Candidate], indices: Sequence[int]) -> FittedModel:
    """Fit each candidate on the annotations at `indices`."""
    models = [_fit_candidate(candidate, indices) for candidate in candidates]
    is_tested = all(model.held_out for model in models)

    def rank_model(model: FittedModel) -> float:
        takes = [each for each in model.candidate.select_examples(indices) if each.label != NONE_LABEL]
        # The tracker sometimes takes a near hand, or furniture, for a person.
        is_phantom = (
            model.kind is RecognizerKind.TRACKED and fmean(bool(each.windows) for each in takes) < _MIN_TRACKED_FRACTION
        )
        preference = _PREFERENCES[RecognizerKind.REST_TO_REST if is_phantom else model.kind]
        return preference / len(takes) ** 0.5 + (model.held_out.accuracy if model.held_out and is_tested else 0)

    return max(models, key=rank_model)


def _fit_candidate(candidate: Candidate, indices: Sequence[int]) -> FittedModel:
    examples = candidate.select_examples(indices)
    content, held_out, false_events = fit_model(examples, candidate.features)
    if isinstance(candidate.features, FlowFeatures):
        return FittedModel(candidate, RecognizerKind.FLOW, content, held_out, None, [])
    kind = RecognizerKind.TRACKED if false_events else RecognizerKind.REST_TO_REST
    return FittedModel(candidate, kind, content, held_out, false_events, list_untracked_labels(examples))
