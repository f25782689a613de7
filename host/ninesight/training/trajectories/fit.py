"""Fits the trajectory encoder by metric learning, in PyTorch.

One or two performances of a gesture class must retrieve another person's performance from among other classes,
fragments of gestures and everyday motion.
"""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

# The sample layout of ninesight.features.trajectories, as tensors.
_FPS, _WINDOW_LENGTH = 15, 32
_MIRROR_ORDER = torch.tensor([*range(9, 18), *range(9), 18, 19, 20, 21])
_MIRROR_SIGNS = torch.tensor([1.0] * 18 + [-1, 1, -1, 1])
_IS_POSITION = torch.tensor(([1.0] * 7 + [0, 0]) * 2 + [1, 1, 0, 0])
_DEPTH_COLUMNS = [2, 11]

_CLASS_COUNT, _PARTIAL_COUNT = 128, 24  # in a batch, which has 3 performances of each class
_EVERYDAY_COUNT, _FRAGMENT_COUNT = 112, 40
_NEGATIVE_COUNT = _EVERYDAY_COUNT + _FRAGMENT_COUNT
_POOL_SIZE = 300_000  # of everyday windows, and of fragments
_NEGATIVE_LOG_WEIGHT = 1.5  # such windows are far more frequent than their fraction of a batch
_MIN_WINDOW_S, _MAX_FRAGMENT_FRACTION = 0.6, 0.55
_UNFINISHED_PROBABILITY = 0.25  # of a periodic gesture: people keep waving until something happens
_MATRIX_RATE, _VECTOR_RATE = 0.02, 0.003


