"""`python -m ninesight.training.see_through OUT.npz` trains the networks of `clear` fusion, in minutes on one core.

The features depend on the networks' own earlier outputs, so sampling and fitting alternate.
"""

from itertools import cycle, islice
from pathlib import Path

import numpy as np
import typer

from ninesight.focus.clear.network import Networks
from ninesight.focus.clear.refinement import CANDIDATE_COUNT, PIXEL_FEATURE_COUNT
from ninesight.focus.clear.tracker import RAY_FEATURE_COUNT
from ninesight.training.see_through.fit import (
    compute_pixel_gradients,
    compute_ray_gradients,
    create_network,
    fit_network,
)
from ninesight.training.see_through.samples import PointSamples, sample_clip
from ninesight.training.see_through.scenes import generate_clip

_CLIP_COUNT, _FRAME_COUNT = 140, 5
_LEARNING_RATE = 0.008
# Each round's clips, iterations per clip, and optimisation steps for the ray network and for the pixel network.
_ROUNDS = (
    (12, 1, 500, 200),
    (20, 3, 1000, 1000),
    (30, 6, 2000, 1000),
    (50, 8, 4000, 2000),
    (50, 8, 6000, 2000),
    (35, 10, 0, 5000),
)


def train_networks(out: Path) -> None:
    rng = np.random.default_rng(0)
    ray_network = create_network(RAY_FEATURE_COUNT, 16, 8, 2)
    networks = Networks(ray_network, create_network(PIXEL_FEATURE_COUNT, 16, 8, CANDIDATE_COUNT))
    clips = cycle(generate_clip(seed, _FRAME_COUNT) for seed in range(_CLIP_COUNT))
    previous: list[PointSamples] = []
    for clip_count, iteration_count, ray_step_count, pixel_step_count in _ROUNDS:
        latest = [
            each for clip in islice(clips, clip_count) for each in sample_clip(clip, networks, iteration_count, rng)
        ]
        samples = PointSamples(
            *(np.ascontiguousarray(np.concatenate(each)) for each in zip(*previous, *latest, strict=True))
        )
        if ray_step_count:
            loss = fit_network(networks.ray, compute_ray_gradients, samples, ray_step_count, _LEARNING_RATE, rng)
            print(f"Ray loss {loss:.2f}")
        loss = fit_network(networks.pixel, compute_pixel_gradients, samples, pixel_step_count, _LEARNING_RATE, rng)
        print(f"Pixel loss {loss:.2f}", flush=True)
        previous = latest
    layers = {f"{name}_{index}": layer for name, each in networks._asdict().items() for index, layer in enumerate(each)}
    np.savez(out, allow_pickle=False, **layers)


if __name__ == "__main__":
    typer.run(train_networks)
