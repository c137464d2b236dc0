"""Child processes that do not re-execute the user's script, and exit with their parent."""

import multiprocessing
import os
import signal
import sys
from collections.abc import Callable
from multiprocessing.connection import Connection
from queue import SimpleQueue
from threading import Thread
from typing import Any

from joblib.externals.loky.backend import get_context  # type: ignore[import-untyped]

from tsforecast.execution.resources import can_fork, limit_threads


class ParentConnection:
    """A child's connection to its parent. The child exits when the connection closes."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._messages: SimpleQueue[Any] = SimpleQueue()
        Thread(target=self._listen, daemon=True).start()

    def receive(self) -> Any:
        """Block until the parent sends a message, and return it."""
        return self._messages.get()

    def send(self, message: object) -> None:
        """Send `message` to the parent, or exit if the parent has exited."""
        try:
            self._connection.send(message)
        except OSError:
            os._exit(1)

    def _listen(self) -> None:
        try:
            while True:
                self._messages.put(self._connection.recv())
        except (EOFError, OSError):  # the OS closes the pipe whenever the parent exits
            os._exit(1)


class ChildProcess:
    """Runs `function(parent, *arguments)` in a new process with `thread_count` threads."""

    def __init__(self, thread_count: int, function: Callable[..., None], *arguments: Any) -> None:
        is_fork = can_fork(thread_count)
        # loky starts a new interpreter like "spawn", but does not import __main__ in it.
        context = multiprocessing.get_context("fork") if is_fork else get_context("loky")
        self.connection, child_connection = multiprocessing.Pipe()
        inherited = self.connection if is_fork else None
        self.process = context.Process(
            target=_run_child, args=(child_connection, inherited, thread_count, function, arguments)
        )
        self.process.start()
        child_connection.close()

    def stop(self) -> None:
        """Terminate the process, and wait for it to exit."""
        self.process.terminate()
        self.connection.close()
        self.process.join()


def _run_child(
    connection: Connection,
    inherited: Connection | None,
    thread_count: int,
    function: Callable[..., None],
    arguments: tuple[Any, ...],
) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles Ctrl-C for the process group
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    if inherited:
        inherited.close()
    # A progress bar or a notebook has replaced these with objects that need the parent's threads.
    sys.stdout, sys.stderr = sys.__stdout__, sys.__stderr__
    os.environ["OMP_NUM_THREADS"] = str(thread_count)  # for libraries that are loaded later
    with limit_threads(thread_count):
        function(ParentConnection(connection), *arguments)
