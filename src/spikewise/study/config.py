"""Gathering a run's settings from a file and the command line, and writing them back as config.toml."""

import platform
import re
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any

import tomli_w

from spikewise.errors import SpikewiseError
from spikewise.files import write_text

MAX_CONFIG_BYTES = 2**20
_PACKAGES = ("spikewise", "torch", "numba", "numpy", "niimath", "scikit-learn")
# Columns and classes may be called 007 or true, so these values are never read as TOML.
_LIST_KEYS = {"channels", "covariates", "by"}
_TEXT_KEYS = {"label", "subject", "positive", "fold_column", "site", "init", "model", "models", *_LIST_KEYS}
_COMMA_OUTSIDE_BRACKETS = re.compile(r",(?![^\[]*\])")


@dataclass
class Config:
    """Settings as the user gave them, not yet checked: for all models, for one model, and to be swept."""

    values: dict[str, Any] = field(default_factory=dict)
    per_model: dict[str, dict[str, Any]] = field(default_factory=dict)
    sweep: dict[str, list[Any]] = field(default_factory=dict)

    def set(self, key: str, *values: Any) -> None:
        """Replace whatever was said about `key`. Several values are swept."""
        key = _canonical(key)
        for table in (self.values, self.sweep, *self.per_model.values()):
            table.pop(key, None)
        if len(values) == 1:
            self.values[key] = values[0]
        else:
            self.sweep[key] = list(values)


def gather(
    file: Path | None, assignments: Sequence[str] | None = None, *, sweeping: bool = False, **options: Any
) -> Config:
    """Read `file`, then the options that are not None, then each KEY=VALUE. The later source wins."""
    config = _read(file) if file else Config()
    for key, value in options.items():
        if value is not None:
            config.set(key, value)
    for assignment in assignments or ():
        key, equals, text = (part.strip() for part in assignment.partition("="))
        if not (key and equals and text):
            raise SpikewiseError(f"--set {assignment} is not KEY=VALUE. Write it like --set alpha=0.3.")
        parts = _COMMA_OUTSIDE_BRACKETS.split(text) if sweeping and key not in _LIST_KEYS else [text]
        config.set(key, *(_parse(key, part.strip()) for part in parts))
    if config.sweep and not sweeping:
        raise SpikewiseError(
            f"{file} sweeps {', '.join(config.sweep)}. "
            "Run it with `spikewise sweep`, or --set one value of each."
        )
    return config


def write_config(config: Config, target: Path) -> None:
    versions = {"python": platform.python_version()} | {name: version(name) for name in _PACKAGES}
    tables = {"sweep": config.sweep, "per_model": config.per_model, "versions": versions}
    content = _without_none(config.values | {name: table for name, table in tables.items() if table})
    write_text(target, "# Give this file to --config to repeat the run.\n" + tomli_w.dumps(content))


def _read(file: Path) -> Config:
    if not file.is_file():
        raise SpikewiseError(f"--config {file} is not a file. Name a recipe or an earlier run's config.toml.")
    if file.stat().st_size > MAX_CONFIG_BYTES:
        raise SpikewiseError(f"--config {file} is over 1 MB, so it is no settings file. Name a .toml file.")
    try:
        values = tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise SpikewiseError(
            f"{file} is not TOML in UTF-8: {error}. Correct it or save it as UTF-8."
        ) from None
    values.pop("versions", None)
    per_model, sweep = values.pop("per_model", {}), values.pop("sweep", {})
    if not _holds(per_model, dict):
        raise SpikewiseError(f"{file}: one model's settings belong in a table such as [per_model.vt-snn].")
    if not _holds(sweep, list) or not all(sweep.values()):
        raise SpikewiseError(f"{file}: each key of [sweep] needs a list of values, such as alpha = [0, 0.3].")
    config = Config({_canonical(key): value for key, value in values.items()}, per_model)
    for key, swept in sweep.items():
        config.set(key, *swept)
    return config


def _holds(table: Any, kind: type) -> bool:
    return isinstance(table, dict) and all(isinstance(value, kind) for value in table.values())


def _canonical(key: str) -> str:
    return "models" if key == "model" else key


def _parse(key: str, text: str) -> Any:
    if key in _TEXT_KEYS:
        return text
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        return text


def _without_none(table: Mapping[str, Any]) -> dict[str, Any]:
    """TOML has no null, and a setting that is left out keeps its default."""
    return {
        key: _without_none(value) if isinstance(value, dict) else value
        for key, value in table.items()
        if value is not None
    }
