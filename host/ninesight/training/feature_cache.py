"""Processes takes in parallel and caches each result on disk, so that adding a take costs only that take."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import cv2
import joblib
import platformdirs

from ninesight.common.child_processes import run_parallel
from ninesight.takes import Annotation
from ninesight.takes.sidecar_rig import load_take_rig
from ninesight.training.source_digest import compute_source_digest

ProgressReporter = Callable[[Iterable[Any], str, int], Iterable[Any]]  # (items, description, total) to the same items
_MAX_CACHE_BYTES = 2_000_000_000
_MAX_SERIAL_JOBS = 4  # workers take seconds to start, so this many uncached takes are faster in this process


def ignore_progress[T](items: Iterable[T], description: str, total: int) -> Iterable[T]:
    return items


def map_annotations[T](
    function: Callable[..., T],
    jobs: Sequence[tuple],
    progress: ProgressReporter = ignore_progress,
    description: str = "Reading takes",
) -> list[T]:
    """`function(*job)` for each job, on joblib's current back end. A job starts with an Annotation and a Rig.

    A take's sidecar rig, if it has one, replaces that of the job.
    """
    jobs = [(annotation, load_take_rig(annotation.path, rig), *arguments) for annotation, rig, *arguments in jobs]
    cache_directory = platformdirs.user_cache_path("ninesight") / "features"
    cache_directory.mkdir(0o700, parents=True, exist_ok=True)  # the features derive from private recordings
    memory = joblib.Memory(cache_directory, verbose=0)
    run_cached_job = memory.cache(_run_job, ignore=["job"])
    source_digest = compute_source_digest(function.__module__)
    calls = [(function, job, (_build_job_key(*job), source_digest)) for job in jobs]
    uncached_count = sum(not run_cached_job.check_call_in_cache(*call) for call in calls)
    worker_count = -1 if uncached_count > _MAX_SERIAL_JOBS else 1
    pending: Iterator[T] = run_parallel((joblib.delayed(run_cached_job)(*call) for call in calls), worker_count)
    results = list(progress(pending, description, len(calls)))
    memory.reduce_size(_MAX_CACHE_BYTES)
    return results


def _run_job[T](function: Callable[..., T], job: tuple, key: object) -> T:
    """joblib hashes `key` in place of `job`."""
    cv2.setNumThreads(1)  # the workers already use every core
    return function(*job)


def _build_job_key(annotation: Annotation, *arguments: object) -> tuple:
    """Independent of how a list spells the take's path; changes when any file of the take changes."""
    take_path = annotation.path.resolve()
    files = filter(Path.is_file, sorted(take_path.rglob("*")) if take_path.is_dir() else [take_path])
    file_states = [(str(file), file.stat().st_size, file.stat().st_mtime_ns) for file in files]
    return repr((replace(annotation, path=take_path), arguments)), file_states
