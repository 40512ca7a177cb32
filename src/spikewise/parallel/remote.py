"""What a Dask worker does with a task."""

import hashlib
import multiprocessing
import os
import pickle
import platform
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

from spikewise.errors import SpikewiseError
from spikewise.parallel.processes import Process

_PACKAGES = ("spikewise", "torch", "numba", "numpy", "scipy", "niimath", "scikit-learn")


@dataclass(frozen=True)
class Origin:
    """The command's surroundings. `token` is a new file in its cache, which only a shared cache can show."""

    versions: dict[str, str]
    folder: Path
    token: Path

    @classmethod
    def here(cls, token: Path) -> "Origin":
        return cls(_versions(), Path.cwd(), token)

    def require_match(self) -> None:
        for name, own in _versions().items():
            if own != self.versions.get(name):
                raise SpikewiseError(
                    f"The Dask worker on {platform.node()} has {name} {own}, but this command has "
                    f"{self.versions.get(name)}. Start the workers from the same environment."
                )
        if not self.token.exists():
            raise _unseen(self.token.parent, "Set XDG_CACHE_HOME to a folder on shared storage.")
        if not self.folder.exists():
            raise _unseen(self.folder, "Run the command from a folder on shared storage.")


@dataclass(frozen=True)
class Parcel:
    """A function and its items in a file. Only the very bytes that the command wrote are unpickled."""

    file: Path
    digest: str

    @classmethod
    def write(cls, file: Path, function: Callable[[Any], Any], items: Sequence[Any]) -> "Parcel":
        content = pickle.dumps((function, items))
        file.write_bytes(content)
        return cls(file, hashlib.sha256(content).hexdigest())

    def run(self, index: int, folder: Path) -> Any:
        content = self.file.read_bytes()
        if hashlib.sha256(content).hexdigest() != self.digest:
            raise SpikewiseError(f"{self.file} changed during the run. Run the same command again.")
        os.chdir(folder)  # so that relative paths mean what they do to the command
        function, items = pickle.loads(content)
        return function(items[index])


def run_task(index: int, origin: Origin, parcel: Parcel) -> tuple[int, Any]:
    """Run one item in a child process, which ends if the command does.

    A worker's threads would share torch's generator and thread count, and a thread cannot be stopped.
    """
    from distributed import get_worker
    from distributed.worker import WORKER_ANY_RUNNING

    origin.require_match()
    if not parcel.file.exists():
        raise _unseen(parcel.file.parent, "Choose an --out on shared storage.")
    worker = get_worker()
    task = worker.state.tasks[worker.get_current_task()]
    multiprocessing.current_process().daemon = False  # Dask makes workers daemons, which may have no children
    process = Process(
        lambda: task.state == "executing" and worker.status in WORKER_ANY_RUNNING,
        {"XDG_CACHE_HOME": str(origin.token.parents[1])},
    )
    with closing(process):
        return index, process.call(parcel.run, index, origin.folder)


def _versions() -> dict[str, str]:
    """Without build labels, since a login node's torch may be built for the CPU."""
    python = ".".join(platform.python_version_tuple()[:2])
    return {"Python": python} | {name: version(name).partition("+")[0] for name in _PACKAGES}


def _unseen(folder: Path, remedy: str) -> SpikewiseError:
    return SpikewiseError(f"The Dask worker on {platform.node()} does not share {folder}. {remedy}")
