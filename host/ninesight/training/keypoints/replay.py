"""Worker processes render scenes while the networks train, and ring buffers keep the latest samples."""

import pickle
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from itertools import count
from pathlib import Path

import numpy as np
import torch

from ninesight.training.keypoints.losses import Batch
from ninesight.training.keypoints.samples import Samples, write_shard


class ReplayBuffer:
    def __init__(self, capacity: int, device: torch.device) -> None:
        self._capacity, self._device = capacity, device
        self._columns: Batch = {}
        self.added_count = 0

    def add_samples(self, samples: Samples) -> None:
        sample_count = len(samples["input"])
        indices = torch.arange(self.added_count, self.added_count + sample_count, device=self._device) % self._capacity
        for name, values in samples.items():
            tensor = torch.from_numpy(values).to(self._device)
            if name not in self._columns:
                layout = torch.channels_last if tensor.ndim == 4 else torch.contiguous_format
                shape = self._capacity, *tensor.shape[1:]
                self._columns[name] = torch.empty(shape, dtype=tensor.dtype, device=self._device, memory_format=layout)
            self._columns[name][indices] = tensor
        self.added_count += sample_count

    def draw_batch(self, size: int) -> Batch:
        indices = torch.randint(min(self.added_count, self._capacity), (size,), device=self._device)
        return {name: column[indices] for name, column in self._columns.items()}


def stream_shards(pool: ProcessPoolExecutor, directory: Path, seed: int, queue_length: int) -> Iterator[list[Samples]]:
    """Shards in the order of their seeds. They pass through files, since a pipe would hold the GIL for too long."""
    seeds, pending = np.random.default_rng(seed), deque[Future[Path]]()
    for index in count():
        pending.append(pool.submit(write_shard, int(seeds.integers(1 << 62)), directory / f"{index}.pickle"))
        if len(pending) > queue_length:
            path = pending.popleft().result()
            yield pickle.loads(path.read_bytes())
            path.unlink()
