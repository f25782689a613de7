"""The demo's named child processes, with their output redirected to files.

Every child imports this module, so it imports no heavy library.
"""

import os
import pkgutil
import signal
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Self

from ninesight.common.child_processes import ChildProcess
from ninesight_calibration.errors import InputError

_SINGLE_THREAD_ENVIRONMENT = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}  # idle thread pools busy-wait
_POLL_INTERVAL_S = 0.1


class ProcessGroup:
    """One process for each name, which writes NAME.stdout and NAME.stderr in `log_directory`. Exiting kills them."""

    def __init__(self, log_directory: Path, *names: str) -> None:
        self._log_directory, self._names = log_directory, names
        self._children: dict[str, ChildProcess] = {}
        self._pending_calls: dict[Future, str] = {}
        self._read_offsets = dict.fromkeys(names, 0)

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            # A child inherits its spawning thread's signal mask, so Ctrl-C cannot interrupt its startup.
            with ThreadPoolExecutor(len(self._names), "spawn", _block_interrupts) as executor:
                list(executor.map(partial(self._start_child, stack), self._names))
            self._exit_stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._exit_stack.close()

    def submit_call(self, name: str, function: Callable[..., object], *arguments: object) -> Future:
        """Queue a call in the process `name`. `check_calls` reports its failure."""
        future = self._children[name].submit(function, *arguments)
        self._pending_calls[future] = name
        return future

    def wait_for_calls(self, *futures: Future) -> None:
        while wait(futures, _POLL_INTERVAL_S).not_done:
            self.check_calls()
        self.check_calls()

    def check_calls(self) -> None:
        """Raise InputError if a call in any process has failed."""
        for future in [future for future in self._pending_calls if future.done()]:
            name = self._pending_calls.pop(future)
            if error := future.exception():
                log_lines = (self._log_directory / f"{name}.stderr").read_text(errors="replace").splitlines()
                last_log_line = f"\nIts last log line: {log_lines[-1]}" if log_lines else ""
                raise InputError(f"The demo's process '{name}' failed: {error}{last_log_line}") from error

    def read_new_lines(self, name: str) -> Iterator[bytes]:
        """The complete lines that the process `name` has printed since the last call."""
        with (self._log_directory / f"{name}.stdout").open("rb") as file:
            file.seek(self._read_offsets[name])
            while (line := file.readline()).endswith(b"\n"):
                self._read_offsets[name] += len(line)
                yield line

    def _start_child(self, stack: ExitStack, name: str) -> None:
        child = stack.enter_context(ChildProcess(environment=_SINGLE_THREAD_ENVIRONMENT))
        child.submit(_start_session).result()
        child.submit(_redirect_output, self._log_directory, name).result()
        self._children[name] = child


def import_modules(*module_names: str) -> None:
    for module_name in module_names:
        import_module(module_name)


def run_command(entry_point: str, *arguments: str | Path) -> None:
    """Run a console script, given as `module:function`, in this process. A nonzero exit raises SystemExit."""
    sys.argv = [entry_point, *map(str, arguments)]
    try:
        pkgutil.resolve_name(entry_point)()
    except SystemExit as error:
        if error.code:
            raise


def _block_interrupts() -> None:
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})


def _start_session() -> None:
    """Linux schedules a session as one unit. In a single session, other load would starve the 11 processes."""
    os.setpgid(0, os.getpgid(os.getppid()))  # setsid refuses a group leader, and then makes it one again
    os.setsid()


def _redirect_output(log_directory: Path, name: str) -> None:
    for suffix, stream in ("stdout", sys.stdout), ("stderr", sys.stderr):
        with (log_directory / f"{name}.{suffix}").open("wb") as file:
            os.dup2(file.fileno(), stream.fileno())
