"""A site's live cameras: the frame receiver, with the trigger and auto exposure running."""

from statistics import median

from ninesight.daemon.settings import Site
from ninesight.ingest.exposure import AutoExposureController
from ninesight.ingest.receiver import FrameReceiver
from ninesight.ingest.shot import Shot
from ninesight_calibration.camera import Size
from ninesight_calibration.rig import Rig
from ninesight_edge.trigger import Trigger
from ninesight_edge.wire import DEPTH

_EXPOSURE_INTERVAL_NS = 1_000_000_000
_FULL_SIZE_TIMEOUT_FACTOR = 4  # large images take longer to encode and to transmit


class Live(FrameReceiver):
    def __init__(self, site: Site, rig: Rig | None = None, size: Size | None = None, colour: bool = False) -> None:
        self._site = site
        self.trigger: Trigger | None = None
        super().__init__(site.listen, site.open_keyring(), rig=rig, size=size, colour=colour)
        self.set_timeouts(full_size=size is None)
        # None locks the exposure.
        self.exposure_controller = AutoExposureController(site.exposure) if site.exposure.auto else None
        self._next_exposure_update_ns = 0
        if site.trigger:
            self.trigger = Trigger(site.trigger.port, site.trigger.rate_hz, site.trigger.pulse_us)

    @property
    def error_message(self) -> str:
        return self.trigger.fault if self.trigger else ""

    def set_timeouts(self, full_size: bool) -> None:
        ns_per_ms = 1e6 * (_FULL_SIZE_TIMEOUT_FACTOR if full_size else 1)
        self.synchronizer.deadline_ns = round(self._site.deadline_ms * ns_per_ms)
        self.max_age_ns = round(self._site.max_age_ms * ns_per_ms)

    def close(self) -> None:
        if self.trigger:
            self.trigger.close()
        super().close()

    def poll_shot(self, timeout_s: float) -> Shot | None:
        shot = super().poll_shot(timeout_s)
        if shot and self.exposure_controller and shot.time_ns >= self._next_exposure_update_ns:
            self._next_exposure_update_ns = shot.time_ns + _EXPOSURE_INTERVAL_NS
            self._update_exposure(self.exposure_controller, shot)
        return shot

    def _update_exposure(self, controller: AutoExposureController, shot: Shot) -> None:
        frames = [shot.frames[name].frame for name in shot.pictures if name != DEPTH]
        if frames := [frame for frame in frames if frame.exposure_us]:
            # Medians, so that one occluded or sunlit camera does not set the exposure.
            brightness = median(float(shot.pictures[frame.camera][::4, ::4].mean()) for frame in frames)
            exposure_product = median(frame.exposure_us * (frame.gain or 1) for frame in frames)
            self.exposure = controller.compute_exposure(
                brightness, exposure_product, self.synchronizer.period_ns / 1000
            )
            if self.trigger:  # a triggered camera's exposure is the pulse width
                self.trigger.set_pulse(self.exposure[0])
