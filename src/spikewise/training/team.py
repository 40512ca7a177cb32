"""The processes that train one model together, each on its share of every batch."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor, distributed, nn

from spikewise.errors import SpikewiseError
from spikewise.training.batches import batch_count
from spikewise.training.health import DivergedError

T = TypeVar("T")


@dataclass(frozen=True)
class Team:
    """One process's place in it. The first leads: it runs the command, and the others only follow.

    `messages` is a process group on the CPU, for Python objects.
    """

    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    rank: int = 0
    size: int = 1
    messages: Any = None

    def share(self, indices: np.ndarray) -> np.ndarray:
        """This process's part. Nothing is padded or dropped, so parts may differ in size by one."""
        return np.array_split(indices, self.size)[self.rank]

    def require_shares(self, samples: int, batch_size: int) -> None:
        smallest_batch = samples // batch_count(samples, batch_size)
        if smallest_batch < self.size:
            raise SpikewiseError(
                f"A batch of {smallest_batch} samples cannot be shared among {self.size} processes. "
                "Use fewer --devices, or --set a larger batch_size: it counts the samples of all of them."
            )

    def sum(self, own: Tensor) -> Tensor:
        total = own.clone()
        if self.size > 1:
            distributed.all_reduce(total)
        return total

    def sum_gradients(self, model: nn.Module) -> None:
        """In one message of a fixed layout. DDP regroups them as it runs, so a resumed run would differ."""
        if self.size > 1:
            gradients = [p.grad for p in model.parameters() if p.grad is not None]
            totals = self.sum(torch.cat([gradient.flatten() for gradient in gradients]))
            for gradient, total in zip(gradients, totals.split([g.numel() for g in gradients]), strict=True):
                gradient.copy_(total.view(gradient.shape))

    def gather(self, own: list[T]) -> list[T]:
        """Everyone's items, in the order of the shares."""
        parts = [own] * self.size
        if self.size > 1:
            distributed.all_gather_object(parts, own, self.messages)
        return [item for part in parts for item in part]

    def invite(self, work: Callable[["Team"], None] | None) -> None:
        """Have the followers start `work`, which the leader must then run too. None dismisses them."""
        if self.size > 1:
            distributed.broadcast_object_list([work], 0, self.messages)

    def follow(self) -> None:
        invitation: list[Any] = [None]
        while True:
            distributed.broadcast_object_list(invitation, 0, self.messages)
            if invitation[0] is None:
                return
            with suppress(DivergedError):  # All meet it in the same step, and the leader reports it.
                invitation[0](self)

    @contextmanager
    def active(self) -> Iterator["Team"]:
        """Let the followers take part in every `fit` inside the block."""
        previous = _active.set(self)
        try:
            yield self
        finally:
            _active.reset(previous)
        self.invite(None)


ALONE = Team()
_active = ContextVar("team", default=ALONE)


def active_team() -> Team:
    return _active.get()
