"""Prompted recording: count down, record, check, repeat. A front end supplies the shots and shows the status."""

import logging
import threading
from itertools import pairwise

from ninesight.common.frames import FrameSet
from ninesight.common.memory import release_free_memory
from ninesight.ingest.shot import Shot
from ninesight.takes import Annotation, McapWriter
from ninesight.takes.sidecar_rig import get_sidecar_rig_path
from ninesight.training.dataset_store import DatasetStore
from ninesight.workflows.recording_plan import RecordingPhase, RecordingPlan, RecordingStatus
from ninesight.workflows.take_review import review_take
from ninesight_calibration.errors import InputError
from ninesight_calibration.rig import Rig

_PRE_ROLL_NS = 700_000_000  # recorded before the prompt: the scene at rest, and any early start
_MAX_GAP_NS = 600_000_000
_FRAME_TIMEOUT_NS = 10_000_000_000
_MIN_MARGIN_S = 0.15  # between the movement and either end of its take
_MAX_CONSECUTIVE_REJECTIONS = 3

log = logging.getLogger(__name__)


class RecordingSession:
    """`process_shot` never blocks on the disk, so the daemon's frame loop may call it."""

    def __init__(self, plan: RecordingPlan, rig: Rig, store: DatasetStore, now_ns: int) -> None:
        store.list_annotations()  # raises for an unreadable list before anyone performs
        self.plan, self._rig, self._store = plan, rig, store
        self._kept_count = self._rejection_count = 0
        self._final_phase: RecordingPhase | None = None
        self._note = ""
        self._warnings: list[str] = []  # about the kept takes
        self._last_shot_ns = now_ns
        self._prompt_ns: int | None = None
        self._countdown_s = 2 * plan.countdown_s  # the first countdown allows time to walk into position
        self._frame_sets: list[FrameSet] = []
        self._check_thread = threading.Thread()

    def process_shot(self, shot: Shot) -> None:
        self._last_shot_ns = shot.time_ns
        if self._final_phase or self._check_thread.is_alive():
            return
        if self._prompt_ns is None:
            self._prompt_ns = shot.time_ns + round(self._countdown_s * 1e9)
        if shot.time_ns >= (start_ns := self._prompt_ns - _PRE_ROLL_NS):
            self._frame_sets.append(shot.to_frame_set(self._rig.names, start_ns))
        if shot.time_ns >= self._prompt_ns + self.plan.seconds * 1e9:
            self._check_thread = threading.Thread(target=self._check_take, args=(self._frame_sets,), name="take-check")
            self._check_thread.start()
            self._prompt_ns, self._frame_sets, self._countdown_s = None, [], self.plan.countdown_s

    def stop_recording(self) -> None:
        """Discard the take in progress. A complete take that is being checked is still stored."""
        self._final_phase, self._frame_sets = self._final_phase or RecordingPhase.STOPPED, []
        if self._check_thread.is_alive():
            self._check_thread.join()

    def get_status(self, now_ns: int) -> RecordingStatus:
        plan, prompt_ns, remaining_s, duration_s = self.plan, self._prompt_ns, 0.0, 0.0
        if not self._final_phase and now_ns - self._last_shot_ns > _FRAME_TIMEOUT_NS:
            self._final_phase, self._note = RecordingPhase.FAILED, "No frames are arriving. Check the cameras."
        if final_phase := self._final_phase:
            phase, prompt = final_phase, f"Kept {self._kept_count} of {plan.repeats} takes of {plan.gesture}."
        elif prompt_ns is None and self._check_thread.ident is None:
            phase, prompt = RecordingPhase.WAITING, "Waiting for the cameras."
        elif prompt_ns is None:
            phase, prompt = RecordingPhase.CHECKING, "Rest."
        elif now_ns < prompt_ns:
            phase, prompt = RecordingPhase.COUNTDOWN, f"{plan.person}, stand still with your arms at rest."
            remaining_s, duration_s = (prompt_ns - now_ns) / 1e9, self._countdown_s
        else:
            action = "any movement that is no gesture" if plan.gesture.casefold() == "none" else plan.gesture
            phase, prompt = RecordingPhase.RECORDING, f"Now: {action}, once, and back to rest."
            remaining_s, duration_s = max(plan.seconds - (now_ns - prompt_ns) / 1e9, 0), plan.seconds
        note = " ".join(dict.fromkeys([*self._warnings, self._note])).strip() if final_phase else self._note
        return RecordingStatus(
            phase, prompt, note, remaining_s, duration_s, self._kept_count, plan.repeats, bool(final_phase)
        )

    def _check_take(self, frame_sets: list[FrameSet]) -> None:
        plan = self.plan
        annotation = Annotation(self._store.make_take_path(plan.gesture), plan.gesture, plan.person, plan.condition)
        try:
            is_kept, self._note = self._store_take(annotation, frame_sets)
        except Exception as error:
            log.error("a take was not stored: %s", error, exc_info=not isinstance(error, InputError | OSError))
            self._note = f"{annotation.path} was not listed: {getattr(error, 'strerror', error)}"
            self._final_phase = RecordingPhase.FAILED
            return
        finally:
            frame_sets.clear()
            release_free_memory()
        self._kept_count += is_kept
        self._rejection_count = 0 if is_kept else self._rejection_count + 1
        if self._kept_count == plan.repeats or self._rejection_count == _MAX_CONSECUTIVE_REJECTIONS:
            self._final_phase = RecordingPhase.DONE if is_kept else RecordingPhase.FAILED

    def _store_take(self, annotation: Annotation, frame_sets: list[FrameSet]) -> tuple[bool, str]:
        """Return whether the take was kept, and a note for the performer."""
        times_ns = [frame_set.time_ns for frame_set in frame_sets]
        if any(later - earlier > _MAX_GAP_NS for earlier, later in pairwise([_PRE_ROLL_NS, *times_ns])):
            return False, "The frames were interrupted, so that take was discarded."
        with McapWriter(annotation.path, self._rig.names) as writer:
            for frame_set in frame_sets:
                writer.write_frame_set(frame_set)
        if not (movement := review_take(annotation, self._rig, self._store.get_preview_path(annotation))):
            annotation.path.unlink()
            near_m, far_m = (distance_mm / 1000 for distance_mm in self._rig.working_distance_mm)
            return False, f"Nothing moved between {near_m:.1f} and {far_m:.1f} m, so that take was discarded."
        self._rig.save(get_sidecar_rig_path(annotation.path))
        warning = ""
        if movement.end_s > (times_ns[-1] - times_ns[0]) / 1e9 - _MIN_MARGIN_S:
            warning = "ended before the movement did. Review it, or allow more seconds."
        elif movement.start_s < _MIN_MARGIN_S:
            warning = "began in mid-movement. Wait for the prompt."
        if warning:
            self._store.write_warning(annotation, f"This take {warning}")
        self._store.add_annotation(annotation)
        if not warning:
            return True, ""
        self._warnings.append(f"Take {self._kept_count + 1} {warning}")
        return True, self._warnings[-1]
