"""Augmentation and loss of one batch, for each network."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from ninesight.tracking.crops import HEATMAP_STRIDE, MEAN_CHANNEL_COUNT, POSE_CROP_SIZE
from ninesight.tracking.poses import Keypoint

Batch = dict[str, Tensor]

_AMBIGUOUS_SHOULDER_CELLS = 1.5  # in profile, either arm may be called the left one


def compute_keypoint_losses(network: nn.Module, batch: Batch) -> Batch:
    """Cross-entropy over the cells makes each heatmap a calibrated distribution of its keypoint's position."""
    batch = _augment_geometry(batch)
    heatmaps, depths_m, body = network(_invert_some(batch["input"]), batch["parallax"])
    cells, is_person = batch["cells"], batch["body"][:, 0]
    # Bilinear targets keep the sub-cell position as their centroid.
    rows, columns = (torch.arange(count, device=cells.device) for count in heatmaps.shape[2:])
    targets = (1 - (cells[..., 1:] - rows).abs()).relu()[..., None] * (1 - (cells[..., :1] - columns).abs()).relu()[
        :, :, None
    ]
    weights = torch.ones(len(Keypoint), device=cells.device)
    weights[Keypoint.LEFT_HAND :: Keypoint.RIGHT_HAND - Keypoint.LEFT_HAND].fill_(3)
    position_losses, depth_losses = [], []
    for target, true_depths_m in ((targets, batch["depths_m"]), (_swap_arms(targets), _swap_arms(batch["depths_m"]))):
        position_losses.append((-(target * heatmaps).sum((2, 3)) * weights).mean(1))
        depth_losses.append(
            ((target * (depths_m - true_depths_m[..., None, None]).abs()).sum((2, 3)) * weights).mean(1)
        )
    shoulder_cells = (cells[:, Keypoint.RIGHT_SHOULDER, 0] - cells[:, Keypoint.LEFT_SHOULDER, 0]).abs()
    is_swapped = (shoulder_cells < _AMBIGUOUS_SHOULDER_CELLS) & (position_losses[1] < position_losses[0])
    body_errors = (body[:, 1:] - batch["body"][:, 1:]).abs()
    return {
        "position": (is_person * torch.where(is_swapped, position_losses[1], position_losses[0])).mean(),
        "limb_depth": 5 * (is_person * torch.where(is_swapped, depth_losses[1], depth_losses[0])).mean(),
        "presence": 2 * functional.binary_cross_entropy_with_logits(body[:, 0], is_person),
        "body_depth": 4 * (is_person * body_errors[:, 0]).mean(),
        "body_scale": 3 * (is_person * body_errors[:, 1]).mean(),
    }


def compute_detector_losses(detector: nn.Module, batch: Batch) -> Batch:
    is_flipped = torch.rand(len(batch["input"]), 1, 1, device=batch["input"].device) < 0.5
    crops = torch.where(is_flipped[..., None], batch["input"].flip(-1), batch["input"])
    target = torch.where(is_flipped, batch["target"].flip(-1), batch["target"])
    return {"detection": 100 * functional.binary_cross_entropy_with_logits(detector(crops), target)}


def _swap_arms(values: Tensor) -> Tensor:
    left, right = Keypoint.LEFT_SHOULDER, Keypoint.RIGHT_SHOULDER
    return torch.cat([values[:, :left], values[:, right:], values[:, left:right]], dim=1)


def _invert_some(crops: Tensor) -> Tensor:
    """Invert the grey levels of every fourth crop in place, which stands for other clothes before another wall."""
    mask = torch.zeros((1, crops.shape[1], 1, crops.shape[3]), dtype=torch.uint8, device=crops.device)
    mask[:, :MEAN_CHANNEL_COUNT] = 255
    crops[::4] ^= mask.contiguous(memory_format=torch.channels_last)
    return crops


def _augment_geometry(batch: Batch) -> Batch:
    """Mirror the first half of the batch in place, and shift all of it, so that the patches divide it differently."""
    half = slice(len(batch["input"]) // 2)
    pixels = batch["input"].permute(0, 2, 3, 1).contiguous().view(torch.int32)  # moves four channels at a time
    cells, depths_m = batch["cells"], batch["depths_m"]
    pixels[half], cells[half], depths_m[half] = (
        pixels[half].flip(2),
        _swap_arms(cells[half]),
        _swap_arms(depths_m[half]),
    )
    cells[half, :, 0] = POSE_CROP_SIZE[0] // HEATMAP_STRIDE - 1 - cells[half, :, 0]
    shift_px = torch.randint(-2, 3, (2,))
    crops = pixels.roll(shift_px.tolist(), dims=(2, 1)).view(torch.uint8).permute(0, 3, 1, 2)
    return batch | {"input": crops, "cells": cells + shift_px.to(cells.device) / HEATMAP_STRIDE}
