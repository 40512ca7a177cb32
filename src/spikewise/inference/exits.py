"""Rules for when a sample stops."""

from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from spikewise.errors import SpikewiseError


class ExitRule(Protocol):
    def __call__(self, logits: Tensor, step: int, /) -> Tensor:
        """Which samples stop, bool [B], given the mean of their logits [B, classes] over `step` steps."""


@dataclass(frozen=True)
class Confidence:
    """Stop once the largest softmax value exceeds the threshold."""

    threshold: float

    def __post_init__(self) -> None:
        if not 0 <= self.threshold <= 1:
            raise SpikewiseError(f"The exit threshold is {self.threshold}. Set it to a number from 0 to 1.")

    def __call__(self, logits: Tensor, step: int) -> Tensor:
        return logits.softmax(-1).amax(-1) > self.threshold


@dataclass(frozen=True)
class FixedSteps:
    """Stop every sample after the same number of steps."""

    steps: int

    def __call__(self, logits: Tensor, step: int) -> Tensor:
        return torch.full(logits.shape[:1], step >= self.steps, device=logits.device)
