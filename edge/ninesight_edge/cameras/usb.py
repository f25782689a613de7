"""USB cameras through V4L2. OpenCV's capture discards errno values and blocks for ten seconds on a stall."""

import ctypes
import errno
import logging
import math
import os
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from fcntl import ioctl
from mmap import mmap
from pathlib import Path
from select import select
from typing import Literal

import numpy as np

from ninesight_edge.cameras import CameraError, Capture, v4l2
from ninesight_edge.errors import EdgeError, log_once

BY_PATH = Path("/dev/v4l/by-path")
_FORMATS = ("MJPG", "GREY", "YUYV")
_BUFFER_COUNT = 4
_EXPOSURE_STEP_US = 100
_MAX_GAIN = 16  # UVC gain is unitless; its range is mapped logarithmically to gains from 1 to this value
_MANUAL_CONTROLS = {
    v4l2.CID_EXPOSURE_AUTO: v4l2.EXPOSURE_MANUAL,
    v4l2.CID_EXPOSURE_AUTO_PRIORITY: 0,
    v4l2.CID_AUTOGAIN: 0,
    v4l2.CID_AUTO_WHITE_BALANCE: 0,
    v4l2.CID_BACKLIGHT_COMPENSATION: 0,
    v4l2.CID_FOCUS_AUTO: 0,
}
_ERRNO_MESSAGES = {
    errno.ENOSPC: "is out of USB bandwidth; move it to another USB controller, or lower size or fps",
    errno.EACCES: "cannot be opened (permission denied); add this user to the group video",
    errno.EPERM: "cannot be opened (permission denied); add this user to the group video",
    errno.EBUSY: "is in use; stop the other program, such as this camera's running node",
    errno.ENOTTY: "is not a camera; choose the name that ends in index0",
    errno.EINVAL: "is not a camera, or rejects these settings; choose the name that ends in index0",
}


@dataclass(frozen=True)
class Settings:
    device: Path | None = None  # a name in /dev/v4l/by-path; required if the board has several cameras
    size: tuple[int, int] = (640, 480)
    fps: float = 30.0
    pixel_format: Literal["MJPG", "GREY", "YUYV"] | None = None  # default: the first that supports `size`
    exposure_us: int = 10_000  # initial exposure and gain, until the host sets them
    gain: float = 2.0
    focus: int | None = None  # in device units; default: the camera's default
    restore_controls: bool = False  # on closing, re-enable automatic exposure and focus for other programs

    def __post_init__(self) -> None:
        if not all(1 <= number <= 8192 for number in (*self.size, self.fps)):
            raise EdgeError(f"size ({list(self.size)}) and fps ({self.fps:g}) must be from 1 to 8192")
        if min(self.exposure_us, self.gain) <= 0:
            raise EdgeError(f"exposure_us ({self.exposure_us}) and gain ({self.gain:g}) must be positive")


