"""The output folder: one run at a time, resumed only with the same data and settings."""

import json
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from spikewise import __version__
from spikewise.errors import SpikewiseError
from spikewise.files import PARTIAL_PREFIX, write_text
from spikewise.study.config import Config, write_config

CONFIG_FILE = "config.toml"
FITS_FOLDER = "fits"
STATE = ".spikewise"
_HARMLESS = {STATE, ".DS_Store"}


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def _identity_file(self) -> Path:
        return self.path / STATE / "run.json"

    @property
    def is_claimed(self) -> bool:
        return self._identity_file.exists()

    def begin(self, command: str, data: str, config: Config) -> None:
        """Claim the folder for `config`, and write it there."""
        self.claim(command, data, {"spikewise": __version__, **vars(config)})
        write_config(config, self.path / CONFIG_FILE)

    def job(self, name: str) -> Path:
        return self.path / STATE / "jobs" / name

    def claim(self, command: str, data: str | None = None, settings: Mapping[str, Any] | None = None) -> None:
        """Record what this run is, or refuse if the folder holds another.

        `data` is a fingerprint. It and `settings` may follow in a second call, once they are known.
        """
        now = json.loads(json.dumps({"command": command, "data": data, "settings": settings}))
        earlier = read_json(self._identity_file) if self.is_claimed else now
        if cause := _conflict(earlier, now):
            raise SpikewiseError(
                f"{self.path} holds {cause}. Repeat that run's command to resume it, or choose another --out."
            )
        if not self.is_claimed or not earlier["data"]:
            write_json(self._identity_file, now)


@contextmanager
def open_folder(path: Path) -> Iterator[RunFolder]:
    """Lock `path` for one run. It must be new, empty, or the folder of an earlier run."""
    folder = RunFolder(path)
    if path.exists() and not path.is_dir():
        raise SpikewiseError(f"{path} is a file, but --out names a folder. Choose another --out.")
    theirs = sorted(entry.name for entry in path.glob("*") if entry.name not in _HARMLESS)
    if theirs and not folder.is_claimed:
        raise SpikewiseError(
            f"{path} holds files that are not from a spikewise run, such as {theirs[0]}. "
            "Choose a new or empty folder for --out."
        )
    is_new = not path.exists()
    (path / STATE).mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(path / STATE / "lock").acquire(timeout=0)
    except Timeout:
        raise SpikewiseError(
            f"{path} is in use by another spikewise run. Wait for it to end, or choose another --out."
        ) from None
    with lock:
        for where in ("", "*/", f"{STATE}/**/"):
            for leftover in list(path.glob(f"{where}{PARTIAL_PREFIX}*")):
                leftover.unlink(missing_ok=True)
        try:
            yield folder
        finally:
            if not folder.is_claimed:
                shutil.rmtree(path / STATE, ignore_errors=True)
                if is_new and not any(path.iterdir()):
                    path.rmdir()


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())


def write_json(path: Path, content: Any) -> None:
    write_text(path, json.dumps(content, indent=2) + "\n")


def _conflict(earlier: Mapping[str, Any], now: Mapping[str, Any]) -> str | None:
    if earlier["command"] != now["command"]:
        return f"a run of `spikewise {earlier['command']}`"
    if not (earlier["data"] and now["data"]):
        return None
    if changes := list(dict.fromkeys(_changes(earlier["settings"], now["settings"]))):
        other_data = " and data" if earlier["data"] != now["data"] else ""
        return f"a run with other settings{other_data} ({'; '.join(changes[:4])})"
    if earlier["data"] != now["data"]:
        return "a run on other data: its samples, labels or subjects differ"
    return None


def _changes(earlier: Mapping[str, Any], now: Mapping[str, Any]) -> Iterator[str]:
    for key in {**earlier, **now}:
        before, after = earlier.get(key), now.get(key)
        if isinstance(before, dict) and isinstance(after, dict):
            yield from _changes(before, after)
        elif isinstance(before, dict) or isinstance(after, dict):
            yield f"{key} is {'new' if before is None else 'gone'}"
        elif before != after:
            yield f"{key} was {before} and is now {after}"
