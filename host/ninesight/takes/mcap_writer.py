"""Writing a take as an MCAP file."""

import json
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Self

import numpy as np
from mcap.writer import Writer
from numpy.typing import NDArray

from ninesight.common.frames import FrameSet
from ninesight.takes import mcap_format as fmt
from ninesight.takes.images import encode_jpeg, encode_png
from ninesight.takes.layout import DEPTH_COLOUR
from ninesight_calibration.errors import InputError
from ninesight_calibration.files import create_directories, create_file
from ninesight_calibration.rig import DEPTH_CAMERA

MAX_LOSSLESS_PIXELS = 320 * 240
FLUSH_INTERVAL_NS = 500_000_000
MAX_INDEXED_CHUNKS = 7200  # an hour or less; the index stays in memory, at about 1 kB per chunk


class McapWriter:
    """Writes a new file. After a crash, all but the last FLUSH_INTERVAL_NS remains readable.

    `write_frame_set` blocks on the disk. It raises OSError and closes the file if the disk is full. `crops` gives each
    camera's x, y, width and height on its sensor, where known; the reader compares them with the rig's.
    """

    def __init__(self, path: Path, names: Sequence[str], crops: Mapping[str, Sequence[int]] | None = None) -> None:
        self.path, self.names, self.set_count = path, tuple(names), 0
        create_directories(path.parent)
        try:
            self._file = create_file(path, private=True)
        except FileExistsError as error:
            raise InputError(f"{path}: this already exists. Choose a new name, or remove it.") from error
        self._writer = Writer(self._file, chunk_size=4 << 20)
        self._writer.start(library="ninesight")
        metadata = {"format": fmt.FORMAT, "cameras": self.names, "crops": dict(crops or {})}
        self._writer.add_metadata(fmt.METADATA, {key: json.dumps(value) for key, value in metadata.items()})
        set_schema = self._writer.register_schema("ninesight.Set", "jsonschema", json.dumps(fmt.SET_SCHEMA).encode())
        self._sets = self._writer.register_channel(fmt.SETS_TOPIC, "json", set_schema)
        self._compressed = self._writer.register_schema("foxglove.CompressedImage", "protobuf", fmt.COMPRESSED_SCHEMA)
        self._raw = self._writer.register_schema("foxglove.RawImage", "protobuf", fmt.RAW_SCHEMA)
        self._is_indexed = True
        self._channels: dict[str, int] = {}
        self._latest: dict[str, bytes] = {}
        self._unix_minus_stream_ns = self._last_ns = self._flushed_ns = 0

    def write_frame_set(self, frame_set: FrameSet, jpegs: Sequence[bytes | None] = ()) -> None:
        """Append a set that is later than the last. A camera's entry in `jpegs` is stored in place of its view."""
        time_ns = int(frame_set.time_ns)
        if not self.set_count:
            self._unix_minus_stream_ns, self._flushed_ns = time.time_ns() - time_ns, time_ns - FLUSH_INTERVAL_NS
        elif time_ns <= self._last_ns:
            raise ValueError(
                f"{self.path}: time_ns ({time_ns}) must be later than the previous set's ({self._last_ns})"
            )
        unix_ns = time_ns + self._unix_minus_stream_ns

        images = {}
        for name, view, jpeg in zip(self.names, frame_set.views, jpegs or [None] * len(self.names), strict=True):
            if jpeg is not None:
                images[name] = fmt.CompressedImage(data=bytes(jpeg), format="jpeg")
            elif view is not None:
                images[name] = _compress_image(view)
        if frame_set.depth_mm is not None:
            (height, width), data = frame_set.depth_mm.shape, frame_set.depth_mm.astype("<u2").tobytes()
            images[DEPTH_CAMERA] = fmt.RawImage(width=width, height=height, encoding="16UC1", step=2 * width, data=data)
        if frame_set.depth_colour is not None:
            images[DEPTH_COLOUR] = _compress_image(frame_set.depth_colour)
        record = json.dumps({"time_ns": time_ns, "streams": [*images]})
        with self._close_on_error():
            for name, image in images.items():
                self._add_image_message(name, image, unix_ns)
            self._writer.add_message(self._sets, unix_ns, record.encode(), unix_ns, self.set_count)
        self.set_count, self._last_ns = self.set_count + 1, time_ns
        if time_ns - self._flushed_ns >= FLUSH_INTERVAL_NS:
            self.flush()

    def flush(self) -> None:
        """Pass all buffered data to the operating system. `write_frame_set` does so twice a second."""
        with self._close_on_error():
            self._writer.flush()
        self._flushed_ns = self._last_ns
        # The library has no option for this. A partial index would hide chunks from other readers, so keep none.
        chunk_index = self._writer._Writer__chunk_indices  # type: ignore[attr-defined]
        self._is_indexed = self._is_indexed and len(chunk_index) <= MAX_INDEXED_CHUNKS
        if not self._is_indexed:
            chunk_index.clear()

    def close(self) -> None:
        if not self._file.closed:
            with self._file:
                self.flush()
                self._writer.finish()
                self._file.flush()
                os.fsync(self._file.fileno())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @contextmanager
    def _close_on_error(self) -> Iterator[None]:
        """Close without an index on error, because an index would mark a partly written chunk as complete."""
        try:
            yield
        except OSError:
            with suppress(OSError):
                self._file.close()
            raise

    def _add_image_message(self, name: str, image: Any, unix_ns: int) -> None:
        content = image.SerializeToString()
        if content == self._latest.get(name):  # a slower stream's image is stored once for several sets
            return
        self._latest[name] = content
        if name not in self._channels:
            schema = self._raw if name == DEPTH_CAMERA else self._compressed
            self._channels[name] = self._writer.register_channel(fmt.IMAGE_TOPIC_PREFIX + name, "protobuf", schema)
        image.frame_id = name
        image.timestamp.seconds, image.timestamp.nanos = divmod(unix_ns, 10**9)
        self._writer.add_message(self._channels[name], unix_ns, image.SerializeToString(), unix_ns, self.set_count)


def _compress_image(image: NDArray) -> Any:
    if image.dtype == np.uint8 and image.shape[0] * image.shape[1] > MAX_LOSSLESS_PIXELS:
        return fmt.CompressedImage(data=encode_jpeg(image), format="jpeg")
    return fmt.CompressedImage(data=encode_png(image), format="png")
