"""Saving a run between epochs, so that it continues where it stopped."""

import time
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import BaseModel

from spikewise.errors import SpikewiseError
from spikewise.inference.tensor_file import FileFormat, Tensors, join_groups, take_group

_FORMAT = FileFormat("checkpoint", version=1, remedy="Delete it to train this model from the start.")
# Train this many times as long as the last save took before saving again.
_TRAINING_PER_SAVE = 20


@dataclass(frozen=True)
class Epoch:
    """One row of a learning curve. Validation scores weigh all classes equally, and are None if not taken."""

    number: int
    loss: float
    validation_loss: float | None = None
    validation_accuracy: float | None = None


@dataclass
class RunState:
    history: list[Epoch] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    kept_epoch: int = 0
    threshold: float = 1.0
    kept: Tensors = field(default_factory=dict)
    training: Tensors = field(default_factory=dict)


class _Header(BaseModel):
    identity: str
    history: list[Epoch]
    notes: list[str]
    kept_epoch: int
    threshold: float


class Checkpoint:
    """The file of one run. `identity` is a hash of all that the run depends on."""

    def __init__(self, path: Path, identity: str) -> None:
        self.path, self.identity = path, identity
        self._next_save = 0.0

    def load(self) -> RunState:
        """The saved state, or that of a new run if nothing was saved."""
        if not self.path.exists():
            return RunState()
        header, tensors = _FORMAT.read(self.path, _Header)
        if header.identity != self.identity:
            raise SpikewiseError(
                f"{self.path} belongs to a run with other data or settings. Write this run to another folder."
            )
        kept, training = take_group(tensors, "kept"), take_group(tensors, "training")
        return RunState(header.history, header.notes, header.kept_epoch, header.threshold, kept, training)

    def is_due(self) -> bool:
        return time.monotonic() >= self._next_save

    def save(self, state: RunState) -> None:
        started = time.monotonic()
        header = _Header(identity=self.identity, **vars(state))
        _FORMAT.write(self.path, header, join_groups({"kept": state.kept, "training": state.training}))
        finished = time.monotonic()
        self._next_save = finished + _TRAINING_PER_SAVE * (finished - started)
