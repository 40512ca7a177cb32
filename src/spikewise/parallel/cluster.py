"""Sending work to a Dask cluster whose workers share this machine's storage."""

import logging
import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeVar

from spikewise.errors import SpikewiseError
from spikewise.files import PARTIAL_PREFIX
from spikewise.parallel.remote import Origin, Parcel, run_task
from spikewise.progress import note

T = TypeVar("T")
R = TypeVar("R")

_CONNECT_SECONDS = 5
_RESUME = "Run the same command again; finished work is kept."
_active: ContextVar["Cluster | None"] = ContextVar("cluster", default=None)


@dataclass(frozen=True)
class Cluster:
    address: str
    client: Any
    origin: Origin

    def map(self, function: Callable[[T], R], items: Sequence[T], folder: Path) -> Iterator[tuple[int, R]]:
        """Yield each item's position and result, as they come. Each call has a process of its own.

        The items travel as one file in `folder`, so what they have in common is stored once, the scheduler
        holds none of it, and a worker that cannot see `folder` is found out before it writes anything.
        """
        from distributed import as_completed

        with _explained(self.address), _temporary(folder) as file:
            if not self.client.nthreads():
                note(f"Waiting for a worker to join {self.address}.")
            parcel = Parcel.write(file, function, items)
            futures = self.client.map(
                run_task, range(len(items)), origin=self.origin, parcel=parcel, pure=False
            )
            try:
                for future in as_completed(futures, loop=self.client.loop):
                    yield future.result()
            finally:
                for future in futures:
                    future.release()


def active_cluster() -> Cluster | None:
    return _active.get()


@contextmanager
def use_cluster(address: str | None, cache: Path) -> Iterator[Cluster | None]:
    """Make the scheduler at `address`, if one is given, the active cluster. Its workers use `cache`."""
    if address is None:
        yield None
        return
    with _connect(address) as client, _temporary(cache) as token:
        token.touch()
        origin = Origin.here(token)
        with _explained(address):
            client.run_on_scheduler(version, "spikewise")  # it unpickles tasks too
            client.run(origin.require_match)  # at once; each task checks too, for workers that join later
        previous = _active.set(Cluster(address, client, origin))
        try:
            yield _active.get()
        finally:
            _active.reset(previous)


def _connect(address: str) -> Any:
    try:
        from distributed import Client
    except ImportError:
        raise SpikewiseError('--scheduler needs Dask. Run `pip install ".[cluster]"` in the clone.') from None
    for name in ("distributed", "distributed.client"):  # they log tracebacks of what they also raise
        logging.getLogger(name).setLevel(logging.CRITICAL)
    try:
        return Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise SpikewiseError(
            f"--scheduler {address}: no Dask scheduler answers there ({error}). "
            "Give the address that `dask scheduler` prints, such as tcp://HOST:8786."
        ) from None


@contextmanager
def _explained(address: str) -> Iterator[None]:
    from distributed import KilledWorker
    from distributed.client import ClosedClientError
    from distributed.comm import CommClosedError

    try:
        yield
    except ImportError as error:
        raise SpikewiseError(
            f"The cluster at {address} cannot import {error.name or 'spikewise'}. "
            "Start the scheduler and its workers from the environment that runs this command."
        ) from None
    except KilledWorker:
        raise SpikewiseError(
            f"Several workers of {address} died in turn while they held one job. "
            f"Give them more time or memory. {_RESUME}"
        ) from None
    except (CancelledError, ClosedClientError, CommClosedError):
        raise SpikewiseError(f"The scheduler at {address} has gone. {_RESUME}") from None


@contextmanager
def _temporary(folder: Path) -> Iterator[Path]:
    folder.mkdir(parents=True, exist_ok=True)
    file = folder.absolute() / f"{PARTIAL_PREFIX}{uuid.uuid4().hex}"
    try:
        yield file
    finally:
        file.unlink(missing_ok=True)
