"""Where results are kept between runs, under a hash of all that they depend on."""

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path


def cache_folder() -> Path:
    return user_cache_path("spikewise")


def cache_file(kind: str, *inputs: object) -> Path:
    """The JSON file for the result of `inputs`, which must be JSON-able."""
    key = hashlib.sha256(json.dumps(inputs).encode()).hexdigest()[:32]
    return cache_folder() / kind / f"{key}.json"


def read_cached(file: Path) -> Any:
    """The stored result, or None if there is none or it is damaged."""
    try:
        return json.loads(file.read_bytes())
    except (OSError, ValueError):
        return None


def hash_files(files: Iterable[Path]) -> str:
    digest = hashlib.sha256()
    for file in files:
        with file.open("rb") as stream:
            digest.update(hashlib.file_digest(stream, "sha256").digest())
    return digest.hexdigest()