class Encoder(nn.Module):
    """ninesight.training.encoder builds the same network in ONNX."""

    def __init__(self) -> None:
        super().__init__()
        shapes = (23, 64, 5, 1), (64, 80, 3, 2), (80, 80, 3, 1), (80, 112, 3, 2), (112, 112, 3, 1)
        self.convolutions = nn.ModuleList(
            nn.Conv2d(inputs, outputs, (1, width), (1, stride), (0, width // 2), bias=False)
            for inputs, outputs, width, stride in shapes
        )
        self.norms = nn.ModuleList(nn.BatchNorm2d(shape[1]) for shape in shapes)
        self.dense = nn.ModuleList([nn.Linear(448, 256), nn.Linear(256, 256), nn.Linear(256, 49)])
        self.log_scale = nn.Parameter(torch.tensor(3.0))

    def forward(self, windows: Tensor) -> tuple[Tensor, Tensor]:
        hidden = windows[:, None].permute(0, 3, 1, 2)
        for index, (convolution, norm) in enumerate(zip(self.convolutions, self.norms, strict=True)):
            output = norm(convolution(hidden)).relu()
            hidden = hidden + output if index in (2, 4) else output
        hidden = self.dense[0](functional.avg_pool2d(hidden, (1, 2)).flatten(1)).relu()
        output = self.dense[2](hidden + self.dense[1](hidden).relu())
        return functional.normalize(output[:, :-1]), output[:, -1]

    def export_weights(self, path: Path) -> None:
        weights = {"scale": self.log_scale.exp()}
        for index, (convolution, norm) in enumerate(zip(self.convolutions, self.norms, strict=True)):
            gain = norm.weight / (norm.running_var + norm.eps).sqrt()
            weights[f"conv{index}_weight"] = convolution.weight[:, :, 0] * gain[:, None, None]
            weights[f"conv{index}_bias"] = norm.bias - gain * norm.running_mean
        for index, layer in enumerate(self.dense):
            weights[f"dense{index}_weight"], weights[f"dense{index}_bias"] = layer.weight.T, layer.bias
        np.savez_compressed(path, **{name: weight.detach().half().numpy() for name, weight in weights.items()})


class Sampler:
    """Draws batches. A negative window is drawn in proportion to the loss that it last caused."""

    def __init__(self, path: Path) -> None:
        names = "gestures", "everyday", "spans", "is_periodic"
        gestures, everyday, self._spans, self._is_periodic = (torch.as_tensor(np.load(path)[name]) for name in names)
        self._samples = torch.cat([gestures, everyday])
        starts_s = (len(gestures) + torch.rand(_POOL_SIZE, dtype=torch.float64) * len(everyday)) / _FPS
        durations_s = torch.exp(0.6 + 0.45 * torch.randn(_POOL_SIZE)).clamp(_MIN_WINDOW_S, 7)
        everyday_spans = torch.stack([starts_s, starts_s + durations_s, torch.randint(2, (_POOL_SIZE,))], 1)
        self._pool = torch.cat([everyday_spans, _sample_fragments(self._spans[:, ~self._is_periodic].flatten(0, 1))])
        hands = (self._extract_windows(part)[..., :2] for part in self._pool.split(20_000))
        ranges = torch.cat([(hand.amax(1) - hand.amin(1)).norm(dim=1) for hand in hands])
        self.priorities = (ranges - 0.3).clamp(0.003, 0.5)
        self._queue: list[Tensor] = []

    def draw_batch(self) -> tuple[Tensor, Tensor]:
        """The windows (performances, partial ones, negative ones), and the pool indices of the last."""
        classes = torch.randperm(self._spans.shape[1])[:_CLASS_COUNT]
        classes = classes[self._is_periodic[classes].byte().argsort(stable=True)]  # the first give the partial windows
        performances = self._spans[torch.rand(len(self._spans), _CLASS_COUNT).argsort(0)[:3], classes].flatten(0, 1)
        durations_s = performances[:, 1:2] - performances[:, :1]
        partial, fractions = performances[:_PARTIAL_COUNT].clone(), torch.rand(_PARTIAL_COUNT, 2)
        early = fractions * torch.tensor([-0.7, 0.35]) + torch.tensor([0, -0.7])
        late = fractions * torch.tensor([0.3, 0.6]) + torch.tensor([0.4, 0])
        partial[:, :2] += durations_s[:_PARTIAL_COUNT] * torch.where(torch.rand(_PARTIAL_COUNT, 1) < 0.35, late, early)
        is_unfinished = self._is_periodic[classes].repeat(3) & (torch.rand(len(performances)) < _UNFINISHED_PROBABILITY)
        performances[:, 1] -= is_unfinished * durations_s[:, 0] * (0.15 + 0.15 * torch.rand(len(performances)))
        performances[:, :2] += 0.07 * durations_s * torch.randn(len(performances), 2)
        self._queue = self._queue or self._draw_negatives(batch_count=20)
        indices = self._queue.pop()
        spans = torch.cat([performances, partial, self._pool[indices]])
        return _augment_windows(self._extract_windows(spans), spans[:, 1] - spans[:, 0]), indices

    def _draw_negatives(self, batch_count: int) -> list[Tensor]:
        everyday, fragments = (
            torch.multinomial(priorities, batch_count * count, True).view(batch_count, -1)
            for priorities, count in zip(self.priorities.chunk(2), (_EVERYDAY_COUNT, _FRAGMENT_COUNT), strict=True)
        )
        return [*torch.cat([everyday, _POOL_SIZE + fragments], 1)]

    def _extract_windows(self, spans: Tensor) -> Tensor:
        starts_s, ends_s, sides = spans.T[..., None]
        progress = torch.linspace(0, 1, _WINDOW_LENGTH)
        progress = progress + 0.025 * torch.randn(len(spans), 1) * torch.sin(torch.pi * progress)
        positions = (_FPS * (starts_s + (ends_s - starts_s) * progress)).clamp(0, len(self._samples) - 2)
        before, after = (self._samples[positions.long() + step].float() for step in (0, 1))
        windows = before.lerp(after, positions.frac().float()[..., None])
        return torch.where(sides[..., None] > 0, windows[..., _MIRROR_ORDER] * _MIRROR_SIGNS, windows)


def _sample_fragments(spans: Tensor) -> Tensor:
    """Windows that cover a small part of a performance, such as the arc of a circle that resembles a swipe."""
    spans = spans[(spans[:, 1] - spans[:, 0]) * _MAX_FRAGMENT_FRACTION > _MIN_WINDOW_S]
    starts_s, ends_s, sides = spans[torch.randint(len(spans), (_POOL_SIZE,))].T
    max_durations_s = _MAX_FRAGMENT_FRACTION * (ends_s - starts_s)
    durations_s = _MIN_WINDOW_S + torch.rand(_POOL_SIZE) * (max_durations_s - _MIN_WINDOW_S)
    starts_s = starts_s - 0.3 * durations_s + torch.rand(_POOL_SIZE) * (ends_s - starts_s - 0.4 * durations_s)
    return torch.stack([starts_s, starts_s + durations_s, sides], 1)


def _augment_windows(windows: Tensor, durations_s: Tensor) -> Tensor:
    """Vary the scale and the speed, and remove the depth as one camera does. A class shares most of each change."""

    def share_within_class(values: Tensor) -> Tensor:
        per_class = values[:_CLASS_COUNT]
        return torch.cat([per_class.repeat(3), per_class[:_PARTIAL_COUNT], values[-_NEGATIVE_COUNT:]])

    count = len(windows)
    scales = torch.exp(share_within_class(0.1 * torch.randn(count)) + 0.04 * torch.randn(count))
    windows = windows * (1 + _IS_POSITION * (scales[:, None, None] - 1))
    has_depth = share_within_class(torch.rand(count) > 0.25) ^ (torch.rand(count) < 0.08)
    noise = torch.randn(count, _WINDOW_LENGTH, 2) * (0.3 * torch.rand(count, 1, 1) - 0.1).clamp(min=0)
    windows[..., _DEPTH_COLUMNS] = torch.where(has_depth[:, None, None], windows[..., _DEPTH_COLUMNS], noise)
    log_durations = durations_s.float().clamp(min=0.3).log()
    log_durations += torch.where(torch.rand(count) < 0.12, 0.6, 0.12) * torch.randn(count)
    return torch.cat([windows, log_durations[:, None, None].expand(-1, _WINDOW_LENGTH, 1)], 2)


def _compute_loss(vectors: Tensor, biases: Tensor, scale: Tensor) -> tuple[Tensor, Tensor]:
    """The InfoNCE loss, and the probability mass that each negative window took."""
    performances, distractors = vectors[: 3 * _CLASS_COUNT].view(3, _CLASS_COUNT, -1), vectors[3 * _CLASS_COUNT :]
    *performance_biases, partial, negative = biases.split([_CLASS_COUNT] * 3 + [_PARTIAL_COUNT, _NEGATIVE_COUNT])
    prototypes = performances[2], performances[0], functional.normalize(performances[0] + performances[1])
    targets, loss, mass = torch.arange(_CLASS_COUNT), torch.tensor(0.0), torch.zeros(_NEGATIVE_COUNT)
    for prototype, queries, query_biases in zip(prototypes, performances, performance_biases, strict=True):
        logits = scale * prototype @ torch.cat([queries, distractors]).T
        logits = logits + torch.cat([query_biases, partial, negative + _NEGATIVE_LOG_WEIGHT])
        loss = loss + functional.cross_entropy(logits, targets) / 3
        loss = loss + functional.cross_entropy(logits[:, :_CLASS_COUNT].T, targets) / 9
        mass += logits.detach().softmax(1)[:, -_NEGATIVE_COUNT:].sum(0)
    return loss, mass


@torch.no_grad()
def _apply_muon_step(weight: Tensor, momentum: Tensor, rate: float) -> None:
    """Muon (Jordan and others, 2024). Unlike torch.optim.Muon, it also takes convolution kernels."""
    momentum.lerp_(weight.grad, 0.1)
    update = weight.grad.lerp(momentum, 0.9).reshape(len(weight), -1)
    update /= update.norm() + 1e-7
    for _ in range(4):
        gram = update @ update.T
        update = 3.4445 * update + (-4.775 * gram + 2.0315 * gram @ gram) @ update
    weight.mul_(1 - 0.03 * rate).add_(update.view(weight.shape), alpha=-rate)


def fit_encoder(dataset_path: Path, output_path: Path, step_count: int = 4000) -> None:
    torch.manual_seed(0)
    torch.set_flush_denormal(True)
    sampler, encoder = Sampler(dataset_path), Encoder().to(memory_format=torch.channels_last)
    momenta = {layer.weight: torch.zeros_like(layer.weight) for layer in (*encoder.convolutions, *encoder.dense[:2])}
    optimizer = torch.optim.Adam([each for each in encoder.parameters() if each not in momenta])
    for step in range(1, step_count + 1):
        windows, negative_indices = sampler.draw_batch()
        vectors, biases = encoder(windows)
        loss, mass = _compute_loss(vectors, biases, encoder.log_scale.exp())
        sampler.priorities[negative_indices] = (5 * mass).clamp(0.02, 3)
        encoder.zero_grad()
        loss.backward()
        factor = min(1, step / 30, 1.5 * (1 - step / step_count))
        optimizer.param_groups[0]["lr"] = _VECTOR_RATE * factor
        optimizer.step()
        for weight, momentum in momenta.items():
            _apply_muon_step(weight, momentum, _MATRIX_RATE * factor)
        if step % 500 == 0:
            print(f"step {step}: loss {loss.item():.2f}", flush=True)
    encoder.export_weights(output_path)
