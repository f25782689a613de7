"""One video file: its frame times, a check that it is complete, and its frames as FFmpeg displays them."""

import logging
from array import array
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path

import av
import cv2
import numpy as np
from av.container import InputContainer
from av.format import Flags
from av.video.reformatter import ColorRange
from av.video.stream import VideoStream
from numpy.typing import NDArray

from ninesight.takes.images import check_image_size
from ninesight.takes.media import find_video_stream, open_container
from ninesight.takes.take import Times, check_frame_count
from ninesight_calibration.errors import InputError
from ninesight_edge.pixels import apply_display_matrix, composite_alpha

_PLANAR_LUMA_FORMATS = frozenset(
    {"nv12", *(f"yuv{j}{chroma}p" for j in ("", "j") for chroma in (411, 420, 422, 440, 444))}
)
_NO_TIMESTAMP = -(2**63)
_MAX_REORDER_DEPTH = 16  # frames, in H.264 and H.265
log = logging.getLogger(__name__)


class VideoReader:
    """Opening demuxes all packets without decoding them, which gives the frame times and detects truncation."""

    times_ns: Times | None  # from 0; None for a raw stream, which stores no times
    stored_size: tuple[int, int]
    output_size: tuple[int, int]  # before rotation; by default `stored_size` stretched to square pixels

    def __init__(self, path: Path) -> None:
        self.path, self._has_warned = path, False
        with self._open_stream() as (container, stream):
            self.stored_size = width, height = stream.codec_context.width, stream.codec_context.height
            pixel_aspect = float(stream.sample_aspect_ratio or 1)
            self.output_size = (round(width * pixel_aspect) if abs(pixel_aspect - 1) > 0.01 else width), height
            check_image_size(max(width, self.output_size[0]), height, path)
            check_frame_count(stream.frames, path)
            timestamps, packet_indices, keyframes = self._index_packets(container, stream)
            is_raw = bool(container.format.flags & Flags.no_timestamps.value)
            may_reorder, tick_s = stream.codec_context.has_b_frames, float(stream.time_base or 0)
            # AVI and raw streams have no presentation times that would reveal the reordering.
            is_order_known = not may_reorder or not (is_raw or container.format.name == "avi")

        head = timestamps[: _MAX_REORDER_DEPTH + 1]
        if may_reorder and packet_indices[0] == self._first_packet and (head.min() < head[0] or not is_order_known):
            # After a cut at an open GOP, the B-frames that follow the first keyframe lack their reference frame.
            decoded_count = sum(1 for _ in self._decode_packets(self._first_packet, packet_indices[len(head) - 1] + 1))
            undecodable = slice(1, 1 + max(len(head) - decoded_count, 0))
            timestamps, packet_indices, keyframes = (
                np.delete(column, undecodable) for column in (timestamps, packet_indices, keyframes)
            )
        self._frame_count = len(timestamps)
        self.times_ns = None
        if not is_raw and timestamps.min() != _NO_TIMESTAMP:
            # Sorted, because B-frames are stored out of order, and AVI returns them with each other's timestamps.
            self.times_ns = np.rint((np.sort(timestamps) - timestamps.min()) * (tick_s * 1e9)).astype(np.int64)

        # Decoding can start at a keyframe that no later packet precedes in presentation order.
        is_seek_point = keyframes & (timestamps == np.minimum.accumulate(timestamps[::-1])[::-1]) & is_order_known
        is_seek_point[0], packet_indices[0] = True, self._first_packet
        self._seek_frames, self._seek_packets = np.flatnonzero(is_seek_point), packet_indices[is_seek_point]

    def __len__(self) -> int:
        return self._frame_count

    def read_images(self, indices: Iterable[int], colour: bool) -> Iterator[NDArray]:
        """Yield the frames at the increasing `indices`."""
        frames: Iterator[tuple[int, av.VideoFrame]] = iter(())
        next_index, matrix = -1, None
        for index in indices:
            seek = np.searchsorted(self._seek_frames, index, "right") - 1
            # A seek demuxes from the start of the file, which is about a hundred times faster than decoding.
            if next_index < 0 or self._seek_frames[seek] - next_index > _MAX_REORDER_DEPTH + index // 100:
                frames = enumerate(self._decode_packets(int(self._seek_packets[seek])), int(self._seek_frames[seek]))
            for position, frame in frames:
                if frame.is_corrupt:
                    raise self._make_damage_error(f"frame {position} does not decode")
                matrix = _read_display_matrix(frame) if matrix is None else matrix
                if position == index:
                    break
            else:
                raise self._make_damage_error(f"frame {index} of {len(self)} does not decode")
            next_index, image = index + 1, self._resize_to_output(_convert_frame(frame, colour), index)
            yield apply_display_matrix(image, matrix) if matrix else np.ascontiguousarray(image)

    def _index_packets(self, container: InputContainer, stream: VideoStream) -> tuple[NDArray, NDArray, NDArray]:
        """Return the timestamp, packet index and keyframe flag of each displayed packet from the first keyframe on."""
        timestamps, packet_indices, keyframes = array("q"), array("q"), array("b")
        first_keyframe, packet_count, end = None, 0, 0
        for packet_count, packet in enumerate(_demux_packets(container, stream), start=1):
            if packet.is_corrupt:
                raise self._make_damage_error(f"frame {len(timestamps)} is incomplete")
            if first_keyframe is None and packet.is_keyframe:
                first_keyframe = packet_count - 1
            timestamp = next((time for time in (packet.pts, packet.dts) if time is not None), _NO_TIMESTAMP)
            end = max(end, timestamp + (packet.duration or 0))
            if not packet.is_discard:  # not trimmed by an edit list
                timestamps.append(timestamp)
                packet_indices.append(packet_count - 1)
                keyframes.append(packet.is_keyframe)
                check_frame_count(len(timestamps), self.path)
        self._first_packet = first_keyframe or 0
        is_decodable = np.array(packet_indices) >= self._first_packet
        if not is_decodable.any():
            raise self._make_damage_error("it has no frames")
        self._check_complete(container, stream, packet_count, end)
        columns = np.array(timestamps), np.array(packet_indices), np.array(keyframes, bool)
        return columns[0][is_decodable], columns[1][is_decodable], columns[2][is_decodable]

    def _check_complete(self, container: InputContainer, stream: VideoStream, packet_count: int, end: int) -> None:
        """Compare the packets, which end at the timestamp `end`, with the length in the container's header."""
        format_name, stated_count = container.format.name, stream.frames
        if format_name == "avi":
            if not stated_count:
                raise self._make_damage_error("its recorder never finished it")
            packet_count = max(packet_count, end)  # AVI's total includes the empty slots of dropped frames
        elif "mp4" in format_name:
            stated_count = len(stream.index_entries)  # excludes the frames outside an edit list
        if packet_count < stated_count:
            raise self._make_damage_error(f"it contains {packet_count} of its {stated_count} frames")
        if "matroska" in format_name:  # states a duration in place of a count
            end_s = end * float(stream.time_base or 0)
            stated_s = (container.duration or 0) / av.time_base if len(container.streams) == 1 else 0
            if clock := stream.metadata.get("DURATION"):
                stated_s = sum(float(part) * unit for part, unit in zip(clock.split(":"), (3600, 60, 1), strict=False))
            if stated_s - end_s > 0.5 * end_s / packet_count:
                raise self._make_damage_error(f"it contains {end_s:.2f} of its {stated_s:.2f} seconds")

    def _decode_packets(self, start: int, stop: int | None = None) -> Iterator[av.VideoFrame]:
        with self._open_stream() as (container, stream):
            decoder = stream.codec_context
            # With "explode", H.264 fails on references to frames before a cut. It flags damaged frames regardless.
            decoder.options = {"err_detect": "crccheck" if decoder.name == "h264" else "crccheck+explode"}
            decoder.thread_count = 1  # threads conceal errors, and each camera has its own decoder
            for packet in chain(islice(_demux_packets(container, stream), start, stop), [None]):
                yield from decoder.decode(packet)

    def _resize_to_output(self, image: NDArray, index: int) -> NDArray:
        """Scale every frame to one size, as FFmpeg does when the resolution changes."""
        size = image.shape[1], image.shape[0]
        if size != self.stored_size and not self._has_warned:
            self._has_warned = True
            log.warning(
                "%s: frame %d is %dx%d, not %dx%d; scaling it and other such frames.",
                *(self.path, index, *size, *self.stored_size),
            )
        if size == self.output_size:
            return image
        interpolation = cv2.INTER_AREA if size[0] > self.output_size[0] else cv2.INTER_LINEAR
        return cv2.resize(image, self.output_size, interpolation=interpolation)

    @contextmanager
    def _open_stream(self) -> Iterator[tuple[InputContainer, VideoStream]]:
        try:
            with open_container(self.path) as container:
                if not (stream := find_video_stream(container)):
                    raise self._make_damage_error("it has no decodable video stream")
                yield container, stream
        except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
            raise InputError(f"{self.path}: {error.strerror}. Check the path.") from error
        except av.FFmpegError as error:
            raise self._make_damage_error(str(error.strerror).lower()) from error

    def _make_damage_error(self, cause: str) -> InputError:
        return InputError(f"{self.path}: the video is truncated or damaged ({cause}). Copy or record it again.")


