"""RealSense depth cameras, with depth registered to the colour image."""

import time
from dataclasses import dataclass
from typing import Any

import numpy as np

from ninesight_edge.cameras import CameraError, Capture
from ninesight_edge.cameras.device_clock import DeviceClock
from ninesight_edge.errors import EdgeError, log_once


@dataclass(frozen=True)
class Settings:
    serial: str = ""  # required if the board has several devices
    size: tuple[int, int] = (640, 480)
    fps: int = 30

    def __post_init__(self) -> None:
        if not all(0 < number <= 4096 for number in (*self.size, self.fps)):
            raise EdgeError(f"size ({list(self.size)}) and fps ({self.fps}) must be from 1 to 4096")


class RealSense:
    def __init__(self, rs: Any, settings: Settings) -> None:
        self._clock, self._frame_ns = DeviceClock(), 10**9 // settings.fps
        config = rs.config()
        if settings.serial:
            config.enable_device(settings.serial)
        config.enable_stream(rs.stream.depth, *settings.size, rs.format.z16, settings.fps)
        config.enable_stream(rs.stream.color, *settings.size, rs.format.rgb8, settings.fps)
        try:
            context = rs.context()
            # Check first: `start` blocks for 15 s if the device is absent.
            serials = [device.get_info(rs.camera_info.serial_number) for device in context.query_devices()]
            if not serials:
                raise CameraError("no RealSense is connected; check its cable, and this user's group plugdev")
            if settings.serial not in ("", *serials):
                raise CameraError(f"RealSense {settings.serial} is not connected; available: {', '.join(serials)}")
            self._pipeline, self._align = rs.pipeline(context), rs.align(rs.stream.color)
            # After an unplug, the pipeline's own wait methods spend 15 s trying to reconnect. A queue's do not.
            self._frame_queue = rs.frame_queue(1)
            self._device = self._pipeline.start(config, self._frame_queue).get_device()
        except RuntimeError as error:
            raise CameraError(
                f"the RealSense failed to start ({error}); check size and fps, and use a USB 3 port"
            ) from error

    def read_frame(self, timeout_s: float) -> Capture | None:
        try:
            has_frames, frame = self._frame_queue.try_wait_for_frame(round(timeout_s * 1000))
            arrived_ns = time.monotonic_ns()
            if not has_frames and not self._device.is_connected():
                raise CameraError("the RealSense is disconnected; check its cable")
            if not (has_frames and frame.is_frameset()):
                return None
            frames = frame.as_frameset()
            if not (frames.get_depth_frame() and frames.get_color_frame()):
                return None
            timestamp_ms = frames.get_depth_frame().get_timestamp()
            aligned = self._align.process(frames)
            depth, colour = aligned.get_depth_frame(), aligned.get_color_frame()
            depth_mm = np.rint(np.asarray(depth.get_data()) * np.float32(1000 * depth.get_units()))
            colour_image = np.array(colour.get_data())
        except RuntimeError as error:
            raise CameraError(f"the RealSense was disconnected ({error}); check its cable") from error
        depth_mm[depth_mm > 65535] = 0
        # The timestamp may follow the wall clock, which can step. Readout and transfer take about one period.
        time_ns = self._clock.to_monotonic_ns(round(timestamp_ms * 1e6), arrived_ns) - self._frame_ns
        return Capture(time_ns, depth_mm.astype(np.uint16), colour_image)

    def set_exposure(self, exposure_us: int, gain: float) -> None:
        """No effect: the depth sensor controls its own exposure."""

    def close(self) -> None:
        try:
            self._pipeline.stop()
        except RuntimeError as error:  # the device may be disconnected
            log_once(f"cannot stop the RealSense: {error}")


def open_camera(settings: Settings) -> RealSense:
    try:
        import pyrealsense2
    except ImportError as error:
        raise EdgeError(
            f"the realsense source needs pyrealsense2 ({error}). Run the installer again with --realsense"
        ) from error
    return RealSense(pyrealsense2, settings)
