"""Loads a site's rig and model, at the start and on a reload."""

import hashlib
import logging
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from ninesight.daemon.outputs import Provenance
from ninesight.daemon.settings import Site
from ninesight.recognition.rules import EventRules
from ninesight_calibration.camera import Size
from ninesight_calibration.errors import InputError
from ninesight_calibration.rig import Rig

if TYPE_CHECKING:
    from ninesight.recognition.pipeline import Pipeline

_DEFAULT_VIEW_SIZE = (160, 120)
_FILE_POLL_INTERVAL_S = 1.0
_DIGEST_LENGTH = 12
_RETRAINING_NOTE = (
    "the model does not track arms, so it misses gestures by people who keep moving and accepts many other movements; "
    "retrain it with `ninesight train`, on takes that show the upper body"
)

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class RuntimeResources:
    pipeline: Pipeline | None
    missing_step: str = ""  # what the user must do before gestures can be recognised
    missing_path: Path | None = None  # the file that this step will write

    @property
    def rig(self) -> Rig | None:
        return self.pipeline.rig if self.pipeline else None

    @property
    def view_size(self) -> Size:
        """The size to request from the nodes."""
        return self.pipeline.view_size if self.pipeline else _DEFAULT_VIEW_SIZE

    @property
    def labels(self) -> Sequence[str]:
        return self.pipeline.model.labels if self.pipeline and self.pipeline.model else ()

    @property
    def provenance(self) -> Provenance:
        model, rig = self.pipeline.model if self.pipeline else None, self.rig
        rig_digest = hashlib.sha256(rig.model_dump_json(exclude_defaults=True).encode()).hexdigest() if rig else None
        return Provenance(model.digest[:_DIGEST_LENGTH] if model else None, rig_digest and rig_digest[:_DIGEST_LENGTH])

    @property
    def notes(self) -> tuple[str, ...]:
        if not self.pipeline:
            return ()
        needs_rests = self.pipeline.model and self.pipeline.model.needs_rests
        return *self.pipeline.camera_filter.calibration_monitor.notes, *[_RETRAINING_NOTE] * bool(needs_rests)


def load_resources(
    site: Site, current: RuntimeResources | None = None, executor: Executor | None = None
) -> RuntimeResources:
    """Raises InputError for an invalid file, and for a missing one that `current` was loaded from."""
    if not (site.rig.exists() or (current and current.rig)):
        return RuntimeResources(None, f"there is no rig yet; run `ninesight calibrate --out {site.rig}`", site.rig)
    rig = Rig.load(site.rig)

    from ninesight.ingest.reduced_jpeg import compile_decoder
    from ninesight.recognition.model_file import load_model
    from ninesight.recognition.pipeline import Pipeline

    has_model = site.model.exists()
    if current and current.labels and not has_model:
        raise InputError(f"{site.model}: the model file no longer exists. Restore it.")
    model = load_model(site.model) if has_model else None
    previous = current.pipeline if current and current.rig and current.rig.model_dump() == rig.model_dump() else None
    if current and previous and model and previous.model and model.digest == previous.model.digest:
        return current  # so that a gesture in progress is not lost
    # The same rules, so that a cool-down continues across a reload.
    rules = current.pipeline.rules if current and current.pipeline else EventRules(site.gestures, site.zones)
    if model:
        rules.check_labels(model.labels, str(site.model))
    pipeline = Pipeline(rig, model, site.min_cameras, executor, rules=rules)
    pipeline.compile_kernels()
    compile_decoder()
    if previous and previous.view_size == pipeline.view_size:
        pipeline.camera_filter = previous.camera_filter  # so that a misaligned camera stays excluded
    if has_model:
        return RuntimeResources(pipeline)
    command = f"ninesight train CLIPS.csv --rig {site.rig} --out {site.model}"
    return RuntimeResources(pipeline, f"there is no model yet; record gestures, then run `{command}`", site.model)


class ResourceLoader:
    """Reloads in a background thread, on request or when a missing file appears, and calls `activate`."""

    def __init__(self, site: Site, activate: Callable[[RuntimeResources], object]) -> None:
        self._site, self._activate = site, activate
        self.error_message = ""
        self._classification_executor = ThreadPoolExecutor(1, "classification")  # it takes several frame periods
        self._reload_executor = ThreadPoolExecutor(1, "reload")
        self._closed = threading.Event()
        self.resources = load_resources(site, executor=self._classification_executor)

    def start_file_polling(self) -> None:
        threading.Thread(target=self._poll_missing_file, name="file-polling", daemon=True).start()

    def request_reload(self) -> Future[None]:
        """If the rig or the model is invalid, the current pair stays in use."""
        return self._reload_executor.submit(self._reload_resources)

    def close(self) -> None:
        self._closed.set()
        for executor in self._reload_executor, self._classification_executor:
            executor.shutdown(wait=False, cancel_futures=True)

    def _reload_resources(self) -> None:
        try:
            resources = load_resources(self._site, self.resources, self._classification_executor)
            self._activate(resources)
        except Exception as error:
            self.error_message = f"the reload failed, so the previous rig and model stay in use: {error}"
            log.error("%s", self.error_message, exc_info=not isinstance(error, InputError | OSError))
            raise
        self.resources, self.error_message = resources, ""
        log.info("reloaded the rig and the model")

    def _poll_missing_file(self) -> None:
        attempted_version = None
        while not self._closed.wait(_FILE_POLL_INTERVAL_S) and (path := self.resources.missing_path):
            if path.exists() and attempted_version != (version := (path, path.stat().st_mtime_ns)):
                attempted_version = version
                self.request_reload()
