"""The keypoint network and the person detector: small U-Nets of plain 3x3 convolutions, which CPUs run fastest.

Channel counts are multiples of 16, the block size of onnxruntime's vectorised convolutions.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from ninesight.tracking.crops import (
    ARM_PLANE_INDEX,
    HEATMAP_STRIDE,
    MEAN_CHANNEL_COUNT,
    POSE_CHANNEL_COUNT,
    POSE_CROP_SIZE,
)
from ninesight.tracking.poses import Keypoint


def _make_convolution(input_count: int, output_count: int, stride: int = 1, size: int = 3) -> nn.Sequential:
    convolution = nn.Conv2d(input_count, output_count, size, stride, size // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(output_count), nn.ReLU())


class _ResidualBlock(nn.Module):
    def __init__(self, channel_count: int) -> None:
        super().__init__()
        self.first = _make_convolution(channel_count, channel_count)
        self.second = _make_convolution(channel_count, channel_count)[:2]
        nn.init.constant_(self.second[1].weight, 0.2)

    def forward(self, features: Tensor) -> Tensor:
        return functional.relu(features + self.second(self.first(features)))


def _add_upsampled(fine: Tensor, coarse: Tensor) -> Tensor:
    return fine + functional.interpolate(coarse, scale_factor=2.0).to(fine.dtype)


class _ContrastEmbedding(nn.Module):
    """Compressed magnitudes of temporal, spatial and between-plane differences, at half resolution.

    They do not depend on whether a hand is lighter or darker than its background, and little on by how much.
    """

    filters: Tensor

    def __init__(self, channel_count: int) -> None:
        super().__init__()
        others = [index for index in reversed(range(MEAN_CHANNEL_COUNT)) if index != ARM_PLANE_INDEX]  # time first
        filters = torch.zeros(len(others) + 2, POSE_CHANNEL_COUNT, 2, 2)
        filters[range(len(others)), others], filters[: len(others), ARM_PLANE_INDEX] = 0.25, -0.25
        gradient = torch.tensor([[-0.5, 0.5], [-0.5, 0.5]])
        filters[-2:, ARM_PLANE_INDEX] = torch.stack([gradient, gradient.T])
        self.register_buffer("filters", filters / 3, persistent=False)  # 3 grey levels is about the noise
        self.patches = nn.Conv2d(len(filters) + 2, channel_count, 2, 2, bias=False)

    def forward(self, crops: Tensor) -> Tensor:
        magnitudes = functional.conv2d(crops, self.filters, stride=2).abs_().add_(1).log_()
        # What differs from two earlier frames is where the hand is now, not where it was.
        arrivals = torch.minimum(magnitudes[:, :2], magnitudes[:, 1:3])
        return self.patches(5 * torch.cat([magnitudes, arrivals], dim=1))


class _PatchEmbedding(nn.Module):
    """Features of each 4x4 patch, with its position in the crop and the rig's parallax.

    Depth and motion lie in small differences between the fusions. Taking those differences is linear, so it is folded
    into the kernel.
    """

    differences: Tensor
    coordinates: Tensor

    def __init__(self, channel_count: int) -> None:
        super().__init__()
        differences = torch.eye(POSE_CHANNEL_COUNT) / 64
        differences[:MEAN_CHANNEL_COUNT] *= 4
        differences[:MEAN_CHANNEL_COUNT, ARM_PLANE_INDEX] = -1 / 16
        differences[ARM_PLANE_INDEX, ARM_PLANE_INDEX] = 1 / 32
        self.register_buffer("differences", differences, persistent=False)
        axes = [torch.linspace(-1, 1, side // HEATMAP_STRIDE) for side in POSE_CROP_SIZE]
        self.register_buffer("coordinates", torch.stack(torch.meshgrid(axes, indexing="xy"))[None], persistent=False)
        self.patches = nn.Conv2d(POSE_CHANNEL_COUNT, channel_count, HEATMAP_STRIDE, HEATMAP_STRIDE, bias=False)
        self.contrast = _ContrastEmbedding(channel_count)
        self.position = nn.Conv2d(2, channel_count, 1, bias=False)
        self.parallax = nn.Linear(1, channel_count, bias=False)
        self.normalization = nn.BatchNorm2d(channel_count)

    def forward(self, crops: Tensor, parallax: Tensor) -> Tensor:
        kernel = torch.einsum("oiyx,ic->ocyx", self.patches.weight, self.differences)
        centred = crops.float().sub_(128)
        features = functional.conv2d(centred, kernel, stride=HEATMAP_STRIDE) + self.contrast(centred)
        features = functional.relu(self.normalization(features + self.position(self.coordinates)))
        return features + self.parallax(parallax[:, None])[..., None, None]


class KeypointNetwork(nn.Module):
    """From `build_pose_input` and `compute_parallax` to three outputs.

    `heatmaps`: each keypoint's log-probability over the cells. `depths_m`: its depth behind the neck if it is in that
    cell. `body`: the logit that a person is centred, their depth behind the plane in metres, and the logarithm of the
    factor by which the window's step should grow.
    """

    def __init__(self) -> None:
        super().__init__()
        self.embedding, self.stride4 = _PatchEmbedding(32), _make_convolution(32, 32)
        self.stride8 = nn.Sequential(_make_convolution(32, 48, 2), _ResidualBlock(48))
        self.stride16 = nn.Sequential(_make_convolution(48, 64, 2), *(_ResidualBlock(64) for _ in range(3)))
        self.lateral16, self.decoder8 = _make_convolution(64, 48, size=1), _ResidualBlock(48)
        self.lateral8, self.decoder4 = _make_convolution(48, 32, size=1), _make_convolution(32, 32)
        self.map_head = nn.Conv2d(32, 2 * len(Keypoint), 1)
        self.body_head = nn.Sequential(nn.Linear(64 + 48, 64), nn.ReLU(), nn.Linear(64, 3))

    def forward(self, crops: Tensor, parallax: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        fine = self.stride4(self.embedding(crops, parallax))
        middle = self.stride8(fine)
        coarse = self.stride16(middle)
        middle = self.decoder8(_add_upsampled(middle, self.lateral16(coarse)))
        maps = self.map_head(self.decoder4(_add_upsampled(fine, self.lateral8(middle)))).float()
        logits, depths = maps[:, : len(Keypoint)], maps[:, len(Keypoint) :]
        torso = torch.cat([coarse[:, :, 2:5, 3:5].mean((2, 3)), middle[:, :, 5:10, 6:10].mean((2, 3))], dim=1)
        return (3 * logits).flatten(2).log_softmax(2).view(logits.shape), 0.2 * depths, self.body_head(torso).float()


class PersonDetector(nn.Module):
    """From `build_detector_input`, with sides that are multiples of 8, to the logit of a neck in each cell."""

    def __init__(self) -> None:
        super().__init__()
        self.stride4 = nn.Sequential(_make_convolution(4, 32, 2), _make_convolution(32, 32, 2))
        self.stride8 = nn.Sequential(_make_convolution(32, 48, 2), _ResidualBlock(48), _ResidualBlock(48))
        self.lateral8 = _make_convolution(48, 32, size=1)
        self.head = nn.Sequential(_make_convolution(32, 32), nn.Conv2d(32, 1, 1))
        nn.init.constant_(self.head[1].bias, -4.0)

    def forward(self, crops: Tensor) -> Tensor:
        crops = crops.float()
        mean, earlier = crops[:, :1], crops[:, 1:2]
        fine = self.stride4(torch.cat([(mean - 125) / 40, (earlier - mean) / 14, crops[:, 2:] / 70 - 1], dim=1))
        return self.head(_add_upsampled(fine, self.lateral8(self.stride8(fine))))[:, 0].float()
