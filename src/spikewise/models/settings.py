"""The settings that every model has, and their checks."""

import math
from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any

from spikewise.errors import SpikewiseError
from spikewise.ops.neuron.reference import LIF, Neuron, Sigmoid, Surrogate
from spikewise.ops.synapse.reference import FedBy

MAX_STEPS = 1024
MAX_DEPTH = 256


@dataclass(frozen=True)
class Settings:
    num_classes: int = 2
    spatial_dims: int = 3
    in_channels: int = 1
    input_shape: tuple[int, ...] | None = None

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if field.type is int:
                self.require(field.name, type(value) is int and value > 0, "a whole number above 0")
            elif field.type is float:
                self.require(field.name, type(value) in (int, float) and math.isfinite(value), "a number")
            elif field.type is bool:
                self.require(field.name, type(value) is bool, "true or false")
        self.require_choice("spatial_dims", 2, 3)
        if self.input_shape is not None:
            self.require_sizes("input_shape", self.spatial_dims)

    def require(self, name: str, holds: bool, wanted: str) -> None:
        if not holds:
            raise SpikewiseError(f"The model setting {name} is {getattr(self, name)!r}. Set it to {wanted}.")

    def require_choice(self, name: str, *choices: Any) -> None:
        self.require(name, getattr(self, name) in choices, " or ".join(map(repr, choices)))

    def require_sizes(self, name: str, count: int) -> None:
        sizes = getattr(self, name)
        whole = isinstance(sizes, tuple) and all(type(size) is int and size > 0 for size in sizes)
        self.require(name, whole and len(sizes) == count, f"{count} whole numbers above 0")


@dataclass(frozen=True)
class SpikingSettings(Settings):
    steps: int = 4
    surrogate: Surrogate | None = None
    """Replaces the sigmoid's slope in the built-in neuron."""
    neuron: Callable[[float], Neuron] | None = None
    """Replaces the built-in neuron: called once for each layer, with that layer's threshold."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require("steps", self.steps <= MAX_STEPS, f"at most {MAX_STEPS}")
        for name in ("surrogate", "neuron"):
            value = getattr(self, name)
            self.require(name, value is None or callable(value), "a function, from Python")

    @property
    def spikes(self) -> FedBy:
        """What one layer of neurons feeds the next. A user's own neuron need not give zeros and ones."""
        return "spikes" if self.neuron is None else "counts"

    def make_neuron(self, threshold: float = 1.0, tau: float | None = 2.0) -> Neuron:
        if self.neuron is not None:
            return self.neuron(threshold)
        return LIF(tau, threshold, self.surrogate or Sigmoid())
