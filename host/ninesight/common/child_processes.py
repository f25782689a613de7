"""Child processes that exit when their parent does, even if it is killed with SIGKILL."""

import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future, ProcessPoolExecutor
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from typing import Any, Self

_POLL_INTERVAL_S = 0.2
_environment_lock = threading.Lock()
_parent_connection: Connection  # set in the child only


class ChildProcess:
    """Run calls in order in one spawned process, which keeps its module state between them.

    The child and its descendants are killed by `kill`, at the end of a `with` block, and when the parent dies, even
    by SIGKILL. A call raises the function's own exception, or `BrokenProcessPool` if the child has died.
    """

    def __init__(self, niceness: int = 0, environment: Mapping[str, str] | None = None) -> None:
        context = multiprocessing.get_context("spawn")
        self._receiver, sender = context.Pipe(duplex=False)
        # PYTHONSAFEPATH: a file such as random.py in the working directory must not shadow the standard library.
        with sender, _override_environment({"PYTHONSAFEPATH": "1", **(environment or {})}):
            self._executor = ProcessPoolExecutor(1, context, _initialize_child, (os.getpid(), sender, niceness))
            pid_future = self._executor.submit(os.getpid)
        self.pid = pid_future.result()
        self._kill_once = threading.Lock()

    def submit[**P, T](self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        """Schedule a module-level function. Its arguments and result are pickled."""
        return self._executor.submit(function, *args, **kwargs)

    def receive_messages(self, future: Future) -> Iterator[Any]:
        """Yield what the child passes to `send_message`, until `future` is done."""
        with suppress(EOFError):
            while not future.done() or self._receiver.poll():
                if self._receiver.poll(_POLL_INTERVAL_S):
                    yield self._receiver.recv()

    def kill(self) -> None:
        """Kill the child's process group. Any thread may call this, any number of times."""
        if self._kill_once.acquire(blocking=False):
            with suppress(ProcessLookupError):
                os.killpg(self.pid, signal.SIGKILL)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()
        self._executor.shutdown()
        self._receiver.close()


def send_message(message: object) -> None:
    """In the child, send a picklable progress report to `ChildProcess.receive_messages`."""
    _parent_connection.send(message)


def run_parallel(delayed_calls: Iterable[Any], worker_count: int = -1) -> Iterator[Any]:
    """Yield the results of `joblib.delayed` calls in order, from joblib's current back end. -1 uses every core."""
    from joblib import Parallel

    parallel = Parallel(worker_count, return_as="generator", initializer=exit_with_parent, initargs=(os.getpid(),))
    return parallel(delayed_calls)


def exit_with_parent(parent_pid: int) -> None:
    """Call in a child process. PR_SET_PDEATHSIG is unsuitable: it fires when the spawning thread exits."""

    def poll_parent() -> None:
        while os.getppid() == parent_pid:
            time.sleep(_POLL_INTERVAL_S)
        with suppress(ProcessLookupError):  # raised unless this process leads a group
            os.killpg(os.getpid(), signal.SIGKILL)
        os._exit(1)

    threading.Thread(target=poll_parent, name="parent-monitor", daemon=True).start()


@contextmanager
def _override_environment(variables: Mapping[str, str]) -> Iterator[None]:
    """Set environment variables for the duration of a spawn, since `multiprocessing` has no `env` parameter."""
    with _environment_lock:
        previous = {name: os.environ[name] for name in variables if name in os.environ}
        os.environ.update(variables)
        try:
            yield
        finally:
            for name in variables.keys() - previous.keys():
                del os.environ[name]
            os.environ.update(previous)


def _initialize_child(parent_pid: int, connection: Connection, niceness: int) -> None:
    global _parent_connection
    _parent_connection = connection
    # A process group and not a session: the kernel schedules each session as the parent's equal, despite its niceness.
    os.setpgid(0, 0)
    os.nice(niceness)
    exit_with_parent(parent_pid)
