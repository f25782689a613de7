"""The detector's memory: the layout of a plane, the allocation of planes, and their ring buffers."""

import math

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ninesight.common.jit import kernel

Offsets = NDArray[np.int64]
BLOCK_LENGTH = 64  # samples that a filter sums at once: enough independent additions to hide their latency
LINE_LENGTH = 16  # samples in a cache line
PAD = 8  # samples; the radius of the widest spatial filter is as many pixels
_LINE_BYTES = 4 * LINE_LENGTH
_CHUNK_BYTES = 16 << 20


# A plane holds every second row and column of an image, flattened, with zeros between its rows. Its grid is its rows,
# its columns, the samples from row to row, and its size. Numba dispatches a plain tuple much faster than a named one.
type Grid = tuple[int, int, int, int]


def build_grid(image_shape: tuple[int, ...]) -> Grid:
    rows, cols = (image_shape[0] + 1) // 2, (image_shape[1] + 1) // 2
    pitch = math.ceil((cols + PAD) / 8) * 8  # keeps vertical neighbours aligned
    block_count = math.ceil(rows * pitch / BLOCK_LENGTH) | 1  # odd, which spreads a ring's slots over the cache sets
    return rows, cols, pitch, block_count * BLOCK_LENGTH


class Arena:
    """Allocates arrays, aligned to cache lines, from large chunks that can be reused.

    Page faults can take a third of a short video's time, and NumPy requests huge pages only for large arrays.
    """

    def __init__(self) -> None:
        self._chunks: list[NDArray[np.uint8]] = []
        self._remainders: list[NDArray[np.uint8]] = []

    def release_arrays(self) -> None:
        """Make the memory of every allocated array available again."""
        self._remainders = list(self._chunks)

    def allocate_array(self, *shape: int, dtype: DTypeLike = np.float32) -> NDArray:
        byte_count = math.prod(shape) * np.dtype(dtype).itemsize
        if all(len(remainder) < byte_count for remainder in self._remainders):
            chunk = np.empty(max(byte_count, _CHUNK_BYTES) + _LINE_BYTES, np.uint8)
            self._chunks.append(chunk[-chunk.ctypes.data % _LINE_BYTES :])
            self._remainders.append(self._chunks[-1])
        index, remainder = next(each for each in enumerate(self._remainders) if len(each[1]) >= byte_count)
        self._remainders[index] = remainder[byte_count + -byte_count % _LINE_BYTES :]
        return remainder[:byte_count].view(dtype).reshape(shape)

    def allocate_zeros(self, length: int) -> NDArray[np.float32]:
        array = self.allocate_array(length)
        array.fill(0)
        return array


class Ring:
    """The planes of the most recent frames, flattened. Frame n is in slot `n % slot_count`."""

    def __init__(self, arena: Arena, slot_count: int, slot_size: int, dtype: DTypeLike = np.float32) -> None:
        self.values = arena.allocate_array(slot_count * slot_size, dtype=dtype)
        self._slot_count, self._slot_size = slot_count, slot_size

    def get_offsets(self, frames: range, frame_count: int, radius: int = 0) -> Offsets:
        """Where `frames`, and `radius` more on each side, start in `values`. The video's end frames are replicated."""
        first, end = frames.start - radius, frames.stop + radius
        return _compute_offsets(first, end, frame_count, self._slot_count, self._slot_size)


@kernel
def _compute_offsets(first: int, end: int, frame_count: int, slot_count: int, slot_size: int) -> Offsets:
    offsets = np.empty(end - first, np.int64)
    for frame in range(first, end):
        offsets[frame - first] = min(max(frame, 0), frame_count - 1) % slot_count * slot_size
    return offsets
