"""Raspberry Pi camera modules, with automatic exposure, white balance and focus disabled."""

import os
import tempfile
import time
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from ninesight_edge.cameras import CameraError, Capture
from ninesight_edge.cameras.picamera_tuning import load_fixed_tuning
from ninesight_edge.errors import EdgeError

TRIGGER_MODE = Path("/sys/module/imx296/parameters/trigger_mode")
PULSE_TIMEOUT_S = 1.5
_MAX_DEFAULT_WIDTH_PX = 1280
# By default libcamera times out one second after the last trigger pulse, and reports a cable fault.
_LONG_TIMEOUT_CONFIG = "version: 1.0\ntarget: {}\npipeline_handler:\n  camera_timeout_value_ms: 1000000\n"


@dataclass(frozen=True)
class Settings:
    index: int = 0
    fps: float = 30.0
    sensor_mode: tuple[int, int] | None = None  # default: the smallest mode with the widest view at `fps`
    size: tuple[int, int] | None = None  # default: the mode's size, halved until at most 1280 wide
    exposure_us: int = 4000  # initial exposure and gain, until the host sets them
    gain: float = 2.0
    focus_mm: float = 2000.0  # for a motorised lens
    sync: Literal["free", "server", "client", "trigger"] = "free"

    def __post_init__(self) -> None:
        if self.index < 0 or not 1 <= self.fps <= 500:
            raise EdgeError(f"index ({self.index}) must be 0 or more, and fps ({self.fps:g}) from 1 to 500")
        if min(self.exposure_us, self.gain, self.focus_mm) <= 0:
            raise EdgeError(
                f"exposure_us ({self.exposure_us}), gain ({self.gain:g}) and focus_mm ({self.focus_mm:g}) "
                "must be positive"
            )
        if self.size and any(side < 16 or side % 2 for side in self.size):
            raise EdgeError(f"size must be two even numbers of 16 or more, not {list(self.size)}")


