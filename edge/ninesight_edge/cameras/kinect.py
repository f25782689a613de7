"""Kinect v1, through libfreenect's C interface. Its Python wrapper has no timeouts, and Debian does not ship it."""

import ctypes as c
import sysconfig
import time
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ninesight_edge.cameras import CameraError, Capture
from ninesight_edge.cameras.device_clock import DeviceClock
from ninesight_edge.errors import EdgeError

LIBRARY = "libfreenect.so.0.5"
_CAMERA_ONLY = 2  # model 1473's motor needs firmware, without which opening fails
_VGA, _RGB, _RAW_DEPTH, _REGISTERED_DEPTH = 1, 0, 0, 4
_SHAPE = (480, 640)
_TICKS_PER_US = 60
_FRAME_NS = 33_366_667
_ACCESS_DENIED, _BUSY = -3, -6  # libusb's codes
_Callback = c.CFUNCTYPE(None, c.c_void_p, c.c_void_p, c.c_uint32)


@dataclass(frozen=True)
class Settings:
    index: int = 0
    registered: bool = True  # register depth to the colour camera, whose pose calibration estimates


class _Mode(c.Structure):
    _fields_ = (
        *((name, c.c_int32) for name in ("reserved", "resolution", "format", "bytes")),
        *((name, c.c_int16) for name in ("width", "height")),
        *((name, c.c_int8) for name in ("data_bits", "padding_bits", "framerate", "is_valid")),
    )


class _Timeval(c.Structure):
    # Not c_long: 32-bit Debian 13 has a 64-bit time_t. The system's Python is built with the same one as libfreenect.
    _field_type = c.c_int64 if sysconfig.get_config_var("SIZEOF_TIME_T") == 8 else c.c_int32
    _fields_ = (("seconds", _field_type), ("microseconds", _field_type))


class Kinect:
    def __init__(self, library: Any, settings: Settings) -> None:
        self._library, self._context, self._device = library, c.c_void_p(), c.c_void_p()
        self._depth_table_mm = None if settings.registered else _build_depth_table_mm()
        self._clock = DeviceClock()
        self._depth: tuple[int, NDArray[np.uint16]] | None = None
        self._colour: NDArray[np.uint8] | None = None
        self._callbacks = (
            _Callback(self._handle_depth_frame),
            _Callback(self._handle_colour_frame),
        )  # must outlive the C pointers
        try:
            self._start_streams(settings)
        except CameraError:
            self.close()
            raise

    def _start_streams(self, settings: Settings) -> None:
        library, device = self._library, self._device
        if library.freenect_init(c.byref(self._context), None) < 0:
            self._context = c.c_void_p()
            raise CameraError("libfreenect cannot access USB; check that /dev/bus/usb exists")
        library.freenect_select_subdevices(self._context, _CAMERA_ONLY)
        if library.freenect_num_devices(self._context) <= settings.index:
            raise CameraError("no Kinect is connected; check its USB cable and its 12 V supply")
        if (code := library.freenect_open_device(self._context, c.byref(device), settings.index)) < 0:
            remedy = {
                _ACCESS_DENIED: "install systemd/70-ninesight.rules and add this user to the group plugdev",
                _BUSY: "stop the other program that is using it",
            }.get(code, "check its power, that nothing else is using it, and that this user is in the group plugdev")
            raise CameraError(f"the Kinect failed to open; {remedy}")
        depth_format = _REGISTERED_DEPTH if settings.registered else _RAW_DEPTH
        for stream_name, pixel_format, callback in zip(
            ("depth", "video"), (depth_format, _RGB), self._callbacks, strict=True
        ):
            find_mode = getattr(library, f"freenect_find_{stream_name}_mode")
            find_mode.restype = _Mode
            getattr(library, f"freenect_set_{stream_name}_callback")(device, callback)
            if (
                getattr(library, f"freenect_set_{stream_name}_mode")(device, find_mode(_VGA, pixel_format)) < 0
                or getattr(library, f"freenect_start_{stream_name}")(device) < 0
            ):
                raise CameraError(
                    f"the Kinect's {stream_name} stream failed to start; check its power, and use a dedicated USB bus"
                )

    def read_frame(self, timeout_s: float) -> Capture | None:
        deadline_s = time.monotonic() + timeout_s
        while not self._depth:
            if (remaining_s := deadline_s - time.monotonic()) <= 0:
                return None
            timeout = _Timeval(*divmod(round(remaining_s * 1e6), 10**6))
            if self._library.freenect_process_events_timeout(self._context, c.byref(timeout)) < 0:
                raise CameraError("the Kinect was disconnected; check its USB cable and its 12 V supply")
        (time_ns, depth), self._depth = self._depth, None
        if self._depth_table_mm is not None:
            depth = self._depth_table_mm.take(depth, mode="clip")
        return Capture(time_ns, depth, self._colour)

    def set_exposure(self, exposure_us: int, gain: float) -> None:
        """No effect: the depth sensor controls its own exposure."""

    def close(self) -> None:
        if self._device:
            self._library.freenect_stop_depth(self._device)
            self._library.freenect_stop_video(self._device)
            self._library.freenect_close_device(self._device)
        if self._context:
            self._library.freenect_shutdown(self._context)
        self._context, self._device = c.c_void_p(), c.c_void_p()

    def _handle_depth_frame(self, _device: int, address: int, ticks: int) -> None:
        complete_ns = self._clock.to_monotonic_ns(ticks * 1000 // _TICKS_PER_US, time.monotonic_ns())
        # Transfer takes one frame period, so the middle row was exposed about one period before completion.
        self._depth = complete_ns - _FRAME_NS, _copy_buffer(address, np.empty(_SHAPE, np.uint16))

    def _handle_colour_frame(self, _device: int, address: int, _ticks: int) -> None:
        self._colour = _copy_buffer(address, np.empty((*_SHAPE, 3), np.uint8))


def open_camera(settings: Settings) -> Kinect:
    try:
        library = c.CDLL(LIBRARY)
    except OSError as error:
        raise EdgeError(
            f"the kinect source needs {LIBRARY} ({error}). Run: sudo apt install libfreenect0.5t64, or before "
            "Debian 13, libfreenect0.5"
        ) from error
    return Kinect(library, settings)


def _copy_buffer(address: int, image: NDArray) -> NDArray:
    c.memmove(image.ctypes.data, address, image.nbytes)
    return image


def _build_depth_table_mm() -> NDArray[np.uint16]:
    """Map raw disparity to millimetres by the fit in libfreenect's glpclview. Over 10 m, and raw 2047, map to 0."""
    per_metre = 3.33095 - 0.0030711 * np.arange(2048)
    return np.where(per_metre > 0.1, np.rint(1000 / per_metre), 0).astype(np.uint16)
