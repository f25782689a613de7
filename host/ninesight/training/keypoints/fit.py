"""The training loop of both networks."""

import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import nn

from ninesight.training.keypoints.losses import compute_detector_losses, compute_keypoint_losses
from ninesight.training.keypoints.networks import KeypointNetwork, PersonDetector
from ninesight.training.keypoints.optimizer import Optimizer
from ninesight.training.keypoints.replay import ReplayBuffer
from ninesight.training.keypoints.samples import Samples

_WARMUP_STEP_COUNT = 50
_DECAY_FRACTION = 0.7  # of the schedule
_AVERAGED_FRACTION, _AVERAGING_PERIOD = 0.3, 50  # the result is the mean of the weights over the schedule's end
_DETECTOR_PERIOD = 3  # steps; the detector is small and converges early
_LOG_PERIOD = 200
_MIN_SAMPLE_COUNT = 2000


@dataclass(frozen=True)
class Schedule:
    """The learning rate is constant, and then falls linearly to 0 at `step_count` or `max_duration_s`."""

    step_count: int
    max_duration_s: float
    learning_rate: float
    batch_size: int
    buffer_size: int
    reuse_count: float  # times that a sample is drawn, on average


def create_networks() -> nn.ModuleDict:
    return nn.ModuleDict({"keypoints": KeypointNetwork(), "detector": PersonDetector()})


def fit_networks(
    networks: nn.ModuleDict, shards: Iterator[list[Samples]], schedule: Schedule, checkpoint_path: Path
) -> None:
    start_s, device = time.monotonic(), torch.device("cuda" if torch.cuda.is_available() else "cpu")
    torch.backends.cudnn.benchmark = True
    networks.to(device, memory_format=torch.channels_last).train()
    optimizer, averaged = Optimizer(networks), torch.optim.swa_utils.AveragedModel(networks, use_buffers=True)
    pose_buffer, detector_buffer = (ReplayBuffer(schedule.buffer_size, device) for _ in range(2))
    recent_losses = defaultdict(list)
    for step in range(schedule.step_count):
        elapsed_s = time.monotonic() - start_s
        if (progress := max(step / schedule.step_count, elapsed_s / schedule.max_duration_s)) >= 1:
            break
        while pose_buffer.added_count < _MIN_SAMPLE_COUNT + step * schedule.batch_size / schedule.reuse_count:
            for buffer, samples in zip((pose_buffer, detector_buffer), next(shards), strict=True):
                buffer.add_samples(samples)
        with torch.autocast(device.type, torch.bfloat16, enabled=device.type == "cuda"):  # many CPUs emulate it
            losses = compute_keypoint_losses(networks["keypoints"], pose_buffer.draw_batch(schedule.batch_size))
            if step % _DETECTOR_PERIOD == 0:
                losses |= compute_detector_losses(networks["detector"], detector_buffer.draw_batch(schedule.batch_size))
        networks.zero_grad()
        torch.stack(list(losses.values())).sum().backward()
        optimizer.update_weights(
            schedule.learning_rate * min((step + 1) / _WARMUP_STEP_COUNT, 1, (1 - progress) / _DECAY_FRACTION)
        )
        if step % _AVERAGING_PERIOD == 0 and progress >= 1 - _AVERAGED_FRACTION:
            averaged.update_parameters(networks)
        for name, loss in losses.items():
            recent_losses[name].append(loss.detach())
        if step % _LOG_PERIOD == 0:
            means = {name: np.round(torch.stack(values).mean().item(), 3) for name, values in recent_losses.items()}
            summary = ", ".join(f"{name} {mean}" for name, mean in means.items())
            print(f"step {step}, {elapsed_s:.0f} s, {pose_buffer.added_count} samples: {summary}", flush=True)
            recent_losses.clear()
            torch.save(networks.state_dict(), checkpoint_path)
    if averaged.n_averaged:
        networks.load_state_dict(averaged.module.state_dict())
    torch.save(networks.state_dict(), checkpoint_path)
    print(f"Finished after {step + 1} steps and {pose_buffer.added_count} samples.")
