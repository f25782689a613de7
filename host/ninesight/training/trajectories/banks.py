"""Builds the banks of movements on which `train` sets a model's thresholds."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike

from ninesight.features.trajectories import WINDOW_DURATIONS_S, Trajectory, extract_active_windows
from ninesight.focus.arrays import Float32Array
from ninesight.simulate.gesture_classes import sample_gesture_class
from ninesight.training.encoder import WEIGHTS_DIRECTORY, BankName, load_encoder
from ninesight.training.trajectories.dataset import (
    GESTURES_PER_PERSON,
    SECONDS_PER_PERSON,
    track_everyday_motion,
    track_performances,
)

_EVERYDAY_HOURS, _GESTURE_COUNT, _PROBE_COUNT = 2, 800, 320
_MOVEMENT_S = 4  # everyday motion is divided into movements of this length, each of which can raise one event
_STEP_S = 2 / 15  # between window ends, as in the spotter


def write_banks() -> None:
    rng, encoder = np.random.default_rng(2), load_encoder()
    probes = [encoder.build_prototype(each[[each[:, -1].argmax()]]) for each in _embed_gestures(rng, _PROBE_COUNT)]
    movements = [
        _embed_active_windows(trajectory, start_s + np.arange(0, _MOVEMENT_S, _STEP_S), WINDOW_DURATIONS_S[3:-3])
        for trajectory in track_everyday_motion(rng, _EVERYDAY_HOURS)
        for start_s in range(0, SECONDS_PER_PERSON, _MOVEMENT_S)
    ]
    _write_bank(BankName.EVERYDAY_MOTION, movements, probes, _EVERYDAY_HOURS, row_count=3000)
    gestures = list(_embed_gestures(rng, _GESTURE_COUNT))
    _write_bank(BankName.OTHER_GESTURES, gestures, probes, len(gestures), row_count=4000)


def _embed_gestures(rng: np.random.Generator, count: int) -> Iterator[Float32Array]:
    """For each random gesture that moves the hand far enough, the embeddings of its windows and its fragments."""
    for _ in range(count // GESTURES_PER_PERSON):
        trajectory, spans = track_performances(rng, [sample_gesture_class(rng) for _ in range(GESTURES_PER_PERSON)])
        for span in spans:
            durations_s = WINDOW_DURATIONS_S[1.5 * (span.end_s - span.start_s) > WINDOW_DURATIONS_S]
            ends_s = np.arange(span.end_s + 0.3, span.start_s + 0.5, -_STEP_S)
            if len(embeddings := _embed_active_windows(trajectory, ends_s, durations_s)):
                yield embeddings


def _embed_active_windows(trajectory: Trajectory, ends_s: ArrayLike, durations_s: ArrayLike) -> Float32Array:
    return load_encoder().embed_windows(extract_active_windows(trajectory, ends_s, durations_s).samples)


def _write_bank(
    name: BankName, movements: list[Float32Array], probes: list[Float32Array], size: int, row_count: int, rank: int = 50
) -> None:
    """Keep the `row_count` windows that are most often the best of a movement that is among a probe's best `rank`."""
    movements = [embeddings for embeddings in movements if len(embeddings)]
    embeddings, lengths = np.vstack(movements), [len(each) for each in movements]
    indices, starts = np.repeat(np.arange(len(movements)), lengths), np.cumsum([0, *lengths[:-1]])
    votes = 0.01 * embeddings[:, -1]  # the bias breaks ties
    for probe in probes:
        scores = embeddings @ probe
        best = np.maximum.reduceat(scores, starts)
        votes += (scores == best[indices]) & (scores >= np.partition(best, -rank)[-rank])
    rows = np.sort(np.argsort(-votes)[:row_count])
    steps = abs(embeddings[rows]).max(axis=0) / 127
    quantized, movement_indices = np.rint(embeddings[rows] / steps).astype(np.int8), indices[rows].astype(np.int32)
    path = WEIGHTS_DIRECTORY / f"{name}.npz"
    np.savez_compressed(path, quantized=quantized, steps=steps, movement_indices=movement_indices, size=size)