def _demux_packets(container: InputContainer, stream: VideoStream) -> Iterator[av.Packet]:
    return (packet for packet in container.demux(stream) if packet.size)


def _read_display_matrix(frame: av.VideoFrame) -> Sequence[int]:
    side_data = frame.side_data.get("DISPLAYMATRIX")
    return np.frombuffer(bytes(side_data), np.int32).tolist() if side_data else ()


def _convert_frame(frame: av.VideoFrame, colour: bool) -> NDArray:
    """Return grey, or with `colour` as stored; 8 bits, or 16 for any deeper format; always in full range."""
    pixel_format = frame.format
    if not colour and pixel_format.name in _PLANAR_LUMA_FORMATS:
        plane = frame.planes[0]
        luma = np.frombuffer(memoryview(plane), np.uint8).reshape(-1, plane.line_size)[: frame.height, : frame.width]
        if frame.color_range == ColorRange.JPEG or pixel_format.name.startswith("yuvj"):
            return luma.copy()
        return cv2.addWeighted(luma, 255 / 219, luma, 0, -16 * 255 / 219)  # limited range is 16 to 235
    is_deep, is_grey = pixel_format.components[0].bits > 8, not colour or pixel_format.name.startswith(("gray", "ya"))
    if pixel_format.has_palette or any(component.is_alpha for component in pixel_format.components):
        rgb = composite_alpha(frame.to_ndarray(format="rgba64le" if is_deep else "rgba"))
        return cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY) if is_grey else rgb
    name = ("gray16le" if is_deep else "gray") if is_grey else ("rgb48le" if is_deep else "rgb24")
    return frame.to_ndarray(format=name, dst_color_range=ColorRange.JPEG)
