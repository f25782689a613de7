"""A take stored as an MCAP file."""

import json
import logging
import struct
from array import array
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

import numpy as np
from google.protobuf.message import DecodeError
from mcap.exceptions import McapError
from mcap.records import Channel, Chunk, McapRecord, Message, Metadata
from mcap.stream_reader import StreamReader, breakup_chunk
from mcap.writer import MCAP0_MAGIC
from numpy.typing import NDArray
from zstandard import ZstdError

from ninesight.common.frames import FrameSet
from ninesight.takes import layout
from ninesight.takes import mcap_format as fmt
from ninesight.takes.images import decode_image
from ninesight.takes.layout import DEPTH_COLOUR, Grid
from ninesight.takes.take import Take, check_aspect_ratio, check_frame_count, check_set_size
from ninesight_calibration.errors import InputError
from ninesight_calibration.rig import DEPTH_CAMERA, Rig
from ninesight_edge.pixels import IntensityRange, convert_to_uint8

MAX_CHUNK_BYTES = 512 << 20
log = logging.getLogger(__name__)


class McapTake(Take):
    """Reads sequentially, because a truncated file has no index."""

    def __init__(self, path: Path, rig: Rig | None, grid: Grid | None) -> None:
        self.path, self._rig = path, rig
        try:
            with path.open("rb") as file:
                size_bytes = path.stat().st_size
                file.seek(max(0, size_bytes - len(MCAP0_MAGIC)))
                self.is_finished = file.read() == MCAP0_MAGIC
        except OSError as error:
            raise InputError(f"{path}: {error.strerror}. Check the path.") from error
        recorded, crops = self._read_metadata()
        order = layout.order_cameras(recorded, rig.names if rig else (), grid, path)
        if order is None:
            layout.check_fills_grid(recorded, grid, path)
        self._cameras = [recorded[index] for index in order] if order else recorded
        self.names = rig.names if rig else tuple(self._cameras)
        pairs = zip(self.names, self._cameras, strict=True)
        self.crops = {name: tuple(crops[recorded_name]) for name, recorded_name in pairs if crops.get(recorded_name)}
        for camera in rig.cameras if rig else ():
            if camera.crop and (crop := self.crops.get(camera.name, camera.crop)) != camera.crop:
                raise InputError(
                    f"{path}: {camera.name} was recorded with sensor crop {crop}, and calibrated with {camera.crop}. "
                    "Use the rig that recorded the take."
                )

        times, self.has_depth = array("q"), False
        for time_ns, messages in self._iterate_sets():
            times.append(time_ns)
            self.has_depth |= DEPTH_CAMERA in messages
            # McapWriter spends 16 uncompressed bytes of index on each set, so only a decompression bomb fails this.
            check_frame_count(len(times), path, size_bytes)
        if not times:
            raise InputError(
                f"{path}: the recording has no frames. Check that the cameras are sending, and record again."
            )
        self.times_ns = np.frombuffer(times, np.int64)
        self.times_ns -= times[0]
        if not self.is_finished:
            log.warning("%s is truncated; reading the %.1f s that it contains.", path, self.duration_s)

    def read_views(self, camera_index: int, set_indices: Sequence[int]) -> Iterator[NDArray | None]:
        name, selected = self._cameras[camera_index], {*set_indices}
        for index, (_, messages) in enumerate(islice(self._iterate_sets(), max(selected, default=-1) + 1)):
            if index in selected:
                yield self._decode_message(name, messages[name], colour=False) if name in messages else None

    def _read_metadata(self) -> tuple[list[str], dict[str, list[int]]]:
        for record in islice(self._iterate_records(), 8):
            if isinstance(record, Metadata) and record.name == fmt.METADATA:
                if (version := record.metadata.get("format")) != str(fmt.FORMAT):
                    raise InputError(
                        f"{self.path}: this release reads take format {fmt.FORMAT}, not {version}. Upgrade Ninesight."
                    )
                try:
                    return json.loads(record.metadata["cameras"]), json.loads(record.metadata["crops"])
                except (KeyError, ValueError) as error:
                    raise self._make_damage_error() from error
        raise InputError(f"{self.path}: this is not a take. Give an .mcap file that `ninesight record` wrote.")

    def _read_sets(self, first: int, stop: int, colour: bool, depth: bool) -> Iterator[FrameSet]:
        stream_names = [*self._cameras, DEPTH_CAMERA, DEPTH_COLOUR] if depth else self._cameras
        for time_ns, (_, messages) in zip(
            self.times_ns[first:stop], islice(self._iterate_sets(), first, stop), strict=True
        ):
            images = {
                name: self._decode_message(name, messages[name], colour) for name in stream_names if name in messages
            }
            views = [images.get(name) for name in self._cameras]
            yield FrameSet(int(time_ns), views, images.get(DEPTH_CAMERA), images.get(DEPTH_COLOUR))

    def _decode_message(self, name: str, message: bytes, colour: bool) -> NDArray:
        try:
            if name == DEPTH_CAMERA:
                raw = fmt.RawImage.FromString(message)
                return np.frombuffer(raw.data, "<u2").reshape(raw.height, raw.width).astype(np.uint16)
            data = fmt.CompressedImage.FromString(message).data
        except (DecodeError, ValueError) as error:
            raise self._make_damage_error() from error
        source = f"{self.path}, camera {name}"
        image = decode_image(data, source, colour)
        check_set_size(image, len(self._cameras), source)
        if self._rig and name in self._cameras:
            check_aspect_ratio(image, self._rig.cameras[self._cameras.index(name)], source)
        return image if colour else convert_to_uint8(image, IntensityRange())

    def _iterate_sets(self) -> Iterator[tuple[int, dict[str, bytes]]]:
        """Yield each set's time on the recorded clock, and its image messages by stream name."""
        topics, latest = dict[int, str](), dict[str, bytes]()
        for record in self._iterate_records():
            if isinstance(record, Channel):
                topics[record.id] = record.topic
            elif isinstance(record, Message):
                try:
                    if (topic := topics[record.channel_id]) == fmt.SETS_TOPIC:
                        set_record = json.loads(record.data)
                        yield set_record["time_ns"], {name: latest[name] for name in set_record["streams"]}
                    else:
                        latest[topic.removeprefix(fmt.IMAGE_TOPIC_PREFIX)] = record.data
                except (KeyError, ValueError) as error:
                    raise self._make_damage_error() from error

    def _iterate_records(self) -> Iterator[McapRecord]:
        with self.path.open("rb") as file:
            try:
                for record in StreamReader(file, emit_chunks=True, record_size_limit=MAX_CHUNK_BYTES).records:
                    if not isinstance(record, Chunk):
                        yield record
                    elif record.uncompressed_size <= MAX_CHUNK_BYTES:
                        yield from breakup_chunk(record, validate_crc=True)
                    else:
                        raise McapError("oversized chunk")
            except (McapError, ZstdError, struct.error, ValueError, OverflowError, MemoryError) as error:
                if self.is_finished:
                    raise self._make_damage_error() from error

    def _make_damage_error(self) -> InputError:
        return InputError(f"{self.path}: the recording is damaged. Copy it again, or salvage it with `mcap recover`.")
