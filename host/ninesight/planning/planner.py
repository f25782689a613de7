"""Chooses which candidates to simulate, for how long, and which to recommend."""

import math
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from ninesight.planning.candidates import build_candidate, list_pitches_mm
from ninesight.planning.requirements import SiteRequirements
from ninesight.planning.trials import CandidateResult, SceneResult, build_trial_scenes, run_trials, train_trial_model
from ninesight.simulate import Scene
from ninesight.training.feature_cache import ProgressReporter
from ninesight_calibration.rig import Rig

TARGET_RECALL = 0.94  # at most 2 misses in 36
_ROUND_COUNT = 3  # odd, so that each round has both kinds of occluder

type TrialRunner = Callable[[Rig, Sequence[Scene]], list[SceneResult]]


def simulate_candidates(requirements: SiteRequirements, progress: ProgressReporter) -> Iterator[CandidateResult]:
    """Train one model, and measure the candidates with it."""
    training_rig = build_candidate(requirements, (3, 3), list_pitches_mm(requirements)[0])
    with TemporaryDirectory(prefix="ninesight-") as directory:
        model_path = train_trial_model(requirements, training_rig, Path(directory), progress)
        yield from search_candidates(requirements, lambda rig, scenes: run_trials(rig, model_path, scenes, progress))


def search_candidates(requirements: SiteRequirements, run_scenes: TrialRunner) -> Iterator[CandidateResult]:
    """3x3 first. Then smaller grids if it reached the target, and otherwise another pitch and 4x4.

    There are at most three candidates, which bounds the run time.
    """
    scenes, (pitch_mm, *other_pitches_mm) = build_trial_scenes(requirements), list_pitches_mm(requirements)
    results: list[CandidateResult] = []

    def measure_grid(grid: tuple[int, int], pitch_mm: float) -> CandidateResult:
        max_miss_count = select_recommendation(results).miss_count if results else math.inf
        rig = build_candidate(requirements, grid, pitch_mm)
        results.append(measure_candidate(rig, scenes, run_scenes, max_miss_count))
        return results[-1]

    yield measure_grid((3, 3), pitch_mm)
    if results[0].recall >= TARGET_RECALL:
        yield from (measure_grid(grid, pitch_mm) for grid in ((2, 2), (1, 3)))
        return
    yield from (measure_grid((3, 3), each) for each in other_pitches_mm)
    best = select_recommendation(results)
    yield measure_grid((2, 2) if best.recall >= TARGET_RECALL else (4, 4), best.rig.pitch_mm[0])


def measure_candidate(
    rig: Rig, scenes: Sequence[Scene], run_scenes: TrialRunner, max_miss_count: float = math.inf
) -> CandidateResult:
    """Run rounds that each span the range, until the scenes end or `max_miss_count` is exceeded."""
    result = CandidateResult(rig, ())
    for round_index in range(_ROUND_COUNT):
        result = CandidateResult(rig, (*result.scenes, *run_scenes(rig, scenes[round_index::_ROUND_COUNT])))
        if result.miss_count > max_miss_count:
            break
    return result


def select_recommendation(results: Sequence[CandidateResult]) -> CandidateResult:
    """The highest recall. A tie goes to fewer cameras, and then to the earlier result."""
    return min(results, key=lambda result: (-result.recall, len(result.rig.cameras)))