class PiCamera:
    def __init__(self, picamera2: Any, libcamera: Any, settings: Settings) -> None:
        self._settings, self._mapped_array = settings, picamera2.MappedArray
        self._is_triggered, self._pulse_us = settings.sync == "trigger", settings.exposure_us
        self._job = None
        with ExitStack() as stack:
            if self._is_triggered:
                _configure_trigger_mode(
                    stack, "pisp" if picamera2.get_platform() == picamera2.Platform.PISP else "bcm2835"
                )
            try:
                self._camera = picamera2.Picamera2(settings.index, tuning=load_fixed_tuning(picamera2, settings.index))
                stack.callback(self._camera.close)
                stack.callback(self._camera.cancel_all_and_flush)  # close() blocks on a pending capture
                self._start_camera(libcamera)
            except (RuntimeError, OSError, IndexError) as error:
                raise CameraError(
                    f"the Pi camera failed to start ({error}); check its ribbon, that nothing else is using it, and "
                    "that this user is in the group video"
                ) from error
            self._cleanup = stack.pop_all()
        self._last_frame_s = time.monotonic()

    def _start_camera(self, libcamera: Any) -> None:
        settings, camera = self._settings, self._camera
        mode = _choose_mode(camera.sensor_modes, settings)
        self._size = settings.size or _compute_default_size(mode["size"])
        period_us = round(1e6 / settings.fps)
        requested_controls = {
            "AeEnable": False,
            "ExposureTime": settings.exposure_us,
            "AnalogueGain": settings.gain,
            "AwbEnable": False,
            "ColourGains": (1.5, 1.5),
            "FrameDurationLimits": (period_us, period_us),
            "AfMode": libcamera.controls.AfModeEnum.Manual,
            "LensPosition": 1000 / settings.focus_mm,
        }
        controls = {name: value for name, value in requested_controls.items() if name in camera.camera_controls}
        if settings.sync in ("server", "client"):
            if "SyncMode" not in camera.camera_controls:
                raise EdgeError("this libcamera has no software sync. Run: sudo apt full-upgrade")
            # Frames are sent before SyncReady: their timestamps are valid, and the sync server may be down.
            controls["SyncMode"] = getattr(libcamera.controls.rpi.SyncModeEnum, settings.sync.title())
        configuration = camera.create_video_configuration(
            main={"format": "YUV420", "size": self._size},
            sensor={"output_size": mode["size"], "bit_depth": mode["bit_depth"]},
            colour_space=libcamera.ColorSpace.Sycc(),  # luma from 0 to 255
            controls=controls,
        )
        camera.configure(configuration)
        self._size = camera.camera_configuration()["main"]["size"]
        camera.start()

    def read_frame(self, timeout_s: float) -> Capture | None:
        # Reuse a job that timed out: cancelling it could leak a buffer that completes concurrently.
        self._job = self._job or self._camera.capture_request(wait=False)
        try:
            request = self._camera.wait(self._job, timeout=timeout_s)
        except TimeoutError:
            if self._is_triggered and time.monotonic() - self._last_frame_s > PULSE_TIMEOUT_S:
                raise CameraError("no trigger pulses; check the trigger board and this camera's XTR wire") from None
            return None
        except RuntimeError as error:
            raise CameraError(f"the Pi camera failed ({error}); check its ribbon") from error
        self._job, self._last_frame_s = None, time.monotonic()
        try:
            metadata, (width, height) = request.get_metadata(), self._size
            with self._mapped_array(request, "main", write=False) as buffer:
                luma = buffer.array[:height, :width].copy()  # rows are padded
                planes = buffer.array[height:].reshape(2, height // 2, -1)[..., : width // 2].copy()
        finally:
            request.release()
        exposure_us = self._pulse_us if self._is_triggered else metadata["ExposureTime"]
        time_ns = metadata["SensorTimestamp"] - 500 * exposure_us  # the timestamp marks the end of exposure
        crop, gain = metadata.get("ScalerCrop"), metadata["AnalogueGain"]
        return Capture(time_ns, luma, None, crop, exposure_us, gain, (planes[0], planes[1]))

    def set_exposure(self, exposure_us: int, gain: float) -> None:
        self._pulse_us = exposure_us  # the host sets the same pulse width on the trigger
        self._camera.set_controls({"ExposureTime": exposure_us, "AnalogueGain": float(gain)})

    def close(self) -> None:
        self._cleanup.close()


def open_camera(settings: Settings) -> PiCamera:
    try:
        import libcamera
        import picamera2
    except ModuleNotFoundError as error:
        raise EdgeError(
            f"the picamera source needs the system's {error.name}. Run: sudo apt install python3-picamera2, and use a "
            "virtual environment made with --system-site-packages, as the installer does"
        ) from error
    except (ImportError, ValueError) as error:
        raise EdgeError(
            f"picamera2 does not import ({error}), most likely because pip replaced the system's numpy. "
            "Run: pip uninstall numpy"
        ) from error
    return PiCamera(picamera2, libcamera, settings)


def _configure_trigger_mode(stack: ExitStack, target: str) -> None:
    if TRIGGER_MODE.exists() and TRIGGER_MODE.read_text().strip() == "0":
        raise CameraError(
            "trigger mode is off; put 'options imx296 trigger_mode=1' in /etc/modprobe.d/imx296.conf and reboot"
        )
    path = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "libcamera.yaml"
    path.write_text(_LONG_TIMEOUT_CONFIG.format(target))
    os.environ["LIBCAMERA_RPI_CONFIG_FILE"] = str(path)


def _choose_mode(modes: list[dict[str, Any]], settings: Settings) -> dict[str, Any]:
    """Select the sensor mode explicitly; given only an output size, libcamera may select a centre crop."""
    modes = [mode for mode in modes if "size" in mode]
    candidates = [m for m in modes if m["fps"] >= settings.fps and settings.sensor_mode in (None, tuple(m["size"]))]
    if not candidates:
        available = ", ".join(f"{list(mode['size'])} up to {mode['fps']:g} fps" for mode in modes)
        raise EdgeError(f"no sensor mode matches sensor_mode and fps; this camera has {available or 'none'}")

    def compute_crop_area(mode: dict[str, Any]) -> int:
        return int(mode["crop_limits"][2] * mode["crop_limits"][3])

    widest = [mode for mode in candidates if compute_crop_area(mode) >= 0.97 * max(map(compute_crop_area, candidates))]
    return min(widest, key=lambda mode: (mode["size"][0] < 1024, mode["size"][0], -mode["bit_depth"]))


def _compute_default_size(size: tuple[int, int]) -> tuple[int, int]:
    width, height = size
    while width > _MAX_DEFAULT_WIDTH_PX:
        width, height = width // 4 * 2, height // 4 * 2
    return width, height