class UsbCamera:
    def __init__(self, settings: Settings) -> None:
        self._path, self._exposure_us, self._gain = settings.device or _find_single_device(), 0, 0.0
        with ExitStack() as stack:
            try:
                self._fd = os.open(self._path, os.O_RDWR | os.O_NONBLOCK)
                stack.callback(os.close, self._fd)  # which also stops the stream
                self._choose_format(settings)
                if settings.restore_controls:
                    stack.callback(self._reset_controls)
                self._lock_controls(settings)
                self._buffers = [
                    stack.enter_context(self._queue_buffer(index)) for index in range(self._allocate_buffers())
                ]
                ioctl(self._fd, v4l2.VIDIOC_STREAMON, ctypes.c_int(v4l2.CAPTURE))
            except OSError as error:
                raise self._translate_error(error) from error
            self._cleanup = stack.pop_all()

    def read_frame(self, timeout_s: float) -> Capture | None:
        """Return the newest frame. Older queued buffers are returned to the driver unread."""
        try:
            select([self._fd], [], [], timeout_s)
            filled = []
            with suppress(BlockingIOError):  # the driver's queue is empty
                for _ in self._buffers:
                    buffer = v4l2.Buffer(type=v4l2.CAPTURE, memory=v4l2.MMAP)
                    ioctl(self._fd, v4l2.VIDIOC_DQBUF, buffer)
                    filled.append(buffer)
            valid = [buffer for buffer in filled if buffer.bytesused and not buffer.flags & v4l2.BUF_FLAG_ERROR]
            capture = self._copy_capture(valid[-1]) if valid else None
            for buffer in filled:
                ioctl(self._fd, v4l2.VIDIOC_QBUF, buffer)
        except OSError as error:
            raise self._translate_error(error) from error
        return capture

    def set_exposure(self, exposure_us: int, gain: float) -> None:
        if limits := self._query_control(v4l2.CID_EXPOSURE_ABSOLUTE):
            step_count = min(max(round(exposure_us / _EXPOSURE_STEP_US), limits.minimum), limits.maximum)
            if self._set_control(v4l2.CID_EXPOSURE_ABSOLUTE, step_count):
                self._exposure_us, self._gain = step_count * _EXPOSURE_STEP_US, 1.0
        if limits := self._query_control(v4l2.CID_GAIN):
            gain = min(max(gain, 1.0), _MAX_GAIN)
            value = limits.minimum + round(math.log(gain, _MAX_GAIN) * (limits.maximum - limits.minimum))
            if self._set_control(v4l2.CID_GAIN, value):
                self._gain = gain

    def close(self) -> None:
        self._cleanup.close()

    def _choose_format(self, settings: Settings) -> None:
        """Negotiate the format. VIDIOC_S_FMT succeeds with the nearest supported format, so verify its result."""
        supported_sizes = set()
        for self._code in [settings.pixel_format] if settings.pixel_format else _FORMATS:
            self._format = negotiated = v4l2.Format(type=v4l2.CAPTURE, pixelformat=v4l2.encode_fourcc(self._code))
            negotiated.width, negotiated.height = settings.size
            ioctl(self._fd, v4l2.VIDIOC_S_FMT, negotiated)
            if negotiated.pixelformat == v4l2.encode_fourcc(self._code):
                if (negotiated.width, negotiated.height) == settings.size:
                    break
                supported_sizes.add(str([negotiated.width, negotiated.height]))
        else:
            remedy = "use an MJPEG, grey or YUYV camera"
            if supported_sizes:
                remedy = f"set size to {' or '.join(sorted(supported_sizes))}"
            elif settings.pixel_format:
                remedy = f'it has no pixel_format "{settings.pixel_format}", so remove that key'
            raise EdgeError(f"{self._path} does not support size {list(settings.size)}; {remedy}")
        rate = v4l2.StreamParm(type=v4l2.CAPTURE, numerator=1000, denominator=round(settings.fps * 1000))
        # Some cameras have one fixed rate; diagnostics measure the actual rate.
        self._try_ioctl(v4l2.VIDIOC_S_PARM, rate, f"set fps to {settings.fps:g}")

    def _lock_controls(self, settings: Settings) -> None:
        for control, value in _MANUAL_CONTROLS.items():
            self._set_control(control, value)
        if limits := self._query_control(v4l2.CID_FOCUS_ABSOLUTE):  # calibration requires a fixed focus
            focus = limits.default_value if settings.focus is None else settings.focus
            if not limits.minimum <= focus <= limits.maximum:
                raise EdgeError(f"{self._path}: focus must be from {limits.minimum} to {limits.maximum}, not {focus}")
            self._set_control(v4l2.CID_FOCUS_ABSOLUTE, focus)
        self.set_exposure(settings.exposure_us, settings.gain)

    def _reset_controls(self) -> None:
        for control in (v4l2.CID_GAIN, *_MANUAL_CONTROLS):
            if limits := self._query_control(control):
                self._set_control(control, limits.default_value)

    def _allocate_buffers(self) -> int:
        request = v4l2.RequestBuffers(count=_BUFFER_COUNT, type=v4l2.CAPTURE, memory=v4l2.MMAP)
        ioctl(self._fd, v4l2.VIDIOC_REQBUFS, request)
        return int(request.count)

    def _queue_buffer(self, index: int) -> mmap:
        buffer = v4l2.Buffer(index=index, type=v4l2.CAPTURE, memory=v4l2.MMAP)
        ioctl(self._fd, v4l2.VIDIOC_QUERYBUF, buffer)
        ioctl(self._fd, v4l2.VIDIOC_QBUF, buffer)
        return mmap(self._fd, buffer.length, offset=buffer.offset)

    def _copy_capture(self, buffer: v4l2.Buffer) -> Capture | None:
        end_ns = time.monotonic_ns()
        if buffer.flags & v4l2.BUF_FLAG_TIMESTAMP_MONOTONIC:
            # UVC timestamps the start of transfer, which follows exposure. Some drivers report future times.
            end_ns = min(end_ns, buffer.tv_sec * 10**9 + buffer.tv_usec * 1000)
        data, image_format = self._buffers[buffer.index][: buffer.bytesused], self._format
        image: bytes | np.ndarray = data
        chroma = None
        if self._code != "MJPG":
            if len(data) < image_format.height * image_format.bytesperline:
                return None
            strides = (image_format.bytesperline, 2 if self._code == "YUYV" else 1)
            image = np.ascontiguousarray(
                np.ndarray((image_format.height, image_format.width), np.uint8, data, strides=strides)
            )
            if self._code == "YUYV":
                shape, strides = (image_format.height, image_format.width // 2), (image_format.bytesperline, 4)
                chroma = np.ndarray(shape, np.uint8, data, 1, strides), np.ndarray(shape, np.uint8, data, 3, strides)
        time_ns = end_ns - 500 * self._exposure_us
        return Capture(time_ns, image, exposure_us=self._exposure_us, gain=self._gain, chroma=chroma)

    def _query_control(self, control: int) -> v4l2.QueryCtrl | None:
        limits = v4l2.QueryCtrl(id=control)
        return limits if self._try_ioctl(v4l2.VIDIOC_QUERYCTRL, limits, f"query control {control:#x}") else None

    def _set_control(self, control: int, value: int) -> bool:
        """Return whether the camera accepted the control. Supported controls vary by model."""
        return self._try_ioctl(v4l2.VIDIOC_S_CTRL, v4l2.Control(control, value), f"set control {control:#x}")

    def _try_ioctl(self, request: int, argument: ctypes.Structure, action: str) -> bool:
        """Return whether an optional `request` succeeded. A failure is logged, as a warning if it is supported."""
        try:
            ioctl(self._fd, request, argument)
        except OSError as error:
            level = logging.INFO if error.errno in (errno.EINVAL, errno.ENOTTY) else logging.WARNING
            log_once(f"{self._path}: cannot {action}: {error.strerror}", level)
            return False
        return True

    def _translate_error(self, error: OSError) -> CameraError:
        default_message = f"is unplugged or failing ({error.strerror}); check its cable and its hub's power"
        return CameraError(f"{self._path} {_ERRNO_MESSAGES.get(error.errno or 0, default_message)}")


def open_camera(settings: Settings) -> UsbCamera:
    return UsbCamera(settings)


def list_devices() -> list[Path]:
    """Return one path per USB camera. Each identifies a port, so identical cameras cannot be swapped."""
    by_device = {path.resolve(): path for path in sorted(BY_PATH.glob("*usb*video-index0"), reverse=True)}
    return sorted(by_device.values())


def _find_single_device() -> Path:
    devices = list_devices()
    if not devices:
        raise CameraError("no USB camera is connected; check its cable")
    if len(devices) > 1:
        raise EdgeError(f"this board has several cameras; set device to one of {', '.join(map(str, devices))}")
    return devices[0]
