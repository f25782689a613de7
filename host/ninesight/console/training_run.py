"""One training run, in a low-priority child process whose memory and libraries are released when it ends."""

import logging
import os
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from pydantic import BaseModel

from ninesight.common.child_processes import ChildProcess, send_message
from ninesight.console.model_registry import HeldOutResult, ModelRegistry
from ninesight_calibration.errors import InputError
from ninesight_calibration.rig import Rig

_NICENESS = 10
_EXTRACTION_FRACTION = 0.85  # of the progress bar

log = logging.getLogger(__name__)


class TrainingPhase(StrEnum):
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    STOPPED = "stopped"


@dataclass(frozen=True)
class TrainingStatus:
    phase: TrainingPhase
    message: str = ""  # the current step, or the error
    progress: float = 0.0
    model_key: str | None = None


class TrainingResult(BaseModel, frozen=True, from_attributes=True):
    takes: dict[str, int]
    held_out: HeldOutResult | None


class TrainingRun:
    """`status` is replaced and never mutated, so any thread may read it."""

    def __init__(self, csv_path: Path, rig_path: Path, registry: ModelRegistry, on_finish: Callable[[], None]) -> None:
        self._on_finish = on_finish
        self.status = TrainingStatus(TrainingPhase.RUNNING, "Starting")
        self._is_stopped = False
        worker_count = max((os.cpu_count() or 1) - 1, 1)  # one core is left for recognition
        environment = {"LOKY_MAX_CPU_COUNT": str(worker_count), "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
        self._child = ChildProcess(_NICENESS, environment)
        threading.Thread(target=self._run_training, args=(csv_path, rig_path, registry), name="training").start()

    @property
    def is_running(self) -> bool:
        return self.status.phase == TrainingPhase.RUNNING

    def stop_training(self) -> None:
        self._is_stopped = True
        self._child.kill()

    def _run_training(self, csv_path: Path, rig_path: Path, registry: ModelRegistry) -> None:
        try:
            with tempfile.TemporaryDirectory(prefix="ninesight-") as directory, self._child as child:
                model_path = Path(directory) / "gestures.onnx"
                future = child.submit(train_in_child, csv_path, rig_path, model_path)
                for progress in child.receive_messages(future):
                    self.status = progress
                result = future.result()
                key = registry.add_model(model_path, [*result.takes], result.takes, result.held_out)
            self.status = TrainingStatus(TrainingPhase.SUCCEEDED, model_key=key)
        except Exception as error:
            self.status = TrainingStatus(TrainingPhase.STOPPED) if self._is_stopped else _report_failure(error)
        self._on_finish()


def train_in_child(csv_path: Path, rig_path: Path, model_path: Path) -> TrainingResult:
    from ninesight.training.train import train_model

    return TrainingResult.model_validate(train_model(csv_path, Rig.load(rig_path), model_path, progress=_send_progress))


def _send_progress[T](items: Iterable[T], description: str, total: int) -> Iterator[T]:
    send_message(TrainingStatus(TrainingPhase.RUNNING, f"{description}: 0 of {total}"))
    for count, item in enumerate(items, 1):
        progress = _EXTRACTION_FRACTION * count / total
        send_message(TrainingStatus(TrainingPhase.RUNNING, f"{description}: {count} of {total}", progress))
        yield item
    send_message(TrainingStatus(TrainingPhase.RUNNING, "Fitting, and testing on held-out takes", _EXTRACTION_FRACTION))


def _report_failure(error: Exception) -> TrainingStatus:
    is_killed = isinstance(error, BrokenProcessPool)
    message = "The training process was killed. Check the host's free memory." if is_killed else str(error)
    log.error("training failed: %s", message, exc_info=not isinstance(error, InputError | OSError | BrokenProcessPool))
    return TrainingStatus(TrainingPhase.FAILED, message)
