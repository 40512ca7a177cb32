"""Running calls in other processes, where the death of one costs only its own call."""

import os
import signal
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import BrokenExecutor, CancelledError, ThreadPoolExecutor, as_completed, wait
from contextlib import closing
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

from spikewise.errors import SpikewiseError
from spikewise.progress import note

T = TypeVar("T")
P = TypeVar("P")

ATTEMPTS = 3
_POLL_SECONDS = 0.2


class Process:
    """A child that runs one call at a time, and is replaced if it dies. It ends once `is_wanted` is false."""

    def __init__(self, is_wanted: Callable[[], bool], environment: Mapping[str, str] | None = None) -> None:
        self._is_wanted, self._environment = is_wanted, environment
        self._executor: Any = None

    def call(self, function: Callable[..., T], *arguments: Any) -> T:
        """`function` must be able to start again, or to continue, after being killed at any moment."""
        for attempt in range(ATTEMPTS):
            if attempt:
                note("A worker process was ended from outside. Its job continues in a new one.")
            try:
                return self._attempt(function, *arguments)
            except BrokenExecutor:
                self.close()
        raise SpikewiseError(
            f"One job's process was ended from outside {ATTEMPTS} times, most likely for lack of memory. "
            "Run the same command with fewer --jobs, or fewer threads in each Dask worker; "
            "finished work is kept."
        )

    def close(self) -> None:
        if self._executor:
            self._executor.shutdown(kill_workers=True)
        self._executor = None

    def _attempt(self, function: Callable[..., T], *arguments: Any) -> T:
        from joblib.externals.loky import ProcessPoolExecutor  # here, as it would slow `predict` down

        # An executor of its own: a pool that loses one process kills all the others.
        self._executor = self._executor or ProcessPoolExecutor(
            1, initializer=_start_child, initargs=(os.getpid(),), env=self._environment
        )
        future = self._executor.submit(function, *arguments)
        while self._is_wanted():
            if wait([future], _POLL_SECONDS).done:
                return future.result()
        raise CancelledError


def run_in_processes(function: Callable[[T, P], object], items: Sequence[T], places: Sequence[P]) -> None:
    """Call `function(item, place)` on each item, with a process for each place. An error stops them all."""
    waiting, stop = SimpleQueue[T](), threading.Event()
    for item in items:
        waiting.put(item)

    def serve(place: P) -> None:
        with closing(Process(lambda: not stop.is_set())) as process:
            while not stop.is_set():
                try:
                    item = waiting.get_nowait()
                except Empty:
                    return
                process.call(function, item, place)

    with ThreadPoolExecutor(len(places)) as threads:
        try:
            for served in as_completed([threads.submit(serve, place) for place in places]):
                served.result()
        finally:
            stop.set()


def _start_child(parent: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the parent too, which then ends it.
    end_with_parent(parent)


def end_with_parent(parent: int) -> None:
    """A killed parent cannot stop its children, which would go on writing to a folder that is unlocked."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(_POLL_SECONDS)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
